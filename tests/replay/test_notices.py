"""Which notices a receiver gets, in the simulator."""

import pytest

from reconvene.replay import Simulation
from reconvene.replay.rig import CONTROLLER
from tests.support.tabletop import read, web

APP = 'app: {group: web, run: x, check: y, env: {V: "${{ vars.v }}"}, %s}'


def app(v=1, keys="", top=""):
    return read(web(2, APP % keys, top), v=v)


def notify(sim, *kinds):
    sim.power_off(CONTROLLER)
    sim.rig.receiver.kinds = kinds or ("failed", "degraded", "rolled_back", "converged", "blocked")
    sim.power_on(CONTROLLER)
    sim.run(2)


def told(sim):
    sim.run(20)
    return [(each.notice, each.revision) for each in sim.rig.receiver.taken.values()]


@pytest.fixture
def sim():
    with Simulation() as simulation:
        simulation.apply(app())
        simulation.wait("s", "converged")
        notify(simulation)
        yield simulation


def test_the_past_and_blips_are_not_sent(sim):
    sim.rerun("s", "app")
    sim.wait("s", "converged")
    sim.pause("s")
    sim.resume("s")
    notify(sim)
    assert told(sim) == []


def test_each_failure_is_sent_once_and_so_is_the_recovery(sim):
    sim.fail("app")
    sim.apply(app(2))
    for _ in range(2):
        sim.wait("s", "failed")
        sim.retry("s")
    sim.wait("s", "failed")
    sim.mend()
    sim.retry("s")
    sim.wait("s", "converged")
    assert told(sim) == [*[("failed", 2)] * 3, ("converged", 2)]


def test_a_rollback_a_tolerated_failure_and_an_approval(sim):
    sim.fail("app", env={"V": "2"})
    sim.apply(app(2, top="on_failure: rollback"))
    sim.until(lambda: sim.rig.receiver.taken)
    sim.fail("app", env={"V": "3"}, times=1)
    sim.apply(app(3, "rollout: {tolerate: 1}"))
    sim.wait("s", "degraded")
    sim.apply(app(4, "approve: before"))
    assert told(sim) == [("rolled_back", 3), ("degraded", 4), ("blocked", 5)]


@pytest.mark.parametrize(("seconds", "blocks"), [(20, []), (70, [("blocked", 2)])])
def test_an_offline_node_is_news_only_if_it_lasts(sim, seconds, blocks):
    node = min(sim.rig.boxes)
    sim.power_off(node)
    sim.apply(app(2))
    sim.until(lambda: sim.status("s").state == "blocked")
    sim.run(seconds)
    sim.power_on(node)
    sim.wait("s", "converged")
    assert told(sim) == [*blocks, ("converged", 2)]


def test_only_the_chosen_kinds_are_sent(sim):
    notify(sim, "converged")
    sim.apply(app(2, "approve: before"))
    assert told(sim) == []
    sim.approve("s", "app")
    assert told(sim) == [("converged", 2)]


def test_an_outcome_that_no_controller_saw_is_not_lost(sim):
    sim.apply(app(2))
    sim.until(lambda: sim.status("s").state == "converged")
    sim.rig.cut(CONTROLLER)
    assert sim.rig.state.noticed["s"].revision == 1
    sim.rig.start(CONTROLLER)
    sim.rig.broker.cut_off.add(CONTROLLER)
    sim.apply(app(3))
    sim.heal()
    assert told(sim) == [("converged", 2), ("converged", 3)]


def test_a_backlog_outlasts_cuts_and_holds_nothing_up(sim):
    sim.rig.receiver.is_down = True
    for v in (2, 3, 4):
        sim.apply(app(v))
        sim.wait("s", "converged")
    sim.rig.receiver.is_down = False
    for count in (1, 2, 3):
        sim.until(lambda count=count: len(sim.rig.receiver.taken) >= count)
        sim.power_off(CONTROLLER)
        sim.power_on(CONTROLLER)
    assert told(sim) == [("converged", 2), ("converged", 3), ("converged", 4)]
    assert not sim.rig.state.outbox
