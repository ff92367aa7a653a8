"""The bounds on the controller's work in one turn, made so small that a few nodes meet them."""

from reconvene.domain import events as e
from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.reconciler.controller import exchange
from reconvene.replay import Simulation


def test_nodes_beyond_one_pass_are_served_and_those_beyond_one_tick_are_missed(monkeypatch):
    monkeypatch.setattr(exchange, "NODES_PER_PASS", 1)
    monkeypatch.setattr(exchange, "PEERS_PER_TICK", 2)
    with Simulation() as sim:
        sim.apply(Stack("s", {"a": Step(group="all", do=(Run("x"),))}, dict.fromkeys("abcde", Node())))
        assert sim.settle() == {"s": "converged"}
        sim.power_off("e")
        sim.run(30)
        assert [event.node for event in sim.events if isinstance(event, e.NodeOffline)] == ["e"]
