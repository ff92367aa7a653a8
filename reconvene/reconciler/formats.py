"""Raises the log's format ahead of the first event that an older release would misread.

That release refuses an event of a kind or with a value that it does not know, but passes over a key.
"""

from collections import ChainMap
from collections.abc import Sequence

from reconvene.domain import events as e
from reconvene.domain.content import blobs_of
from reconvene.domain.features import FIRST_FEATURES, lacking
from reconvene.domain.spec import Call, File
from reconvene.domain.splices import is_splice
from reconvene.projections.render.program import Program
from reconvene.projections.state import State

_NEW_KEYS, _CONTENT, _SPLICES = 2, 3, 4


def with_format(state: State, events: Sequence[e.Event]) -> Sequence[e.Event]:
    if state.format < _SPLICES and any(
        isinstance(each, e.ValueStored) and is_splice(each.text) for each in events
    ):
        return [e.FormatRaised(_SPLICES), *events]
    if state.format < _CONTENT and any(map(_names_content, events)):
        return [e.FormatRaised(_CONTENT), *events]
    if state.format < _NEW_KEYS and (
        any(_has_new_keys(each) or _selects(state, each) for each in events) or _reads_facts(state, events)
    ):
        return [e.FormatRaised(_NEW_KEYS), *events]
    return events


def _names_content(event: e.Event) -> bool:
    steps = event.steps.values() if isinstance(event, e.RevisionApplied) else ()
    return any(blobs_of(action) for step in steps for action in step.do)


def _reads_facts(state: State, events: Sequence[e.Event]) -> bool:
    values = ChainMap(
        {each.ref: each.text for each in events if isinstance(each, e.ValueStored)}, state.values
    )
    programs = (Program(each, values) for each in events if isinstance(each, e.RevisionApplied))
    return any(step.reads_facts for program in programs for step in program.steps.values())


def _selects(state: State, event: e.Event) -> bool:
    """Whether a `canary` has more than the names of nodes."""
    if not isinstance(event, e.RevisionApplied):
        return False
    rollouts = (event.rollout, *(step.rollout for step in event.steps.values()))
    terms = {term for each in rollouts if isinstance(each.canary, tuple) for term in each.canary}
    return bool(terms.difference(state.nodes, event.nodes))


def _has_new_keys(event: e.Event) -> bool:
    match event:
        case e.RevisionApplied():
            steps, groups = event.steps.values(), event.groups.values()
            return (
                bool(event.renames or event.ready_from)
                or event.limit is not None
                or any(lacking(step.do, FIRST_FEATURES) for step in steps)
                or any(isinstance(each, File) and each.syntax for step in steps for each in step.do)
                or any(step.around or step.secret_outputs for step in steps)
                or any(step.replace_on is not None for step in steps)
                or any(isinstance(each, Call) for step in steps for each in (step.check, step.undo))
                or event.has_windows
                or any(group.min_available is not None for group in groups)
            )
        case e.AttemptIssued():
            return event.stops is not None or bool(event.defined_as or event.lapses_at)
        case e.AttemptClosed():
            # An older release would take it that the node has had the order. These two make that moot.
            return event.forced_by not in ("", "node_removed", "node_online")
        case e.JoiningEvent() | e.ExecRequested() | e.NoticeEvent() | e.RequestAnswered() | e.UserEvent():
            return True
    return False
