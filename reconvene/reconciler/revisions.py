"""A stack's earlier revisions, read from the places in the log that the state's index names."""

from collections.abc import Sequence

from reconvene.domain import events as e
from reconvene.domain import views
from reconvene.domain.content import Blob
from reconvene.domain.errors import HistoryChangedError, InputError
from reconvene.domain.spec import Stack
from reconvene.domain.values import references, unpack
from reconvene.projections.state import Indexed, State
from reconvene.projections.views import differences
from reconvene.reconciler.commands.apply import Earlier
from reconvene.reconciler.commands.lookup import stack_named
from reconvene.reconciler.content import small_ones
from reconvene.reconciler.ports import Store


async def history(
    store: Store, state: State, stack: str, now: views.StackState, only: range | None = None
) -> list[views.Revision]:
    """`now` is the outcome of the current revision. `only` holds the numbers that are wanted, if not all are."""
    index, position, stamp = dict(stack_named(state, stack).index), state.position, state.time
    found, before = [], e.RevisionApplied(stack, 0)
    for number, entry in index.items():
        if only is not None and number not in only:
            if number + 1 in only:
                _, before = await _with_preceding(store, entry)
            continue
        preceding, revision = await _with_preceding(store, entry)
        changed = dict.fromkeys(differences.changed_names(before, revision))
        if isinstance(preceding, e.NodeEvent) and preceding.cause == revision.cause:
            changed["nodes"] = None
        values = await _values(store, entry) if references(revision.message) else {}
        found.append(
            views.Revision(
                revision.revision,
                revision.position,
                revision.time,
                revision.actor,
                unpack(revision.message, values) or None,
                entry.outcome or now,
                tuple(changed),
                revision.restores,
                revision.deleted,
            )
        )
        before = revision
    await store.read(position, 0, stamp)
    return found


async def diff(store: Store, state: State, stack: str, old: int | None, new: int) -> views.Diff:
    """With no `old`, from nothing."""
    both = [
        Earlier(e.RevisionApplied(stack, 0), {})
        if number is None
        else await earlier(store, state, stack, number)
        for number in (old, new)
    ]
    first, second = (unpack(each.revision, each.values) for each in both)
    shown: set[Blob] = set()
    differences.diff(first, second, shown.add)
    return differences.diff(first, second, (await small_ones(store.content, Stack(stack), shown)).get)


async def earlier(store: Store, state: State, stack: str, number: int) -> Earlier:
    record, position, stamp = stack_named(state, stack), state.position, state.time
    if (entry := record.index.get(number)) is None:
        raise InputError(f"stack {stack} has no revision {number}; its latest is {record.current.revision}")
    _, revision = await _with_preceding(store, entry)
    values = await _values(store, entry)
    await store.read(position, 0, stamp)
    return Earlier(revision, values)


async def _with_preceding(store: Store, entry: Indexed) -> tuple[e.Event, e.RevisionApplied]:
    events: Sequence[e.Event] = await store.read(entry.position - 2, 2)
    match events:
        case [preceding, e.RevisionApplied() as revision]:
            return preceding, revision
    raise HistoryChangedError.at(entry.position)


async def _values(store: Store, entry: Indexed) -> dict[str, str]:
    return {
        event.ref: event.text
        for position in entry.values
        for event in await store.read(position - 1, 1)
        if isinstance(event, e.ValueStored)
    }
