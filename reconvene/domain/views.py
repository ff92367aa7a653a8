"""What the API returns. Their fields are the JSON of the matching commands."""

from typing import Any, Literal

from msgspec import Struct, json

from reconvene.domain.errors import InputError
from reconvene.domain.events import ExecState

StackState = Literal[
    "converging", "blocked", "paused", "converged", "degraded", "failed", "cancelled", "deleted"
]
TaskState = Literal["waiting", "running", "done", "failed", "held"]

FINAL = ("converged", "degraded", "failed", "cancelled", "deleted")


class View(Struct, frozen=True):
    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON has them, in new dicts and lists."""
        return json.decode(json.encode(self), type=dict[str, Any])


class TaskStatus(View, frozen=True, gc=False):
    """`attempt` is the open attempt, or else the last one. `node` is `None` for a `once` task not yet placed."""

    step: str
    node: str | None
    state: TaskState
    attempt: str | None = None
    reason: str | None = None
    outputs: dict[str, str] = {}
    remedy: str | None = None
    attention: bool = False
    """It has failed, or needs something from outside."""
    purpose: str = "run"
    exit_code: int | None = None
    output: str | None = None
    """The end of the output of a task that failed or is held."""


class StepStatus(View, frozen=True):
    after: tuple[str, ...]
    counts: dict[TaskState, int]


class ServiceCount(View, frozen=True):
    """On how many nodes a service is wanted, and on how many of those that are online it is up."""

    wanted: int
    up: int
    leaving: int = 0
    """The online nodes on which it is up, though no longer wanted there."""


class DownService(View, frozen=True):
    """`output` is the end of what it printed before it went down."""

    service: str
    step: str
    node: str
    why: str
    exits: int = 0
    output: str = ""


class StackStatus(View, frozen=True):
    name: str
    revision: int
    state: StackState
    reason: str | None = None
    steps: dict[str, StepStatus] = {}
    tasks: tuple[TaskStatus, ...] = ()
    locked: tuple[str, ...] = ()
    deferred: tuple[str, ...] = ()
    """Offline nodes that have yet to catch up, or to be undone."""
    restores: int | None = None
    """For a rollback, the revision that it returns to."""
    services: dict[str, ServiceCount] = {}
    down: tuple[DownService, ...] = ()
    limit: tuple[str, ...] | None = None
    """The only nodes that the revision may change, if it was applied with a limit."""
    later: tuple[str, ...] = ()
    """The nodes outside the limit that have yet to catch up."""

    @property
    def is_final(self) -> bool:
        return self.state in FINAL


class NodeStatus(View, frozen=True):
    state: Literal["active", "locked", "leaving"]
    online: bool
    groups: tuple[str, ...]
    vars: dict[str, Any]
    link: Literal["unknown", "online", "offline", "conflict", "ahead"] = "unknown"
    problem: str | None = None
    last_seen: float | None = None
    version: str | None = None
    incarnation: str | None = None
    facts: dict[str, Any] | None = None
    """`None` until its agent has reported them."""


class FleetStatus(View, frozen=True):
    position: int
    stacks: dict[str, StackStatus]
    nodes: dict[str, NodeStatus]
    controller: bool | None = None
    """Whether one is running; `None` for a look at the past."""
    controller_silent: float | None = None
    """For how many seconds the running controller has not answered; `None` while it does."""
    loss: str | None = None
    """What was lost, if the log has been found replaced within the last day."""


class StackWarning(View, frozen=True):
    """Something that is legal, and almost surely not meant. `where` is its path of keys in the stack."""

    kind: str
    text: str
    file: str | None = None
    line: int | None = None
    where: str = ""

    def __str__(self) -> str:
        return str(InputError(self.text, where=(self.where,), file=self.file, line=self.line))


class Applied(View, frozen=True):
    stack: str
    revision: int
    changed: bool
    """Whether this made a new revision."""
    position: int
    warnings: tuple[StackWarning, ...] = ()


class Revision(View, frozen=True):
    """One entry of a stack's history. `changed` names what differs from the revision before it."""

    revision: int
    position: int
    time: float
    actor: str
    message: str | None
    outcome: StackState | Literal["rolled_back", "superseded"]
    changed: tuple[str, ...]
    restores: int | None = None
    deleted: bool = False


class Difference(View, frozen=True):
    change: Literal["added", "removed", "changed"]
    old: Any
    new: Any


class ChangedFile(View, frozen=True):
    step: str
    path: str
    diff: str


class Diff(View, frozen=True):
    """From revision `old` to revision `new`. The bodies of files are in `files`, and left out of `steps`."""

    stack: str
    old: int
    new: int
    vars: dict[str, Difference]
    steps: dict[str, Difference]
    files: tuple[ChangedFile, ...]
    settings: dict[str, Difference]


class OpenAttempt(View, frozen=True):
    step: str
    node: str
    attempt: str
    stopping: bool
    """False if it is not repeatable, and so is left to finish."""


class Cause(View, frozen=True):
    """One link of the chain from a waiting task down to the root of its wait."""

    stack: str
    step: str
    node: str | None
    state: TaskState
    kind: str
    reason: str
    remedy: str | None = None


class Explanation(View, frozen=True):
    """Why these tasks of one step stand as they do, and what made their latest attempt run."""

    step: str
    nodes: tuple[str, ...]
    state: TaskState
    chain: tuple[Cause, ...] = ()
    remedy: str | None = None
    revision: int | None = None
    actor: str | None = None
    because: tuple[str, ...] = ()


class Refused(View, frozen=True):
    """A signal or a result that was rejected."""

    position: int
    kind: str
    step: str
    attempt: str
    reason: str


class Why(View, frozen=True):
    stack: str
    state: StackState
    tasks: tuple[Explanation, ...]
    rejected: tuple[Refused, ...] = ()
    controller: bool | None = None
    controller_silent: float | None = None


class FileDiff(View, frozen=True):
    path: str
    nodes: tuple[str, ...]
    diff: str


class PlannedTasks(View, frozen=True):
    """`maybe` depends on something that does not exist yet; `retake` lets go for another step and runs again.

    `nodes` is empty for a `once` step that is not yet placed. `later` tasks are on nodes that are locked,
    deferred or outside the limit.
    """

    stack: str
    step: str
    action: Literal["run", "undo", "replace", "retake", "maybe", "later", "held"]
    nodes: tuple[str, ...]
    because: tuple[str, ...]
    batch: int
    once: bool = False
    canary: int = 0
    approve: str | None = None
    diffs: tuple[FileDiff, ...] = ()
    around: str | None = None
    """Who runs the step's `enter` and `leave`, in words."""


class Outage(View, frozen=True):
    """A service that the edit would take down on `nodes` at once, which is more than its rollout allows."""

    stack: str
    service: str
    nodes: tuple[str, ...]
    because: str


class Plan(View, frozen=True):
    stack: str
    revision: int
    changed: bool
    tasks: tuple[PlannedTasks, ...] = ()
    added: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Changes to clusters, and downtime that cannot be avoided."""
    outages: tuple[Outage, ...] = ()
    warnings: tuple[StackWarning, ...] = ()


class Verification(View, frozen=True):
    events: int
    problems: tuple[str, ...]


class Collected(View, frozen=True):
    """How many pieces of content `gc` dropped and kept, and their sizes."""

    dropped: int
    dropped_bytes: int
    kept: int
    kept_bytes: int


class Execution(View, frozen=True):
    """What became of an ad-hoc command on one node. `error` says why it is not `done`."""

    state: ExecState
    exit_code: int | None = None
    output: str = ""
    error: str | None = None


class Executed(View, frozen=True):
    nodes: dict[str, Execution]

    @property
    def ok(self) -> bool:
        return all(each.state == "done" for each in self.nodes.values())
