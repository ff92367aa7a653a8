"""What each of one node's moves asks of the fleet, and what stands in its way on the node."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.features import AROUND
from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.obstacles import unfit, unreachable
from reconvene.projections.planner.classify import AFTER_FAILURE, excuse_of, leave_owed
from reconvene.projections.planner.demands import Demand, Need, Obstacles, Repair, Request, Role
from reconvene.projections.planner.lending import clash, lending, lent
from reconvene.projections.planner.moves import Move, NodeMoves, common
from reconvene.projections.planner.steps import PlannedStep, Ref, Steps
from reconvene.projections.planner.usage import Usage
from reconvene.projections.planner.visits import Visit, visits_of
from reconvene.projections.planner.windows import windows_of
from reconvene.projections.render.want import Want, is_replaced
from reconvene.projections.verdicts import reason_of

_LOCKED = reason("locked")
_NODE_FULL = reason("node_full", limit=ATTEMPTS_PER_NODE)


class NodePlan:
    def __init__(self, steps: Steps, node: str, active: Sequence[Ref]) -> None:
        self._steps, self._state, self.node = steps, steps.state, node
        self.moves = NodeMoves(steps, node, active)
        self.visits = visits_of(self.moves)
        self.usage = Usage(self.moves, self.visits)
        self._runs: dict[Ref, Request] = {}
        self._repairs: dict[Ref, tuple[Repair, ...]] = {}
        for ref, repair in self._find_repairs():
            self._repairs[ref] = (*self._repairs.get(ref, ()), repair)

    def _find_repairs(self) -> Iterator[tuple[Ref, Repair]]:
        """A service that is new to the node counts too where `min_available` may need the node to serve."""
        moves, node = self.moves, self.node
        groups = tuple(self.usage.groups(self._steps.min_available))
        for name in moves.wanted_by if groups else moves.services:
            record = moves.services.get(name)
            if (
                (record and (record.up or record.in_visit))
                or not (heir := moves.heir(name))
                or heir[1] == ONCE
            ):
                continue
            holds = moves.claims(heir[0], heir[0].wants.slots[node])[0]
            touchers = [step for (step, _), _ in moves.touchers_before(heir, holds)]
            before = (each for step in (heir[0], *touchers) for each in self._steps.ancestors(step))
            earlier = [step for step in dict.fromkeys((*before, *touchers)) if node in step.wants.slots]
            ahead = tuple(
                step
                for step in earlier
                if step.compiled.reboots
                or common(holds, moves.claims(step, step.wants.slots[node])[1])
                or (record and groups and (step.compiled.services or step.spec.touches))
            )
            for step in (*earlier, heir[0]) if ahead else ():
                yield (step, node), Repair(heir[0], name, ahead, groups, is_new=record is None)

    @cached_property
    def unbidden(self) -> dict[Ref, Request]:
        """The requests that no barrier between steps holds back: all but those of ordinary runs."""
        return {request.move.ref: request for request in self._unbidden()}

    def request(self, step: PlannedStep, slot: str) -> Request:
        """That of a task which is due, or has made one unbidden."""
        if (ref := (step, slot)) not in self._runs:
            self._runs[ref] = self.unbidden.get(ref) or self._run(step, slot)
        return self._runs[ref]

    def _unbidden(self) -> Iterator[Request]:
        moves, asked = self.moves, set[Ref]()
        for ref in (*moves.active, *filter(None, map(moves.owner, moves.services))):
            if ref not in asked and ref[1] in ref[0].classes:
                asked.add(ref)
                if request := self._upkeep(ref):
                    yield request
        for step, slot in {**self.usage.begun, **self._repairs}:
            if step.classes[slot].kind == "due":
                yield self._run(step, slot)

    def _upkeep(self, ref: Ref) -> Request | None:
        moves, (step, slot) = self.moves, ref
        found, task = step.classes[slot], step.task(slot)
        here = found.node == self.node
        on_loan = task.borrower and found.kind == "surplus" and moves.is_resumable(ref)
        if here and (found.kind == "lent" or on_loan):
            return self._retake(moves.retake(step, slot))
        strays = moves.strays(ref) if found.kind in ("current", "surplus") and moves.hands_over else ()
        if unwanted := [name for name in strays if name not in moves.wanted_by]:
            stuck = reason("undo_failed", stance="outside", error=task.stuck) if task.stuck else None
            move = moves.stop(step, slot, unwanted)
            return self._request(move, excuse_of(self._steps, step, self.node), stuck or clash(moves, move))
        if here and found.kind == "surplus":
            move = moves.undo(step, slot)
            if moves.lingers(ref):
                return self._request(move, early=self._heir_awaited(moves.handed_over(ref)[0]))
            return self._request(move, late=next((why for _, why in moves.before(ref, False)), None))
        return self._request(moves.watch(step, slot)) if here and found.kind == "current" else None

    def _heir_awaited(self, name: str, heir: Ref | None = None) -> Reason:
        """An heir that holds up nobody excuses the task that keeps its service."""
        step, slot = heir or (self.moves.wanted_by[name], self.moves.wanted_by[name].slot(self.node))
        found = step.classes[slot]
        why = found.verdict and reason_of(found.verdict)
        if why and why.stance == "excused":
            return why
        if found.kind == "failed" and slot in step.wants.slots:
            return replace(AFTER_FAILURE, on=step.link(slot))
        return reason("heir", step.link(slot), other=step.name, resource=f"service:{name}")

    def _retake(self, move: Move) -> Request:
        """An owner takes over again as soon as no toucher is at work, or waits for another owner to let go."""
        borrower = move.step.task(move.slot).borrower
        stack, _, name = borrower.partition("/")
        toucher = self._steps.by_stack.get(stack, {}).get(name)
        early = _LOCKED if self.node in self._steps.roster.locked else None
        if toucher and any(each.borrower == borrower for each in self.moves.open.values()):
            early = lent((toucher, toucher.slot(self.node)))
        return self._request(move, early=clash(self.moves, move) or early)

    def _run(self, step: PlannedStep, slot: str) -> Request:
        moves = self.moves
        move = moves.run(step, slot)
        late = _NODE_FULL if len(self._state.attempts.get(self.node, ())) >= ATTEMPTS_PER_NODE else None
        first: list[Move] = []
        touched = ""
        by_node = bool(self.visits or self._repairs or self.usage.begun)
        if moves.active or by_node or move.uses:
            earlier = (why for _, why in moves.before((step, slot), by_node))
            late = late or next(earlier, None) or clash(moves, move)
        for way, name in lending(moves, (step, slot)) if step.spec.touches else ():
            if isinstance(way, Reason):
                late = late or way
            else:
                first.append(way)
                late, touched = late or clash(moves, way), name
        if is_replaced(step.task(slot), move.want):
            # The old one goes only once the new one is admitted.
            return self._request(move, step.classes[slot].obstacle, late, (moves.undo(step, slot),))
        request = self._request(move, step.classes[slot].obstacle, late, tuple(first))
        return replace(request, touched=touched) if first else request

    def _request(
        self,
        move: Move,
        early: Reason | None = None,
        late: Reason | None = None,
        first: tuple[Move, ...] = (),
    ) -> Request:
        """`early` and `late` are what stands in the way on the node, before and after the step's own limits."""
        usage, node = self.usage, self.node
        begun = move.purpose == "retake" or move.ref in usage.begun
        visit = None if begun else next((each for each in self.visits if move.ref in each.tasks), None)
        timed = not begun and move.purpose != "watch"
        unable = unreachable(self._state, node) or self._unfit((move, *first))
        late = late or self._still_bracketed(first or (move,), begun)
        later: list[Move] = []
        if visit and not (early or unable or late):
            later, late = self._rest_of(visit, move.ref)
        all_moves = (move, *first, *later)
        windows = windows_of([each.step for each in all_moves], self._state.nodes[node]) if timed else ()
        unable = unable or (self._unfit([move], lapses=True) if windows else None)
        stops = tuple(dict.fromkeys(name for each in all_moves for name in each.stops))
        needs = [self._need(each) for each in all_moves]
        owners = [step for name in stops if (step := self.moves.wanted_by.get(name)) and usage.is_up(name)]
        for step in dict.fromkeys(owners):
            if not any(need.step is step and need.role in ("run", "release") for need in needs):
                needs.append(self._need_of(step, step.slot(node), "down"))
        soft = None if begun or move.purpose != "run" else self.moves.undoing_first(move.step)
        for each in later:
            soft = soft or (self.moves.undoing_first(each.step) if each.purpose == "run" else None)
        obstacles = Obstacles(early, unable, late, soft)
        demand = Demand(
            tuple(needs),
            move.purpose,
            begun,
            visit.restarts if visit else frozenset(),
            Obstacles._make(map(_shape, obstacles)),
            usage.claims(stops, begun),
            self._member(),
            windows,
            next((each.restarts for each in self.visits if move.ref in each.after), frozenset()),
        )
        return Request(move, demand, obstacles, first, visit.services[0] if visit else "")

    def _still_bracketed(self, moves: Sequence[Move], begun: bool) -> Reason | None:
        """A node is in one request's brackets at a time, or one step's `leave` would undo another's `enter`.

        An owed `leave` holds budgets that it never asked for, so no other move may count on those either.
        """
        if self.node not in self._state.brackets:
            return None
        draws = not begun and bool(self._steps.max_disrupted or any(move.stops for move in moves))
        keys = [move.step.key(move.slot) for move in moves if move.around]
        for _, bracket in sorted(self._state.brackets.get(self.node, {}).items()):
            if bracket.failure and bracket.task in keys:
                return replace(bracket.failed(bracket.failure), stance="behind", on=bracket.task)
            in_the_way = keys and bracket.task not in keys if bracket.since else keys or draws
            if in_the_way and (who := self._state.awaited(bracket)):
                return leave_owed(bracket, who)
        return None

    def _rest_of(self, visit: Visit, head: Ref) -> tuple[list[Move], Reason | None]:
        """The visit's other moves, if each could be made in its turn."""
        moves, found, name = self.moves, [], visit.services[0]
        for ref in visit.after:
            verdict = ref[0].classes[ref[1]].verdict
            why = verdict and reason_of(verdict)
            excuses = ref not in moves.owed and why and why.stance in ("excused", "failed")
            return [], self._heir_awaited(name, ref if excuses else visit.heirs[-1])
        for step, slot in visit.tasks:
            if (step, slot) == head:
                continue
            each = step.classes[slot]
            if each.kind not in ("due", "surplus") or not self._clears(each.obstacle, visit):
                return [], self._heir_awaited(name, (step, slot))
            found.append(move := moves.run(step, slot) if each.kind == "due" else moves.undo(step, slot))
            ways = [way for way, _ in lending(moves, (step, slot))] if each.kind == "due" else []
            found += [way for way in ways if isinstance(way, Move) and way.ref not in visit.tasks]
            in_the_way = clash(moves, move) if each.kind == "due" else None
            if in_the_way or self._unfit([move]) or any(isinstance(way, Reason) for way in ways):
                return [], self._heir_awaited(name, (step, slot))
        return found, None

    def _clears(self, obstacle: Reason | None, visit: Visit) -> bool:
        """Whether a task that cannot be rendered yet only waits for what the visit itself brings about."""
        if obstacle is None or obstacle.on is None or obstacle.kind not in ("output", "after"):
            return obstacle is None
        awaited = self._steps.by_stack[obstacle.on[0]][obstacle.on[1]]
        runs = (step for step, slot in visit.tasks if slot in step.wants.slots)
        return any(awaited is step or awaited.follows(step) for step in runs)

    def _unfit(self, moves: Iterable[Move], lapses: bool = False) -> Reason | None:
        for move in moves:
            if (
                move.around
                and not move.around.group
                and AROUND not in self._state.presence[self.node].features
            ):
                return reason("upgrade", who=self.node, features=AROUND)
            if isinstance(move.want, Want) and (
                why := unfit(self._state, self.node, move.want.work, move.drops, lapses)
            ):
                return why
        return None

    def _member(self) -> str:
        clusters = self._state.clusters.values()
        return self.node if any(self.node in cluster.admissions for cluster in clusters) else ""

    def _need(self, move: Move) -> Need:
        step, slot = move.ref
        disturbs = bool(move.stops) or step.compiled.disruptive or move.purpose in ("release", "retake")
        if move.purpose != "run":
            return replace(
                self._need_of(step, slot, move.purpose), disturbs=disturbs and move.purpose != "watch"
            )
        found, task = step.classes[slot], step.task(slot)
        repairs = self._repairs.get(move.ref, ())
        broken = [each.step for each in repairs if not each.is_new]
        return replace(
            self._need_of(step, slot, "run"),
            repairs=repairs,
            disturbs=disturbs,
            sound="sound" in found.marks and all(each is step for each in broken),
            urgent=found.urgent or bool(broken),
            named=slot in step.canaries,
            mending=task.mending,
            own_change=bool(step.spec.approve) and has_own_change(step, slot, move.want),
            remote=self._steps.remote(step, slot),
        )

    def _need_of(self, step: PlannedStep, slot: str, role: Role) -> Need:
        zoned = step.rollout.by and role in ("run", "release", "down")
        zone = self.usage.zone(step) if zoned else None
        return Need(step, role, slot == ONCE, self.usage.has_place(step), zone)


def _shape(why: Reason | None) -> Reason | None:
    """A reason without what is particular to one node, so that alike requests share a queue."""
    return why and Reason(why.kind, why.stance, "", on=why.on and (*why.on[:2], None))


def has_own_change(step: PlannedStep, slot: str, want: Want | Reason) -> bool:
    """Whether the task is due because of what an approval's basis does not cover: its node's variables,
    and the stack's that those name."""
    last = step.task(slot).last
    if not (last and isinstance(want, Want)) or last.fingerprint == want.fingerprint:
        return False
    own = [name for name in want.inputs if name.partition(".")[0] == "node"]
    own += (f"vars.{name}" for name in step.compiled.vars_beyond_basis(want.inputs))
    return any(last.inputs.get(name) != want.inputs[name] for name in own)
