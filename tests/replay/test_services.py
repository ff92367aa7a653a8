"""Services that exit some time after each start, or are slow to stop."""

from math import inf

import pytest

from reconvene.domain.spec import Node, Ready, Service, Stack, Step, Stop
from reconvene.reconciler.agent.services import Supervisor
from reconvene.replay.scenario import Simulation

NODES = ("a", "b", "c")


def stack(version, **service):
    step = Step(group="all", do=(Service("app", "serve", **service),), env={"VERSION": version})
    return Stack("s", {"app": step}, {name: Node() for name in NODES})


@pytest.fixture
def sim():
    with Simulation() as simulation:
        simulation.apply(stack("1"))
        assert simulation.wait("s").state == "converged"
        yield simulation


def test_stable_keeps_a_release_that_dies_after_a_second_to_one_node(sim):
    for box in sim.rig.boxes.values():
        box.lifetime = lambda service, context: 1.0 if context.env["VERSION"] == "2" else inf
    sim.apply(stack("2", ready=Ready(run="true", stable=2.0)))
    assert "service app exited with code 1" in sim.wait("s", "failed").reason
    assert sim.runs("s", "app") == len(NODES) + 1


@pytest.mark.parametrize(("stop", "kills"), [(None, len(NODES)), (Stop(timeout=15.0), 0)])
def test_a_slow_shutdown_is_killed_unless_stop_allows_for_it(sim, stop, kills):
    for box in sim.rig.boxes.values():
        box.shutdown = lambda service: 12.0
    sim.apply(stack("2", stop=stop))
    assert sim.wait("s").state == "converged"
    results = [event.result for event in sim.events if hasattr(event, "result")]
    assert sum("was killed" in result.killed for result in results) == kills


def test_health_counts_exits_across_agents_and_no_boot(sim, monkeypatch):
    supervisors, real = [], Supervisor.boot
    monkeypatch.setattr(Supervisor, "boot", lambda self, *a: supervisors.append(self) or real(self, *a))

    def after_a_new_agent(end):
        end("a")
        sim.power_on("a")
        sim.run(10)
        record = supervisors[-1]._records.services["app"]
        return record.task, supervisors[-1].is_up("app"), record.exits, record.cause

    assert after_a_new_agent(sim.kill_agent) == ("s/app", True, 0, "")
    del sim.rig.boxes["a"].daemons["app"]
    sim.run(100)
    for end in (sim.kill_agent, sim.power_off):
        assert after_a_new_agent(end) == ("s/app", True, 1, "exited with code 1")


def test_a_service_that_is_killed_with_its_agent_is_no_failure_of_the_release(sim):
    sim.apply(stack("2"))
    sim.until(lambda: sim.runs("s", "app", "b") == 2)
    sim.pause("s")
    sim.kill_agent("a")
    sim.rig.boxes["a"].kill_services()
    sim.power_on("a")
    sim.run(5)
    sim.resume("s")
    assert sim.wait("s").state == "converged"
    assert sim.services("a")["app"]["VERSION"] == "2"
