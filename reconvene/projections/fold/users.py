"""Folds the users of the HTTP API."""

from reconvene.domain import events as e
from reconvene.projections.state import State


def fold_user(state: State, event: e.UserEvent) -> None:
    if isinstance(event, e.UserAdded):
        state.users[event.digest] = event
    else:
        state.users.pop(event.digest, None)
        state.removed_users[event.digest] = event.user
