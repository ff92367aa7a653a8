"""What one node holds of the fleet's budgets. The sum over all nodes is what admission goes by.

("place", step)            it counts against the step's batch; the value is its zone
("run", step)              and it does so for a run of that step
("down", step, service)    the service is down, or is being taken down
("missing", step, service) it is wanted and not up, which includes where it has never been
("extra", stack, service)  it is up, and not wanted there
("successor", stack, service) it is wanted there, the node is online, and it is up or being started
("disrupted", group)       the node is in flight
("working", group)         and not just in mid-visit: it has an attempt open, backing off or owing a `leave`
("passing", group)         and that is all: it is at hand, and stops nothing
("stopped", group)         it is in flight with a service stopped
("awaits", step)           its visit cannot end until the step is through elsewhere; the value is what is stopped
("unserved", group)        the node is offline, or one of its services is down
("lacking", group, service) it serves, but not yet this
("inside", step, restarts) the step's task lies in a visit that ends with these steps
("leaving", step)          the step is to be undone for good
"""

from collections.abc import Iterator, Sequence

from reconvene.domain.reasons import Reason, TaskRef
from reconvene.projections.planner.classify import AFTER_FAILURE
from reconvene.projections.planner.demands import Claims
from reconvene.projections.planner.moves import NodeMoves
from reconvene.projections.planner.steps import PlannedStep, Ref
from reconvene.projections.planner.visits import Visit
from reconvene.projections.state import ALL, Bracket
from reconvene.projections.verdicts import reason_of

Key = tuple[object, ...]
Holding = str | TaskRef | frozenset[tuple[PlannedStep, str]]


class Usage:
    def __init__(self, moves: NodeMoves, visits: Sequence[Visit], in_vain: Bracket | None = None) -> None:
        """`in_vain` has been entered, but is about to be left."""
        self._moves, self._steps, self._node = moves, moves.steps, moves.node
        self._record = moves.state.nodes[moves.node]
        link = moves.state.presence[moves.node].link
        self._online, self._heard = link == "online", link in ("online", "unknown")
        self._locked = self._record.state == "locked"
        self.held: dict[Key, Holding] = {}
        self.begun: dict[Ref, None] = {}
        """The tasks of visits that have begun."""
        self._stopping = {name for name, each in moves.services.items() if each.in_doubt}
        self._is_working = False
        for ref in moves.active:
            self._task(ref)
        for visit in visits:
            self._visit(visit)
        for bracket in moves.state.brackets.get(self._node, {}).values():
            if bracket is in_vain or (not bracket.since and moves.state.awaited(bracket)):
                self._leaving(bracket)
        if moves.services or moves.wanted_by or self._steps.min_available:
            self._services()
        if self._steps.max_disrupted:
            self._in_flight()
        if self.begun:
            self._awaits()

    def zone(self, step: PlannedStep) -> str:
        return step.zone_of(self._record)

    def has_place(self, step: PlannedStep) -> bool:
        return ("place", step) in self.held

    def is_up(self, name: str) -> bool:
        record = self._moves.services.get(name)
        return record is not None and record.up and name not in self._stopping

    def claims(self, stops: Sequence[str], begun: bool) -> Claims:
        """What stopping these services would add. A node that is down already pays nothing more.

        One that another attempt may yet leave up counts already, but must still fit its budget.
        """
        limited, wanted_by = self._steps.max_disrupted, self._moves.wanted_by
        disrupts = tuple(group for group in self.groups(limited) if ("disrupted", group) not in self.held)
        idle = tuple(group for group in self.groups(limited) if not (group in disrupts or self._is_working))
        passing = tuple(group for group in self.groups(limited) if ("passing", group) in self.held)
        intact = tuple(
            group for group in self.groups(limited) if not (group in disrupts or self._has_stopped)
        )
        ups = [name for name in stops if self.is_up(name) or (self._moves.services[name].up and not begun)]
        if not ups:
            return Claims(disrupts=disrupts, idle=idle, passing=passing, intact=intact)
        counted = self._record.state != "leaving" and not self._is_down
        return Claims(
            tuple((wanted_by[name], name) for name in ups if name in wanted_by and self._counts(name)),
            tuple((step, name) for name in ups if name not in wanted_by for step in self._elsewhere(name)),
            disrupts,
            tuple(self.groups(self._steps.min_available))
            if counted and not (begun and self._stopping)
            else (),
            tuple(name for name in ups if not self.is_up(name)),
            bool(self._stopping),
            idle,
            passing,
            intact,
        )

    @property
    def _has_stopped(self) -> bool:
        """Whether what it is in flight for stops a service, or has done so."""
        return any(
            (name in self._stopping and not each.in_doubt) or (each.stopped and each.in_visit and self.begun)
            for name, each in self._moves.services.items()
        )

    @property
    def _is_down(self) -> bool:
        """Whether a service is down that no open attempt may bring up."""
        moves = self._moves
        in_hand = {resource for issued in moves.open.values() for resource in issued.holds}
        return any(
            not each.up and name in moves.wanted_by and f"service:{name}" not in in_hand
            for name, each in moves.services.items()
        )

    def _task(self, ref: Ref) -> None:
        moves, (step, slot) = self._moves, ref
        found, task, issued = step.classes[slot], step.task(slot), moves.open.get(ref)
        if "in_flight" in found.marks:
            self._place(step, runs=issued is None or issued.purpose == "run" or issued.replaces)
        if task.vacated and found.kind == "due":
            self.begun[ref] = None
            self._disrupt(ref)
            if self._is_at_hand:
                self._place(step, runs=True)
        if issued or found.kind == "backing_off":
            self._is_working = True
            self._disrupt(ref)
        if issued:
            self._stop(moves.stops_of(issued), self._heard)
            starting = [name for name in moves.wanted_by if f"service:{name}" in issued.holds]
            for name in starting if self._heard else ():
                self._place(moves.wanted_by[name])
        borrower = (issued and issued.borrower) or task.borrower
        if borrower and task.last and (issued or moves.is_resumable(ref)):
            self._lent(ref, borrower)
        if ref in moves.owed and not (moves.is_deferred(ref) or any(map(self._goes_on, moves.owned(ref)))):
            self.held["leaving", step] = ""

    def _leaving(self, bracket: Bracket) -> None:
        """Until its `leave` is through, the node holds what the attempt did."""
        step, slot = ref = (self._steps.by_stack[bracket.task.stack][bracket.task.step], bracket.task.slot)
        self._is_working = True
        self._disrupt(ref)
        named = {name for turn in bracket.turns.values() for name in turn.about.services}
        self._stopping.update(named.intersection(self._moves.services))
        if self._is_at_hand or self._node not in bracket.turns:
            self._place(step, runs=slot in step.wants.slots)
        if step.retired:
            self.held["leaving", step] = ""

    def _lent(self, owner: Ref, borrower: str) -> None:
        """Letting go, the toucher's run and taking over again are one visit."""
        moves, key = self._moves, owner[0].key(owner[1])
        self._disrupt(owner)
        self._stop([name for name, each in moves.services.items() if each.owner == key], self._is_at_hand)
        stack, _, name = borrower.partition("/")
        toucher = self._steps.by_stack.get(stack, {}).get(name)
        if toucher and toucher.want_on(self._node) is not None:
            if toucher.classes[slot := toucher.slot(self._node)].kind == "due":
                self.begun[toucher, slot] = None
            if self._is_at_hand:
                self._place(toucher, runs=(toucher, slot) in self.begun)
        if self._is_at_hand:
            self._place(owner[0])

    def _visit(self, visit: Visit) -> None:
        moves = self._moves
        coming = {
            ref: moves.run(*ref) if kind == "due" else moves.undo(*ref)
            for ref in (visit.tasks if visit.begun else ())
            if (kind := ref[0].classes[ref[1]].kind) in ("due", "surplus")
        }
        stops = {*visit.services, *(name for move in coming.values() for name in move.stops)}
        # A later revision may have added stops that were never admitted, so those that are left ask again.
        # Meanwhile the node gives up its places, in case another has to be repaired first.
        admitted = visit.begun and not (visit.revised and any(map(self.is_up, stops)))
        for step, slot in visit.tasks:
            found = step.classes[slot]
            if "pending" in found.marks:
                self.held["inside", step, visit.restarts] = frozenset(
                    () if visit.begun else ((moves.wanted_by[name], name) for name in visit.services)
                )
        for ref, move in coming.items():
            self.begun[ref] = None
            self._disrupt(ref)
            if admitted:
                self._stop(move.stops, self._is_at_hand)
                if self._is_at_hand:
                    self._place(ref[0], runs=move.purpose == "run")
        if admitted:
            self._stopping.update(visit.services)

    def _in_flight(self) -> None:
        """How the node uses its place in each group that has a `max_disrupted`."""
        for group in self.groups(self._steps.max_disrupted):
            if not (link := self.held.get(("disrupted", group))):
                continue
            if self._has_stopped:
                self.held["stopped", group] = link
            if self._is_working:
                self.held["working", group] = link
                if self._is_at_hand and not (self._stopping or self._has_stopped):
                    self.held["passing", group] = link

    def _awaits(self) -> None:
        stopped = min((name for name, each in self._moves.services.items() if each.stopped), default="")
        for step, slot in self.begun:
            for earlier in self._steps.remote(step, slot) if step.classes[slot].kind == "due" else ():
                self.held["awaits", earlier] = stopped

    def _services(self) -> None:
        moves, held = self._moves, self.held
        starting = {
            resource
            for each in moves.open.values()
            if each.purpose in ("run", "retake")
            for resource in each.holds
        }
        for name, step in moves.wanted_by.items():
            if self._online and (self.is_up(name) or f"service:{name}" in starting):
                held["successor", step.stack, name] = ""
            if not self.is_up(name) and self._counts(name):
                link = step.link(step.slot(self._node))
                if name in moves.services:
                    held["down", step, name] = link
                found = step.classes[step.slot(self._node)]
                skipped = found.verdict and reason_of(found.verdict) == AFTER_FAILURE
                left_out = self._node in step.outside and not step.spec.once
                if ((skipped or left_out) and self._heard) or "excused" not in found.marks:
                    held["missing", step, name] = link
        for name, record in moves.services.items():
            if name not in moves.wanted_by and self.is_up(name) and self._online:
                held["extra", record.owner.stack, name] = ""
        down = [name for name in moves.services if not self.is_up(name)]
        down = [name for name in down if name in moves.wanted_by or name in self._stopping]
        for group in self.groups(self._steps.min_available) if self._record.state != "leaving" else ():
            if down or not self._online:
                owner = moves.heir(down[0]) or moves.owner(down[0]) if down else None
                held["unserved", group] = owner[0].link(owner[1]) if owner else ""
            else:
                held.update(
                    {("lacking", group, name): "" for name in moves.wanted_by if not self.is_up(name)}
                )

    @property
    def _is_at_hand(self) -> bool:
        """A node that is silent or locked gives up its places, and so holds up nobody."""
        return self._heard and not self._locked

    def _counts(self, name: str) -> bool:
        """A member that leaves its cluster counts if it is to join again."""
        want = (step := self._moves.wanted_by[name]).want_on(self._node)
        leaves = isinstance(want, Reason) and want.kind == "leaving"
        return not self._locked and (not leaves or self._steps.roster.is_member(self._node, step.spec.groups))

    def _stop(self, names: Sequence[str], placed: bool) -> None:
        self._stopping.update(names)
        for name in names if placed else ():
            if step := self._moves.wanted_by.get(name):
                self._place(step)

    def _place(self, step: PlannedStep, runs: bool = False) -> None:
        self.held["place", step] = self.zone(step)
        if runs:
            self.held["run", step] = ""

    def _disrupt(self, ref: Ref) -> None:
        for group in self.groups(self._steps.max_disrupted):
            self.held.setdefault(("disrupted", group), ref[0].link(ref[1]))

    def groups(self, limited: dict[str, int]) -> Iterator[str]:
        return (group for group in limited if group == ALL or group in self._record.groups)

    def _goes_on(self, name: str) -> bool:
        return any(self._elsewhere(name))

    def _elsewhere(self, name: str) -> Iterator[PlannedStep]:
        """The steps of its stack that put the service on other nodes. A cluster has its own rules for leaving."""
        stack = self._moves.services[name].owner.stack
        for step in self._steps.serving:
            if (
                step.stack == stack
                and self._moves.may_start(step, name)
                and not step.program.quorum_of(step.compiled)
            ):
                yield step
