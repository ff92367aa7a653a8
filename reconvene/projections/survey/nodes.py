"""Why a node, or a group, cannot be given work."""

from collections.abc import Iterable

from reconvene.domain.reasons import Reason, reason
from reconvene.projections.render.roster import Roster
from reconvene.projections.state import State

_LINKS = {
    "unknown": reason("unheard"),
    "offline": reason("offline"),
    "conflict": reason("conflict"),
    "ahead": reason("ahead"),
}


def unreachable(state: State, node: str) -> Reason | None:
    presence = state.presence[node]
    if presence.link != "online":
        return _LINKS[presence.link]
    if presence.trouble:
        return reason("trouble", trouble=presence.trouble)
    return _LINKS["unknown"] if node in state.unconfirmed else None


def unconfirmed(state: State, nodes: Iterable[str], roster: Roster) -> Reason | None:
    """After a restore, any of these nodes may have done what the log no longer shows."""
    if state.unconfirmed:
        for node in nodes:
            if node in state.unconfirmed and node not in roster.locked:
                return reason("unconfirmed", who=node)
    return None
