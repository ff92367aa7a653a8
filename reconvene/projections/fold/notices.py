"""Folds what has been said of each stack, and what the receiver has yet to take."""

from reconvene.domain import events as e
from reconvene.projections.state import State


def fold_notice(state: State, event: e.NoticeEvent) -> None:
    match event:
        case e.NoticesChosen():
            state.notify_on = event.kinds
        case e.NoticeRaised():
            state.noticed[event.stack] = event
            if event.notice in state.notify_on:
                state.outbox[event.position] = event
        case e.NoticeDelivered():
            del state.outbox[event.raised_at]
