"""The budgets of services and groups: how many nodes may be down, and how many must serve."""

from collections.abc import Iterator, Mapping, Sequence

from reconvene.domain.reasons import Reason, TaskRef, reason
from reconvene.projections.planner.barriers import Conflict
from reconvene.projections.planner.demands import Demand, Repair
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.succession import Succession
from reconvene.projections.planner.totals import Totals
from reconvene.projections.planner.usage import Holding


class Availability:
    def __init__(self, steps: Steps, totals: Totals) -> None:
        self._steps, self._state, self._totals = steps, steps.state, totals
        self.succession = Succession(steps, totals)

    def shortages(self, demand: Demand, conflict: Conflict | None) -> Iterator[Reason]:
        """An outage that is allowed lifts the limits of its own services, and those of the groups."""
        claims = demand.claims
        outage = conflict if conflict and self.is_outage(conflict) else None
        if outage and not outage.is_allowed:
            yield reason("outage", because=outage.in_words)
        for step, name in claims.downs:
            down, lifted = (
                self._totals.holders("down", step, name),
                outage and (step, name) in outage.services,
            )
            if len(down) - (name in claims.counted) >= step.allowance and not lifted:
                yield self._unavailable(down, step, name)
        for step, name in claims.retires:
            spare = self._spare(step, name) + (name in claims.counted)
            # In an outage every visit begins, so each copy is as good as the last.
            is_last, cannot_wait = spare <= 1 or outage, bool(outage or demand.begun)
            if is_last and (why := self.succession.awaited(step, name, cannot_wait)):
                yield why
            if not outage:
                yield from self._too_soon(step, name, spare)
        if outage:
            return
        for group in claims.unserves:
            yield from self._too_few(group, [name for _, name in claims.downs], claims.unserved)
        yield from self._disruption(demand)

    def _disruption(self, demand: Demand) -> Iterator[Reason]:
        """A node whose visit waits for work elsewhere lends its place to that work, if it takes nothing down."""
        claims, totals, limits = demand.claims, self._totals, self._steps.max_disrupted
        for group in () if demand.begun else claims.disrupts:
            if (busy := totals.count("disrupted", group)) >= limits[group]:
                lenders = self._lenders(demand, group)
                lent = lenders.keys() - totals.holders("working", group).keys() if demand.is_harmless else ()
                if busy - len(lent) >= limits[group]:
                    yield self._no_place(demand, group, lenders)
        for group in claims.idle:
            # It takes its place back once the borrower is through. A restart waits for nobody else.
            restarts = demand.begun and group not in claims.intact
            ahead = totals.holders("passing" if restarts else "working", group)
            if ahead and totals.count("working", group) >= limits[group]:
                yield reason("disrupted", _link(ahead), group=group, limit=limits[group])
        for group in claims.passing if demand.is_harmless else claims.intact:
            if totals.count("disrupted", group) > limits[group] and not self._may_borrow(demand, group):
                yield self._no_place(demand, group, self._lenders(demand, group))

    def _may_borrow(self, demand: Demand, group: str) -> bool:
        """Its place may be a borrowed one, which is only for harmless work that the lender waits for.

        An edit can make a replacement harmful half-way. That yields only to nodes that cannot yield to it.
        """
        if not demand.begun:
            return demand.is_harmless and any(self._waiting_for(demand))
        if demand.is_harmless or demand.needs[0].step.record.outages:
            return True
        ahead = {*self._totals.holders("stopped", group), *self._lenders(demand, group)}
        return len(ahead) < self._steps.max_disrupted[group]

    def _lenders(self, demand: Demand, group: str) -> dict[str, str]:
        """Those in flight in the group that wait for this work, each with a service that it has stopped."""
        busy = self._totals.holders("disrupted", group)
        return {node: name for node, name in self._waiting_for(demand) if node in busy}

    def _no_place(self, demand: Demand, group: str, lenders: Mapping[str, str]) -> Reason:
        """It needs an operator if the places are held by nodes that wait for this very work."""
        busy, working = (self._totals.holders(kind, group) for kind in ("disrupted", "working"))
        limit = self._steps.max_disrupted[group]
        stuck = {node: name for node, name in lenders.items() if name or node not in working}
        if len(stuck) < limit or demand.is_harmless:
            return reason("disrupted", _link(busy), group=group, limit=limit)
        if name := stuck[who := min(stuck)]:
            return reason("mid_visit", group=group, name=name, who=who)
        return reason("mid_replacement", group=group, who=who)

    def kept_from(self, demand: Demand, step: PlannedStep) -> Reason | None:
        """It needs an operator too if all the step's places are held by visits that wait for this very work."""
        waiting, places = dict(self._waiting_for(demand)), self._totals.holders("place", step)
        if not (places and all(map(waiting.get, places))):
            return None
        return reason("mid_batch", other=step.name, name=waiting[who := min(places)], who=who)

    def _waiting_for(self, demand: Demand) -> Iterator[tuple[str, str]]:
        """The nodes whose visit cannot end before this is through, each with a service that it has stopped."""
        own = demand.needs[0].step
        if demand.restarts and own.record.is_rolling_back:
            return
        runs = [need.step for need in demand.needs if need.role == "run"]
        clears_the_way = demand.purpose == "undo" and demand.is_harmless
        for step in self._steps.by_stack[own.stack].values():
            nodes = self._totals.holders("awaits", step)
            unfinished = nodes and (step.progress.count["pending"] or step.wants.moving)
            if unfinished and (clears_the_way or any(step is each or step.follows(each) for each in runs)):
                yield from ((node, str(name)) for node, name in nodes.items())

    def reserve(self, demand: Demand, node: str, link: TaskRef) -> None:
        claims = demand.claims
        for step, name in claims.downs:
            for kind in ("down", "missing"):
                self._totals.reserve((kind, step, name), node, step.link(step.slot(node)))
        for step, name in claims.retires:
            self._totals.reserve(("retiring", step.stack, name), node)
        for kind, groups in (
            ("disrupted", claims.disrupts),
            ("working", claims.disrupts + claims.idle),
            ("passing", claims.disrupts + claims.intact if demand.is_harmless else ()),
            ("unserved", claims.unserves),
        ):
            for group in groups:
                self._totals.reserve((kind, group), node, link)

    def is_outage(self, conflict: Conflict) -> bool:
        """Not in a rollback, nor if so few nodes are in conflict that all may be down at once."""
        if conflict.first.record.is_rolling_back or len(conflict.nodes) == 1:
            return False
        limited = self._steps.max_disrupted or self._steps.min_available
        return any(
            limited
            or step.rollout.by
            or len(conflict.nodes) > step.batch
            or len({*self._totals.holders("down", step, name), *conflict.nodes}) > step.allowance
            for step, name in conflict.services
        )

    def is_wedged(self, repair: Repair) -> bool:
        """Whether the node's own outage keeps the steps before its repair from going on elsewhere."""
        short = any(next(self._too_few(group, [repair.service], 0), None) for group in repair.groups)
        if repair.is_new:
            return short and self._would_stop(repair.ahead, repair.service)
        return short or self._totals.count("down", repair.step, repair.service) >= repair.step.allowance

    def _would_stop(self, steps: Sequence[PlannedStep], name: str) -> bool:
        """Whether one of the steps is yet to run on a node that has the service up, and none is under way on one."""
        services = self._state.services

        def has_it_up(node: str) -> bool:
            record = services.get(node, {}).get(name)
            return record is not None and record.up

        if any(has_it_up(node) for step in steps for node in self._totals.holders("run", step)):
            return False
        return any(
            (found := step.classes.get(step.slot(node))) and "pending" in found.marks
            for node in filter(has_it_up, services)
            for step in steps
        )

    def _spare(self, step: PlannedStep, name: str) -> int:
        """The copies that are up where they are no longer wanted."""
        return self._totals.count("extra", step.stack, name) - self._totals.count(
            "retiring", step.stack, name
        )

    def _too_soon(self, step: PlannedStep, name: str, spare: int) -> Iterator[Reason]:
        """A service leaves its old nodes only as fast as it comes up on those that want it."""
        missing = self._totals.holders("missing", step, name)
        if missing and len(missing) - (spare - 1) > step.allowance:
            if within := {node: link for node, link in missing.items() if node not in step.outside}:
                yield self._unavailable(within, step, name)
            else:
                yield reason("wanted_outside", name=name, who=min(missing))
        for group in step.spec.groups if missing else ():
            if group in self._steps.min_available:
                yield from self._too_few(group, [name], spare)

    def _unavailable(self, down: Mapping[str, Holding], step: PlannedStep, name: str) -> Reason:
        """One that is only starting, as after a boot, will be up by itself."""
        node = min(down)
        record = self._state.services.get(node, {}).get(name)
        starting = record and record.is_starting and self._state.presence[node].link == "online"
        facts = {"name": name, "who": node, "limit": step.allowance}
        return reason("unavailable", _link(down), "passing" if starting else None, **facts)

    def _too_few(self, group: str, names: Sequence[str], spare: int) -> Iterator[Reason]:
        unserved = self._totals.holders("unserved", group)
        lacking = max((self._totals.count("lacking", group, name) for name in names), default=0)
        left = len(self._steps.roster.members(group)) - len(unserved) - lacking + spare - 1
        if left < (least := self._steps.min_available[group]):
            on = _link(unserved)
            yield reason(
                "too_few", on, None if on else "outside", group=group, left=max(left, 0), least=least
            )


def _link(holders: Mapping[str, Holding]) -> TaskRef | None:
    first = holders[min(holders)] if holders else ""
    return first if isinstance(first, tuple) else None
