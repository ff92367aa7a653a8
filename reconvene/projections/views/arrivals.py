"""Shows how far the content of running tasks has got. That is in no event, since it changes all the time."""

from collections.abc import Iterable

from msgspec.structs import replace

from reconvene.domain.messages import Arrival
from reconvene.domain.views import Cause, Explanation, StackStatus
from reconvene.projections.state import State
from reconvene.projections.views.groups import RECEIVING


def _words(arrival: Arrival) -> str:
    return f"{RECEIVING} content: {arrival.done // 1000:,} of {-(-arrival.total // 1000):,} kB"


def status_with(status: StackStatus, arrivals: Iterable[Arrival]) -> StackStatus:
    """Any other reason says more."""
    if not (words := {arrival.attempt: _words(arrival) for arrival in arrivals}):
        return status
    tasks = (
        replace(task, reason=words[task.attempt])
        if task.state == "running" and task.attempt in words and not task.reason
        else task
        for task in status.tasks
    )
    return replace(status, tasks=tuple(tasks))


def explanation_with(told: Explanation, stack: str, state: State, arrivals: Iterable[Arrival]) -> Explanation:
    """Of several nodes, it names the one that has the most to come."""
    if told.state != "running" or told.chain:
        return told
    for arrival in sorted(arrivals, key=lambda each: each.done - each.total):
        for node in told.nodes:
            key = state.attempts.get(node, {}).get(arrival.attempt)
            if key and (key.stack, key.step) == (stack, told.step):
                return replace(
                    told, chain=(Cause(stack, told.step, node, "running", RECEIVING, _words(arrival)),)
                )
    return told
