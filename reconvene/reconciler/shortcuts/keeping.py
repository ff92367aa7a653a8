"""How both notes are stored, found, and checked against the log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar, cast

import msgspec

from reconvene.domain.errors import HistoryChangedError, StoreError
from reconvene.domain.events import Event
from reconvene.projections.state import State
from reconvene.reconciler.history import events_after
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.ports import Store
from reconvene.reconciler.snapshots import snapshot_header

FEWEST_NODES = 200
"""A smaller fleet has no such notes: its whole state costs less than starting the command does."""
MOST_EVENTS_BEHIND = 200_000

T = TypeVar("T")


class UnsureError(Exception):
    """Only the whole state can tell. Nothing has been stored."""


def is_large(state: State) -> bool:
    return len(state.nodes) >= FEWEST_NODES


def encoded(note: msgspec.Struct) -> bytes:
    return snapshot_header(type(note)) + msgspec.json.encode(note)


async def leave(store: Store, state: State, name: str, make: Callable[[State], bytes]) -> None:
    """For the next command. This one has its answer, even if it may not write."""
    if is_large(state):
        with suppress(StoreError):
            await store.put_notes({name: make(state)})


async def find(ledger: Ledger, store: Store, name: str, shape: type[T]) -> T:
    """A note of another release is passed over. A log that was replaced is for the whole `ledger` to find."""
    with suppress(msgspec.DecodeError, StoreError, HistoryChangedError):
        note = await store.get_note(name)
        if note and note.startswith(header := snapshot_header(cast(type, shape))):
            await ledger.require_seen()
            return msgspec.json.decode(memoryview(note)[len(header) :], type=shape)
    raise UnsureError


async def since(store: Store, position: int, time: float) -> Sequence[Event]:
    """The events after that one, if the log still holds it."""
    with suppress(HistoryChangedError):
        await store.read(position, 0, time)
        if store.last_seen - position <= MOST_EVENTS_BEHIND:
            return [event async for event in events_after(store, position, stamp=time)]
    raise UnsureError
