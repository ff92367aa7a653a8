"""Finds what a command names, or says what it may have meant."""

from reconvene.domain.errors import unknown
from reconvene.projections.state import NodeRecord, StackRecord, State


def stack_named(state: State, name: str) -> StackRecord:
    if name not in state.stacks:
        raise unknown("stack", name, state.stacks)
    return state.stacks[name]


def node_named(state: State, name: str) -> NodeRecord:
    if name not in state.nodes:
        raise unknown("node", name, state.nodes)
    return state.nodes[name]


def steps_named(state: State, stack: str, name: str) -> set[str]:
    """That step, or all that the loop or the use of a recipe with that name became."""
    record = stack_named(state, stack)
    known = {*record.current.steps, *record.tasks}
    if parts := {step for step in known if step.startswith(f"{name}.") and name not in record.current.steps}:
        return parts | (known & {name})
    check_step(state, stack, name)
    return {name}


def check_step(state: State, stack: str, step: str) -> None:
    record = stack_named(state, stack)
    quorums = [f"quorum:{group}" for group, settings in record.current.groups.items() if settings.quorum]
    if step not in (known := [*record.current.steps, *record.tasks, *quorums]):
        raise unknown("step", step, set(known))
