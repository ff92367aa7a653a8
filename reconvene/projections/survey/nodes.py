"""Why a node, or a group, cannot be given work."""

from collections.abc import Iterable

from reconvene.domain.features import lacking
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.work import Work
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


def unfit(state: State, node: str, work: Work) -> Reason | None:
    if missing := lacking(work.actions, state.presence[node].features):
        return reason("upgrade", who=node, features=", ".join(missing))
    return None


def never_came(state: State, node: str) -> bool:
    """The log knows of no agent on it, and a controller has listened for one in vain."""
    presence = state.presence[node]
    return presence.link == "offline" and not presence.incarnation


def unconfirmed(state: State, nodes: Iterable[str], roster: Roster) -> Reason | None:
    """After a restore, any of these nodes may have done what the log no longer shows."""
    if state.unconfirmed:
        for node in nodes:
            if node in state.unconfirmed and node not in roster.locked:
                return reason("unconfirmed", who=node)
    return None
