"""Everything that can happen to a fleet, as it is written to the log.

Tags and field names are a stored format: they may be added to, never changed.
"""

import re
from typing import Any, Literal, cast

import msgspec

from reconvene.domain.facts import Facts
from reconvene.domain.features import FIRST_FEATURES
from reconvene.domain.quorum import Admission
from reconvene.domain.spec import Group, Rollout, Step, Value
from reconvene.domain.work import Guard, Halt, Kept, Purpose, Result, Signal

CONTROLLER = "controller"
"""The actor of every event that a controller appends."""

FORMAT = 4
"""The newest format of events that this release reads. A log is in format 1 until it says otherwise."""

ONCE = ""
"""The slot of a `once` task. Any other task's slot is its node's name."""


_UNSAID = re.compile(
    "kind|position|time|actor|cause|text|sealed|output|end|work|fingerprint|incarnation|guards|kept|nodes|admissions"
    "|digest|answer|features|key|lineage|last_active"
)


def _tag(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


class Event(Value, kw_only=True, tag=_tag, tag_field="kind", frozen=True):
    """One entry of the log.

    `cause` is the position on which the append was decided, so events of one commit share it.
    """

    position: int = 0
    time: float = 0.0
    actor: str = ""
    cause: int = 0

    @property
    def kind(self) -> str:
        return cast(str, self.__struct_config__.tag)

    def summary(self) -> str:
        """One line for a person: the kind, what it is about, and its short fields."""
        fields = msgspec.to_builtins(self)
        fields |= fields.pop("result", {})
        about = [fields.pop(name) for name in ("stack", "step", "group", "node") if name in fields]
        shown = {
            name: value
            for name, value in fields.items()
            if not _UNSAID.fullmatch(name) and not isinstance(value, dict)
        }
        details = [f"{name}={msgspec.json.encode(value).decode()[:200]}" for name, value in shown.items()]
        return " ".join([self.kind, *filter(None, ["/".join(about)]), *details])

    def to_dict(self) -> dict[str, Any]:
        """The event as `reconvene events --json` prints it."""
        return {"position": self.position, **msgspec.to_builtins(self), "cause": self.cause}


# The log itself


class FleetCreated(Event, frozen=True):
    fleet: str


class ControllerStarted(Event, frozen=True):
    """`last_active` is when the controller before it last heard from a node, or 0 if that is not known."""

    term: str
    last_active: float = 0


class LogRestored(Event, frozen=True):
    pass


class FormatRaised(Event, frozen=True):
    """What follows has keys that a release with an older format would pass over, and so misread."""

    format: int


class ValueStored(Event, frozen=True):
    """`text` is what `ref` refers to, or a splice that makes it from other values."""

    ref: str
    text: str


class RequestAnswered(Event, frozen=True):
    """Ends the commit of a command that had a request id. `answer` is JSON, from which a repeat gets its result."""

    request_id: str
    command: str
    digest: str
    answer: str


class SecretSet(Event, frozen=True):
    name: str
    sealed: str


# Stacks


class RevisionApplied(Event, frozen=True):
    """A stack's new desired state, packed. Deleting a stack is a revision with no steps."""

    stack: str
    revision: int
    steps: dict[str, Step] = {}
    vars: dict[str, Any] = {}
    groups: dict[str, Group] = {}
    nodes: tuple[str, ...] = ()
    rollout: Rollout = Rollout()
    on_failure: Literal["halt", "rollback"] = "halt"
    restores: int | None = None
    """For a rollback, the revision whose steps and variables these are."""
    deleted: bool = False
    renames: dict[str, str] = {}
    """Steps that inherit the tasks of one that is gone, each with that one's name."""
    ready_from: dict[str, str] = {}
    """Groups with another `ready_after`, each with the step whose nodes stay ready."""
    limit: tuple[str, ...] | None = None
    """The only nodes that it may change, but for those that are leaving."""
    message: str = ""

    @property
    def has_windows(self) -> bool:
        return bool(self.rollout.window) or any(step.rollout.window for step in self.steps.values())


class RevisionConverged(Event, frozen=True):
    stack: str
    revision: int
    untried: tuple[str, ...] = ()
    """Steps whose nodes were all locked or deferred."""


class RolloutEnded(Event, frozen=True):
    """The stack has come to rest other than by a revision's converging, so an exit is no longer a failure."""

    stack: str


class OutageAllowed(Event, frozen=True):
    """It holds until the next revision."""

    stack: str
    services: tuple[str, ...]


class WindowsIgnored(Event, frozen=True):
    """It holds until the rollout ends, or the next revision."""

    stack: str


class WindowsMoved(Event, frozen=True):
    """A window that bears on some task has opened or closed. A survey's clock is the time of the last event."""


class StackPaused(Event, frozen=True):
    stack: str


class StackResumed(Event, frozen=True):
    stack: str


class StackCancelled(Event, frozen=True):
    stack: str
    force: bool = False


class StackRetried(Event, frozen=True):
    stack: str


class StepApproved(Event, frozen=True):
    stack: str
    step: str
    basis: str


class StepSoaked(Event, frozen=True):
    stack: str
    step: str


# Tasks


class TaskEvent(Event, frozen=True):
    stack: str
    step: str
    node: str
    once: bool = False

    @property
    def slot(self) -> str:
        return ONCE if self.once else self.node


class RerunRequested(TaskEvent, frozen=True):
    pass


class RetryDue(TaskEvent, frozen=True):
    pass


class TaskResolved(TaskEvent, frozen=True):
    """The operator's word on a task: done at `fingerprint`, or to be run again."""

    done: bool = False
    fingerprint: str = ""
    outputs: dict[str, str] = {}


class TaskForgotten(TaskEvent, frozen=True):
    """The task is no longer wanted, and there is nothing to undo."""


class DriftDetected(TaskEvent, kw_only=True, frozen=True):
    attempt: str
    detail: str
    recurring: bool = False


class AroundResolved(TaskEvent, frozen=True):
    """The operator's word on a failed `enter` or `leave`: it has been done by hand, or is to be run again."""

    done: bool = False


class Bracketing(Value, frozen=True):
    """What an `enter` or a `leave` is about: the task of `step` on the node `subject`."""

    step: str
    subject: str
    once: bool
    leave: str
    """A reference to the `Work` of the `leave`."""
    services: tuple[str, ...] = ()


class AttemptIssued(TaskEvent, kw_only=True, frozen=True):
    """All that is fixed about an attempt. The state keeps this event as its record of it."""

    attempt: str
    incarnation: str
    revision: int
    work: str
    """A reference to the packed `Work`, as JSON."""
    purpose: Purpose = "run"
    fingerprint: str = ""
    inputs: dict[str, str] = {}
    """A digest of each thing that the fingerprint came from, by name."""
    because: tuple[str, ...] = ()
    repeatable: bool = True
    waits: int = 0
    holds: tuple[str, ...] = ()
    touches: tuple[str, ...] = ()
    guards: tuple[Guard, ...] = ()
    trial: bool = False
    """A canary's attempt: its failure halts the step, and its success must outlast the soak."""
    borrower: str = ""
    """For a release, the `stack/step` that it makes way for."""
    repair: bool = False
    """It goes before the canaries because its node was broken, and so proves nothing."""
    stops: tuple[str, ...] | None = None
    """As in its order."""
    for_good: tuple[str, ...] = ()
    """The services that it stops, and that no step wants on the node."""
    lineage: str = ""
    """For a run that starts services: what it tries. An exit counts against that until the rollout ends."""
    defined_as: str = ""
    """The step's name in `revision`, if that differs."""
    around: Bracketing | None = None
    lapses_at: float = 0
    """The time, on the log's clock, at which it is withdrawn unless it has started; 0 for never."""
    reloads: tuple[str, ...] = ()
    """As in its order."""
    identity: str = ""
    """For a run, a digest of the value of `replace_on`."""
    replaces: bool = False
    """It is an undo that makes way for the same task's next run."""

    @property
    def step_in_revision(self) -> str:
        return self.defined_as or self.step


class TaskIdentified(TaskEvent, kw_only=True, frozen=True):
    """A task that ran without `replace_on` takes its present value, so that only a later change replaces it."""

    identity: str


class AttemptEvent(Event, frozen=True):
    stack: str
    step: str
    node: str
    attempt: str


class AttemptHalted(AttemptEvent, frozen=True):
    halt: Halt


class AttemptNoted(AttemptEvent, frozen=True):
    """A running attempt is waiting for something outside itself, or, with no note, no longer is."""

    note: str = ""


class AttemptClosed(AttemptEvent, frozen=True):
    result: Result
    forced_by: str = ""
    """If the node gave no result: the kind of the event that ends the attempt, which follows in this commit."""


class AttemptAbandoned(AttemptEvent, frozen=True):
    """A probe is no longer needed. It changes nothing, so it may close without its node's word."""


class SignalReceived(AttemptEvent, frozen=True):
    signal: Signal


class Rejection(Event, frozen=True):
    """`node` is empty for what came through the store; `stack` and `step` if the attempt is unknown."""

    attempt: str
    reason: str
    id: str
    node: str = ""
    stack: str = ""
    step: str = ""


class SignalRejected(Rejection, frozen=True):
    pass


class ResultRejected(Rejection, frozen=True):
    pass


# Nodes


class NodeEvent(Event, frozen=True):
    node: str


class NodeAdded(NodeEvent, frozen=True):
    groups: tuple[str, ...] = ()
    vars: dict[str, Any] = {}
    locked: bool = False


class NodeUpdated(NodeEvent, frozen=True):
    """New groups and variables. A node that was leaving stays."""

    groups: tuple[str, ...] = ()
    vars: dict[str, Any] = {}


class NodeLocked(NodeEvent, frozen=True):
    pass


class NodeUnlocked(NodeEvent, frozen=True):
    pass


class NodeLeaving(NodeEvent, frozen=True):
    pass


class NodeRemoved(NodeEvent, frozen=True):
    pass


class TokenRotated(NodeEvent, frozen=True):
    pass


class NodeOnline(NodeEvent, frozen=True):
    """`damaged` says why this incarnation's journal replaced another on the same disk."""

    session: str
    incarnation: str
    version: str = ""
    damaged: str = ""
    features: tuple[str, ...] = FIRST_FEATURES
    facts: Facts | None = None
    """If they are new. A change of them alone is this event too, which an older release can pass over."""
    rest: float = 0
    """The `--heartbeat` of a quiet node."""


class NodeOffline(NodeEvent, frozen=True):
    pass


class NodeLost(NodeEvent, frozen=True):
    group: str


class NodeConflicted(NodeEvent, frozen=True):
    sessions: tuple[str, ...]


class NodeTroubled(NodeEvent, frozen=True):
    """The agent cannot work, for this reason; or, with none, it can again."""

    trouble: str = ""


class ServiceChanged(NodeEvent, kw_only=True, frozen=True):
    """A service has gone down, or come up, other than as an attempt's result implies."""

    stack: str
    step: str
    service: str
    up: bool
    exits: int = 0
    """How often it has exited by itself since its task last started it."""
    why: str = ""
    output: str = ""


class NodeAhead(NodeEvent, frozen=True):
    """The node has followed a history that this log does not hold."""

    incarnation: str
    mark: str
    kept: tuple[Kept, ...] = ()


class NodeAccepted(NodeEvent, frozen=True):
    pass


# Joining


class JoiningEvent(Event, frozen=True):
    pass


class BrokerChosen(JoiningEvent, frozen=True):
    url: str


class InvitationIssued(JoiningEvent, frozen=True):
    """Its secret derives from the fleet's key and this id, and is stored nowhere."""

    invitation: str
    groups: tuple[str, ...] = ()
    uses: int | None = None
    expires_at: float | None = None
    approve: bool = False


class InvitationRevoked(JoiningEvent, frozen=True):
    invitation: str


class InvitationUsed(JoiningEvent, frozen=True):
    """`key` is the machine's public key, and `generation` that of the token which it is given."""

    invitation: str
    node: str
    key: str
    generation: int = 0


class NameSeen(JoiningEvent, frozen=True):
    """A machine had this name in the history that a restore has replaced."""

    node: str


# Users


class UserEvent(Event, frozen=True):
    """`digest` is the SHA-256 of the user's token."""

    user: str
    digest: str


class UserAdded(UserEvent, frozen=True):
    role: str
    expires_at: float


class UserRemoved(UserEvent, frozen=True):
    pass


# Ad-hoc commands

ExecState = Literal["done", "failed", "unreached", "unknown"]


class ExecEvent(Event, frozen=True):
    exec: str


class ExecRequested(ExecEvent, frozen=True):
    command: tuple[str, ...]
    nodes: tuple[str, ...]
    batch: int | None = None
    timeout: float | None = None


class ExecIssued(ExecEvent, frozen=True):
    node: str
    attempt: str
    incarnation: str
    lapses_at: float


class ExecCancelled(ExecEvent, frozen=True):
    pass


class ExecClosed(ExecEvent, frozen=True):
    """One node's answer. `output` and `end` are as in a `Result`."""

    node: str
    state: ExecState
    exit_code: int | None = None
    error: str = ""
    output: str = ""
    end: int = 0


# Notices

NoticeKind = Literal["failed", "degraded", "rolled_back", "converged", "blocked"]


class NoticeEvent(Event, frozen=True):
    pass


class NoticesChosen(NoticeEvent, frozen=True):
    """The kinds that are sent from now on. With none, notices are off."""

    kinds: tuple[NoticeKind, ...] = ()


class NoticeRaised(NoticeEvent, frozen=True):
    """It is sent only if its kind is chosen. `needs` has the step and the kind of each reason for a block."""

    stack: str
    revision: int
    notice: NoticeKind
    needs: tuple[tuple[str, str], ...] = ()
    text: str = ""


class NoticeDelivered(NoticeEvent, frozen=True):
    raised_at: int


# Groups


class GroupSettled(Event, frozen=True):
    group: str


class ClusterFounded(Event, frozen=True):
    """With no admissions, an existing cluster was adopted."""

    stack: str
    group: str
    admissions: tuple[Admission, ...] = ()


class MemberAdmitted(Event, frozen=True):
    stack: str
    group: str
    node: str
    admission: Admission


class MemberLeft(Event, frozen=True):
    stack: str
    group: str
    node: str


class ClusterDissolved(Event, frozen=True):
    stack: str
    group: str


def _leaves(base: type[Event]) -> list[type[Event]]:
    return [leaf for child in base.__subclasses__() for leaf in _leaves(child) or [child]]


KINDS: dict[str, type[Event]] = {_tag(leaf.__name__): leaf for leaf in _leaves(Event)}

_any_event: Any = FleetCreated
for _leaf in KINDS.values():
    _any_event |= _leaf
_decoder = msgspec.json.Decoder(_any_event)


class UnknownEvent(Event, frozen=True):
    """An event of a later release, whose kind or values this one does not know. It is no kind of its own."""

    stored: dict[str, Any] = {}

    @property
    def kind(self) -> str:
        return str(self.stored["kind"])

    def summary(self) -> str:
        return self.kind

    def to_dict(self) -> dict[str, Any]:
        return {"position": self.position, **self.stored, "cause": self.cause}


def decode_unknown(data: bytes) -> UnknownEvent:
    stored = msgspec.json.decode(data, type=dict[str, Any])
    common = {name: stored[name] for name in Event.__struct_fields__ if name in stored}
    return UnknownEvent(stored, **common)


def encode_event(event: Event) -> bytes:
    return msgspec.json.encode(event)


def decode_event(data: bytes | str) -> Event:
    """Raises `msgspec.DecodeError` for anything that is not an event. Unknown fields are ignored."""
    return cast(Event, _decoder.decode(data))
