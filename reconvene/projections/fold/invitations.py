"""Folds the broker's address, invitations and their uses."""

from reconvene.domain import events as e
from reconvene.projections.state import State


def fold_joining(state: State, event: e.JoiningEvent) -> None:
    match event:
        case e.BrokerChosen():
            state.broker = event.url
        case e.InvitationIssued():
            state.invitations[event.invitation] = event
        case e.InvitationRevoked():
            state.revoked_invitations[event.invitation] = None
        case e.InvitationUsed():
            state.joins[f"{event.node}/{event.key}"] = event
            state.seen_names[event.node] = 0
        case e.NameSeen():
            state.seen_names[event.node] = 0
