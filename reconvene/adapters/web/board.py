"""One stack's status, packed for a grid of nodes by steps."""

from collections import Counter

from msgspec import Struct

from reconvene.domain.reasons import reason
from reconvene.domain.views import StackState, StackStatus, TaskStatus
from reconvene.projections.planner.survey import StackSurvey
from reconvene.projections.state import State
from reconvene.projections.views.status import stack_status

CELL_CHARS = 120
CONCERNS = 4
NO_TASK = -1
UNPLACED = ""
"""The row of `once` tasks that have no node yet."""
_IN_NEED = {"waiting": "blocked", "running": "blocked", "done": "down"}


class Look(Struct, frozen=True):
    """What a cell shows. Most cells look like many others, so each look is sent once."""

    state: str
    text: str


class Column(Struct, frozen=True):
    """`cells` has an index into the looks for each row."""

    step: str
    after: tuple[str, ...]
    once: bool
    counts: dict[str, int]
    cells: list[int]


class Concern(Struct, frozen=True):
    """Tasks of one step that need attention for one reason, told by the first; or with no `step`, the stack."""

    state: str
    step: str
    node: str
    count: int
    reason: str | None
    remedy: str | None


class Grid(Struct, frozen=True):
    """`flags` says, for each node that is not simply active and online, what it is instead."""

    name: str
    revision: int
    restores: int | None
    state: StackState
    nodes: list[str]
    flags: dict[str, list[str]]
    looks: list[Look]
    columns: list[Column]
    concerns: list[Concern]
    more_concerns: int


def shown_state(task: TaskStatus) -> str:
    """A task that needs attention is `blocked` if it waits or runs. If it is done, its service is `down`."""
    return _IN_NEED.get(task.state, task.state) if task.attention else task.state


def grid(state: State, surveyed: StackSurvey) -> Grid:
    status = stack_status(state, surveyed)
    nodes = sorted({*state.stacks[status.name].listed, *(task.node or UNPLACED for task in status.tasks)})
    rows = {node: row for row, node in enumerate(nodes)}
    cells = {step: [NO_TASK] * len(nodes) for step in status.steps}
    known: dict[tuple[str, str | None, str], int] = {}
    for task in status.tasks:
        look = known.setdefault((shown_state(task), task.reason, task.purpose), len(known))
        cells[task.step][rows[task.node or UNPLACED]] = look
    looks = [Look(shown, _caption(shown, reason, purpose)) for shown, reason, purpose in known]
    columns = [
        Column(
            step,
            each.after,
            step in surveyed.steps and surveyed.steps[step].spec.once,
            _counts(cells[step], looks),
            cells[step],
        )
        for step, each in status.steps.items()
    ]
    return Grid(
        status.name,
        status.revision,
        status.restores,
        status.state,
        nodes,
        {node: own for node in nodes if node != UNPLACED and (own := flags(state, node))},
        looks,
        columns,
        *concerns(status),
    )


def concerns(status: StackStatus) -> tuple[list[Concern], int]:
    """The most urgent, and the number of tasks in the rest."""
    stuck: dict[tuple[str, str | None], list[TaskStatus]] = {}
    for task in status.tasks:
        if task.attention:
            stuck.setdefault((task.step, task.reason), []).append(task)
    found = [
        Concern(
            shown_state(first), first.step, first.node or UNPLACED, len(rest) + 1, first.reason, first.remedy
        )
        for first, *rest in stuck.values()
    ]
    found.sort(key=lambda each: (each.state != "failed", each.state != "held", -each.count))
    if status.state in ("paused", "cancelled"):
        why = reason(status.state)
        found.insert(0, Concern(status.state, "", "", 0, why.text, why.remedy.format(stack=status.name)))
    elif status.reason and not found:
        found.append(Concern(status.state, "", "", 0, status.reason, f"reconvene why {status.name}"))
    return found[:CONCERNS], sum(each.count for each in found[CONCERNS:])


def _caption(state: str, reason: str | None, purpose: str) -> str:
    text = reason or state
    return (text if purpose == "run" else f"{purpose}: {text}")[:CELL_CHARS]


def _counts(cells: list[int], looks: list[Look]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for look, count in Counter(cells).items():
        if look != NO_TASK:
            counts[looks[look].state] += count
    return dict(counts)


def flags(state: State, node: str) -> list[str]:
    if node not in state.nodes:
        return ["removed"]
    words = (state.presence[node].link, state.nodes[node].state)
    return [word for word in words if word not in ("online", "active")]
