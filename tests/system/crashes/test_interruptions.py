"""An agent dies together with what it was running."""

import pytest

from reconvene.domain.limits import RESUMES_PER_ATTEMPT
from tests.support.processes import is_alive

TWO_HOURS_LATER = "import time; real = time.monotonic; time.monotonic = lambda: real() + 7200"
STEPS = """
stack: shop
nodes: {a: {}}
steps:
  safe:
    group: all
    do: [run: mark safe-1, run: gate safe-2, run: mark safe-3]
  risky:
    group: all
    repeatable: false
    do: [run: mark risky-1, run: gate risky-2, run: mark risky-3]
  checked:
    group: all
    repeatable: false
    do: [run: mark checked-1, run: gate checked-2, run: mark checked-3]
  last:
    group: all
    after: [safe, risky, checked]
    run: mark last
"""


def runs(fleet, step):
    return [len(fleet.marks(f"{step}-{action}")) for action in (1, 2, 3)]


def test_a_repeatable_step_resumes_at_that_action_and_any_other_is_held_until_resolved(any_fleet):
    fleet = any_fleet
    fleet.apply(STEPS)
    fleet.start()
    for step in ("safe", "risky", "checked"):
        fleet.wait_for_marks(f"{step}-2")
    fleet.kill_node("a")
    for step in ("safe", "risky", "checked"):
        fleet.open_gate(f"{step}-2")
    fleet.agents["a"].start()

    fleet.wait_for_task("shop", "safe")
    assert runs(fleet, "safe") == [1, 2, 1]
    for step in ("risky", "checked"):
        assert f"reconvene resolve shop {step} a" in fleet.wait_for_task("shop", step, state="held").remedy

    # Nothing but the operator's word on that very task lets it go.
    fleet.api.retry("shop")
    fleet.apply(STEPS)
    fleet.api.resolve("shop", "checked", "a", done=True)
    assert fleet.status("shop").state == "blocked"
    assert fleet.task("shop", "risky").state == "held"
    assert runs(fleet, "risky") == [1, 1, 0]

    assert fleet.cli("resolve", "shop", "risky", "a", "--again").returncode == 0
    fleet.wait("shop")
    assert runs(fleet, "risky") == [2, 2, 1]
    assert runs(fleet, "checked") == [1, 1, 0]
    assert fleet.marks("last") == ["a"]


def test_a_script_that_takes_its_node_down_each_time_fails_in_the_end(fleet):
    fleet.apply("{stack: shop, nodes: {a: {}}, steps: {crash: {group: all, run: gate crash}}}")
    fleet.start()
    for run in range(1, RESUMES_PER_ATTEMPT + 2):
        fleet.wait_for_marks("crash", run)
        fleet.kill_node("a")
        fleet.boot("a")
    fleet.wait("shop", "failed")
    assert "cut short more than" in fleet.task("shop", "crash").reason
    assert len(fleet.marks("crash")) == RESUMES_PER_ATTEMPT + 1


def test_a_service_that_dies_with_its_agent_before_it_is_ready_is_started_again(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app:
            group: all
            service:
              name: app
              command: [sh, -c, "gate warm-up; touch ready; exec sleep 600"]
              ready: {run: mark probe; test -e ready}
    """)
    fleet.start()
    fleet.wait_for_marks("warm-up")
    fleet.wait_for_marks("probe")
    fleet.kill_node("a")
    fleet.open_gate("warm-up")
    fleet.agents["a"].start()
    assert fleet.api.wait("shop", timeout=90).state == "converged"
    assert fleet.marks("warm-up") == ["a", "a"]


def test_a_script_that_was_being_stopped_is_not_resumed_after_a_power_cut(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app:
            group: all
            run: trap 'gate cleaning-up' TERM; gate app & wait
    """)
    fleet.start()
    fleet.wait_for_marks("app")
    fleet.api.cancel("shop")
    fleet.wait_for_marks("cleaning-up")
    fleet.kill_node("a")
    fleet.boot("a")
    assert [result.outcome for result in fleet.until(fleet.results)] == ["stopped"]
    assert fleet.marks("app") == ["a"]


SLOW_TO_START = """
stack: shop
nodes: {a: {}}
steps:
  db:
    group: all
    service:
      name: db
      command: [sh, -c, "gate db; touch db-ready; exec sleep 600"]
      ready: {run: test -e db-ready}
  app:
    group: all
    after: [db]
    do:
      - service:
          name: app
          command: [sh, -c, "gate app; touch app-ready; exec sleep 600"]
          ready: {run: test -e app-ready}
      - run: mark smoke; test -e db-ready; test -e app-ready; gate end
"""


@pytest.mark.parametrize("how", ["boot", "start_agent"], ids=["new boot", "same boot"])
def test_a_script_is_resumed_only_once_the_services_that_died_with_it_are_ready_again(fleet, how):
    fleet.apply(SLOW_TO_START)
    fleet.open_gate("db")
    fleet.open_gate("app")
    fleet.start()
    fleet.wait_for_marks("end")
    fleet.kill_node("a")
    for service in ("db", "app"):
        fleet.close_gate(service)
        (fleet.work("a") / f"{service}-ready").unlink()
    fleet.open_gate("end")

    getattr(fleet, how)("a")
    for service in ("db", "app"):
        task = fleet.until(
            lambda: fleet.task("shop", "app"),
            lambda task, service=service: (
                task.state == "failed" or f"service {service}" in (task.reason or "")
            ),
        )
        assert task.state == "running"
        fleet.open_gate(service)
    fleet.wait("shop")
    assert fleet.marks("smoke") == ["a", "a"]


def test_restarting_the_agent_does_not_give_a_hung_script_its_timeout_anew(fleet):
    fleet.apply("{stack: shop, nodes: {a: {}}, steps: {app: {group: all, timeout: 1h, run: gate app}}}")
    fleet.start()
    fleet.wait_for_marks("app")
    fleet.agents["a"].kill()
    fleet.start_agent("a", prelude=TWO_HOURS_LATER)
    assert fleet.wait_for_task("shop", "app", state="failed").reason == "timed out after 3600s"


def test_a_script_that_ended_in_time_is_not_blamed_for_its_agent_having_been_away(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app: {group: all, timeout: 1h, do: [run: 'echo $PPID > wrapper; gate app', run: mark next]}
    """)
    fleet.start()
    [wrapper] = fleet.lines("a", "wrapper")
    fleet.agents["a"].kill()
    fleet.open_gate("app")
    fleet.until(lambda: not is_alive(wrapper))
    fleet.start_agent("a", prelude=TWO_HOURS_LATER)
    fleet.wait("shop")
    assert fleet.marks("next") == ["a"]
