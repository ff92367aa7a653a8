"""Finds out whether a wait can never end, because it leads only to waits for one another."""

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
    """Not for as long as anything on the way is running, has failed, or needs something from outside.

    A task gives only the first of its reasons, so a circle that `wait` leads into may hide the way back to it.
    """
    links, seen = [wait.on], set[TaskRef]()
    is_back = has_an_end = False
    while links:
        if (link := links.pop()) is None or link in seen:
            continue
        seen.add(link)
        stack, name, slot = link
        step = steps.by_stack.get(stack, {}).get(name)
        if step is None or (slot is None and _is_unsettled(step)):
            return False
        verdict = verdict_of(step, ONCE if slot is None else slot)
        reasons = [own] if verdict and (own := reason_of(verdict)) else []
        reasons += waits_of(step) if slot is None else ()
        if any(why.stance not in ("behind", "excused") for why in reasons):
            return False
        onward = [why.on for why in reasons if why.stance == "behind"]
        onward += (each.link() for each in steps.ancestors(step) if slot is None and _is_unfinished(each))
        is_back |= wait in reasons
        has_an_end |= not (onward and all(onward))
        links += onward
    return is_back or not has_an_end


def _is_unsettled(step: PlannedStep) -> bool:
    count = step.progress.count
    return step.is_halted or bool(count["attended"] or count["passing"] or count["outside"])


def _is_unfinished(step: PlannedStep) -> bool:
    return bool(step.progress.count["pending"]) or step.wants.moving or step.is_halted
