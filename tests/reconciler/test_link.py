"""What the controller and an agent say of their link, in the simulator."""

import logging

import pytest

import reconvene
from reconvene.replay import CONTROLLER, Simulation


def stack(*actions):
    step = reconvene.Step(group="all", do=actions or (reconvene.Reboot(),))
    return reconvene.Stack("s", nodes={"a": reconvene.Node()}, steps={"one": step})


@pytest.fixture
def sim(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("reconvene"), "filters", [])  # the simulator is otherwise mute
    caplog.set_level(logging.WARNING, "reconvene")
    with Simulation() as sim:
        sim.apply(stack())
        sim.wait("s", "converged")
        yield sim


def reconnect(sim):
    sim.rig.broker.stop()
    sim.run(5)
    sim.rig.broker.start()


@pytest.mark.parametrize(
    ("denial", "place", "words"),
    [
        ("no_writing", CONTROLLER, "denies this user publishing to"),
        ("no_reading", CONTROLLER, "denies this user reading"),
        ("no_writing", "a", "denies this user publishing to"),
        ("no_reading", "a", "may deny this user reading"),
    ],
)
def test_a_denial_that_begins_in_a_fleet_at_rest_is_said_once(sim, caplog, denial, place, words):
    getattr(sim.rig.broker, denial).add(place)
    reconnect(sim)
    sim.run(300)
    said = [line for line in caplog.messages if words in line]
    assert len([line for line in said if ("/a" in line) == (place == "a")]) == 1
    if place == CONTROLLER:
        assert words in sim.rig.controller.link.trouble
    getattr(sim.rig.broker, denial).clear()
    sim.run(60)
    assert (sim.rig.controller.link.trouble, sim.node("a").link) == ("", "online")


def test_a_fleet_at_rest_asks_the_broker_nothing(sim, caplog, monkeypatch):
    sim.run(90)
    asked = []
    monkeypatch.setattr("reconvene.replay.world.network.SimTransport.inquire", asked.append)
    caplog.clear()
    sim.run(600)
    assert (asked, caplog.messages) == ([], [])


def test_a_value_that_never_comes_is_said_once(sim, caplog, monkeypatch):
    send = sim.rig.broker.send
    monkeypatch.setattr(sim.rig.broker, "send", lambda topic, data: b'"piece"' in data or send(topic, data))
    sim.apply(stack(reconvene.File(path="large", content="x" * 100_000)))
    sim.run(120)
    assert sum("the controller does not send it" in line for line in caplog.messages) == 1
    monkeypatch.undo()
    sim.wait("s", "converged")
