import os
import subprocess
import sys
from collections import Counter

import pytest

from reconvene.adapters.stackfile import read_stack
from reconvene.domain import events as e
from reconvene.replay import Simulation, replay_chaos
from reconvene.replay.chaos.runs import chaos_run
from tests.support.etcd_stack import EXAMPLE
from tests.support.soak import SOAK

TRACE = """
import hashlib, sys
from reconvene.adapters.stackfile import read_stack
from reconvene.replay import Simulation
from reconvene.replay.chaos.runs import chaos_run
ballast = [object() for _ in range(int(sys.argv[1]))]
for file in sys.argv[2:]:
    for seed in range(2):
        with Simulation(seed) as sim:
            chaos_run(sim, read_stack(file))
            print(hashlib.sha256(repr((sim.events, sim.rig.wire.sent)).encode()).hexdigest())
"""


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ["web", "shop", "cluster", "batch"])
def test_chaos_breaks_no_invariant(stacks, name):
    report = replay_chaos(stacks[name], runs=500 if SOAK else 5)
    print(report)
    assert report.ok and report.cuts == (500 if SOAK else 5), str(report)


@pytest.mark.timeout(3600)
def test_the_etcd_example_breaks_no_invariant():
    report = replay_chaos(read_stack(EXAMPLE), runs=2000 if SOAK else 5)
    assert report.ok and report.cuts == (2000 if SOAK else 5), str(report)


def test_chaos_reaches_every_part_of_the_product(stacks):
    seen = Counter()
    wanted = {
        *("stack_paused", "stack_cancelled", "stack_retried", "step_soaked", "task_resolved"),
        *("drift_detected", "signal_received", "node_offline", "node_removed", "node_troubled"),
        *("member_admitted", "member_left", "undo", "release", "retake", "change", "failed", "stopped"),
    }
    for seed in range(100):
        with Simulation(seed) as sim:
            chaos_run(sim, stacks[("shop", "cluster")[seed % 2]])
        seen.update(event.kind for event in sim.events)
        seen.update(event.purpose for event in sim.events if isinstance(event, e.AttemptIssued))
        seen.update(event.result.outcome for event in sim.events if isinstance(event, e.AttemptClosed))
        if wanted <= set(seen):
            break
    assert wanted <= set(seen)


def test_a_seed_gives_the_same_trace_in_any_process_and_under_any_hash_seed(stacks):
    files = [stacks[name].origin.file for name in ("shop", "cluster", "batch")]
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", TRACE, salt, *files], env={**os.environ, "PYTHONHASHSEED": salt}
        ).split()
        for salt in ("1", "4321")
    )
    assert first == second and len(set(first)) == 6


def test_a_member_that_has_just_started_is_not_stopped_for_a_toucher_while_another_is_out():
    assert replay_chaos(read_stack(EXAMPLE), runs=1, seed=384).ok
