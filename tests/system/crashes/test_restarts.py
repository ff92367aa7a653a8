"""Something dies at the worst moment, or a machine boots."""

from tests.support.processes import is_alive


def test_a_result_that_came_while_the_controller_was_dead_is_adopted(mosquitto_fleet):
    fleet = mosquitto_fleet
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          migrate:
            group: all
            repeatable: false
            outputs: [schema]
            run: gate migrate; echo schema=7 >> "$RECONVENE_OUTPUTS"
    """)
    fleet.start()
    fleet.wait_for_marks("migrate")
    attempt = fleet.task("shop", "migrate").attempt
    fleet.controller.kill()
    fleet.open_gate("migrate")
    fleet.until(lambda: f"{attempt} succeeded" in fleet.agents["a"].output())
    fleet.kill_node("a")

    fleet.controller.start()
    fleet.boot("a")
    [task] = fleet.wait("shop").tasks
    assert (task.attempt, task.outputs) == (attempt, {"schema": "7"})
    assert fleet.marks("migrate") == ["a"]


def test_a_script_that_kills_its_own_agent_runs_once_and_the_next_action_follows(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          upgrade:
            group: all
            repeatable: false
            do:
              - run: gate upgrade; kill -9 "$(cat agent.pid)"; echo the agent is gone
              - run: mark next
    """)
    fleet.start()
    fleet.wait_for_marks("upgrade")
    (fleet.work("a") / "agent.pid").write_text(str(fleet.agents["a"].pid))
    fleet.open_gate("upgrade")
    assert fleet.agents["a"].wait() == -9

    fleet.agents["a"].start()
    fleet.wait("shop")
    assert (fleet.marks("upgrade"), fleet.marks("next")) == (["a"], ["a"])
    assert fleet.api.logs("shop", "upgrade", "a") == ["the agent is gone\n"]


def test_a_step_that_reboots_does_so_once_and_goes_on_after_the_boot(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          kernel:
            group: all
            repeatable: false
            do: [run: mark install, reboot: true, run: mark verify]
    """)
    fleet.start()
    fleet.wait_for_marks("reboot")
    fleet.kill_node("a")
    assert fleet.marks("verify") == []

    fleet.boot("a")
    fleet.wait("shop")
    assert [len(fleet.marks(name)) for name in ("install", "reboot", "verify")] == [1, 1, 1]


def test_a_script_that_ends_by_rebooting_is_not_run_again(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          kernel:
            group: all
            repeatable: false
            do: [run: 'gate install; echo $PPID > wrapper; reboot', run: mark verify]
    """)
    fleet.start()
    fleet.wait_for_marks("install")
    fleet.agents["a"].terminate()
    fleet.open_gate("install")
    [wrapper] = fleet.lines("a", "wrapper")
    fleet.until(lambda: not is_alive(wrapper))

    fleet.boot("a")
    fleet.wait("shop")
    assert [len(fleet.marks(name)) for name in ("install", "reboot", "verify")] == [1, 1, 1]


def test_services_outlive_their_agent_and_return_after_a_boot_with_no_controller(fleet):
    stack = """
        stack: shop
        nodes: {a: {}}
        steps:
          app:
            group: all
            env: {VERSION: "1.10"}
            service: {name: app, command: [sh, -c, 'echo $$ "$VERSION" >> app; exec sleep 600']}
    """
    old = """
          old:
            group: all
            service: {name: old, command: [sh, -c, 'mark old; exec sleep 600']}
    """
    fleet.apply(stack + old)
    fleet.start()
    fleet.wait("shop")
    fleet.wait_for_marks("old")
    fleet.agents["a"].restart()
    fleet.apply(stack)
    fleet.wait("shop")
    [before] = fleet.lines("a", "app")
    assert is_alive(before.split()[0])

    fleet.kill_everything()
    fleet.boot("a")
    pid, version = fleet.lines("a", "app", 2)[1].split()
    assert is_alive(pid) and version == "1.10"

    attempts = fleet.events("attempt_issued")
    fleet.controller.start()
    fleet.until(lambda: len(fleet.events("node_online")) == 3)
    assert fleet.status("shop").state == "converged"
    assert fleet.events("attempt_issued") == attempts
    assert fleet.marks("old") == ["a"]
