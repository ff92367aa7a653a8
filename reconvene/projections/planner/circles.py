"""Ends a wait that leads only to waits for one another, by giving up an order that is merely preferred.

There are two: a last copy stays until its successor starts, and a visit begins only when its earlier steps
are through on the other nodes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, TaskRef
from reconvene.projections.planner.budgets import Budgets
from reconvene.projections.planner.demands import Demand
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.verdicts import Verdict, reason_of


class Circles:
    def __init__(
        self,
        steps: Steps,
        budgets: Budgets,
        verdict_of: Callable[[PlannedStep, str], Verdict | None],
        waits_of: Callable[[PlannedStep], Iterable[Reason]],
    ) -> None:
        self._steps, self._budgets, self._verdict_of, self._waits_of = steps, budgets, verdict_of, waits_of

    def break_one(self, demands: Sequence[Demand]) -> bool:
        """The first in a fixed order, which may free the others. Says whether there was one."""
        budgets, by_node = self._budgets, self._budgets.barriers.by_node
        visits: dict[tuple[int, str], tuple[PlannedStep, Reason]] = {}
        copies: dict[str, Reason] = {}
        for demand in demands:
            refusal = budgets.check(demand) if demand.claims.retires or demand.restarts else None
            if not (refusal and isinstance(why := refusal.why, Reason) and why.stance == "behind"):
                continue
            if why.kind == "wanted_first":
                copies[repr(why)] = why
            elif why.kind == "after" and (need := refusal.need) and need.step not in by_node:
                visits[need.step.index, why.text] = (need.step, why)
        for _, (step, wait) in sorted(visits.items()):
            if self._is_endless(wait, *self._unfinished_before(step)):
                by_node.add(step)
                return True
        for _, wait in sorted(copies.items()):
            if self._is_endless(wait):
                budgets.availability.succession.give_up(wait)
                return True
        return False

    def _is_endless(self, wait: Reason, *more: TaskRef) -> bool:
        """Not for as long as anything on the way is running, has failed, or needs something from outside.

        A task gives only the first of its reasons, so a circle that `wait` leads into may hide the way back to it.
        """
        links, seen = [wait.on, *more], set[TaskRef]()
        is_back = has_an_end = False
        while links:
            if (link := links.pop()) is None or link in seen:
                continue
            seen.add(link)
            stack, name, slot = link
            step = self._steps.by_stack.get(stack, {}).get(name)
            if step is None or (slot is None and _is_unsettled(step)):
                return False
            verdict = self._verdict_of(step, ONCE if slot is None else slot)
            reasons = [own] if verdict and (own := reason_of(verdict)) else []
            reasons += self._waits_of(step) if slot is None else ()
            if any(why.stance not in ("behind", "excused") for why in reasons):
                return False
            onward = [why.on for why in reasons if why.stance == "behind"]
            onward += self._unfinished_before(step) if slot is None else ()
            is_back |= wait in reasons
            has_an_end |= not (onward and all(onward))
            links += onward
        return is_back or not has_an_end

    def _unfinished_before(self, step: PlannedStep) -> Iterator[TaskRef]:
        for each in self._steps.ancestors(step):
            if each.progress.count["pending"] or each.wants.moving or each.is_halted:
                yield each.link()


def _is_unsettled(step: PlannedStep) -> bool:
    count = step.progress.count
    return step.is_halted or bool(count["attended"] or count["passing"] or count["outside"])
