"""The few ways in which the fold writes a record, each keeping the indexes and positions in step."""

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.work import is_sealed, sealed_parts
from reconvene.projections.fold import services
from reconvene.projections.state import ALL, NO_TASK, State, Task, TaskKey

ANSWERS_KEPT = 128


def put_task(state: State, key: TaskKey, task: Task) -> None:
    """Store a task; one that has never run and owes nothing leaves no record."""
    stack = state.stacks[key.stack]
    tasks = stack.tasks.setdefault(key.step, {})
    before = tasks.get(key.slot, NO_TASK)
    if before.open and not task.open:
        issued = before.open.issued
        del state.attempts[issued.node][issued.attempt]
        if not state.attempts[issued.node]:
            del state.attempts[issued.node]
    if task.open:
        state.attempts.setdefault(task.open.issued.node, {})[task.open.issued.attempt] = key
    if task.open or task.last or task.vacated:
        tasks[key.slot] = task
    else:
        tasks.pop(key.slot, None)
        if not tasks:
            del stack.tasks[key.step]
    if before.last and not (task.open or task.last):
        services.forget(state, key, before.last.node)
    if before.vacated:
        state.touch(before.vacated)
    stack.tasks_at[key.step] = state.position
    for attempt in (before.last, *(each.issued for each in (before.open, task.open) if each)):
        if attempt:
            state.touch(attempt.node)
    if _result(task) != _result(before):
        stack.outputs_at[key.step] = state.position
        for sealed, name in map(sealed_parts, filter(is_sealed, task.outputs.values())):
            state.secrets.setdefault(name, (state.position, sealed))
    if stack.current.deleted and not stack.tasks:
        services.forget_stopped(state, key.stack)
    if task.ever_done != before.ever_done and key.slot != ONCE:
        for group, settings in stack.current.groups.items():
            if settings.ready_after == key.step:
                unsettle(state, (group,))


def _result(task: Task) -> object:
    """What other steps can read of it."""
    return task.ever_done and (task.outputs, task.last and task.last.node)


def notify(state: State, node: str) -> None:
    """The node's assignment has changed in a way that it must confirm."""
    if node in state.nodes:
        state.ordered_at.pop(node, None)
        state.ordered_at[node] = state.position


def unsettle(state: State, groups: tuple[str, ...]) -> None:
    state.available_at = state.position
    for group in groups:
        first, _ = state.unsettled.get(group, (state.position, 0))
        state.unsettled[group] = (first, state.position)


def unsettle_around(state: State, node: str) -> None:
    unsettle(state, (*state.nodes[node].groups, ALL))


def remember(state: State, node: str, *ids: str) -> None:
    """Note that these attempts or signals are dealt with, so that a repeat of one is not a stray."""
    if presence := state.presence.get(node):
        state.presence[node] = replace(presence, answered=(*presence.answered, *ids)[-ANSWERS_KEPT:])
