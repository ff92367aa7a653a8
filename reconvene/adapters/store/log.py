"""The `Store` port: all that does not depend on which database holds the log."""

import asyncio
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Protocol
from weakref import WeakValueDictionary

import anyio

from reconvene.adapters.store.content import StoredContent, Tables
from reconvene.adapters.store.rows import DamageError, Row, check_stamp, damaged, to_events, to_rows
from reconvene.domain.errors import ClosedError, HistoryChangedError, StoreError
from reconvene.domain.events import Event
from reconvene.reconciler.setbacks import Setbacks

TURN_WAIT_SECONDS = 5.0
STUCK_TURN_WAIT_SECONDS = 0.05
"""The wait from when one has run out until a turn is had again, so that a frozen holder costs only once."""
POLL_SECONDS = 0.025
FAILED_POLL_SECONDS = 0.25
QUIET_POLL_SECONDS = 1.0
"""How often the database is asked even though it gives no sign of an append."""
_LAST_POSITION = 2**62


class Database(Tables, Protocol):
    """What a log needs of its database. Methods named like those of `Store` keep its contracts."""

    name: str
    """Where it is, without any password."""

    async def open(self, create: bool) -> None: ...

    async def close(self) -> None:
        """Also called after a failed `open`."""

    async def head(self) -> int:
        """The recorded last position."""

    def stirs(self) -> bool:
        """A cheap guess, made without blocking, at whether `head` would now give something new."""

    async def select(self, after: int, until: int) -> tuple[int, Sequence[Row]]:
        """The head, and the rows above `after` and up to `until` in order, as of one moment."""

    async def insert(self, rows: Sequence[Row], stamp: float | None) -> None:
        """Commit the rows and move the head, if that stands just before them and `check_stamp` passes."""

    async def secure(self) -> None:
        """Return once all that can be read is durable."""

    async def take_turn(self, seconds: float) -> bool:
        """Whether the turn was had in that time. One task at a time calls this, and then `end_turn`."""

    def end_turn(self) -> None:
        """Called however `take_turn` ended."""

    def lead(self) -> AbstractAsyncContextManager[object]: ...

    async def has_leader(self) -> bool: ...

    async def leader_silence(self) -> float | None: ...

    async def put_notes(self, notes: Mapping[str, bytes]) -> None: ...

    async def get_note(self, name: str) -> bytes | None: ...


class _Bell:
    """Wakes whoever waits for one log on one event loop, through whichever store they opened it."""

    def __init__(self) -> None:
        self.rings = 0
        self._next_ring: asyncio.Future[None] = asyncio.Future()

    def ring(self) -> None:
        self.rings += 1
        self._next_ring.set_result(None)
        self._next_ring = asyncio.Future()

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self._next_ring], timeout=seconds)


_bells: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], _Bell] = WeakValueDictionary()


class Log:
    def __init__(self, database: Database, read_only: bool) -> None:
        self._database = database
        self._read_only = read_only
        self.content = StoredContent(database, self._require_writable)
        self._bell = _bells.setdefault((asyncio.get_running_loop(), database.name), _Bell())
        self._rings_heard = self._bell.rings
        self._head = self.last_seen = 0
        self._closed = False
        self._next_poll = self._next_query = -math.inf
        self._watching = Setbacks("watching the log")
        self._turn = anyio.Semaphore(1, fast_acquire=True)
        self._turn_wait = TURN_WAIT_SECONDS

    def __str__(self) -> str:
        return self._database.name

    def close(self) -> None:
        """Whoever still follows the log gets `ClosedError`, which unlike `StoreError` is never waited out."""
        self._closed = True

    def _require_open(self) -> None:
        if self._closed:
            raise ClosedError("the fleet has been closed")

    async def read(
        self, after: int, limit: int, stamp: float | None = None, *, lenient: bool = False
    ) -> Sequence[Event]:
        self._require_open()
        after = min(after, _LAST_POSITION)
        until = min(after + limit, _LAST_POSITION)
        start, known = after - 1 if after and stamp is not None else after, self._head
        seen = self.last_seen
        try:
            head, rows = await self._database.select(start, until)
        except DamageError as error:
            if limit <= 1:
                raise damaged(str(self), after + 1, error) from error
        else:
            self.last_seen = head if self.last_seen == seen else max(head, self.last_seen)
            if head < known == self._head:
                self._head = head
            events = to_events(str(self), rows, start, min(head, until), lenient)
            check_stamp(str(self), rows[:1], after, stamp)
            return events[after - start :]
        # Halving finds the first event that cannot be read.
        half = limit // 2
        first = await self.read(after, half, stamp, lenient=lenient)
        if len(first) < half:
            return first
        return [*first, *await self.read(after + half, limit - half, first[-1].time, lenient=lenient)]

    async def append(self, events: Sequence[Event], stamp: float | None = None) -> None:
        self._require_writable()
        if not events:
            return
        try:
            await self._database.insert(to_rows(events), stamp)
        except DamageError as error:
            raise damaged(str(self), events[0].position, error) from error
        self._learn(max(self._head, events[-1].position))

    async def secure(self, position: int, stamp: float) -> None:
        try:
            await self._database.secure()
        except DamageError as error:
            raise damaged(str(self), position, error) from error
        await self.read(position, 0, stamp)

    async def moved(self, past: int, stamp: float | None = None) -> None:
        loop = asyncio.get_running_loop()
        if self._head > past:
            await anyio.lowlevel.checkpoint()
        next_check = loop.time() + QUIET_POLL_SECONDS
        while self._head <= past:
            self._require_open()
            now = loop.time()
            rung = self._rings_heard != self._bell.rings
            try:
                if stamp is not None and now >= next_check:
                    next_check = now + QUIET_POLL_SECONDS
                    await self.read(past, 0, stamp, lenient=True)
                elif rung or now >= self._next_poll:
                    await self._poll(now, rung)
                else:
                    await self._bell.wait(self._next_poll - now)
            except HistoryChangedError:
                return
            except StoreError as error:
                self._watching.note(error)
                self._next_poll = loop.time() + FAILED_POLL_SECONDS
            except DamageError as error:
                raise damaged(str(self), past + 1, error) from error

    async def _poll(self, now: float, rung: bool) -> None:
        self._next_poll = now + POLL_SECONDS
        if rung or self._database.stirs() or now >= self._next_query:
            self._rings_heard = self._bell.rings
            self._next_query = now  # until it is answered: this task may be cancelled first
            known, head = self._head, await self._database.head()
            # The answer may be older than what this store has appended meanwhile.
            self._learn(head if self._head == known else max(head, self._head))
            self._next_query = now + QUIET_POLL_SECONDS
            self._watching.clear()

    def _learn(self, head: int) -> None:
        if head > self._head:
            self._rings_heard += 1  # this store need not look for what it knows
            self._bell.ring()
        self._head = head

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        deadline = anyio.current_time() + self._turn_wait
        if self._read_only or not await self._queue_for_turn(deadline):
            yield
            return
        try:
            taken = False
            with suppress(StoreError):  # the append that follows will report it
                taken = await self._database.take_turn(deadline - anyio.current_time())
            self._turn_wait = TURN_WAIT_SECONDS if taken else STUCK_TURN_WAIT_SECONDS
            yield
        finally:
            self._database.end_turn()
            self._turn.release()

    async def _queue_for_turn(self, deadline: float) -> bool:
        """Wait behind the other tasks that use this store."""
        with suppress(anyio.WouldBlock):
            self._turn.acquire_nowait()
            return True
        with anyio.CancelScope(deadline=deadline):
            await self._turn.acquire()
            return True
        return False

    def lead(self) -> AbstractAsyncContextManager[object]:
        self._require_writable()
        return self._database.lead()

    async def has_leader(self) -> bool:
        self._require_open()
        return await self._database.has_leader()

    async def leader_silence(self) -> float | None:
        return await self._database.leader_silence()

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        self._require_writable()
        await self._database.put_notes(dict(notes))

    async def get_note(self, name: str) -> bytes | None:
        self._require_open()
        return await self._database.get_note(name)

    def _require_writable(self) -> None:
        if self._read_only:
            raise StoreError(f"the log {self} was opened read-only")
