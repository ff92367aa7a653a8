"""Groups belong to the fleet, so one stack's nodes are worked on by every stack that names their group."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from reconvene.domain import events as e
from reconvene.domain.spec import Stack, Step
from reconvene.domain.views import StackWarning
from reconvene.projections.slips.stack import placed
from reconvene.projections.state import ALL, State


def shared_nodes(state: State, stack: Stack, events: Sequence[e.Event]) -> tuple[StackWarning, ...]:
    """What `events`, which apply the stack to `state`, do across stacks."""
    others = {name: record.current for name, record in state.stacks.items() if name != stack.name}
    if not others:
        return ()
    before = {name: {*node.groups, ALL} for name, node in state.nodes.items() if node.state != "leaving"}
    moved: dict[str, set[str]] = {}
    for event in events:
        if isinstance(event, e.NodeAdded | e.NodeUpdated):
            moved[event.node] = {*event.groups, ALL}
        elif isinstance(event, e.NodeLeaving):
            moved[event.node] = set()
    found = []
    for name, other in others.items():
        for node, words in (*_theirs(name, other, before, moved), *_ours(state, stack, other, before)):
            where = ("nodes", node) if node in stack.nodes else ("stack",)
            found.append(placed(stack.origin, where, "shared_group", words))
    return tuple(filter(None, found))


def _theirs(
    name: str, other: e.RevisionApplied, before: Mapping[str, set[str]], after: Mapping[str, set[str]]
) -> Iterator[tuple[str, str]]:
    used = _groups(other.steps)
    was = {node: used & before.get(node, set()) for node in after}
    now = {node: used & groups for node, groups in after.items()}
    for verb, less, more in (("gains", was, now), ("loses", now, was)):
        if changed := {node: groups for node in after if (groups := more[node] - less[node])}:
            groups = set().union(*changed.values())
            words = f"stack {name} {verb} {_some(changed)}, since it has steps for group {_some(groups)}"
            yield (
                min(changed),
                words + ("; to keep stacks apart, give their groups different names" * (verb == "gains")),
            )


def _ours(
    state: State, stack: Stack, other: e.RevisionApplied, groups: Mapping[str, set[str]]
) -> Iterator[tuple[str, str]]:
    """Said when a stack first has steps for a group that both stacks fill."""
    record = state.stacks.get(stack.name)
    filled = {group for node in stack.nodes.values() for group in (*node.groups, ALL)}
    new = filled & _groups(stack.steps) - _groups(record.current.steps if record else {})
    theirs = {node: new & groups.get(node, set()) for node in other.nodes if node not in stack.nodes}
    if reached := [node for node in theirs if theirs[node]]:
        shared = _some(set().union(*theirs.values()))
        yield (
            "",
            f"this stack also deploys to {_some(reached)}, which stack {other.stack} has in group {shared}",
        )


def _groups(steps: Mapping[str, Step]) -> set[str]:
    return {group for step in steps.values() for group in step.groups}


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:5]) + (f" and {len(ordered) - 5:,} more" if len(ordered) > 5 else "")
