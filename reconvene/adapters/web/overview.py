"""The whole fleet: what needs a person in each stack, and the nodes and steps that a search finds."""

from collections import Counter
from itertools import islice

from msgspec import Struct

from reconvene.adapters.web.board import Concern, concerns, flags, shown_state
from reconvene.adapters.web.node import tasks_on
from reconvene.domain.values import unpack
from reconvene.domain.views import StackState
from reconvene.projections.planner.survey import StackSurvey, Survey
from reconvene.projections.state import State
from reconvene.projections.views.status import node_status, stack_status

TROUBLED_NODES = 8
FOUND = 50
_URGENCY = ("failed", "degraded", "blocked", "cancelled", "paused", "converging", "converged", "deleted")
_TASK_URGENCY = ("failed", "held", "down", "blocked", "running", "waiting", "done")


class StackLine(Struct, frozen=True):
    name: str
    state: StackState
    revision: int
    actor: str
    time: float
    message: str | None
    counts: dict[str, int]
    concerns: list[Concern]
    more_concerns: int


class NodeLine(Struct, frozen=True):
    """`stacks` has the most urgent state among the node's tasks in each."""

    name: str
    link: str
    since: float
    flags: list[str]
    problem: str | None
    groups: tuple[str, ...]
    stacks: dict[str, str]


class Overview(Struct, frozen=True):
    """`kinds` counts the nodes by what a search can ask for; `troubled` lists the first of that kind."""

    position: int
    time: float
    stacks: list[StackLine]
    nodes: int
    kinds: dict[str, int]
    troubled: list[NodeLine]


class Found(Struct, frozen=True):
    """`nodes` is one page of the `total` that match."""

    position: int
    time: float
    stacks: dict[str, StackState]
    steps: list[tuple[str, str]]
    kinds: dict[str, int]
    nodes: list[NodeLine]
    total: int
    page: int = FOUND


def overview(state: State, surveyed: Survey) -> Overview:
    stacks = [_stack_line(state, each) for each in surveyed.stacks.values()]
    stacks.sort(key=lambda each: (_URGENCY.index(each.state), each.name))
    kinds = {node: _kinds(state, node) for node in state.nodes}
    troubled = [node for node in kinds if "troubled" in kinds[node]]
    troubled.sort(key=lambda node: -state.presence[node].link_at)
    lines = [_node_line(state, surveyed, node) for node in troubled[:TROUBLED_NODES]]
    counts = Counter(kind for each in kinds.values() for kind in each)
    return Overview(state.position, state.time, stacks, len(kinds), counts, lines)


def search(state: State, surveyed: Survey, text: str, kind: str | None, skip: int) -> Found:
    """A node matches by its name, a group, its host name or an address. With no text, only nodes match."""
    text = text.strip().lower()
    kinds = {node: _kinds(state, node) for node in state.nodes if text in _known_as(state, node)}
    nodes = sorted((node for node in kinds if kind is None or kind in kinds[node]), key=lambda n: (len(n), n))
    stacks = sorted(surveyed.stacks) if text else []
    steps = ((name, step) for name in stacks for step in surveyed.stacks[name].steps if text in step.lower())
    return Found(
        state.position,
        state.time,
        {name: surveyed.stacks[name].state for name in stacks if text in name.lower()},
        list(islice(steps, FOUND)),
        Counter(kind for each in kinds.values() for kind in each),
        [_node_line(state, surveyed, node) for node in nodes[skip : skip + FOUND]],
        len(nodes),
    )


def _known_as(state: State, node: str) -> str:
    facts = state.presence[node].facts
    machine = (facts.hostname, *facts.addresses) if facts else ()
    return "\n".join((node, *state.nodes[node].groups, *machine)).lower()


def _kinds(state: State, node: str) -> tuple[str, ...]:
    """A locked node has been seen to, and one that no controller has listened for is not known to be away."""
    presence, standing = state.presence[node], state.nodes[node].state
    unwell = presence.trouble or presence.damaged or node in state.unconfirmed
    troubled = standing != "locked" and (unwell or presence.link not in ("online", "unknown"))
    return (presence.link, standing, "troubled") if troubled else (presence.link, standing)


def _stack_line(state: State, surveyed: StackSurvey) -> StackLine:
    status, revision = stack_status(state, surveyed), surveyed.program.revision
    return StackLine(
        status.name,
        status.state,
        status.revision,
        revision.actor,
        revision.time,
        unpack(revision.message, state.values) or None,
        Counter(map(shown_state, status.tasks)),
        *concerns(status),
    )


def _node_line(state: State, surveyed: Survey, node: str) -> NodeLine:
    status, tasks = node_status(state, node, {}), tasks_on(state, surveyed, node)
    worst = {stack: min(map(shown_state, each), key=_TASK_URGENCY.index) for stack, each in tasks.items()}
    since = state.presence[node].link_time
    return NodeLine(node, status.link, since, flags(state, node), status.problem, status.groups, worst)
