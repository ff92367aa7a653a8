"""Hands each event to the part of the fold that records it."""

from collections.abc import Iterable

from reconvene.domain import events as e
from reconvene.domain.errors import FormatError
from reconvene.projections.fold.attempts import fold_attempt, fold_rejection
from reconvene.projections.fold.clusters import fold_cluster
from reconvene.projections.fold.execs import fold_exec
from reconvene.projections.fold.index import note_time
from reconvene.projections.fold.invitations import fold_joining
from reconvene.projections.fold.nodes import fold_node
from reconvene.projections.fold.notices import fold_notice
from reconvene.projections.fold.requests import fold_request
from reconvene.projections.fold.stacks import fold_stack
from reconvene.projections.fold.tasks import fold_task
from reconvene.projections.fold.users import fold_user
from reconvene.projections.state import STRETCH_EVENTS, State


def fold(state: State, event: e.Event) -> None:
    if event.position != state.position + 1:
        raise FormatError(f"the log jumps from position {state.position} to {event.position}")
    if event.time != state.time or not state.position % STRETCH_EVENTS:
        note_time(state, event)
    state.position, state.time = event.position, event.time
    try:
        _dispatch(state, event)
    except KeyError as missing:
        raise FormatError(
            f"the event at position {event.position} names {missing}, which the log never introduced"
        ) from None
    if event.actor == e.CONTROLLER and state.term:
        state.terms[state.term] = (event.position, 0)


def fold_all(events: Iterable[e.Event]) -> State:
    state = State()
    for event in events:
        fold(state, event)
    return state


def _dispatch(state: State, event: e.Event) -> None:
    match event:
        case e.TaskEvent():
            fold_task(state, event)
        case e.AttemptEvent():
            fold_attempt(state, event)
        case e.ValueStored():
            state.values[event.ref], state.stored_at[event.ref] = event.text, event.position
        case e.NodeEvent():
            fold_node(state, event)
        case e.Rejection():
            fold_rejection(state, event)
        case e.ClusterFounded() | e.MemberAdmitted() | e.MemberLeft() | e.ClusterDissolved():
            fold_cluster(state, event)
        case e.ExecEvent():
            fold_exec(state, event)
        case e.JoiningEvent():
            fold_joining(state, event)
        case e.UserEvent():
            fold_user(state, event)
        case e.NoticeEvent():
            fold_notice(state, event)
        case e.RequestAnswered():
            fold_request(state, event)
        case e.GroupSettled():
            state.unsettled.pop(event.group, None)
        case e.WindowsMoved():
            pass
        case e.SecretSet():
            state.secrets[event.name] = (event.position, event.sealed)
        case e.FleetCreated():
            state.fleet = event.fleet
        case e.FormatRaised():
            if event.format > e.FORMAT:
                raise FormatError(
                    f"the log has format {event.format} from position {event.position} on, which is from a "
                    f"newer release; this one reads format {e.FORMAT}"
                )
            state.format = event.format
        case e.ControllerStarted():
            _end_term(state, event.term)
        case e.LogRestored():
            _end_term(state, "")
            state.execs.clear()
            state.roster_at = state.position
            state.unconfirmed = dict.fromkeys(state.nodes, event.position)
        case _:
            fold_stack(state, event)


def _end_term(state: State, successor: str) -> None:
    if state.term:
        state.terms[state.term] = (state.terms[state.term][0], state.position - 1)
    state.term = successor
    if successor:
        state.terms[successor] = (state.position, 0)
