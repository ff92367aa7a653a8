"""Gives each attempt that ends without its node's word an event of its own, just before the one that ends it.

The fold still ends an attempt that has no such event, as in the logs of earlier releases.
"""

from collections.abc import Iterator, Sequence

from reconvene.domain import events as e
from reconvene.domain.work import Result
from reconvene.projections.state import Open, State, TaskKey


def with_closures(state: State, events: Sequence[e.Event]) -> list[e.Event]:
    told: list[e.Event] = []
    closed: set[str] = set()
    for event in events:
        if isinstance(event, e.AttemptClosed | e.AttemptAbandoned):
            closed.add(event.attempt)
        for current, result in _ended_by(state, event):
            if (issued := current.issued).attempt not in closed:
                closed.add(issued.attempt)
                names = (issued.stack, issued.step, issued.node, issued.attempt)
                told.append(e.AttemptClosed(*names, result, event.kind))
        told.append(event)
    return told


def _ended_by(state: State, event: e.Event) -> Iterator[tuple[Open, Result]]:
    if isinstance(event, e.TaskResolved | e.TaskForgotten):
        if current := state.task(TaskKey(event.stack, event.step, event.slot)).open:
            is_resolved = isinstance(event, e.TaskResolved)
            yield current, Result("interrupted" if is_resolved else "withdrawn")
    elif isinstance(event, e.NodeEvent) and event.node in state.attempts:
        ahead = state.ahead.get(event.node) if isinstance(event, e.NodeAccepted) else None
        agent = event if isinstance(event, e.NodeOnline) else ahead
        is_new = agent and agent.incarnation != state.presence[event.node].incarnation
        for current in state.open_on(event.node):
            if is_new or isinstance(event, e.NodeRemoved):
                yield current, Result("interrupted", error=f"{event.node} can no longer say how it ended")
            elif ahead:
                yield current, Result("stopped" if current.issued.around else "withdrawn")
