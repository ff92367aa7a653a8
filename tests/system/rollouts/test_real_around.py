"""`around` on real agents: a balancer `x` notes each script that it runs for the node `a`."""

import pytest

STACK = """
    stack: s
    vars: {version: 1}
    nodes: {a: {groups: web}, x: {groups: lb}}
    steps:
      app:
        group: web
        env: {VERSION: "${{ vars.version }}"}
        do:
          - service: {name: app, command: [sleep, "600"]}
          - run: '[ "$VERSION" = 1 ] || gate "$VERSION"; [ "$VERSION" != bad ]'
        around:
          group: lb
          env: {SERVER: "${{ node.name }}", TOKEN: "${{ secrets.token }}"}
          enter: echo "enter $SERVER $RECONVENE_STEP $TOKEN" >> seen
          leave: echo "leave $SERVER $RECONVENE_OUTCOME $RECONVENE_SERVING" >> seen
"""
ENTER = "enter a app hush"


@pytest.fixture
def deployed(fleet):
    fleet.api.set_secret("token", "hush")
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("s")
    return fleet


def begin(fleet, version):
    """Start an upgrade, and return how many scripts the balancer has run by the middle of its attempt."""
    fleet.apply(STACK, {"version": version})
    fleet.wait_for_marks(version)
    lines = fleet.lines("x", "seen")
    assert lines[-1] == ENTER
    return len(lines)


def test_every_enter_has_its_leave_after_a_failure_a_cancel_a_revision_and_a_delete(deployed):
    fleet = deployed
    assert fleet.lines("x", "seen") == [ENTER, "leave a succeeded true"]
    begin(fleet, "bad")
    fleet.open_gate("bad")
    fleet.wait("s", "failed")
    assert fleet.lines("x", "seen", 4)[3:] == ["leave a failed true"]
    seen = begin(fleet, "cancelled")
    fleet.api.cancel("s")
    assert fleet.lines("x", "seen", seen + 1)[seen:] == ["leave a stopped true"]
    seen = begin(fleet, "revised")
    fleet.apply(STACK)
    fleet.wait("s")
    assert fleet.lines("x", "seen")[seen:] == ["leave a stopped true", ENTER, "leave a succeeded true"]
    seen = begin(fleet, "deleted")
    fleet.api.delete("s")
    fleet.wait("s", "deleted")
    assert fleet.lines("x", "seen")[seen:] == ["leave a stopped true", ENTER, "leave a succeeded false"]


def test_every_enter_has_its_leave_after_a_power_cut_of_either_side(deployed):
    fleet = deployed
    seen = begin(fleet, "cut")
    fleet.kill_node("x")
    fleet.controller.restart()
    fleet.boot("x")
    assert fleet.lines("x", "seen", seen + 1)[seen:] == [ENTER]
    fleet.kill_node("a")
    fleet.open_gate("cut")
    fleet.boot("a")
    fleet.wait("s")
    assert fleet.lines("x", "seen")[seen:] == [ENTER, "leave a succeeded true"]


def test_an_old_agent_is_not_asked_to_enter_and_its_other_tasks_go_on(released, fleet):
    fleet.api.set_secret("token", "hush")
    fleet.apply(STACK + "      other: {group: lb, run: 'true'}\n")
    fleet.start("a")
    released.start_agent(fleet, "x")
    fleet.wait_for_task("s", "other", "x")
    fleet.wait("s", "blocked")
    assert fleet.task("s", "app").reason == "upgrade the agent of x, which lacks around"


def test_a_balancer_goes_on_masking_the_secrets_of_its_scripts(deployed):
    deployed.kill_node("x")
    deployed.wait_for_node("x", "offline")
    deployed.boot("x")
    deployed.wait_for_node("x")
    assert deployed.api.exec("x", ["head", "-n", "1", "seen"]).nodes["x"].output == "enter a app ***\n"
