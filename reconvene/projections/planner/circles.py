"""Finds out whether a wait can never end, because all that it waits for waits for it in turn."""

from collections.abc import Callable, Iterable

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, TaskRef
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.verdicts import Verdict, reason_of


def is_circular(
    wait: Reason,
    steps: Steps,
    verdict_of: Callable[[PlannedStep, str], Verdict | None],
    waits_of: Callable[[PlannedStep], Iterable[Reason]],
) -> bool:
    """Not for as long as anything on the way is running, has failed, or needs something from outside."""
    reasons, seen, is_back = [wait], set[TaskRef](), False
    while reasons:
        why = reasons.pop()
        if why.stance not in ("behind", "excused"):
            return False
        if why.stance == "excused" or not why.on or why.on in seen:
            continue
        seen.add(why.on)
        stack, name, slot = why.on
        if (step := steps.by_stack.get(stack, {}).get(name)) is None:
            return False
        if slot is None and _is_unsettled(step):
            return False
        verdict = verdict_of(step, ONCE if slot is None else slot)
        found = [own] if verdict and (own := reason_of(verdict)) else []
        if slot is None:
            found += waits_of(step)
        is_back |= wait in found
        reasons += found
    return is_back


def _is_unsettled(step: PlannedStep) -> bool:
    count = step.progress.count
    return step.is_halted or bool(count["attended"] or count["passing"] or count["outside"])
