"""The event log and the agent's journal, in memory."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from math import inf

from anyio import move_on_after

from reconvene.domain.errors import ConflictError, HistoryChangedError, StoreError
from reconvene.domain.events import Event, decode_event, encode_event
from reconvene.replay.world.content import Blobs, SimContent
from reconvene.replay.world.process import Bell, Process

TURN_WAIT_SECONDS = 2.0


class _Lock:
    """Like `flock`: it dies with its holder."""

    def __init__(self) -> None:
        self.holder: object = None
        self._freed = Bell()

    @asynccontextmanager
    async def held(self, process: Process, patience: float) -> AsyncIterator[None]:
        def release() -> None:
            if self.holder is release:
                self.holder = None
                self._freed.ring()

        if self.holder is not None:
            with move_on_after(patience):
                while self.holder is not None:
                    await self._freed.wait()
        process.check()
        self.holder = self.holder or release
        process.at_death.append(release)
        try:
            yield
        finally:
            release()
            process.at_death.remove(release)


class Medium:
    """Something that is written to, and at the rate `failures` refuses, before or after the write lands."""

    failures = 0.0

    async def write(self, process: Process, what: str, land: Callable[[], object]) -> None:
        fails = process.fate.happens(self.failures)
        if fails and (self.failures >= 1 or process.fate.happens(0.5)):
            await process.pause()
        else:
            await process.write(what, land)
        if fails:
            raise StoreError("the simulated disk refused a write")


class SimLog(Medium):
    """What all the stores of one fleet share."""

    def __init__(self, events: Sequence[Event] = ()) -> None:
        self.events = list(events)
        self.blobs = Blobs()
        self.notes: dict[str, bytes] = {}
        self.on_commit: Callable[[Sequence[Event]], None] = lambda events: None
        self.grown = Bell()
        self.turn = _Lock()
        self.lead = _Lock()

    def holds(self, position: int, stamp: float | None) -> bool:
        if stamp is None or not position:
            return True
        return position <= len(self.events) and self.events[position - 1].time == stamp

    def require(self, position: int, stamp: float | None) -> None:
        if not self.holds(position, stamp):
            raise HistoryChangedError.at(position)

    def replace(self, events: Sequence[Event]) -> None:
        """Put another history in place under whoever has the log open, as a failover does."""
        self.events[:] = events
        self.notes.clear()
        self.grown.ring()

    def commit(self, events: Sequence[Event], stamp: float | None = None) -> None:
        self.require(events[0].position - 1, stamp)
        if events[0].position != len(self.events) + 1:
            raise ConflictError(f"position {events[0].position} does not follow {len(self.events)}")
        stored = [decode_event(encode_event(event)) for event in events]
        self.events += stored
        self.on_commit(stored)
        self.grown.ring()

    def lose_power(self) -> None:
        """Notes are not synced. Only the snapshot is taken to have reached the disk."""
        self.notes = {name: note for name, note in self.notes.items() if name.startswith("snapshot")}


class SimStore:
    """One process's `Store`."""

    def __init__(self, log: SimLog, process: Process | None = None) -> None:
        self._log = log
        self._process = process or Process()
        self.content = SimContent(log.blobs, log.write, self._process)

    async def read(
        self, after: int, limit: int, stamp: float | None = None, *, lenient: bool = False
    ) -> Sequence[Event]:
        await self._process.pause()
        if self._log.failures < 1 and self._process.fate.happens(self._log.failures / 4):
            raise StoreError("the simulated disk refused a read")
        self._log.require(after, stamp)
        return self._log.events[after : after + limit]

    async def append(self, events: Sequence[Event], stamp: float | None = None) -> None:
        if events:
            await self._log.write(self._process, "a commit", lambda: self._log.commit(events, stamp))

    async def secure(self, position: int, stamp: float) -> None:
        self._log.require(position, stamp)

    @property
    def last_seen(self) -> int:
        return len(self._log.events)

    async def moved(self, past: int, stamp: float | None = None) -> None:
        while len(self._log.events) <= past and self._log.holds(past, stamp):
            await self._log.grown.wait()
        await self._process.pause()

    def turn(self) -> AbstractAsyncContextManager[object]:
        return self._log.turn.held(self._process, TURN_WAIT_SECONDS)

    def lead(self) -> AbstractAsyncContextManager[object]:
        return self._log.lead.held(self._process, inf)

    async def has_leader(self) -> bool:
        return self._log.lead.holder is not None

    async def leader_silence(self) -> float | None:
        return None

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        await self._process.pause()
        self._log.notes.update(notes)

    async def get_note(self, name: str) -> bytes | None:
        await self._process.pause()
        return self._log.notes.get(name)


class JournalFile(Medium):
    """The part of a journal that outlives the agent."""

    def __init__(self) -> None:
        self.records: dict[str, bytes] = {}
        self.damage = ""

    def commit(self, changes: Mapping[str, bytes | None]) -> None:
        self.damage = ""
        for name, record in changes.items():
            if record is None:
                self.records.pop(name, None)
            else:
                self.records[name] = record

    def spoil(self, why: str) -> None:
        self.records, self.damage = {}, why

    def lose_power(self) -> None:
        """Every commit was synced, so nothing is lost."""


class SimJournal:
    """One process's `Journal`."""

    def __init__(
        self,
        file: JournalFile,
        process: Process | None = None,
        on_write: Callable[[Mapping[str, bytes | None]], None] = lambda changes: None,
    ) -> None:
        self._file, self._on_write = file, on_write
        self._process = process or Process()

    async def load(self) -> tuple[dict[str, bytes], str]:
        await self._process.pause()
        return dict(self._file.records), self._file.damage

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        changes = dict(changes)

        def commit() -> None:
            self._file.commit(changes)
            self._on_write(changes)

        await self._file.write(self._process, "a journal write", commit)

    async def set_aside(self, why: str) -> None:
        await self._file.write(self._process, "setting the journal aside", lambda: self._file.spoil(why))
