"""Why a stack, a group or a node cannot be given work, and what an open attempt waits for."""

from collections.abc import Iterable

from reconvene.domain.features import FEATURES, lacking
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.work import WAITING_FOR_SIGNAL, Work
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.want import work_of
from reconvene.projections.state import Open, State
from reconvene.projections.verdicts import Running

_LINKS = {
    "unknown": reason("unheard"),
    "offline": reason("offline"),
    "conflict": reason("conflict"),
    "ahead": reason("ahead"),
}
_RUNNING = Running()
_PAUSED, _CANCELLED = reason("paused"), reason("cancelled")


def stopped(state: State, stack: str) -> Reason | None:
    record = state.stacks[stack]
    return _CANCELLED if record.cancelled else _PAUSED if record.paused else None


def unreachable(state: State, node: str) -> Reason | None:
    presence = state.presence[node]
    if presence.link != "online":
        return _LINKS[presence.link]
    if presence.trouble:
        return reason("trouble", trouble=presence.trouble)
    return _LINKS["unknown"] if node in state.unconfirmed else None


def unfit(
    state: State, node: str, work: Work, stops: tuple[str, ...] | None = None, lapses: bool = False
) -> Reason | None:
    features = state.presence[node].features
    if features != FEATURES and (
        missing := lacking(work.actions, features, stops, lapses, bool(work.secret_outputs), work.is_resource)
    ):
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


def running(state: State, current: Open) -> Running:
    """The verdict on an open attempt whose node is not silent."""
    issued, presence = current.issued, state.presence[current.issued.node]
    if presence.trouble:
        return Running(reason("trouble", trouble=presence.trouble))
    if presence.features != FEATURES and (
        why := unfit(state, issued.node, work_of(state, issued), issued.stops, bool(issued.lapses_at))
    ):
        return Running(why)
    if current.halt == "stop":
        return Running(reason("stopping"))
    if current.note == WAITING_FOR_SIGNAL:
        if len(current.signals) < issued.waits:
            return Running(reason("signal"))
    elif current.note:
        return Running(reason("noted", note=current.note))
    return Running(reason("finishing")) if current.halt == "hold" else _RUNNING
