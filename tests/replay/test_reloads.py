"""`reload` and `validate` in the simulator."""

import pytest
from msgspec.structs import replace

from reconvene import File, Group, Node, Reload, Service, Stack, Step
from reconvene.replay import replay_stack
from reconvene.replay.scenario import Simulation
from reconvene.replay.world.box import Box
from reconvene.replay.world.host import Act
from tests.support.soak import SOAK

HUP, SCRIPT = Reload(signal="HUP"), Reload(run="tell")


def stack(text, reload=HUP, command="serve", nodes="ab", least=None, **step):
    actions = (File("conf", text, validate="look"), Service("app", command, reload=reload))
    steps = {"app": Step(group="web", do=actions, **step)}
    members = {name: Node(groups=("web",)) for name in nodes}
    return Stack("s", steps, members, {"web": Group(min_available=least)})


@pytest.fixture
def sim():
    with Simulation() as simulation:
        simulation.apply(stack("1", reload=False))
        assert simulation.wait("s").state == "converged"
        yield simulation


def daemons(sim):
    return [box.daemons["app"] for box in sim.rig.boxes.values()]


def kept(sim, before):
    return [old is new for old, new in zip(before, daemons(sim), strict=True)]


def loaded(sim):
    return [daemon.loaded["text:conf"] for daemon in daemons(sim)]


@pytest.mark.parametrize("reload", [HUP, SCRIPT])
def test_a_reload_stops_nothing_so_min_available_allows_it(sim, reload):
    before = daemons(sim)
    sim.apply(stack("1", reload))
    assert sim.wait("s").state == "converged"
    assert sim.runs("s", "app") == 2
    sim.apply(stack("2", reload, least="100%"))
    assert sim.wait("s").state == "converged"
    assert (kept(sim, before), loaded(sim)) == ([True, True], ["2", "2"])
    sim.rerun("s", "app")
    assert sim.settle()["s"] == "blocked"


@pytest.mark.parametrize("change", [{"command": "other"}, {"env": {"A": "1"}}, {"user": "www"}])
def test_what_a_reload_cannot_change_restarts(sim, change):
    before = daemons(sim)
    sim.apply(stack("2", **change))
    assert sim.wait("s").state == "converged"
    assert kept(sim, before) == [False, False]
    assert not any(getattr(event, "reloads", ()) for event in sim.events)


def test_rerun_restarts(sim):
    before = daemons(sim)
    sim.apply(stack("1"))
    sim.rerun("s", "app", "a")
    assert sim.wait("s").state == "converged"
    assert kept(sim, before) == [False, True]


@pytest.mark.parametrize(
    ("reload", "spared", "words"),
    [(HUP, 0, "`validate` exited"), (HUP, 1, "was not reloaded"), (SCRIPT, 1, "the reload of service app")],
)
def test_a_failure_leaves_the_service_up_and_the_rollback_reloads_it(sim, reload, spared, words):
    sim.apply(replace(stack("2", reload, least="100%"), on_failure="rollback"))
    assert sim.wait("s").state == "converged"
    before = daemons(sim)
    sim.behave("app", Act(code=1, spared=spared), times=1)
    sim.apply(replace(stack("3", reload, least="100%"), on_failure="rollback"))
    sim.settle()
    assert words in "".join(event.result.error for event in sim.events if hasattr(event, "result"))
    assert (sim.status("s").restores, sim.status("s").services["app"].up) == (2, 2)
    assert (kept(sim, before), loaded(sim)) == ([True, True], ["2", "2"])


@pytest.mark.parametrize("reload", [HUP, SCRIPT])
def test_every_cut_ends_with_the_new_file_loaded(reload):
    old, new = stack("1", reload, nodes="a"), stack("2", reload, nodes="a", least=1)
    report = replay_stack(new, start=old, cuts=None if SOAK else 60)
    assert report.ok, report


def test_a_reload_that_is_lost_is_a_violation(sim, monkeypatch):
    monkeypatch.setattr(Box, "load", lambda *_: None)
    with pytest.raises(AssertionError, match="has not loaded the present conf"):
        sim.apply(stack("2"))
        sim.wait("s")
