"""Folds what a revision's steps and groups inherit from those that they replace."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.projections.fold import brackets, services
from reconvene.projections.state import StackRecord, State, TaskKey


def inherit(state: State, stack: StackRecord, revision: e.RevisionApplied) -> None:
    """Called while the revision before it is still the stack's current one."""
    stack.ready = {
        group: _ready(state, stack, group, revision.ready_from.get(group))
        for group, settings in revision.groups.items()
        if settings.ready_after and (group in stack.ready or group in revision.ready_from)
    }
    for group, cluster in state.clusters.items():
        before, after = stack.current.groups.get(group), revision.groups.get(group)
        if before and after and before.quorum and after.quorum and before.quorum.step != after.quorum.step:
            started = {*cluster.started, *_ever_done(stack, before.quorum.step)}
            state.clusters[group] = replace(cluster, started=tuple(sorted(started)))
    members = {settings.quorum.step for settings in revision.groups.values() if settings.quorum}
    for new, old in revision.renames.items():
        if new in members:
            _make_way(stack, old, new)
        _rename(state, stack, old, new)


def _make_way(stack: StackRecord, old: str, new: str) -> None:
    """A member that is merged into another step replaces that step's task, or its `undo` would delete its data."""
    ours, theirs = stack.tasks.get(new, {}), stack.tasks[old]
    for slot in [slot for slot in theirs if slot in ours and not (ours[slot].open and theirs[slot].open)]:
        if current := ours.pop(slot).open:
            theirs[slot] = replace(theirs[slot], open=current)


def _ever_done(stack: StackRecord, step: str | None) -> list[str]:
    return [slot for slot, task in stack.tasks.get(step or "", {}).items() if slot and task.ever_done]


def _ready(state: State, stack: StackRecord, group: str, step: str | None) -> dict[str, str]:
    """Readiness belongs to the node's incarnation, whichever step showed it."""
    sources = [
        name for name, each in stack.current.groups.items() if name == group or each.ready_after == step
    ]
    earlier = {node: each for name in sources for node, each in stack.ready.get(name, {}).items()}
    ready = earlier | {node: state.presence[node].incarnation for node in _ever_done(stack, step)}
    return {node: each for node, each in ready.items() if node in state.nodes}


def _rename(state: State, stack: StackRecord, old: str, new: str) -> None:
    """A slot in which the new name has a task of its own keeps both."""
    name, ours, theirs = stack.current.stack, stack.tasks.setdefault(new, {}), stack.tasks[old]
    for slot in [slot for slot in theirs if slot not in ours]:
        ours[slot] = task = theirs.pop(slot)
        if task.open:
            state.attempts[task.open.issued.node][task.open.issued.attempt] = TaskKey(name, new, slot)
        if task.last:
            services.renamed(state, TaskKey(name, old, slot), TaskKey(name, new, slot), task.last.node)
    brackets.renamed(state, name, old, new)
    if not theirs:
        del stack.tasks[old]
    stack.formerly[new] = tuple(
        dict.fromkeys((*stack.formerly.get(new, ()), old, *stack.formerly.get(old, ())))
    )
    stack.untried = tuple(new if each == old else each for each in stack.untried)
    if old in stack.approvals:
        stack.approvals.setdefault(new, stack.approvals[old])
