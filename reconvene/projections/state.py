"""The state of a fleet: dicts of frozen records, changed in place only by the fold.

Fields that end in `_at` are log positions. Queries compare them to tell what has changed.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from reconvene.domain.events import (
    ONCE,
    AttemptIssued,
    Bracketing,
    ExecCancelled,
    ExecIssued,
    ExecRequested,
    InvitationIssued,
    InvitationUsed,
    NodeAhead,
    NoticeKind,
    NoticeRaised,
    RevisionApplied,
    UserAdded,
)
from reconvene.domain.facts import Facts
from reconvene.domain.features import FIRST_FEATURES
from reconvene.domain.quorum import Admission, Observation
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import Group, Value
from reconvene.domain.work import Halt, Purpose, Result, Signal

ALL = "all"
STRETCH_EVENTS = 10_000

Outcome = Literal["converged", "degraded", "failed", "cancelled", "rolled_back", "superseded", "deleted"]


class TaskKey(NamedTuple):
    stack: str
    step: str
    slot: str


class NodeRecord(Value, frozen=True):
    name: str
    groups: tuple[str, ...] = ()
    vars: dict[str, Any] = {}
    state: Literal["active", "locked", "leaving"] = "active"
    was_locked: bool = False
    """When it began to leave."""


class Presence(Value, frozen=True):
    """What the log knows of a node's agent. `unknown` lasts until a controller has listened for it."""

    link: Literal["unknown", "online", "offline", "conflict", "ahead"] = "unknown"
    link_at: int = 0
    link_time: float = 0.0
    session: str = ""
    incarnation: str = ""
    version: str = ""
    features: tuple[str, ...] = FIRST_FEATURES
    facts: Facts | None = None
    rest: float = 0
    """The `--heartbeat` of a quiet node."""
    heard: bool = False
    """Since it was added or unlocked."""
    lost: tuple[str, ...] = ()
    trouble: str = ""
    damaged: str = ""
    floor: int = 0
    """Its journal has reached this position; one that shows less has gone back in time."""
    accepted: str = ""
    """The mark that it held when the operator accepted it."""
    answered: tuple[str, ...] = ()
    """Recent ids that it may repeat, and that no task remembers."""
    rejected: dict[str, str] = {}
    rejections: int = 0
    lapsed: dict[str, tuple[float, int]] = {}
    """For each `stack/step` whose order lapsed of late: its `lapses_at`, and how many with that time have."""

    def lapses_like(self, issued: AttemptIssued) -> int:
        at, count = self.lapsed.get(f"{issued.stack}/{issued.step}", (0.0, 0))
        return count if at == issued.lapses_at else 0


class Open(Value, frozen=True):
    issued: AttemptIssued
    halt: Halt = "go"
    note: str = ""
    notes: int = 0
    signals: tuple[Signal, ...] = ()


class Task(Value, frozen=True):
    """What one step has done in one slot."""

    open: Open | None = None
    last: AttemptIssued | None = None
    """The have: the last run that started. Its undo is owed."""
    fingerprint: str = ""
    """What is in effect: empty unless the last run succeeded and nothing has voided it."""
    voided: str = ""
    outputs: dict[str, str] = {}
    ever_done: bool = False
    closed: str = ""
    """The last attempt, of any purpose, that started and closed."""
    closed_at: int = 0
    purpose: Purpose = "run"
    failure: Result | None = None
    failures: int = 0
    backing_off: bool = False
    """The back-off after the failure has not run out."""
    hold: Literal["", "interrupted", "damaged", "drift"] = ""
    allowed: bool = False
    """The operator asked for the next run."""
    repairs: int = 0
    soaking: bool = False
    borrower: str = ""
    """The `stack/step` for which it began to let go; it has not taken over again."""
    released: bool = False
    stuck: str = ""
    """Why it could not let go."""
    lost: tuple[str, ...] = ()
    """What it held until another task took it over."""
    adopted: bool = False
    """`last` was taken on its node's word after a restore, so it may be newer than any revision in the log."""
    mending: bool = False
    """It had failed when the operator asked for the next run."""
    crashed: bool = False
    """Its failure is the exit of a service that it had started with success."""
    watcher: AttemptIssued | None = None
    """The attempt through which another node has taken over its `check`."""
    made: str = ""
    """The work of the last run that succeeded, unless that has been undone."""
    identity: str = ""
    """A digest of the value of `replace_on` that `last` stands for."""
    vacated: str = ""
    """The node on which it has been undone in order to be replaced, until the new run has started."""

    @property
    def host(self) -> str | None:
        """The node on which it has started a service."""
        last = self.last
        return last.node if last and any(name.startswith("service:") for name in last.holds) else None


NO_TASK = Task()


class ServiceRecord(Value, frozen=True):
    """One service on one node. `owner` is the task that last started it, or tried to."""

    owner: TaskKey
    attempt: str
    known_as: str
    """The step under whose name its agent knows it."""
    since: int
    """When it first came to the node."""
    up: bool
    unit: str | None = None
    exits: int = 0
    why: str = ""
    """Why it is down, or else why it last was."""
    output: str = ""
    stopped: bool = False
    """It has been stopped, or lost with its disk, and not started since. A rollout's end forgets it."""
    in_visit: bool = False
    """It was stopped in order to be started again."""
    stopped_at: int = 0
    """When the attempt that stopped it was issued."""
    was_up: bool = False
    in_doubt: bool = False
    """It was up when an attempt to stop or restart it was cut short, and its agent has not said since."""
    launch: str = ""
    """A digest of the command, environment and account that it runs with, if those are known."""

    @property
    def is_broken(self) -> bool:
        return not (self.up or self.was_up)

    @property
    def is_starting(self) -> bool:
        return not (self.up or self.stopped or self.why or self.exits)


class Turn(Value, frozen=True):
    """One node's part in a bracket, from its `enter` until its `leave` has succeeded."""

    enter: AttemptIssued
    about: Bracketing
    session: str
    """Of its agent, when the `enter` was issued."""
    phase: Literal["entering", "entered", "over", "failed"] = "entering"
    outcome: str = ""
    again: bool = False
    """An earlier `enter` has had no `leave` either."""
    tried: bool = False
    """A `leave` has failed."""

    @property
    def is_in(self) -> bool:
        return self.phase in ("entering", "entered")


class Bracket(Value, frozen=True):
    """The `around` of one task on its `subject`. `name` is the step name of the attempts that enter and leave."""

    task: TaskKey
    subject: str
    name: str
    turns: dict[str, Turn] = {}
    since: int = 0
    """When it began to enter, or 0 once it is over."""
    failure: Result | None = None
    waived: bool = False
    """The operator has entered by hand, so the next attempt goes without."""

    def failed(self, failure: Result) -> Reason:
        return reason("around_failed", error=failure.error, step=self.task.step, node=self.subject)


class Indexed(Value, array_like=True, frozen=True):
    """The positions of a revision and of its long texts, and how it stood when it was replaced."""

    position: int
    values: tuple[int, ...] = ()
    outcome: Outcome | None = None


class StackRecord(Struct):
    current: RevisionApplied
    revisions: dict[int, RevisionApplied] = {}
    """Those still referred to."""
    good: tuple[int, ...] = ()
    """The last two that converged and are not alike."""
    good_at: dict[int, int] = {}
    untried: tuple[str, ...] = ()
    """Steps of the last of those that have run on no node yet."""
    defined: dict[str, int] = {}
    """For each step that is current or still has tasks, the last revision that had it."""
    tasks: dict[str, dict[str, Task]] = {}
    tasks_at: dict[str, int] = {}
    outputs_at: dict[str, int] = {}
    formerly: dict[str, tuple[str, ...]] = {}
    """The earlier names of steps that have inherited tasks."""
    ready: dict[str, dict[str, str]] = {}
    """By group, the incarnation of each node that was ready under an earlier `ready_after`."""
    outages: tuple[str, ...] = ()
    """The services that may be taken down beyond their limits."""
    tried_at: int = 0
    """When a run that starts services was last issued."""
    went_to: dict[str, str] = {}
    """The node to which each step last went in this rollout."""
    ended_at: int = 0
    """When a rollout last ended."""
    approved_at: int = 0
    approvals: dict[str, tuple[str, int]] = {}
    """The basis and the revision at which each step was last approved."""
    listed: dict[str, None] = {}
    """The fleet's nodes that any revision has listed: those that pruning may remove."""
    ignores_windows: bool = False
    """During a rollback, or a rollout that was asked for `now`."""
    paused: bool = False
    cancelled: bool = False
    rejected: tuple[int, ...] = ()
    """Positions of the latest rejections."""
    index: dict[int, Indexed] = {}
    """Every revision that it has had."""
    applied: str = ""
    """A digest of the last revision that was neither a rollback nor a deletion."""

    @property
    def is_rolling_back(self) -> bool:
        return self.current.restores is not None and self.current.revision not in self.good

    @property
    def has_windows(self) -> bool:
        """The steps that are gone, but yet to be undone, count too."""
        return any(
            self.revisions[each].has_windows for each in {self.current.revision, *self.defined.values()}
        )

    def names_of(self, step: str) -> list[str]:
        """What a step that a node knows by this name may be called now."""
        return [step, *(name for name, earlier in self.formerly.items() if step in earlier)]

    def is_alike(self, one: int, other: int) -> bool:
        """Whether two revisions have the same steps and variables."""
        first, second = self.revisions[one], self.revisions[other]
        return (first.steps, first.vars) == (second.steps, second.vars)


class ClusterRecord(Value, frozen=True):
    stack: str
    admissions: dict[str, Admission] = {}
    left: tuple[str, ...] = ()
    observed: Observation | None = None
    unverified: bool = False
    """A change ended with no observation, so the member list may differ from the admissions."""
    started: tuple[str, ...] = ()
    """The nodes whose members an earlier step than the present one has started."""


class ExecRecord(Struct):
    """An ad-hoc command for which some node has no answer yet."""

    request: ExecRequested
    slot: int
    """The lowest number that no other had. It names the notes of live output, which are thus used again."""
    moved: float
    """The time of the request, or of the latest answer to an order."""
    waiting: dict[str, None]
    open: dict[str, ExecIssued] = {}
    term: str = ""
    """That in which its orders were issued."""
    cancelled: ExecCancelled | None = None


class RequestRecord(Value, frozen=True):
    position: int
    command: str
    digest: str


class State(Struct):
    position: int = 0
    time: float = 0.0
    fleet: str = ""
    format: int = 1
    term: str = ""
    terms: dict[str, tuple[int, int]] = {}
    """For each term, its last own event, and its last position (0 while it lasts)."""
    values: dict[str, str] = {}
    stored_at: dict[str, int] = {}
    """Where each of `values` is. Those that only a task's `made` keeps are left out, since 0.1.0 drops them."""
    times: dict[int, tuple[float, float]] = {}
    """The earliest and the latest time in each stretch of `STRETCH_EVENTS` events. Clocks can go back."""
    secrets: dict[str, tuple[int, str]] = {}
    """The position at which each was set, which is its version, and its sealed text. Secret outputs are here too."""
    stacks: dict[str, StackRecord] = {}
    nodes: dict[str, NodeRecord] = {}
    presence: dict[str, Presence] = {}
    generations: dict[str, int] = {}
    """How often each name's token has been revoked."""
    seen_names: dict[str, int] = {}
    """Each name that a machine has had, with the position of its node's removal, or 0."""
    broker: str = ""
    invitations: dict[str, InvitationIssued] = {}
    revoked_invitations: dict[str, None] = {}
    joins: dict[str, InvitationUsed] = {}
    """By `node/key`."""
    users: dict[str, UserAdded] = {}
    """By the digest of the token."""
    removed_users: dict[str, str] = {}
    """The name that each revoked digest had."""
    ahead: dict[str, NodeAhead] = {}
    unconfirmed: dict[str, int] = {}
    """Nodes that have not reported since the log was restored."""
    unsettled: dict[str, tuple[int, int]] = {}
    """The first and the last change of each group since it settled."""
    clusters: dict[str, ClusterRecord] = {}
    attempts: dict[str, dict[str, TaskKey]] = {}
    """Open attempts, by node and id."""
    services: dict[str, dict[str, ServiceRecord]] = {}
    """By node and name. The inner dicts are replaced, never changed."""
    brackets: dict[str, dict[str, Bracket]] = {}
    """By subject, and by stack and name. The inner dicts are replaced, never changed."""
    ordered_at: dict[str, int] = {}
    """When each node last had news, in order of position."""
    changed_at: dict[str, tuple[int, int]] = {}
    """When anything on each node last changed, in that order; and when the node itself or its services did."""
    offline: dict[str, None] = {}
    roster_at: int = 0
    available_at: int = 0
    facts_at: int = 0
    """When a node's facts last changed, or the reason why it has none."""
    execs: dict[str, ExecRecord] = {}
    notify_on: tuple[NoticeKind, ...] = ()
    noticed: dict[str, NoticeRaised] = {}
    """The last notice of each stack."""
    outbox: dict[int, NoticeRaised] = {}
    """Those that the receiver has yet to take, by position and in that order."""
    requests: dict[str, RequestRecord] = {}
    """By id and actor, oldest first."""

    def task(self, key: TaskKey) -> Task:
        stack = self.stacks.get(key.stack)
        return stack.tasks.get(key.step, {}).get(key.slot, NO_TASK) if stack else NO_TASK

    def touch(self, node: str, itself: bool = False) -> None:
        if node in self.nodes:
            _, own = self.changed_at.pop(node, (0, 0))
            self.changed_at[node] = (self.position, self.position if itself else own)

    def all_brackets(self) -> Iterator[Bracket]:
        return (bracket for each in self.brackets.values() for bracket in each.values())

    def bracket(self, key: TaskKey, subject: str = "") -> Bracket | None:
        """The task's, on this node; or without one, on any."""
        node = subject or key.slot
        among = self.brackets.get(node, {}).values() if node else self.all_brackets()
        return min((each for each in among if each.task == key), key=lambda each: each.name, default=None)

    def awaited(self, bracket: Bracket) -> str:
        """A node whose `leave` for the bracket is yet to come, and is waited for."""
        turns = bracket.turns.items()
        return min(
            (n for n, turn in turns if turn.phase != "failed" and self.nodes[n].state == "active"), default=""
        )

    def open_on(self, node: str) -> Iterator[Open]:
        for key in self.attempts.get(node, {}).values():
            if current := self.task(key).open:
                yield current

    def open_attempts(self) -> Iterator[Open]:
        for node in self.attempts:
            yield from self.open_on(node)

    def execs_on(self, node: str) -> Iterator[tuple[ExecRecord, ExecIssued]]:
        return ((record, record.open[node]) for record in self.execs.values() if node in record.open)

    def slots_of(self, node: str) -> Iterator[tuple[TaskKey, Task]]:
        """The tasks in the node's own slot, which leaves out `once` tasks."""
        for name, stack in self.stacks.items():
            for step, tasks in stack.tasks.items():
                if task := tasks.get(node):
                    yield TaskKey(name, step, node), task

    def hosted_by(self, node: str) -> Iterator[tuple[TaskKey, Task]]:
        """The `once` tasks that are tied to the node by a service."""
        return ((key, task) for key, task in self.slots_of(ONCE) if task.host == node)

    def declaration(self, group: str) -> tuple[str, Group]:
        """The stack that gives `group` its settings, if any does, and the settings."""
        for name, stack in self.stacks.items():
            if (settings := stack.current.groups.get(group, _PLAIN)) != _PLAIN:
                return name, settings
        return "", _PLAIN

    def copy(self) -> "State":
        """A state that can be folded onwards without touching this one."""
        stacks = {
            name: replace(_copy_dicts(stack), tasks={step: dict(each) for step, each in stack.tasks.items()})
            for name, stack in self.stacks.items()
        }
        attempts = {node: dict(each) for node, each in self.attempts.items()}
        copied: State = replace(_copy_dicts(self), stacks=stacks, attempts=attempts)
        copied.execs = {id: _copy_dicts(record) for id, record in self.execs.items()}
        return copied


_PLAIN = Group()


def _copy_dicts(record: Struct) -> Any:
    fields = {name: getattr(record, name) for name in record.__struct_fields__}
    return replace(record, **{name: dict(value) for name, value in fields.items() if isinstance(value, dict)})
