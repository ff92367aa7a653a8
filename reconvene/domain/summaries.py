"""The fleet in counts and a few names: what the text of `status` is made from."""

from reconvene.domain.views import ServiceCount, StackState, StepStatus, TaskStatus, View


class Names(View, frozen=True):
    """The first few of `count` names."""

    first: tuple[str, ...] = ()
    count: int = 0


class TaskGroup(View, frozen=True):
    """Tasks that stand alike for one reason. `task` is the first of them."""

    task: TaskStatus
    steps: Names
    nodes: Names


class TaskGroups(View, frozen=True):
    """The first few groups, and how many tasks the others have."""

    first: tuple[TaskGroup, ...] = ()
    other_tasks: int = 0


class StackSummary(View, frozen=True):
    """A `StackStatus` whose size does not grow with the fleet."""

    name: str
    revision: int
    state: StackState
    restores: int | None
    steps: dict[str, StepStatus]
    services: dict[str, ServiceCount]
    attention: TaskGroups
    receiving: TaskGroups
    """The tasks that wait for their content."""
    locked: Names
    deferred: Names
    limit: Names | None
    later: Names
    down: dict[str, Names] = {}
    """The nodes on which each service is down."""


class NodeGroup(View, frozen=True):
    """Nodes with one state, one link that is not `online`, or with the `kind` `failed`, one `problem`."""

    kind: str
    problem: str | None
    nodes: Names


class NodesSummary(View, frozen=True):
    count: int
    online: int
    groups: tuple[NodeGroup, ...]
    other_groups: int


class FleetSummary(View, frozen=True):
    """What `reconvene status` prints. Fields that `FleetStatus` has too mean the same."""

    position: int
    stacks: dict[str, StackSummary]
    nodes: NodesSummary
    controller: bool | None = None
    controller_silent: float | None = None
    loss: str | None = None
