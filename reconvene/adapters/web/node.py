"""One node: its tasks in every stack, and its services."""

from msgspec import Struct

from reconvene.adapters.web.board import shown_state
from reconvene.domain.events import ONCE
from reconvene.domain.views import NodeStatus, TaskStatus
from reconvene.projections.planner.survey import Survey
from reconvene.projections.state import ServiceRecord, State, TaskKey
from reconvene.projections.views.status import node_status, task_status


class TaskLine(Struct, frozen=True):
    """`output` is given for a task that has failed or is held."""

    step: str
    state: str
    reason: str | None
    remedy: str | None
    output: str | None


class ServiceLine(Struct, frozen=True):
    """`state` is what the node last said. `output` is what the service printed before it last went down."""

    name: str
    stack: str
    step: str
    state: str
    exits: int
    why: str
    output: str


class NodePage(Struct, frozen=True):
    """`node` is `None` where the fleet has no such node at that position."""

    position: int
    time: float
    node: NodeStatus | None
    tasks: dict[str, list[TaskLine]] = {}
    services: list[ServiceLine] = []


def node_page(state: State, surveyed: Survey, node: str) -> NodePage:
    if node not in state.nodes:
        return NodePage(state.position, state.time, None)
    tasks = {
        stack: [TaskLine(each.step, shown_state(each), each.reason, each.remedy, each.output) for each in own]
        for stack, own in tasks_on(state, surveyed, node).items()
    }
    services = [
        ServiceLine(
            name, each.owner.stack, each.owner.step, _standing(each), each.exits, each.why, each.output
        )
        for name, each in sorted(state.services.get(node, {}).items())
    ]
    return NodePage(state.position, state.time, node_status(state, node, {}), tasks, services)


def tasks_on(state: State, surveyed: Survey, node: str) -> dict[str, list[TaskStatus]]:
    """By stack. The `once` tasks that were placed on the node count too."""
    found: dict[str, list[TaskStatus]] = {}
    for name, stack in sorted(surveyed.stacks.items()):
        own = (TaskKey(name, step, slot) for step in stack.steps for slot in (node, ONCE))
        others = (*(cluster.key for cluster in stack.quorums), *stack.brackets)
        for key in (*own, *(each for each in others if each.slot in (node, ONCE))):
            verdict = stack.verdict(key.step, key.slot)
            if verdict and (task := task_status(state, key, verdict)).node == node:
                found.setdefault(name, []).append(task)
    return found


def _standing(service: ServiceRecord) -> str:
    if service.up:
        return "unknown" if service.in_doubt else "up"
    return "stopped" if service.stopped else "starting" if service.is_starting else "down"
