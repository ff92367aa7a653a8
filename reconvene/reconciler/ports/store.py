"""The event log."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from reconvene.domain.events import Event
from reconvene.reconciler.ports.content import Content


class Store(Protocol):
    """The event log. Any method may raise `StoreError`; a later call may then succeed.

    A restore or a failover can put another history in its place, of any length. So whoever goes on from an
    event gives that event's time as `stamp`, and gets `HistoryChangedError` if the log no longer holds it.
    Position 0 is in every history.
    """

    @property
    def content(self) -> Content:
        """The bytes that events name, in the same database."""

    async def read(
        self, after: int, limit: int, stamp: float | None = None, *, lenient: bool = False
    ) -> Sequence[Event]:
        """Up to `limit` events from position `after + 1`, and fewer only at the end of the log.

        Raises `FormatError`, naming the position, at a gap or a damaged event. So it does at an event of a
        later release, which with `lenient` is an `UnknownEvent` instead.
        """

    async def append(self, events: Sequence[Event], stamp: float | None = None) -> None:
        """Durably add all of `events`, which carry the next positions, or none.

        Raises `ConflictError` only if another writer's event holds the first position, or if the log is
        shorter than that position implies.
        """

    async def secure(self, position: int, stamp: float) -> None:
        """Return once the log up to `position` is as durable as an append would make it.

        An event can be read before then, if its writer was cut off while it waited for a replica.
        """

    @property
    def last_seen(self) -> int:
        """Where the log ended when this object last read it. No read has returned a later event."""

    async def moved(self, past: int, stamp: float | None = None) -> None:
        """Return soon after the log has grown beyond `past`, or has lost that event.

        Never raises `StoreError`: it says why in the process's log, and keeps looking.
        """

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Hold the writers' turn. The wait is bounded, and the block is entered even if it runs out."""

    def lead(self) -> AbstractAsyncContextManager[object]:
        """Wait, without limit, for the controller's lock, which dies with its process."""

    async def has_leader(self) -> bool: ...

    async def leader_silence(self) -> float | None:
        """For how many seconds the lock's holder has shown no life, if it seems frozen."""

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        """Keep things that are not events, by name: a snapshot, live output. A crash may lose them."""

    async def get_note(self, name: str) -> bytes | None:
        """A note whole, or `None` if it is missing or damaged."""
