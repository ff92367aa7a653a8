"""The event log."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from reconvene.domain.events import Event


class Store(Protocol):
    """The event log. Any method may raise `StoreError`; a later call may then succeed."""

    async def read(self, after: int, limit: int) -> Sequence[Event]:
        """Up to `limit` events from position `after + 1`, and fewer only at the end of the log.

        Raises `FormatError`, naming the position, at a gap or a damaged event.
        """

    async def append(self, events: Sequence[Event]) -> None:
        """Durably add all of `events`, which carry the next positions, or none.

        Raises `ConflictError` only if another writer's event holds the first position, or if the log is
        shorter than that position implies.
        """

    async def moved(self, past: int) -> None:
        """Return soon after the log has grown beyond `past`. Never raises `StoreError`: it keeps looking."""

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Hold the writers' turn. The wait is bounded, and the block is entered even if it runs out."""

    def lead(self) -> AbstractAsyncContextManager[object]:
        """Wait, without limit, for the controller's lock, which dies with its process."""

    async def has_leader(self) -> bool: ...

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        """Keep things that are not events, by name: a snapshot, live output. A crash may lose them."""

    async def get_note(self, name: str) -> bytes | None:
        """A note whole, or `None` if it is missing or damaged."""
