"""An order that has not started in time is withdrawn, and never runs late."""

import pytest
from msgspec.structs import replace

from reconvene import Node, Run, Stack, Step
from reconvene.domain import events as e
from reconvene.reconciler import plan
from reconvene.replay import CONTROLLER, Act, Simulation

STACK = Stack(name="s", nodes={"a": Node()}, steps={"one": Step(group=("all",), do=(Run(script="true"),))})


@pytest.fixture
def sim(monkeypatch):
    """Its first order has gone astray, and every order lapses 20 s after that was issued."""
    with Simulation() as sim:
        sim.add_node("a")
        sim.run(3)
        issue, deadline = plan._issue, sim.rig.sources.now() + 20

        def lapsing(state, key, start, *rest):
            return issue(state, key, replace(start, lapses_at=deadline), *rest)

        monkeypatch.setattr(plan, "_issue", lapsing)
        sim.rig.broker.no_reading.add("a")
        sim.apply(STACK)
        sim.until(lambda: sim.rig.state.attempts)
        sim.run(0.1)
        yield sim


def outcomes(sim):
    return [event.result.outcome for event in sim.events if isinstance(event, e.AttemptClosed)]


def test_an_order_that_starts_in_time_may_finish_after_it(sim):
    sim.behave("one", Act(seconds=60))
    sim.run(5)
    sim.rig.broker.no_reading.clear()
    sim.wait("s", "converged")
    assert outcomes(sim) == ["succeeded"]


def test_a_delayed_message_starts_nothing(sim):
    held = [each for each in sim.rig.wire.sent if b'"orders"' in each[1]]
    sim.power_off(CONTROLLER)
    sim.run(21)
    sim.rig.broker.no_reading.clear()
    sim.rig.later(0, sim.rig.broker.deliver, *held[0])
    sim.run(2)
    assert [result.outcome for result in sim.rig.wire.results.values()] == ["withdrawn"]
    assert sim.runs("s", "one") == 0


@pytest.mark.parametrize("place", [CONTROLLER, "a"])
def test_a_restart_starts_nothing_late_and_lapses_do_not_go_on_for_ever(sim, place):
    sim.rig.wire.closed = lambda event: None  # here the controller is meant to overrule the node
    sim.power_off(place)
    sim.run(21)
    sim.rig.broker.no_reading.clear()
    sim.heal()
    sim.wait("s", "failed")
    assert outcomes(sim) == ["withdrawn"] * 5 + ["failed"]
    assert sim.runs("s", "one") == 0
