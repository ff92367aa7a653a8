"""Invariant 6, for attempts that end without their node's word: each has an event, and a cause just after it."""

from collections.abc import Iterator, Sequence

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import Chronicle, key_of, label


def unjust_closures(past: Chronicle, forced: Sequence[e.AttemptClosed], event: e.Event) -> Iterator[str]:
    """`forced` are the closures that came just before `event`."""
    for each in forced:
        issued = past.issued.get(each.attempt)
        is_accepted = isinstance(event, e.NodeAccepted) and event.node == each.node
        if each.forced_by != event.kind or not (is_accepted or (issued and _ends(past, event, issued))):
            yield f"attempt {each.attempt} was closed by force, and {event.kind} is no cause for that"
        if each.result.outcome in ("succeeded", "failed"):
            yield f"attempt {each.attempt} closed as {each.result.outcome} without its node's word"
    if isinstance(event, e.NodeRemoved | e.NodeOnline | e.TaskResolved | e.TaskForgotten):
        for issued in past.open.values():
            if _ends(past, event, issued) and all(each.attempt != issued.attempt for each in forced):
                yield f"{event.kind} ended {label(issued)}, and no event closed it"


def _ends(past: Chronicle, event: e.Event, issued: e.AttemptIssued) -> bool:
    match event:
        case e.NodeRemoved():
            return event.node == issued.node
        case e.NodeOnline():
            return event.node == issued.node and event.incarnation != issued.incarnation
        case e.TaskResolved() | e.TaskForgotten():
            return key_of(event) == past.key(issued)
    return False
