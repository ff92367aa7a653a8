"""Power-cut and chaos tests of your own stacks, from pytest or any other test runner.

    from reconvene.testing import assert_recovers

    def test_the_upgrade_survives_power_cuts():
        assert_recovers("new.yaml", start="old.yaml", min_up={"app": 2})

Everything here is simulated: no script runs, and no machine, broker or file is touched.
"""

import os
from collections.abc import Collection
from typing import Unpack

from reconvene.adapters.stackfile import read_stack
from reconvene.domain.errors import RejectedError
from reconvene.domain.spec import Stack
from reconvene.replay import ReplayReport, Violation, World, replay_log, replay_stack
from reconvene.replay import replay_chaos as chaos
from reconvene.replay.upgrades import Options, Start

__all__ = ["ReplayReport", "Violation", "World", "assert_recovers", "chaos", "replay_log", "replay_stack"]


def assert_recovers(
    stack: Stack | str | os.PathLike[str],
    *,
    start: Start | None = None,
    cuts: int | None = None,
    chaos_runs: int = 0,
    seed: int = 0,
    jobs: int = 1,
    may_hold: Collection[str] = (),
    **options: Unpack[Options],
) -> ReplayReport:
    """Sweep a stack for power cuts, then make `chaos_runs` chaos runs, and return the sweep's report.

    Raises `AssertionError` if the stack does not converge, if an invariant or a property is broken, or if a
    power cut leaves a step for an operator to resolve and `may_hold` does not name that step.
    """
    __tracebackhide__ = True
    stack = stack if isinstance(stack, Stack) else read_stack(stack)
    try:
        report = replay_stack(stack, start=start, cuts=cuts, seed=seed, jobs=jobs, **options)
    except RejectedError as error:
        raise AssertionError(str(error)) from None
    if not report.ok or (stack.name in report.unconverged and options.get("fail") is None):
        raise AssertionError(str(report))
    if held := [step for step in report.held if step.partition("/")[2] not in may_hold]:
        raise AssertionError(f"a power cut can leave {', '.join(held)} held for an operator\n{report}")
    if chaos_runs:
        runs = chaos(stack, start=start, runs=chaos_runs, seed=seed, jobs=jobs, **options)
        if not runs.ok:
            raise AssertionError(str(runs))
    return report
