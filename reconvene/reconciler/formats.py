"""Raises the log's format ahead of the first event that an older release would misread.

That release refuses an event of a kind or with a value that it does not know, but passes over a key.
"""

from collections import ChainMap
from collections.abc import Sequence

from reconvene.domain import events as e
from reconvene.domain.features import FIRST_FEATURES, lacking
from reconvene.domain.spec import File
from reconvene.projections.render.program import Program
from reconvene.projections.state import State


def with_format(state: State, events: Sequence[e.Event]) -> Sequence[e.Event]:
    if state.format < e.FORMAT and (
        any(_has_new_keys(each) or _selects(state, each) for each in events) or _reads_facts(state, events)
    ):
        return [e.FormatRaised(e.FORMAT), *events]
    return events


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
                or event.has_windows
                or any(group.min_available is not None for group in groups)
            )
        case e.AttemptIssued():
            return event.stops is not None or bool(event.defined_as or event.lapses_at)
        case e.JoiningEvent() | e.ExecRequested():
            return True
    return False
