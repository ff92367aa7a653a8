"""Notes where things are in the log, so that a look at the past need not read all of it."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.inlining import content_of
from reconvene.domain.values import references
from reconvene.projections.state import STRETCH_EVENTS, Indexed, Outcome, StackRecord, State


def note_time(state: State, event: e.Event) -> None:
    stretch = (event.position - 1) // STRETCH_EVENTS
    earliest, latest = state.times.get(stretch, (event.time, event.time))
    state.times[stretch] = (min(earliest, event.time), max(latest, event.time))


def note_revision(state: State, stack: StackRecord, revision: e.RevisionApplied) -> None:
    """Called while the revision that it replaces is still the current one."""
    if replaced := stack.index.get(stack.current.revision):
        stack.index[stack.current.revision] = replace(replaced, outcome=_outcome(stack, revision))
    values = {state.stored_at[ref] for ref in references(revision) if ref in state.stored_at}
    stack.index[revision.revision] = Indexed(revision.position, tuple(sorted(values)))
    if revision.restores is None and not revision.deleted:
        stack.applied = content_of(revision)


def _outcome(stack: StackRecord, successor: e.RevisionApplied) -> Outcome:
    current = stack.current
    if current.deleted:
        return "superseded" if any(stack.tasks.values()) else "deleted"
    if current.revision in stack.good:
        return "converged"
    failed = any(task.failure for tasks in stack.tasks.values() for task in tasks.values())
    if stack.ended_at > current.position:
        return "degraded" if failed or current.limit is None else "converged"
    if successor.restores is not None:
        return "rolled_back"
    return "cancelled" if stack.cancelled else "failed" if failed else "superseded"
