"""Folds request ids. The answers stay in the log, and the oldest ids leave the state."""

from reconvene.domain import events as e
from reconvene.domain.limits import REMEMBERED_REQUESTS
from reconvene.projections.state import RequestRecord, State


def request_key(actor: str, id: str) -> str:
    """No id holds a line end."""
    return f"{id}\n{actor}"


def fold_request(state: State, event: e.RequestAnswered) -> None:
    record = RequestRecord(event.position, event.command, event.digest)
    state.requests[request_key(event.actor, event.request_id)] = record
    if len(state.requests) > REMEMBERED_REQUESTS:
        del state.requests[next(iter(state.requests))]
