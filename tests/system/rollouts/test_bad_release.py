"""A bad release costs one canary, and a good one reaches even the nodes that were dark."""

import pytest

from reconvene import SupersededError
from reconvene.replay import Simulation, sweep
from tests.support.soak import SOAK, SOAK_CUTS
from tests.support.tabletop import read

STACK = """
stack: boxes
on_failure: rollback
vars: {version: 1}
nodes: {%s}
rollout: {offline: defer}
steps:
  player:
    group: all
    env: {VERSION: "${{ vars.version }}"}
    rollout: {canary: 1, soak: 1s, batch: 25%%}
    run: |
      mark "player$VERSION"
      test "$VERSION" != 2 || { echo "it does not start"; exit 7; }
    check: test "$VERSION" != 4
  announce: {group: all, watch: player, run: mark announce}
"""


def stack_of(nodes):
    return STACK % ", ".join(f"{name}: {{}}" for name in nodes)


def releases(count, dark):
    names = [f"box{number:03}" for number in range(count)]
    stack, away = read(stack_of(names)), names[:: count // dark]

    def story(sim):
        sim.power_off(*away)
        sim.apply(stack)
        assert sim.settle() == {"boxes": "converged"}
        before = len(sim.events)

        sim.fail("player", env={"VERSION": "2"})
        sim.apply(stack, vars={"version": 2})
        assert (sim.settle(), sim.status("boxes").restores) == ({"boxes": "converged"}, 1)
        assert len({event.node for event in sim.events[before:] if event.kind == "attempt_issued"}) == 1

        sim.apply(stack, vars={"version": 3})
        assert (sim.settle(), sim.status("boxes").deferred) == ({"boxes": "converged"}, tuple(away))

        sim.power_on(*away)
        sim.until(lambda: all(sim.node(name).online for name in away))
        assert (sim.settle(), sim.status("boxes").deferred) == ({"boxes": "converged"}, ())
        assert {sim.runs("boxes", step, name) for name in away for step in ("player", "announce")} == {1}

    return story


def test_among_300_nodes_with_20_dark():
    with Simulation() as sim:
        sim.rig.checks_every_commit = False
        releases(300, 20)(sim)


@pytest.mark.parametrize(
    ("count", "dark", "cuts"), [(300, 20, 20), (8, 2, SOAK_CUTS)] if SOAK else [(45, 3, 1), (8, 2, 15)]
)
def test_under_power_cuts(count, dark, cuts):
    report = sweep(releases(count, dark), cuts=cuts)
    assert report.ok, str(report)


def test_on_real_agents(mosquitto_fleet):
    fleet, text = mosquitto_fleet, stack_of("abcd")
    fleet.apply(text)
    fleet.start("a", "b", "c")
    assert fleet.wait("boxes").deferred == ("d",)

    bad = fleet.cli("apply", fleet.write(text), "--var", "version=2", "--wait")
    assert (bad.returncode, "it does not start" in bad.stdout + bad.stderr) == (1, True)
    assert (fleet.marks("player2"), fleet.status("boxes").state) == (["a"], "converged")

    unhealthy = fleet.apply(text, {"version": 4})
    with pytest.raises(SupersededError, match="failed; the rollback to revision 3 is converged"):
        fleet.api.wait("boxes", revision=unhealthy.revision)
    assert fleet.marks("player4") == ["a"]

    assert fleet.cli("apply", fleet.write(text), "--var", "version=3", "--wait").returncode == 0
    fleet.start_agent("d")
    fleet.wait_for_task("boxes", "announce", "d")
    assert (sorted(fleet.marks("player3")), "d" in fleet.marks("player1")) == (list("abcd"), False)
