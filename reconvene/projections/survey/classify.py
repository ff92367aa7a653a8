"""Sorts a step's tasks by comparing each want with its have. Those that are due go on to the gates."""

from typing import NamedTuple

from reconvene.domain.events import ONCE, RetryDue
from reconvene.domain.features import FEATURES
from reconvene.domain.reasons import Reason, Stance, reason
from reconvene.domain.spec import count_of
from reconvene.domain.work import WAITING_FOR_SIGNAL, Result, tighter
from reconvene.projections.render.program import CompiledStep
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.want import Want, upkeep, work_of
from reconvene.projections.render.wants import Wants
from reconvene.projections.state import NO_TASK, Open, State, Task
from reconvene.projections.survey.nodes import unfit
from reconvene.projections.survey.verdicts import (
    Done,
    Failed,
    Forget,
    Held,
    Running,
    Stop,
    Timer,
    Verdict,
    Wait,
    reason_of,
)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0

DONE = Done()
_RUNNING = Running()
_PLAIN = {
    kind: reason(kind)
    for kind in ("locked", "deferred", "departed", "after_failure", "paused", "cancelled", "rollback")
}


class Barrier(NamedTuple):
    """What a step's earlier steps mean for it."""

    blocker: Reason | None = None
    skipped: frozenset[str] = frozenset()
    """Nodes on which one failed, within its tolerance."""
    joining: tuple[tuple[str, Reason], ...] = ()
    """Nodes that wait to join or leave a cluster, which must not hold up the other members."""


class Classes:
    """One step's tasks, sorted. Nothing here depends on any other step but through `barrier`."""

    def __init__(
        self, state: State, roster: Roster, stack: str, step: CompiledStep, wants: Wants, barrier: Barrier
    ) -> None:
        self._state, self._roster, self._step, self._barrier = state, roster, step, barrier
        self._name, self._stack = stack, state.stacks[stack]
        self.verdicts: dict[str, Verdict] = {}
        self.stances: set[Stance] = set()
        self.acts: list[tuple[str, Verdict]] = []
        self.timers: list[Timer] = []
        self.due: list[str] = []
        self.undo: dict[str, str] = {}
        """Slots that are due to be undone, and the node that would do it."""
        self.owing: set[str] = set()
        """Nodes on which the step is yet to be undone, and not excused."""
        self.undoing = False
        self.undo_failed = False
        self.lent: list[str] = []
        self.cycles: dict[str, str] = {}
        """Nodes on which the step is letting go or taking over again, and for which step."""
        self.flying: set[str] = set()
        self.resting: list[str] = []
        self.soaking: list[str] = []
        self.failed: list[str] = []
        self.silent: list[str] = []
        self.silent_canaries = 0
        self.skipped: set[str] = set(barrier.skipped)
        self.joining: dict[str, Reason] = dict(barrier.joining)
        self.pending = 0
        self.proven = 0
        self.broken = False
        """A failure that no tolerance covers."""
        self.tolerate = count_of(step.rollout.tolerate or 0, len(wants.slots))
        self._sort(wants)
        self.finished = not (self.stances or self.due or self.undo or self.lent or self.soaking)

    @property
    def halted(self) -> bool:
        return self.broken or len(self.failed) + len(self.silent) > self.tolerate

    def _sort(self, wants: Wants) -> None:
        tasks = self._stack.tasks.get(self._step.name, {})
        revision, outputs = self._stack.current.revision, self._step.step.outputs
        urgent: list[str] = []
        # Canaries that await approval stay canaries, or each further apply would send another node ahead.
        basis, approved = self._stack.approvals.get(self._step.name, ("", 0))
        on_trial = self._step.step.approve == "after_canary" and (
            basis != self._step.basis or approved == revision
        )
        for slot, want in wants.slots.items():
            task = tasks.get(slot, NO_TASK)
            if task.open:
                self._put(slot, self._open(task, task.open, want))
            elif task.borrower and task.fingerprint and task.last:
                self.lent.append(slot)
                self._cycle(task.last.node, task.borrower)
                self.pending += task.last.node not in self._roster.locked
            elif (
                isinstance(want, Want)
                and task.fingerprint == want.fingerprint
                and not (task.lost and any(name in want.holds for name in task.lost))
                and (not outputs or all(name in task.outputs for name in outputs))
            ):
                self.verdicts[slot] = DONE
                if task.soaking and slot not in self._roster.locked:
                    self.soaking.append(slot)
                    self.pending += 1
                elif task.last and (task.last.revision == revision or (on_trial and task.last.trial)):
                    self.proven += 1
            elif verdict := self._wanted(slot, task, want):
                self._put(slot, verdict)
            else:
                # A node that is broken already goes before the rollout touches a sound one.
                (urgent if task.last and not task.fingerprint else self.due).append(slot)
                self.pending += 1
        self.due[:0] = urgent
        for slot, task in tasks.items():
            if slot not in wants.slots and (verdict := self._unwanted(slot, task, wants.moving)):
                self._put(slot, verdict, wanted=False)
        self.broken = self.broken or len(self.failed) > self.tolerate
        self.pending += self.halted + wants.moving

    def _put(self, slot: str, verdict: Verdict, wanted: bool = True) -> None:
        self.verdicts[slot] = verdict
        why = reason_of(verdict)
        if why is None and isinstance(verdict, Done):
            return
        stance = why.stance if why else "passing"
        self.stances.add(stance)
        if isinstance(verdict, Stop | Forget):
            self.acts.append((slot, verdict))
        if wanted and stance not in ("excused", "failed") and slot not in self.joining:
            self.pending += 1

    def _cycle(self, node: str, borrower: str) -> None:
        self.cycles[node] = borrower
        if node not in self._roster.locked:
            self.flying.add(node)

    def _open(self, task: Task, current: Open, want: Want | Reason | None) -> Verdict:
        issued = current.issued
        node, silent = issued.node, self._state.presence[issued.node].link not in ("online", "unknown")
        if issued.purpose in ("release", "retake"):
            self.cycles[node] = issued.borrower or task.borrower
        excuse = self._excuse(node) if silent else None
        if not silent:
            self.flying.add(node)
            self.undoing = self.undoing or issued.purpose == "undo"
        elif want is not None and not (excuse and excuse.kind == "locked"):
            self.silent.append(issued.slot)
            self.silent_canaries += issued.trial
        if not self._is_wanted(current, want):
            halt = tighter(current.halt, "stop" if issued.repeatable else "hold")
            if halt != current.halt:
                return Stop(halt)
        if silent:
            link = self._state.presence[node].link
            return Running(
                reason("silent" if link == "offline" else link, stance="excused" if excuse else None)
            )
        return running(self._state, current)

    def _is_wanted(self, current: Open, want: Want | Reason | None) -> bool:
        issued = current.issued
        if want is None or issued.purpose in ("undo", "release"):
            return issued.purpose == "release" or (issued.purpose == "undo") == (want is None)
        revised = issued.position < self._stack.current.position
        redefined = revised and issued.inputs.get("definition") != self._step.definition
        if isinstance(want, Reason):
            return not redefined and want.kind != "leaving"
        if want.fingerprint == issued.fingerprint:
            return not (redefined and self._step.step.key)
        unsettled = any(group in self._state.unsettled for group in self._step.reads_groups)
        return not revised and (unsettled or issued.purpose == "retake")

    def _excuse(self, node: str) -> Reason | None:
        if node in self._roster.locked:
            return _PLAIN["locked"]
        if node != ONCE and self._state.presence[node].link == "offline":
            if self._state.nodes[node].state == "leaving":
                return _PLAIN["departed"]
            if self._step.rollout.offline == "defer":
                return _PLAIN["deferred"]
        return None

    def _wanted(self, slot: str, task: Task, want: Want | Reason) -> Verdict | None:
        """The verdict on a task that is wanted and not done, or `None` if it is due."""
        if isinstance(want, Reason) and want.kind == "leaving":
            self.owing.add(slot)
        if slot in self._roster.locked:
            return Wait(_PLAIN["locked"])
        if isinstance(want, Reason) and want.kind in ("admission", "leaving"):
            self.joining[slot] = want
            return Wait(want)
        if task.last and task.purpose != "undo":
            unchanged = isinstance(want, Reason) or want.fingerprint == task.last.fingerprint
            if task.hold and (unchanged or task.hold != "drift" or not task.last.repeatable):
                if task.hold == "interrupted":
                    self.flying.add(task.last.node)
                return Held(reason(task.hold, detail=task.voided))
            if (
                task.failure
                and unchanged
                and (verdict := self._failure(slot, task, task.failure, task.last.node))
            ):
                return verdict
        if slot == ONCE and not self._roster.members(*self._step.step.groups):
            return DONE
        if why := self._obstacle(slot) or self.joining.get(slot) or self._barrier.blocker:
            return Wait(why)
        if isinstance(want, Reason):
            return Wait(want)
        if task.last and not self._step.step.repeatable and not task.allowed:
            if self._stack.is_rolling_back:
                return Held(_PLAIN["rollback"])
            if task.adopted and self._stack.current.position < task.last.position:
                return Held(reason("adopted"))
        return None

    def _obstacle(self, node: str) -> Reason | None:
        if node in self._barrier.skipped:
            return _PLAIN["after_failure"]
        return self._excuse(node) or stopped(self._state, self._name)

    def _failure(self, slot: str, task: Task, failure: Result, node: str) -> Verdict | None:
        if task.failures > self._step.step.retries:
            if task.purpose == "undo":
                self.undo_failed = True
                return Failed(reason("undo_failed", error=failure.error))
            self.failed.append(slot)
            self.skipped.add(slot)
            self.broken = self.broken or bool(task.last and task.last.trial)
            return Failed(reason("failed", error=failure.error))
        if not task.resting:
            return None
        seconds = min(FIRST_RETRY_SECONDS * 2 ** min(task.failures - 1, 20), LONGEST_RETRY_SECONDS)
        self.timers.append(
            Timer(seconds, task.closed_at, RetryDue(self._name, self._step.name, node, slot == ONCE))
        )
        self.flying.add(node)
        self.resting.append(node)
        return Wait(reason("resting", error=failure.error))

    def _unwanted(self, slot: str, task: Task, moving: bool) -> Verdict | None:
        node = task.open.issued.node if task.open else task.last.node if task.last else slot
        verdict = self._open(task, task.open, None) if task.open else self._owed(slot, task, node)
        why = verdict and reason_of(verdict)
        if not (why and why.stance == "excused"):
            self.owing.add(node)
        elif moving:
            return Wait(reason("tied", who=node))
        return verdict

    def _owed(self, slot: str, task: Task, node: str) -> Verdict | None:
        if why := stopped(self._state, self._name):
            return Wait(why)
        doer = node
        if node not in self._state.nodes:
            members = self._roster.members(*self._step.step.groups)
            doer = min(members, key=lambda each: each in self._roster.locked, default="")
        if not (doer and owes_undo(self._state, task)):
            return Forget(node)
        if why := self._excuse(doer):
            return Wait(why if doer == node else reason("no_node", stance="excused"))
        if task.purpose == "undo":
            if task.hold:
                return Held(reason("interrupted"))
            if task.failure and (verdict := self._failure(slot, task, task.failure, doer)):
                return verdict
        self.undo[slot] = doer
        return None


def owes_undo(state: State, task: Task) -> bool:
    if task.last is None or task.released:
        return False
    return bool(task.host or upkeep(state.stacks[task.last.stack], task.last).undo)


def stopped(state: State, stack: str) -> Reason | None:
    record = state.stacks[stack]
    return _PLAIN["cancelled"] if record.cancelled else _PLAIN["paused"] if record.paused else None


def running(state: State, current: Open) -> Running:
    """The verdict on an open attempt whose node is not silent."""
    if trouble := state.presence[current.issued.node].trouble:
        return Running(reason("trouble", trouble=trouble))
    presence = state.presence[current.issued.node]
    if presence.features != FEATURES and (
        why := unfit(state, current.issued.node, work_of(state, current.issued))
    ):
        return Running(why)
    if current.halt == "stop":
        return Running(reason("stopping"))
    if current.note == WAITING_FOR_SIGNAL:
        if len(current.signals) < current.issued.waits:
            return Running(reason("signal"))
    elif current.note:
        return Running(reason("noted", note=current.note))
    return Running(reason("finishing")) if current.halt == "hold" else _RUNNING
