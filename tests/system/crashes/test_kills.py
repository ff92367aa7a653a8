"""`kill -9` of each part in mid-rollout, on both brokers. No script runs twice, repeatable or not."""

import pytest

from tests.support import programs

ROLLOUT = """
stack: shop
nodes: {a: {}, b: {}}
steps:
  migrate:
    group: all
    once: true
    repeatable: false
    outputs: [schema]
    run: mark migrate; echo schema=7 >> "$RECONVENE_OUTPUTS"
  app:
    group: all
    rollout: {batch: 1}
    env: {SCHEMA: "${{ steps.migrate.outputs.schema }}"}
    do: [run: mark drain, run: gate app, run: 'mark enable; echo "$SCHEMA" > schema']
  firmware:
    group: all
    after: [migrate]
    repeatable: false
    do: [run: gate firmware, run: mark flashed]
  smoke:
    group: all
    after: [app, firmware]
    run: mark smoke
"""


@pytest.fixture
def fleet_in_mid_rollout(any_fleet):
    any_fleet.apply(ROLLOUT)
    any_fleet.start()
    any_fleet.wait_for_marks("app")
    any_fleet.wait_for_marks("firmware", 2)
    return any_fleet


def open_gates(fleet):
    fleet.open_gate("app")
    fleet.open_gate("firmware")


def assert_converges_with_one_run_each(fleet):
    fleet.wait("shop")
    assert len(fleet.marks("migrate")) == 1
    for script in ("drain", "app", "enable", "firmware", "flashed", "smoke"):
        assert sorted(fleet.marks(script)) == ["a", "b"], script
    assert [fleet.lines(node, "schema") for node in "ab"] == [["7"], ["7"]]
    assert [result.outcome for result in fleet.results()] == ["succeeded"] * 7
    assert fleet.api.verify().problems == ()


def test_the_controller_is_killed_once_and_then_twice_in_quick_succession(fleet_in_mid_rollout):
    fleet = fleet_in_mid_rollout
    fleet.controller.restart()
    fleet.open_gate("app", fleet.marks("app")[0])
    fleet.wait_for_marks("app", 2)

    fleet.controller.restart()
    open_gates(fleet)
    fleet.until(lambda: len(fleet.events("controller_started")) == 3)
    fleet.controller.restart()
    assert_converges_with_one_run_each(fleet)


def test_an_agent_is_killed_and_finds_its_scripts_running_or_finished(fleet_in_mid_rollout):
    fleet = fleet_in_mid_rollout
    [first] = fleet.marks("app")
    [second] = {"a", "b"} - {first}
    fleet.agents[first].restart()
    fleet.agents[second].kill()
    fleet.open_gate("firmware", second)
    fleet.until(lambda: len(fleet.events("node_online", node=first)) == 2)

    fleet.agents[second].start()
    open_gates(fleet)
    assert_converges_with_one_run_each(fleet)


def test_the_broker_is_killed_and_comes_back_empty(fleet_in_mid_rollout):
    fleet = fleet_in_mid_rollout
    broker = fleet.mosquitto or fleet.controller
    broker.kill()
    open_gates(fleet)
    fleet.wait_for_marks("flashed", 2)
    broker.start()
    assert_converges_with_one_run_each(fleet)


def test_the_controller_and_the_agents_stop_cleanly_and_carry_on(fleet_in_mid_rollout):
    fleet = fleet_in_mid_rollout
    assert [process.terminate() for process in fleet.processes] == [0, 0, 0]
    open_gates(fleet)
    for process in fleet.processes:
        process.start()
    assert_converges_with_one_run_each(fleet)


@pytest.mark.parametrize("first", ["agents", "controller"])
def test_they_start_in_any_order_with_no_broker_at_first(any_fleet, first):
    fleet = any_fleet
    open_gates(fleet)
    if fleet.mosquitto:
        fleet.mosquitto.kill()

    def agents():
        fleet.apply(ROLLOUT)
        for agent in [fleet.start_agent(node) for node in "ab"]:
            if not programs.is_listening(fleet.port):
                fleet.until(lambda agent=agent: "trying again" in agent.output())

    def controller():
        if fleet.mosquitto:
            process = fleet.spawn("controller", "--broker", fleet.broker)
            fleet.until(lambda: "trying again" in process.output())
        else:
            fleet.start_controller()

    for start in (agents, controller) if first == "agents" else (controller, agents):
        start()
    if fleet.mosquitto:
        fleet.mosquitto.start()
    assert_converges_with_one_run_each(fleet)
