"""The one admission check: whether a move may start now, with all that its visit goes on to do.

It takes all of its budgets or none. The answer depends on the demand and the fleet's totals alone, so it holds
for every node that stands alike.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from reconvene.domain.reasons import Link, Reason, reason
from reconvene.domain.work import Guard
from reconvene.projections.planner.barriers import Barriers, Conflict
from reconvene.projections.planner.demands import Demand, Need
from reconvene.projections.planner.nodes import stopped
from reconvene.projections.planner.rollouts import Rollouts
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.usage import Held, Key
from reconvene.projections.quorum.guards import guards, is_founding
from reconvene.projections.quorum.planner import QuorumPlanner

_NOBODY: Mapping[str, Held] = {}


class Refusal(Struct, frozen=True):
    """Either `why`, which is about the step of `need`, or the request's own obstacle of that index."""

    why: Reason | int
    need: Need | None = None


class Budgets:
    """`held` is the sum of every node's usage. What is reserved is added to it, until `give_back`."""

    def __init__(
        self,
        steps: Steps,
        held: dict[Key, dict[str, Held]],
        barriers: Barriers,
        quorums: Sequence[QuorumPlanner],
        zones: Mapping[PlannedStep, str],
    ) -> None:
        self._steps, self._state, self._held, self.barriers = steps, steps.state, held, barriers
        self._quorums, self._zones = quorums, zones
        self.rollouts = Rollouts(steps, quorums)
        self._reserved: list[tuple[Key, str]] = []
        self._started: Counter[PlannedStep] = Counter()
        self._undoing = {step.stack for step in steps.all if step.progress.count["undoing"]}

    def check(self, demand: Demand) -> Refusal | None:
        own, *others = demand.needs
        conflict = self.barriers.conflicts.get(demand.restarts)
        early, unable, late, soft = demand.obstacles
        if why := self._stopped(own, demand) or self._after(own, demand, conflict):
            return Refusal(why)
        if early:
            return Refusal(0)
        if why := self._whole(own, demand):
            return Refusal(why)
        if unable:
            return Refusal(1)
        if why := self._limit(own, demand, conflict):
            return Refusal(why)
        if late:
            return Refusal(2)
        for need in others:
            if why := (
                self._stopped(need, demand)
                or self._after(need, demand, conflict)
                or self._whole(need, demand)
                or self._limit(need, demand, conflict)
            ):
                return Refusal(why, need)
        if why := next(self._shortages(demand, conflict), None):
            return Refusal(why)
        if soft and own.step.stack in self._undoing:
            return Refusal(3)
        found = self.guards(demand, demand.needs)
        return Refusal(found) if isinstance(found, Reason) else None

    def reserve(self, demand: Demand, node: str) -> None:
        own = demand.needs[0]
        link = own.step.link("" if own.once else node)
        self._started.update({own.step, *(need.step for need in demand.needs if need.role == "release")})
        if demand.purpose == "undo":
            self._undoing.add(own.step.stack)
        for need in demand.needs:
            self._take(("place", need.step), node, need.zone or "")
            if need.role == "run":
                self._take(("run", need.step), node, "")
        for step, name in demand.claims.downs:
            self._take(("down", step, name), node, step.link(step.slot(node)))
            self._take(("missing", step, name), node, step.link(step.slot(node)))
        for step, name in demand.claims.retires:
            self._take(("retiring", step.stack, name), node, "")
        for kind, groups in (("disrupted", demand.claims.disrupts), ("unserved", demand.claims.unserves)):
            for group in groups:
                self._take((kind, group), node, link)

    def give_back(self) -> None:
        for key, node in self._reserved:
            del self._held[key][node]
            if not self._held[key]:
                del self._held[key]

    def guards(self, demand: Demand, needs: Sequence[Need]) -> tuple[Guard, ...] | Reason:
        """What must be checked on the node before it is disturbed, or why it may not be."""
        found: tuple[Guard, ...] = ()
        for need in needs if demand.member else ():
            if need.role not in ("down", "watch"):
                if isinstance(more := guards(self._quorums, need.step, demand.member, need.disturbs), Reason):
                    return more
                found = found or more
        return found

    def is_founding(self, need: Need, demand: Demand) -> bool:
        return (
            bool(demand.member)
            and need.role == "run"
            and is_founding(self._quorums, need.step, demand.member)
        )

    def is_outage(self, conflict: Conflict) -> bool:
        """Not if so few nodes are in conflict that all may be down at once."""
        if conflict.first.record.is_rolling_back:
            return False
        plain = not (self._steps.max_disrupted or self._steps.min_available)
        for step, name in conflict.services:
            room = step.batch if plain and not step.rollout.by else 1
            down = {*self._holders(("down", step, name)), *conflict.nodes}
            if len(conflict.nodes) > room or (len(conflict.nodes) > 1 and len(down) > room + step.tolerate):
                return True
        return False

    # One step

    def _stopped(self, need: Need, demand: Demand) -> Reason | None:
        """A pause lets a visit that has begun finish."""
        why = None if need.role == "down" else stopped(self._state, need.step.stack)
        return None if why and demand.begun and why.kind == "paused" else why

    def _after(self, need: Need, demand: Demand, conflict: Conflict | None) -> Reason | None:
        step = need.step
        if need.role == "run":
            return self.barriers.awaited(need, demand.begun, conflict, self._is_wedged(need))
        if need.role == "undo" and step.retired and not demand.begun:
            for later in self._steps.by_stack[step.stack].values():
                if later.follows(step) and ("leaving", later) in self._held:
                    return reason("undo_order", later.link(), other=later.name)
        return None

    def _is_wedged(self, need: Need) -> bool:
        """Whether the node's own outage keeps the steps before its repair from going on elsewhere."""
        if need.repair is None:
            return False
        step, name = need.repair.step, need.repair.service
        full = len(self._holders(("down", step, name))) >= step.batch + step.tolerate
        return full or any(next(self._too_few(group, [name], 0), None) for group in need.repair.groups)

    def _whole(self, need: Need, demand: Demand) -> Reason | None:
        step = need.step
        if need.role == "run" and (why := self.rollouts.unready(step)):
            return why
        if need.role not in ("run", "release", "down") or not step.is_halted:
            return None
        begun = len(self._holders(("run", step)))
        finishing = demand.begun and begun + bool(step.record.outages) <= step.batch
        spared = need.mending or self.is_founding(need, demand) or (need.role != "run" and need.placed)
        return None if finishing or spared else self.rollouts.halted(step)

    def _limit(self, need: Need, demand: Demand, conflict: Conflict | None) -> Reason | None:
        step = need.step
        if need.role in ("retake", "watch"):
            return None
        founding, conflict = self.is_founding(need, demand), None if step.record.is_rolling_back else conflict
        if need.role == "run" and (why := self.rollouts.unapproved(need, founding)):
            return why
        if founding or (
            conflict and (need.role != "run" or step is conflict.between or step.follows(conflict.between))
        ):
            return None
        places, runs = len(self._holders(("place", step))), len(self._holders(("run", step)))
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
        if places := self._holders(("place", need.step)):
            return min(map(str, set(places.values())))
        leads = need is next(each for each in demand.needs if each.zone is not None)
        return self._zones.get(demand.needs[0].step, need.zone) if leads else need.zone

    # Services and groups

    def _shortages(self, demand: Demand, conflict: Conflict | None) -> Iterator[Reason]:
        """An outage that is allowed lifts the limits of its own services, and those of the groups."""
        outage = conflict if conflict and self.is_outage(conflict) else None
        if outage and not outage.is_allowed:
            yield reason("outage", because=outage.in_words)
        for step, name in demand.claims.downs:
            down, limit = self._holders(("down", step, name)), step.batch + step.tolerate
            if len(down) - (name in demand.claims.counted) >= limit and not (
                outage and (step, name) in outage.services
            ):
                yield self._unavailable(down, name, limit)
        if outage:
            return
        for step, name in demand.claims.retires:
            missing, limit = self._holders(("missing", step, name)), step.batch + step.tolerate
            spare = len(self._holders(("extra", step.stack, name))) - len(
                self._holders(("retiring", step.stack, name))
            )
            spare += name in demand.claims.counted
            if len(missing) - (spare - 1) > limit:
                yield self._unavailable(missing, name, limit)
            for group in step.spec.groups:
                if group in self._steps.min_available and missing:
                    yield from self._too_few(group, [name], spare)
        for group in demand.claims.unserves:
            yield from self._too_few(group, [name for _, name in demand.claims.downs], demand.claims.unserved)
        for group in demand.claims.disrupts:
            busy, limit = self._holders(("disrupted", group)), self._steps.max_disrupted[group]
            if len(busy) >= limit and not demand.begun:
                yield reason("disrupted", _link(busy), group=group, limit=limit)

    def _unavailable(self, down: Mapping[str, Held], name: str, limit: int) -> Reason:
        """One that is only starting, as after a boot, will be up by itself."""
        node = min(down)
        record = self._state.services.get(node, {}).get(name)
        starting = record and record.is_starting and self._state.presence[node].link == "online"
        return reason(
            "unavailable", _link(down), "passing" if starting else None, name=name, who=node, limit=limit
        )

    def _too_few(self, group: str, names: Sequence[str], spare: int) -> Iterator[Reason]:
        unserved = self._holders(("unserved", group))
        lacking = max((len(self._holders(("lacking", group, name))) for name in names), default=0)
        serving = len(self._steps.roster.members(group)) - len(unserved) - lacking + spare
        if serving - 1 < (least := self._steps.min_available[group]):
            on = _link(unserved)
            yield reason(
                "too_few", on, None if on else "outside", group=group, left=max(serving - 1, 0), least=least
            )

    def _holders(self, key: Key) -> Mapping[str, Held]:
        return self._held.get(key, _NOBODY)

    def _take(self, key: Key, node: str, value: Held) -> None:
        if node not in (holders := self._held.setdefault(key, {})):
            holders[node] = value
            self._reserved.append((key, node))


def _link(holders: Mapping[str, Held]) -> Link | None:
    first = holders[min(holders)] if holders else ""
    return first if isinstance(first, tuple) else None
