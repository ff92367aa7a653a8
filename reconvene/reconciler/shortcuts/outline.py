"""The outline: a `State` with only what steering a stack takes, and a ledger that commits on it.

It has each stack's revision, switches and approvals, the request ids, and on demand the open attempts. It has no
nodes and no other tasks. Deciders and commits are those of the whole state, and so is the fold of what they append.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import Error
from reconvene.domain.values import references
from reconvene.domain.work import Halt, Purpose
from reconvene.projections.fold import fold
from reconvene.projections.fold.records import put_task
from reconvene.projections.state import NO_TASK, Open, RequestRecord, StackRecord, State, Task, TaskKey
from reconvene.reconciler.ledger import Decider, Ledger
from reconvene.reconciler.notes import OUTLINE
from reconvene.reconciler.notices import needs_outcomes
from reconvene.reconciler.shortcuts.keeping import UnsureError, encoded, find, since

Needs = Literal["stacks", "attempts"]
"""What a command's decider and its answer read: the stacks alone, or their open attempts too."""

_FOLDED = (
    *(e.StackPaused, e.StackResumed, e.StackCancelled, e.StackRetried, e.StepApproved),
    *(e.RequestAnswered, e.FormatRaised, e.NoticesChosen),
)
_PASSED_OVER = (
    *(e.ValueStored, e.SecretSet, e.ControllerStarted, e.GroupSettled, e.WindowsMoved, e.WindowsIgnored),
    *(e.RevisionConverged, e.RolloutEnded, e.OutageAllowed, e.StepSoaked, e.NoticeRaised, e.NoticeDelivered),
    *(e.RetryDue, e.RerunRequested, e.DriftDetected, e.AroundResolved, e.TaskIdentified),
    *(e.AttemptNoted, e.SignalReceived, e.Rejection, e.ExecEvent, e.JoiningEvent, e.UserEvent),
    *(e.NodeAdded, e.NodeUpdated, e.NodeLocked, e.NodeUnlocked, e.NodeLeaving, e.TokenRotated, e.NodeAhead),
    *(e.NodeOffline, e.NodeLost, e.NodeConflicted, e.NodeTroubled, e.ServiceChanged),
    *(e.ClusterFounded, e.MemberAdmitted, e.MemberLeft, e.ClusterDissolved),
)
_OF_ATTEMPTS = (
    *(e.AttemptIssued, e.AttemptClosed, e.AttemptAbandoned, e.AttemptHalted),
    *(e.TaskResolved, e.TaskForgotten, e.NodeOnline, e.NodeAccepted, e.NodeRemoved),
)
"""An event that is in none of the three, such as a new revision, ends the outline's use."""

_Attempt = tuple[TaskKey, str, str, str, str, Purpose, bool, Halt]
"""Its task; the step, node, id, incarnation, purpose and `repeatable` that it was issued with; and its halt."""


class _Stack(Struct):
    current: e.RevisionApplied
    paused: bool
    cancelled: bool
    approvals: dict[str, tuple[str, int]]


class _Outline(Struct):
    position: int
    time: float
    fleet: str
    format: int
    notify_on: tuple[e.NoticeKind, ...]
    stacks: dict[str, _Stack]
    values: dict[str, str]
    requests: dict[str, RequestRecord]
    attempts: list[_Attempt]


def outline_note(state: State) -> bytes:
    stacks = {
        name: _Stack(replace(each.current, nodes=(), limit=None), each.paused, each.cancelled, each.approvals)
        for name, each in state.stacks.items()
    }
    attempts = [
        (key, (i := current.issued).step, node, id, i.incarnation, i.purpose, i.repeatable, current.halt)
        for node, keys in state.attempts.items()
        for id, key in keys.items()
        if (current := state.task(key).open)
    ]
    values = {ref: state.values[ref] for ref in references(stacks)}
    head = (state.position, state.time, state.fleet, state.format, state.notify_on)
    return encoded(_Outline(*head, stacks, values, state.requests, attempts))


def can_follow(events: Iterable[e.Event]) -> bool:
    return all(isinstance(event, (*_OF_ATTEMPTS, *_PASSED_OVER, *_FOLDED)) for event in events)


class OutlineLedger(Ledger):
    """For one command. Any method may raise `UnsureError`."""

    _whole: Ledger
    _has_attempts: bool

    @classmethod
    async def beside(cls, whole: Ledger, needs: Needs) -> Self:
        store = whole._store
        noted, self = await find(whole, store, OUTLINE, _Outline), cls(store, whole._sources, whole.actor)
        self._whole, self._has_attempts = whole, needs == "attempts"
        self.state = State(noted.position, noted.time, noted.fleet, noted.format, notify_on=noted.notify_on)
        self.state.values, self.state.requests = noted.values, noted.requests
        for name, each in noted.stacks.items():
            self.state.stacks[name] = StackRecord(**msgspec.structs.asdict(each))
        for key, step, node, id, incarnation, purpose, repeatable, halt in (
            noted.attempts if self._has_attempts else ()
        ):
            issued = e.AttemptIssued(
                key.stack,
                step,
                node,
                attempt=id,
                incarnation=incarnation,
                revision=0,
                work="",
                purpose=purpose,
                repeatable=repeatable,
            )
            put_task(self.state, key, Task(Open(issued, halt)))
        return self

    async def command(self, decide: Decider, actor: str | None = None) -> Sequence[e.Event]:
        def surely(state: State) -> Sequence[e.Event]:
            """A refusal is left to the whole state, which knows every name that may have been meant."""
            self._tell_whole()
            try:
                return decide(state)
            except Error as error:
                raise UnsureError from error

        events = await super().command(surely, actor)
        self._tell_whole()
        return events

    def completed(self, state: State, events: Sequence[e.Event]) -> Sequence[e.Event]:
        if needs_outcomes(state, events) or not all(isinstance(event, _FOLDED) for event in events):
            raise UnsureError
        return super().completed(state, events)

    def _tell_whole(self) -> None:
        self._whole.glimpse(self.state.position, self.state.time, self.state.fleet)

    async def _catch_up(self) -> None:
        state = self.state
        for event in await since(self._store, state.position, state.time):
            if isinstance(event, _OF_ATTEMPTS):
                if self._has_attempts:
                    _follow_attempts(state, event)
            elif isinstance(event, _FOLDED):
                fold(state, event)
            elif not isinstance(event, _PASSED_OVER):
                raise UnsureError
            state.position, state.time = event.position, event.time


def _follow_attempts(state: State, event: e.Event) -> None:
    """An earlier release lets an event of a node end its attempts, with no closure before it."""
    match event:
        case e.AttemptIssued():
            put_task(state, TaskKey(event.stack, event.step, event.slot), Task(Open(event)))
        case e.AttemptClosed() | e.AttemptAbandoned():
            put_task(state, state.attempts[event.node][event.attempt], NO_TASK)
        case e.AttemptHalted():
            fold(state, event)
        case e.TaskResolved() | e.TaskForgotten():
            put_task(state, TaskKey(event.stack, event.step, event.slot), NO_TASK)
        case e.NodeOnline():
            if any(each.issued.incarnation != event.incarnation for each in state.open_on(event.node)):
                raise UnsureError
        case e.NodeEvent() if event.node in state.attempts:
            raise UnsureError
