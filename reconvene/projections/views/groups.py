"""Cuts a stack's status down to a size that does not grow with the fleet."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from reconvene.domain.summaries import Names, StackSummary, TaskGroup, TaskGroups
from reconvene.domain.views import StackStatus, TaskStatus

NAMES_SHOWN = 5
GROUPS_SHOWN = 4
RECEIVING = "receiving"
"""How the reason of a task that waits for its content begins."""


def first_of(names: Sequence[str]) -> Names:
    return Names(tuple(names[:NAMES_SHOWN]), len(names))


def stack_summary(stack: StackStatus) -> StackSummary:
    down: dict[str, list[str]] = defaultdict(list)
    for each in stack.down:
        down[each.service].append(each.node)
    return StackSummary(
        stack.name,
        stack.revision,
        stack.state,
        stack.restores,
        stack.steps,
        stack.services,
        grouped(task for task in stack.tasks if task.attention),
        grouped(
            task for task in stack.tasks if not task.attention and (task.reason or "").startswith(RECEIVING)
        ),
        first_of(stack.locked),
        first_of(stack.deferred),
        None if stack.limit is None else first_of(stack.limit),
        first_of(stack.later),
        {name: first_of(nodes) for name, nodes in down.items()},
    )


def grouped(tasks: Iterable[TaskStatus]) -> TaskGroups:
    """By reason, with those that have failed or are held first."""
    groups: dict[tuple[bool, str, str | None, str], list[TaskStatus]] = defaultdict(list)
    for task in tasks:
        waits = task.state not in ("failed", "held")
        alone = not waits or task.step in (task.remedy or "").split()
        groups[waits, task.step if alone else "", task.reason, task.state].append(task)
    ranked = [groups[key] for key in sorted(groups, key=lambda key: key[0])]
    return TaskGroups(tuple(map(_group, ranked[:GROUPS_SHOWN])), sum(map(len, ranked[GROUPS_SHOWN:])))


def _group(tasks: Sequence[TaskStatus]) -> TaskGroup:
    steps = dict.fromkeys(task.step for task in tasks)
    nodes = dict.fromkeys(task.node for task in tasks if task.node)
    return TaskGroup(tasks[0], first_of(list(steps)), first_of(list(nodes)))
