"""Keeps wants, classes, usage and queues in step with a state as it is folded onwards, and starts what is admitted.

The fold says which nodes have changed, and only their tasks are looked at again. A new revision or a change of
membership makes everything dirty, which is also all that a fresh survey is.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.obstacles import stopped
from reconvene.projections.planner.barriers import Barriers
from reconvene.projections.planner.budgets import Budgets, Refusal
from reconvene.projections.planner.circles import Circles
from reconvene.projections.planner.demands import Claims, Demand, Request
from reconvene.projections.planner.lending import lent, releasing
from reconvene.projections.planner.moves import Move, common, in_use
from reconvene.projections.planner.queues import Queues
from reconvene.projections.planner.requests import NodePlan
from reconvene.projections.planner.rollouts import is_canary, named_canaries, trial_of
from reconvene.projections.planner.steps import PlannedStep, Ref, Steps
from reconvene.projections.planner.totals import Totals
from reconvene.projections.planner.tracking import Tracker
from reconvene.projections.planner.twins import Twins, is_shared, reason_on, usage_on
from reconvene.projections.planner.usage import Usage
from reconvene.projections.planner.windows import Windows
from reconvene.projections.quorum.planner import QuorumPlanner
from reconvene.projections.render.want import Want
from reconvene.projections.verdicts import Held, Start, Verdict, Wait

_NEXT = reason("next")


class Engine:
    def __init__(self, steps: Steps, tracker: Tracker) -> None:
        self.steps, self._state, self._tracker = steps, steps.state, tracker
        self._totals, self._queues = Totals(), Queues(steps.all)
        self._decided: dict[Ref, Verdict] = {}
        self._refusals: dict[Demand, Refusal | None] = {}
        self.starts: list[tuple[Ref, Start]] = []
        self.claims: dict[Ref, Claims] = {}
        """What each of the starts takes of the budgets of services and groups."""
        self.starting: set[str] = set()
        """The stacks that start something, or that others start something for."""
        self.budgets = Budgets(steps, self._totals, Barriers(steps, {}), (), {}, Windows(self._state.time))

    def advance(self, quorums: Sequence[QuorumPlanner]) -> None:
        self._totals.give_back()
        self._decided, self._refusals, self.starts, self.claims = {}, {}, [], {}
        dirty, twins = self._tracker.advance(), Twins(self.steps, self._tracker.active)
        for node in dirty:
            self._withdraw(node)
        for node in dirty:
            self._plan(node, twins)
        barriers = Barriers(self.steps, self._totals.held)
        for step, slots in self._tracker.unasked.items():
            if slots and not (barriers.blocker(step) or stopped(self._state, step.stack)):
                for slot in sorted(slots):
                    if node := slot or step.classes[slot].node:
                        plan = twins.plan(node)
                        self._enqueue(node, plan.request(step, slot and plan.node))
        windows = Windows(self._state.time)
        zones = {
            step: zone
            for step in self.steps.all
            if self._queues.of[step] and (zone := self._first_zone(step, barriers, windows)) is not None
        }
        self.budgets = Budgets(self.steps, self._totals, barriers, quorums, zones, windows)
        demands = [each for queues in self._queues.of.values() for each in queues]
        while Circles(self.steps, self.budgets, self.verdict, self.waits).break_one(demands):
            self._refusals = {}
        self._refusals = {}
        self._admit(quorums)
        self.budgets.brackets.conclude()
        self.starting = {step.stack for (step, _), each in self._decided.items() if not _is_stuck(each)}

    # Asking

    def verdict(self, step: PlannedStep, slot: str) -> Verdict | None:
        """A waiting task's reason is worked out here, on demand, by the check that would admit it."""
        if (found := step.classes.get(slot)) is None:
            return None
        if decided := self._decided.get((step, slot)):
            return decided
        if request := self._queues.requests.get((step, slot)):
            why = self._refused(request, slot) or _NEXT
        elif found.verdict:
            skipped = isinstance(found.verdict, Wait) and found.verdict.reason.kind == "after_failure"
            blocker = self.budgets.barriers.blocker(step) if skipped else None
            return Wait(blocker) if blocker else found.verdict
        else:
            why = self.held_back(step) or found.obstacle or _NEXT
        return Held(why) if why.kind in ("rollback", "adopted") else Wait(why)

    def alike(self, step: PlannedStep) -> Iterator[list[str]]:
        """Slots that are sure to share their verdict, so that it need be asked for only once. Some are in none."""
        decided = {slot for each, slot in self._decided if each is step}
        asking = decided.union(*self._queues.of[step].values())
        classes: dict[int, list[str]] = defaultdict(list)
        for slot, found in step.classes.items():
            if slot not in asking and found.kind != "soaking":
                classes[id(found.verdict or found.obstacle)].append(slot)
        yield from classes.values()
        for demand, slots in self._queues.of[step].items():
            if queued := [slot for slot in slots if slot not in decided]:
                self.verdict(step, queued[0])
                refusal = self._refusals[demand]
                if not (refusal and (refusal.need or isinstance(refusal.why, str))):
                    yield queued

    def held_back(self, step: PlannedStep) -> Reason | None:
        return stopped(self._state, step.stack) or self.budgets.barriers.blocker(step)

    def _refused(self, request: Request, slot: str) -> Reason | None:
        node = slot or request.move.node
        demand = request.demand
        if demand not in self._refusals:
            self._refusals[demand] = self.budgets.check(demand)
        if (refusal := self._refusals[demand]) is None:
            return None
        if isinstance(refusal.why, str):
            why: Reason | None = getattr(request.obstacles, refusal.why)
            return why and reason_on(why, request.move.node, node)
        if (need := refusal.need) is None or need.role == "down":
            return refusal.why
        other = (need.step, ONCE if need.once else node)
        if need.role in ("release", "stop") and (resource := request.touched):
            if refusal.why.kind in ("paused", "cancelled"):
                return reason("owner_stuck", other=need.step.label, resource=resource, why=refusal.why.text)
            return reason("releasing", need.step.link(), other=need.step.label, resource=resource)
        if need.role != "run":
            return refusal.why
        return reason(
            "heir", need.step.link(other[1]), other=need.step.name, resource=f"service:{request.service}"
        )

    def waits(self, step: PlannedStep) -> Iterator[Reason]:
        """One reason for each way in which the step's moves wait."""
        for slots in self._queues.of[step].values():
            slot = next((slot for slot in slots if (step, slot) not in self._decided), None)
            if slot is not None:
                yield self._refused(self._queues.requests[step, slot], slot) or _NEXT
        if step.spec.around:
            yield from (
                why for (ours, _), each in self._decided.items() if ours is step and (why := _is_stuck(each))
            )
        if unasked := self._tracker.unasked[step]:
            yield self.held_back(step) or step.classes[min(unasked)].obstacle or _NEXT

    def request(self, step: PlannedStep, slot: str) -> Request | None:
        """What the task asks for, or would if no earlier step held it back. It may be a twin's."""
        found = step.classes.get(slot)
        if (
            (step, slot) not in self._queues.requests
            and found
            and found.kind == "due"
            and (slot or found.node)
        ):
            return self._own_request(step, slot, slot or found.node)
        return self._queues.requests.get((step, slot))

    def _own_request(self, step: PlannedStep, slot: str, node: str) -> Request:
        return NodePlan(self.steps, node, self._tracker.active(node)).request(step, slot)

    # Keeping in step

    def _withdraw(self, node: str) -> None:
        for step, slot in self._queues.withdraw(node):
            if (found := step.classes.get(slot)) and found.kind == "due":
                self._tracker.unasked[step].add(slot)

    def _plan(self, node: str, twins: Twins) -> None:
        steps = self.steps
        if not (
            steps.serving
            or steps.min_available
            or node in self._state.services
            or node in self._state.brackets
            or self._tracker.is_active(node)
        ):
            self._totals.put(node, {})
            return
        plan = twins.plan(node)
        self._totals.put(node, usage_on(plan, node))
        for request in plan.unbidden.values():
            self._enqueue(node, request)

    def _enqueue(self, node: str, request: Request) -> None:
        step, slot = ref = (request.move.step, request.move.slot and node)
        if request.move.node != node and not is_shared(request):
            request = self._own_request(step, slot, node)
        self._tracker.unasked[step].discard(slot)
        self._queues.add(node, ref, request)

    # Admitting

    def _first_zone(self, step: PlannedStep, barriers: Barriers, windows: Windows) -> str | None:
        """Where the step goes next: first to a zone with a broken node, and before the rest to its named canaries.

        Otherwise it finishes the zone that it is in, and then takes one whose window is open. But where a least
        number must serve, what stops a service may have to wait until the nodes that lack it have it.
        """
        zones = []
        for demand in self._queues.of[step]:
            runs = [need for need in demand.needs if need.role == "run"]
            conflict = barriers.conflicts.get(demand.restarts)
            # Without zones of its own, a step that waits for an undo must not keep that undo waiting for it.
            # Nor may one in the midst of a visit, which begins only when the step is through on all other nodes.
            in_visit = demand.restarts and step not in demand.restarts
            late = demand.obstacles.late
            follows_undo = late and late.kind == "undo_order" and (in_visit or not step.rollout.by)
            if (zone := demand.zone) is None or demand.begun or follows_undo:
                continue
            if not any(barriers.awaited(need, False, conflict, need.repairs) for need in runs):
                passed_over = any(
                    named_canaries(need.step) and need.sound and not need.named for need in runs
                )
                calm = not any(need.urgent for need in runs)
                elsewhere = not any(need.zone == zone == self._last_zone(need.step) for need in runs)
                closed = windows.closed(demand.windows) is not None
                stops = bool(demand.claims.downs)
                may_wait = stops and bool(demand.claims.unserves or demand.member)
                zones.append((passed_over, calm, may_wait, elsewhere, stops, closed, zone))
        return min(zones)[-1] if zones else None

    def _last_zone(self, step: PlannedStep) -> str | None:
        node = self.steps.state.nodes.get(step.record.went_to.get(step.name, ""))
        return step.zone_of(node) if node and step.rollout.by else None

    def _admit(self, quorums: Sequence[QuorumPlanner]) -> None:
        def admits(demand: Demand) -> bool:
            if refusal := self.budgets.check(demand):
                _ask_for_a_look(quorums, demand, refusal)
            return refusal is None

        started: dict[str, list[Move]] = {}
        entered: set[Ref] = set()

        def start(request: Request) -> None:
            beside = started.setdefault(request.move.node, [])
            if why := self._beside(request, beside):
                self._decided.setdefault(request.move.ref, Wait(why))
            else:
                self._start(request, quorums)
                beside += (request.move, *request.first)

        for request in self._entered():
            entered.add(request.move.ref)
            if admits(request.demand):
                start(request)
            elif (why := self._passing(request)) is None:
                entered.remove(request.move.ref)
            else:
                self._hold(request, why)
        for bracket in self.budgets.brackets.unclaimed():
            plan = NodePlan(self.steps, bracket.subject, self._tracker.active(bracket.subject))
            for key, holding in Usage(plan.moves, plan.visits, bracket).held.items():
                self._totals.reserve(key, bracket.subject, holding)
        for step, slot in self._queues.admitted(admits):
            if (step, slot) not in entered:
                request = self._queues.requests[step, slot]
                start(self._for_twin(request, slot) if slot and request.move.node != slot else request)

    def _entered(self) -> list[Request]:
        """The requests for which some executor has begun to enter, in the order in which they were admitted."""
        found: dict[Ref, Request] = {}
        for bracket in sorted(
            (each for each in self._state.all_brackets() if each.since), key=lambda each: each.since
        ):
            for ref in self._queues.on(bracket.subject):
                request = self._queues.requests[ref]
                if any(move.around and move.step.key(move.slot) == bracket.task for move in request.moves):
                    found[ref] = request
        return list(found.values())

    def _passing(self, request: Request) -> Reason | None:
        """The request's refusal, if that clears by itself."""
        refusal = self.budgets.check(request.demand)
        why = refusal and (
            getattr(request.obstacles, refusal.why) if isinstance(refusal.why, str) else refusal.why
        )
        return why if why and why.stance == "passing" else None

    def _hold(self, request: Request, why: Reason) -> None:
        """The request keeps its budgets and its brackets, and waits."""
        self.budgets.reserve(request.demand, request.move.node)
        self._decided[request.move.ref] = Wait(why)
        for move in request.moves:
            self.budgets.brackets.claim(move)

    def _for_twin(self, request: Request, node: str) -> Request:
        step = request.move.step
        if request.first or request.move.purpose != "run":
            return self._own_request(step, node, node)
        return replace(request, move=replace(request.move, slot=node, node=node, want=step.wants.slots[node]))

    def _beside(self, request: Request, started: Sequence[Move]) -> Reason | None:
        """Requests are made before anything starts, so they know nothing of what starts on their node with them."""
        move = request.move
        if len(self._state.attempts.get(move.node, ())) + len(started) >= ATTEMPTS_PER_NODE:
            return reason("node_full", limit=ATTEMPTS_PER_NODE)
        for other in started:
            for ours in (move, *request.first):
                name = common(ours.uses, other.uses)
                if name and move.purpose == "retake":
                    return lent(other.ref)
                if name:
                    return (
                        releasing(other.ref, name) if other.purpose == "release" else in_use(name, other.ref)
                    )
                if (
                    ours.ref == other.ref
                    or (ours.around and other.around)
                    or (ours.stops and other.stops and (request.service or request.first))
                ):
                    return _NEXT
        return None

    def _start(self, request: Request, quorums: Sequence[QuorumPlanner]) -> None:
        demand, budgets = request.demand, self.budgets
        moves = request.moves
        if waits := [why for move in moves if (why := budgets.brackets.enter(move))]:
            self._hold(request, waits[0])
            for cluster in quorums:
                if demand.member in cluster.admissions and any(need.disturbs for need in demand.needs):
                    cluster.busy = request.move.step.link(request.move.slot)
            return
        needs = demand.needs[1 : 1 + len(moves)] if request.first else demand.needs[:1]
        starts = []
        for move, need in zip(moves, needs, strict=True):
            guards = budgets.guards(demand, [need])
            if not isinstance(move.want, Want) or isinstance(guards, Reason):
                raise LookupError(f"{move.step.label} was admitted on {move.node}, but cannot start")
            trial = is_canary(need) if need.role == "run" and not budgets.is_founding(need, demand) else None
            trial, lineage = trial_of(move, trial)
            start = Start(
                move.node,
                move.want,
                move.revision,
                move.purpose,
                trial=bool(trial),
                repair=trial is False,
                guards=guards,
                borrower=move.borrower,
                stops=move.drops,
                for_good=move.for_good,
                lineage=lineage,
                defined_as=move.defined_as,
                reloads=move.reloads,
                replaces=move.purpose == "undo" and request.move.purpose == "run",
                lapses_at=budgets.windows.closing(demand.windows),
            )
            starts.append((move, start))
        budgets.reserve(demand, request.move.node)
        if request.first:
            self._decided[request.move.ref] = Wait(releasing(request.first[-1].ref, request.touched))
        for move, start in starts:
            self._decided[move.ref] = start
            self.starts.append((move.ref, start))
            self.claims[move.ref] = demand.claims
            for cluster in quorums:
                if any(guard.cluster.group == cluster.group for guard in start.guards):
                    cluster.busy = move.step.link(move.slot)


def _ask_for_a_look(quorums: Sequence[QuorumPlanner], demand: Demand, refusal: Refusal) -> None:
    """A member whose restart waits for a better observation is the one to make it."""
    if isinstance(refusal.why, Reason) and refusal.why.kind in ("observing", "quorum_risk"):
        for cluster in quorums:
            if demand.member in cluster.admissions:
                cluster.asker = cluster.asker or demand.member


def _is_stuck(decided: Verdict) -> Reason | None:
    return decided.reason if isinstance(decided, Wait) and decided.reason.stance == "outside" else None
