"""One node's haves against its wants, across stacks: the attempts to come, what each stops, and their order.

A service is stopped as late as possible. One that another step now wants on the node, its *heir*, is handed over
running, unless an `undo` script has to run first.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from reconvene.domain.events import ONCE, AttemptIssued
from reconvene.domain.features import STOPS
from reconvene.domain.launches import launch_of
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import Around, Reboot, Run, Service
from reconvene.domain.work import Purpose, Release
from reconvene.projections.planner.classify import undo_script
from reconvene.projections.planner.steps import PlannedStep, Ref, Steps
from reconvene.projections.render.aftercare import undo_of
from reconvene.projections.render.want import Want, resources, services_in, work_of
from reconvene.projections.state import State


class Move(Struct, frozen=True):
    """One future attempt. `revision` is the one whose definition its work comes from."""

    step: PlannedStep
    slot: str
    node: str
    purpose: Purpose
    want: Want | Reason
    revision: int
    stops: tuple[str, ...] = ()
    """The node's services that go down while it runs."""
    starts: tuple[str, ...] = ()
    drops: tuple[str, ...] | None = None
    """The services to stop first, where they are not the ones that the agent would choose."""
    for_good: tuple[str, ...] = ()
    borrower: str = ""
    defined_as: str = ""
    reloads: tuple[str, ...] = ()
    """Those of `starts` that stay up."""

    @property
    def ref(self) -> Ref:
        return (self.step, self.slot)

    @property
    def around(self) -> Around | None:
        return None if self.purpose == "watch" else self.step.spec.around

    @property
    def uses(self) -> tuple[str, ...]:
        return (*self.want.holds, *self.want.touches) if isinstance(self.want, Want) else ()


def reloads(state: State, step: PlannedStep, slot: str, node: str) -> tuple[str, ...]:
    """The services that the task's next run reloads: its own that are up, and would be launched as they were."""
    want, known = step.wants.slots[slot], state.services.get(node, {})
    if not isinstance(want, Want) or step.compiled.reboots or step.task(slot).allowed:
        return ()
    return tuple(
        action.name
        for action in want.work.actions
        if isinstance(action, Service) and action.reload and want.services.count(action.name) == 1
        if (record := known.get(action.name)) and record.up and record.owner == step.key(slot)
        if record.launch == launch_of(action, want.work, want.inputs, want.values)
    )


class NodeMoves:
    """`active` are the tasks whose class names this node."""

    def __init__(self, steps: Steps, node: str, active: Sequence[Ref]) -> None:
        self.steps, self.state, self.node, self.active = steps, steps.state, node, active
        self.services = steps.state.services.get(node, {})
        self.owed = [(step, slot) for step, slot in active if "owed" in step.classes[slot].marks]
        self.open = {(step, slot): each.issued for step, slot in active if (each := step.task(slot).open)}
        self.wanted_by: dict[str, PlannedStep] = {}
        for step in steps.serving:
            if (want := step.want_on(node)) is not None:
                self.wanted_by.update(dict.fromkeys(self._starts(step, want), step))
        self._renamed = dict(self._renamed_units())
        self.wanted_by |= self._renamed

    @cached_property
    def claimants(self) -> dict[str, list[PlannedStep]]:
        """The steps that want to hold each resource here."""
        found: dict[str, list[PlannedStep]] = {}
        for step in self.steps.owning:
            has_left = step.spec.once and not self.steps.roster.is_member(self.node, step.spec.groups)
            if isinstance(want := step.want_on(self.node), Want) and not has_left:
                for name in want.holds:
                    found.setdefault(name, []).append(step)
        return found

    # Services

    def _starts(self, step: PlannedStep, want: Want | Reason) -> tuple[str, ...]:
        if isinstance(want, Want):
            return want.services
        written = (name for name in step.compiled.services if "${{" not in name)
        return (*written, *(name for name in self.services if self.may_start(step, name)))

    def _renamed_units(self) -> Iterator[tuple[str, PlannedStep]]:
        """A unit that is to be started under another name is the same service until then."""
        for name, each in self.services.items():
            for new, step in self.wanted_by.items() if each.unit and name not in self.wanted_by else ():
                want = step.want_on(self.node)
                unit = f"unit:{(each.unit or '').removesuffix('.service')}"
                if new not in self.services and isinstance(want, Want) and unit in want.holds:
                    yield name, step

    def stays_up(self, name: str) -> bool:
        """Whether its owner's next run can leave the service running for the heir."""
        return self.hands_over and name not in self._renamed

    def may_start(self, step: PlannedStep, name: str) -> bool:
        """Whether the step has this service by name, or may have by an expression, as its owner had."""
        if name in step.compiled.services:
            return True
        owner = self.owner(name)
        if not (
            owner and owner[0].stack == step.stack and any("${{" in each for each in step.compiled.services)
        ):
            return False
        theirs, is_free = owner[0].compiled.services, owner[1] not in owner[0].wants.slots
        return name not in theirs and (is_free or not {*theirs}.isdisjoint(step.compiled.services))

    def owner(self, name: str) -> Ref | None:
        return self.steps.of(self.services[name].owner)

    def owned(self, ref: Ref) -> list[str]:
        key = ref[0].key(ref[1])
        return [name for name, each in self.services.items() if each.owner == key and not each.stopped]

    def heir(self, name: str) -> Ref | None:
        """The task whose next run starts the service."""
        if (step := self.wanted_by.get(name)) is None:
            return None
        found = step.classes[slot := step.slot(self.node)]
        return None if found.is_done or "owed" in found.marks else (step, slot)

    def handed_over(self, ref: Ref) -> list[str]:
        return [name for name in self.owned(ref) if self.heir(name) not in (None, ref)]

    def is_resumable(self, ref: Ref) -> bool:
        """Whether the task, having let go, can take over again with the work that was in effect."""
        step, slot = ref
        if not step.task(slot).fingerprint or step.task(slot).lost:
            return False
        key = step.key(slot)
        inherited = (each.owner == key and self.heir(name) for name, each in self.services.items())
        return slot in step.wants.slots or any(inherited)

    def strays(self, ref: Ref) -> list[str]:
        """Services that the task still has, though no run or undo of its own is about to stop them."""
        last = ref[0].task(ref[1]).last
        waits = ref in self.owed and self.lingers(ref)
        return [name for name in self.owned(ref) if last and (waits or f"service:{name}" not in last.holds)]

    @property
    def hands_over(self) -> bool:
        return STOPS in self.state.presence[self.node].features

    # Moves

    def run(self, step: PlannedStep, slot: str) -> Move:
        want = step.wants.slots[slot]
        starts = self._starts(step, want) if step.compiled.services else ()
        move = Move(step, slot, self.node, "run", want, step.program.revision.revision, starts=starts)
        if not self.services:
            return move
        move = replace(move, reloads=reloads(self.state, step, slot, self.node))
        spared = [name for name in self.handed_over((step, slot)) if self.stays_up(name)]
        return self._stopping(move, [name for name in self.owned((step, slot)) if name not in spared])

    def undo(self, step: PlannedStep, slot: str, purpose: Purpose = "undo", borrower: str = "") -> Move:
        last = self._last(step, slot)
        want = undo_of(self.state, step.name, last, step.task(slot).released)
        owned = self.owned((step, slot))
        want = replace(want, holds=resources((*want.holds, *(f"service:{name}" for name in owned))))
        return self._stopping(
            Move(step, slot, self.node, purpose, want, last.revision, borrower=borrower), owned
        )

    def retake(self, step: PlannedStep, slot: str) -> Move:
        last, want = self._last(step, slot), step.wants.slots.get(slot)
        work, revision, name = work_of(self.state, last), step.program.revision.revision, ""
        if not isinstance(want, Want) or (want.fingerprint != last.fingerprint and work.actions):
            want = Want(work, last.fingerprint, {}, last.inputs, last.holds, last.touches, services_in(work))
            revision, name = last.revision, last.step_in_revision * (last.step_in_revision != step.name)
        move = Move(step, slot, self.node, "retake", want, revision, starts=want.services, defined_as=name)
        return self._stopping(move, [])

    def stop(self, step: PlannedStep, slot: str, names: Iterable[str]) -> Move:
        last, names = self._last(step, slot), tuple(names)
        work = replace(
            work_of(self.state, last), actions=(Release(),), outputs=(), secret_outputs=(), repeatable=True
        )
        want = Want(work, last.fingerprint, holds=tuple(f"service:{name}" for name in names))
        return Move(
            step,
            slot,
            self.node,
            "stop",
            want,
            last.revision,
            names,
            drops=names,
            for_good=self._unwanted(names),
        )

    def watch(self, step: PlannedStep, slot: str) -> Move:
        """Does nothing, but leaves the agent with the environment for the task's `check`."""
        last = self._last(step, slot)
        work = replace(
            work_of(self.state, last), actions=(Run(":"),), outputs=(), secret_outputs=(), repeatable=True
        )
        return self._stopping(
            Move(step, slot, self.node, "watch", Want(work, last.fingerprint), last.revision), []
        )

    def _last(self, step: PlannedStep, slot: str) -> AttemptIssued:
        if (last := step.task(slot).last) is None:
            raise LookupError(f"{step.label} has not run on {self.node}")
        return last

    def _stopping(self, move: Move, dropped: list[str]) -> Move:
        """Left to itself, an agent stops what it knows under the step's name and the attempt does not start."""
        ours = [name for name in dropped if name not in move.starts]
        theirs = self._known_as(move.step.stack, move.step.name, move.starts)
        reboots = move.purpose in ("run", "retake") and move.step.compiled.reboots
        stops = self._down(ours, {*move.starts} - {*move.reloads}, reboots)
        gone = self._unwanted(ours if move.purpose != "release" else ())
        return replace(move, stops=stops, drops=None if ours == theirs else tuple(ours), for_good=gone)

    def _unwanted(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name not in self.wanted_by)

    def _known_as(self, stack: str, step: str, starts: Sequence[str]) -> list[str]:
        return [
            name
            for name, each in self.services.items()
            if (each.owner.stack, each.known_as) == (stack, step) and not each.stopped and name not in starts
        ]

    def _down(self, dropped: Sequence[str], restarts: set[str], reboots: bool) -> tuple[str, ...]:
        return tuple(name for name in self.services if reboots or name in dropped or name in restarts)

    def stops_of(self, issued: AttemptIssued) -> tuple[str, ...]:
        """What an open attempt takes down."""
        if not self.services:
            return ()
        work = work_of(self.state, issued)
        reboots = any(isinstance(action, Reboot) for action in work.actions)
        return self._down(self.dropped_by(issued), {*services_in(work)} - {*issued.reloads}, reboots)

    def dropped_by(self, issued: AttemptIssued) -> Sequence[str]:
        """What an open attempt stops, and does not start again."""
        if issued.stops is not None:
            return issued.stops
        return self._known_as(issued.stack, issued.step, services_in(work_of(self.state, issued)))

    # Undoing

    def lingers(self, ref: Ref) -> bool:
        """Whether an unwanted task just keeps its services running until their heirs restart them."""
        return bool(self.handed_over(ref)) and ref not in self.forced

    @cached_property
    def forced(self) -> list[Ref]:
        """The unwanted tasks whose services have heirs, yet must stop first, as for an `undo` script."""
        scripted = [(step, slot) for step, slot in self.owed if undo_script(self.state, step.key(slot))]
        return [
            ref
            for ref in self.owed
            if self.handed_over(ref)
            and (
                ref in scripted
                or not self._renamed.keys().isdisjoint(self.owned(ref))
                or any(ref[0].follows(step) for step, slot in scripted if slot != ONCE)
            )
        ]

    def undone_before(self, ref: Ref) -> list[Ref]:
        """Undo goes in reverse order. A `once` task does not wait for a handover on the node that it chanced on."""
        return [
            later
            for later in self.owed
            if later[0].follows(ref[0])
            and not (self.handed_over(later) and (ref[1] == ONCE or self.lingers(later)))
        ]

    def is_deferred(self, ref: Ref) -> bool:
        """Whether the undo waits for the visit in which a service is handed over."""
        return bool(self.handed_over(ref)) or any(map(self.is_deferred, self.undone_before(ref)))

    def _is_stuck(self, ref: Ref) -> bool:
        return ref[0].classes[ref[1]].kind in ("failed", "held") or any(
            map(self._is_stuck, self.undone_before(ref))
        )

    # Order

    def before(self, ref: Ref, by_node: bool) -> Iterator[tuple[Ref, Reason]]:
        """The tasks on this node that must be through first. With `by_node`, those of earlier steps as well."""
        step, slot = ref
        if ref in self.owed:
            for other in self.undone_before(ref):
                yield other, _undo_order(other)
            return
        want = step.wants.slots[slot]
        holds, touches = self.claims(step, want)
        for other in self.owed:
            if why := self._replaces(ref, other, holds, touches):
                yield other, why
        for name in [
            name for name, heir in self.wanted_by.items() if heir is step and not self.stays_up(name)
        ]:
            owner = self.owner(name) if name in self.services and not self.services[name].stopped else None
            if (
                owner
                and owner != ref
                and owner not in self.owed
                and (step.follows(owner[0]) or name in self._renamed)
            ):
                yield owner, in_use(f"service:{name}", owner)
        yield from self.touchers_before(ref, holds)
        for earlier in self.steps.ancestors(step) if by_node else ():
            found = earlier.classes.get(self.node)
            if found and not found.is_done and self.node in earlier.wants.slots:
                yield (earlier, self.node), reason("after", earlier.link(self.node), other=earlier.name)

    def touchers_before(self, ref: Ref, holds: Sequence[str]) -> Iterator[tuple[Ref, Reason]]:
        for toucher in self.steps.touching if holds else ():
            if why := self._touches_first(toucher, ref, holds):
                yield (toucher, toucher.slot(self.node)), why

    def _touches_first(self, toucher: PlannedStep, owner: Ref, holds: Sequence[str]) -> Reason | None:
        """An owner that holds nothing yet lets its touchers go first. So does one that has made way for them."""
        task, theirs = owner[0].task(owner[1]), toucher.wants.slots.get(slot := toucher.slot(self.node))
        if toucher is owner[0] or theirs is None or (found := toucher.classes[slot]).is_done:
            return None
        name = common(holds, self.claims(toucher, theirs)[1])
        if not (name and self.steps.roster.is_member(self.node, toucher.spec.groups)):
            return None
        made_way = (
            task.last and (task.released or name not in task.last.holds) and found.kind in ("due", "open")
        )
        return in_use(name, (toucher, slot)) if task.last is None or made_way else None

    def _replaces(self, ref: Ref, other: Ref, holds: Sequence[str], touches: Sequence[str]) -> Reason | None:
        """What is taken off a node goes before what may be put in its place. A stuck undo delays nothing."""
        (step, slot), (old, old_slot) = ref, other
        last = self.open.get(other) or old.task(old_slot).last
        if last is None or old_slot in old.wants.slots or self.lingers(other):
            return None
        if old.classes[old_slot].kind == "waiting" or (self._is_stuck(other) and not self.owned(other)):
            return None
        if name := common(holds, last.holds):
            return _undo_order(other) if old.stack == step.stack else in_use(name, other)
        task = old.task(old_slot)
        on_loan = task.borrower and (task.released or self.handed_over(other))
        lends = last.repeatable and (other in self.forced or on_loan)
        if not lends and (name := common(touches, last.holds)):
            return in_use(name, other)
        installs = undo_script(self.state, old.key(old_slot)) and not all(
            isinstance(action, Service) for action in old.spec.do
        )
        has_run = step.task(slot).last or step.task(slot).vacated
        is_new = slot != ONCE and old.stack == step.stack and not has_run
        in_visit = self.is_deferred(other) or any(each.stopped for each in self.services.values())
        own = old is step and not old.task(old_slot).borrower
        return _undo_order(other) if own or (installs and is_new and in_visit) else None

    def undoing_first(self, step: PlannedStep) -> Reason | None:
        """Any other undo of the stack goes first too, for as long as undoing makes headway."""
        for other in self.owed:
            if (
                other[0].stack == step.stack
                and other[1] not in other[0].wants.slots
                and not self.is_deferred(other)
            ):
                return _undo_order(other)
        return None

    def claims(self, step: PlannedStep, want: Want | Reason) -> tuple[Sequence[str], Sequence[str]]:
        """What the step holds and touches here. Before it can be rendered, as far as that can be told."""
        if isinstance(want, Want):
            return want.holds, want.touches
        return [f"service:{name}" for name in self._starts(step, want)], resources(step.spec.touches)


def common(ours: Sequence[str], theirs: Sequence[str]) -> str:
    return next((name for name in ours if name in theirs), "") if theirs else ""


def in_use(name: str, other: Ref) -> Reason:
    return reason("in_use", other[0].link(other[1]), resource=name, other=other[0].label)


def _undo_order(other: Ref) -> Reason:
    return reason("undo_order", other[0].link(other[1]), other=other[0].name)
