"""The one admission check: whether a move may start now, with all that its visit goes on to do.

It takes all of its budgets or none. The answer depends on the demand and the fleet's totals alone, so it holds
for every node that stands alike.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.work import Guard
from reconvene.projections.obstacles import stopped
from reconvene.projections.planner.availability import Availability
from reconvene.projections.planner.barriers import Barriers, Conflict
from reconvene.projections.planner.brackets import Brackets
from reconvene.projections.planner.demands import Demand, Need
from reconvene.projections.planner.guards import guards, is_founding
from reconvene.projections.planner.rollouts import Rollouts
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.totals import Totals
from reconvene.projections.planner.windows import Windows
from reconvene.projections.quorum.planner import QuorumPlanner


class Refusal(Struct, frozen=True):
    """Either a reason, which is about the step of `need`, or the name of the request's own obstacle."""

    why: Reason | Literal["early", "unable", "late", "soft"]
    need: Need | None = None


class Budgets:
    """Holds for one pass. `zones` has the zone that each step's queues are to enter next."""

    def __init__(
        self,
        steps: Steps,
        totals: Totals,
        barriers: Barriers,
        quorums: Sequence[QuorumPlanner],
        zones: Mapping[PlannedStep, str],
        windows: Windows,
    ) -> None:
        self._steps, self._state, self._totals, self.barriers = steps, steps.state, totals, barriers
        self._quorums, self._zones, self.windows = quorums, zones, windows
        self.rollouts, self.availability = Rollouts(steps, quorums), Availability(steps, totals)
        self.brackets = Brackets(steps)
        self._started: Counter[PlannedStep] = Counter()
        self._undoing = {step.stack for step in steps.all if step.progress.count["undoing"]}

    def check(self, demand: Demand) -> Refusal | None:
        refusal = self._check(demand)
        if refusal and isinstance(refusal.why, Reason) and refusal.why.kind in ("batch", "zone"):
            step = (refusal.need or demand.needs[0]).step
            if why := self.availability.kept_from(demand, step):
                return Refusal(why)
        return refusal

    def _check(self, demand: Demand) -> Refusal | None:
        own, *others = demand.needs
        conflict = self.barriers.conflicts.get(demand.restarts)
        early, unable, late, soft = demand.obstacles
        if why := self._stopped(own, demand) or self._after(own, demand, conflict):
            return Refusal(why)
        if early:
            return Refusal("early")
        if why := self._whole(own, demand):
            return Refusal(why)
        if unable:
            return Refusal("unable")
        behind = None if conflict else self._outage_behind(demand)
        named = {step for step, _ in behind.services} if behind else ()
        if why := self._limit(own, demand, conflict):
            return Refusal(why)
        if late:
            return Refusal("late")
        for need in others:
            if why := (
                self._stopped(need, demand)
                or self._after(need, demand, conflict)
                or self._whole(need, demand)
                or self._limit(
                    need, demand, behind if need.role != "run" and need.step in named else conflict
                )
            ):
                return Refusal(why, need)
        if why := next(self.availability.shortages(demand, conflict or behind), None):
            return Refusal(why)
        for need in demand.needs:
            bracketed = need.step.spec.around and need.role not in ("down", "watch")
            if bracketed and (why := self.brackets.refusal(need.step)):
                return Refusal(why)
        if soft and own.step.stack in self._undoing:
            return Refusal("soft")
        if why := self.windows.closed(demand.windows):
            return Refusal(why)
        found = self.guards(demand, demand.needs)
        return Refusal(found) if isinstance(found, Reason) else None

    def reserve(self, demand: Demand, node: str) -> None:
        own = demand.needs[0]
        self._started.update({own.step, *(need.step for need in demand.needs if need.role == "release")})
        if demand.purpose == "undo":
            self._undoing.add(own.step.stack)
        for need in demand.needs:
            self._totals.reserve(("place", need.step), node, need.zone or "")
            if need.role == "run":
                self._totals.reserve(("run", need.step), node)
        self.availability.reserve(demand, node, own.step.link(ONCE if own.once else node))

    def guards(self, demand: Demand, needs: Sequence[Need]) -> tuple[Guard, ...] | Reason:
        """What must be checked on the node before it is disturbed, or why it may not be."""
        found: tuple[Guard, ...] = ()
        for need in needs if demand.member else ():
            if need.role not in ("down", "watch"):
                starts = need.role in ("run", "retake")
                more = guards(self._quorums, need.step, demand.member, need.disturbs, starts)
                if isinstance(more, Reason):
                    return more
                found = found or more
        return found

    def is_founding(self, need: Need, demand: Demand) -> bool:
        return (
            bool(demand.member)
            and need.role == "run"
            and is_founding(self._quorums, need.step, demand.member)
        )

    def _outage_behind(self, demand: Demand) -> Conflict | None:
        """An allowed outage lasts until every visit has begun, so it also covers a stop that one waits for."""
        conflict = self.barriers.conflicts.get(demand.precedes)
        if conflict and conflict.is_allowed and self.availability.is_outage(conflict):
            return conflict if conflict.services.intersection(demand.claims.downs) else None
        return None

    def _stopped(self, need: Need, demand: Demand) -> Reason | None:
        """A pause lets a visit that has begun finish."""
        why = None if need.role == "down" else stopped(self._state, need.step.stack)
        return None if why and demand.begun and why.kind == "paused" else why

    def _after(self, need: Need, demand: Demand, conflict: Conflict | None) -> Reason | None:
        step = need.step
        if need.role == "run":
            wedged = [each for each in need.repairs if self.availability.is_wedged(each)]
            by_node = demand.begun or (bool(demand.restarts) and step in self.barriers.by_node)
            return self.barriers.awaited(need, by_node, conflict, wedged)
        if need.role == "undo" and step.retired and not demand.begun:
            for later in self._steps.by_stack[step.stack].values():
                if later.follows(step) and self._totals.count("leaving", later):
                    return reason("undo_order", later.link(), other=later.name)
        return None

    def _whole(self, need: Need, demand: Demand) -> Reason | None:
        step = need.step
        if need.role == "run" and (why := self.rollouts.unready(step)):
            return why
        if need.role not in ("run", "release", "down") or not step.is_halted:
            return None
        begun = self._totals.count("run", step)
        finishing = demand.begun and begun + bool(step.record.outages) <= step.batch
        spared = need.mending or self.is_founding(need, demand) or (need.role != "run" and need.placed)
        return None if finishing or spared else self.rollouts.halted(step)

    def _limit(self, need: Need, demand: Demand, conflict: Conflict | None) -> Reason | None:
        step = need.step
        if need.role in ("retake", "watch"):
            return None
        founding = self.is_founding(need, demand)
        if need.role == "run" and (why := self.rollouts.unapproved(need, founding)):
            return why
        # In a conflict every visit must begin, so the steps that end them keep no places until their turn comes.
        later = conflict and (
            need.role != "run" or step is conflict.between or step.follows(conflict.between)
        )
        if founding or (later and not step.record.is_rolling_back):
            return None
        places, runs = self._totals.count("place", step), self._totals.count("run", step)
        if need.placed:
            # Its place is its own. But more nodes may have one than the batch holds, as in an outage.
            places = 0 if need.role == "down" else step.progress.count["in_flight"] + self._started[step]
            runs = places if demand.begun else runs
        if need.role == "run" and (why := self.rollouts.behind_canary(need, runs, demand.begun)):
            return why
        if need.zone is not None and not need.placed and (zone := self._zone(need, demand)) != need.zone:
            return reason("zone", step.link(), by=step.rollout.by, value=zone)
        return reason("batch", step.link(), size=step.batch) if places >= step.batch else None

    def _zone(self, need: Need, demand: Demand) -> str | None:
        """The zone that is in flight, or else the one that the queue is to enter next."""
        if places := self._totals.holders("place", need.step):
            return min(map(str, set(places.values())))
        leads = need is next(each for each in demand.needs if each.zone is not None)
        return self._zones.get(demand.needs[0].step, need.zone) if leads else need.zone
