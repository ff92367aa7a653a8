"""A sample of `make million-cuts`, and what it counts."""

import subprocess
import sys
from pathlib import Path

import pytest

from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.replay import CONTROLLER, Simulation
from tests.cuts.power import Power
from tests.cuts.story import try_run
from tests.edits.sequence import FIRST_WITH_TIMING

STACK = Stack("s", {"a": Step(group="all", do=(Run("a"),))}, {"n": Node(), "m": Node()})


def test_a_sample_loses_nothing_and_counts_the_same_in_any_process():
    command = [
        sys.executable,
        "-m",
        "tests.cuts",
        "--cuts",
        "1",
        "--seed",
        str(seed := FIRST_WITH_TIMING + 3),
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    _, counts = try_run(seed)
    assert counts["cuts"] > counts["in a recovery"] > 0
    assert done.stdout.split()[:2] == [f"{counts['cuts']:,}", "cuts"]


def test_a_fleet_at_rest_is_not_cut():
    with Simulation() as sim:
        sim.apply(STACK)
        sim.settle()
        sim.rig.fate.on_point = (power := Power(sim.rig, 0)).passes
        sim.run(60)
        assert not power.counts


def test_what_is_off_already_is_not_counted():
    with Simulation() as sim:
        sim.hang("a")
        sim.apply(STACK)
        sim.until(lambda: sim.runs("s", "a") == 2)
        sim.power_off(CONTROLLER, "n", "m")
        power = Power(sim.rig, 0)
        for _ in range(200):
            power.passes("n", "before a file write")
        assert power.counts["cuts"] == power.counts["victim", "broker"] == 1


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(100126, id="a node that was silent enters again under a new revision"),
        pytest.param(100145, id="a zone is left for nodes that min_available needs"),
        pytest.param(100271, id="a broken node has yet to get a second service"),
        pytest.param(100538, id="a toucher stands before the last visit of an allowed outage"),
        pytest.param(100703, id="an ad-hoc command reaches its node in its last millisecond"),
        pytest.param(101905, id="a visit in one zone waits for a node of another that has no visit"),
        pytest.param(
            102743, id="the last copy of a service would stop while a limit leaves its new nodes out"
        ),
        pytest.param(103337, id="a node's first service comes up under a reboot that was issued with it"),
        pytest.param(103645, id="the new nodes that a reboot needs wait for a toucher that waits for it"),
        pytest.param(104749, id="a locked balancer still owes its leave when the next attempt is open"),
        pytest.param(104779, id="a node that min_available needs has only failed to start its service"),
    ],
)
def test_rare_runs_break_no_invariant(seed):
    found, _ = try_run(seed)
    assert found.invariant is None, str(found)
