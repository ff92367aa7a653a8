"""Power-cut and chaos tests of your own stacks, from pytest or any other test runner.

    from reconvene.testing import assert_recovers

    def test_the_stack_survives_power_cuts():
        assert_recovers("stack.yaml", cuts=200)

Everything here is simulated: no script runs, and no machine, broker or file is touched.
"""

import os
from collections.abc import Collection

from reconvene.adapters.stackfile import read_stack
from reconvene.domain.spec import Stack
from reconvene.replay import ReplayReport, Violation, replay_log, replay_stack
from reconvene.replay import replay_chaos as chaos

__all__ = ["ReplayReport", "Violation", "assert_recovers", "chaos", "replay_log", "replay_stack"]


def assert_recovers(
    stack: Stack | str | os.PathLike[str],
    *,
    cuts: int | None = None,
    chaos_runs: int = 0,
    seed: int = 0,
    jobs: int = 1,
    may_hold: Collection[str] = (),
) -> ReplayReport:
    """Sweep a stack for power cuts, then make `chaos_runs` chaos runs, and return the sweep's report.

    Raises `AssertionError` if the stack does not converge, if an invariant is broken, or if a power cut
    leaves a step for an operator to resolve and `may_hold` does not name that step.
    """
    __tracebackhide__ = True
    if not isinstance(stack, Stack):
        stack = read_stack(stack)
    report = replay_stack(stack, cuts=cuts, seed=seed, jobs=jobs)
    if not report.ok or report.unconverged:
        raise AssertionError(str(report))
    if held := [step for step in report.held if step.partition("/")[2] not in may_hold]:
        raise AssertionError(f"a power cut can leave {', '.join(held)} held for an operator\n{report}")
    if chaos_runs and not (runs := chaos(stack, runs=chaos_runs, seed=seed, jobs=jobs)).ok:
        raise AssertionError(str(runs))
    return report
