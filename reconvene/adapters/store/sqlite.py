"""A log in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import anyio
from eventsourcing.persistence import PersistenceError

from reconvene.adapters.store import sqlite_files, sqlite_writer
from reconvene.adapters.store.content import Change
from reconvene.adapters.store.lane import Lane
from reconvene.adapters.store.rows import NO_HEAD, STREAM, DamageError, Row, check_format, damaged
from reconvene.adapters.store.sqlite_readers import Reader, TracelessReader
from reconvene.domain.errors import InputError, StoreError

_SELECT = f"""
    SELECT originator_version, topic, CAST(state AS BLOB) FROM stored_events
    WHERE originator_id = '{STREAM}' AND originator_version > ? AND originator_version <= ?
    UNION ALL SELECT position, NULL, NULL FROM head
"""
# The statements are fixed, so a plain error means a broken schema; and the head guards the only constraint.
_DAMAGE = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT}
_COMMIT_SECONDS = 0.5
"""How long after its write to the WAL a commit is expected to show."""


class Sqlite:
    def __init__(self, path: Path, read_only: bool) -> None:
        self._path = Path(os.path.realpath(path))  # every name of one file must lead to the same locks
        self.name = str(self._path)
        self._reader = TracelessReader(self._path) if read_only else Reader(self._path)
        self._writer: sqlite_writer.Writer
        self._turn = sqlite_files.Turn(self._path)
        self._notes = sqlite_files.Notes(self._path)
        self._append_lane = Lane(self.name)
        self._note_lane = Lane(self.name)
        self._wal = str(sqlite_files.beside(self._path, "wal"))
        self._wal_written = 0
        self._stirs_until = 0.0
        self._reopening = anyio.Lock()

    async def open(self, create: bool) -> None:
        try:
            with self._errors("open"):
                if create and not self._path.exists():
                    if not self._path.parent.is_dir():
                        raise InputError(f"there is no folder {self._path.parent} to hold the log")
                    await self._note_lane.run(lambda: sqlite_writer.create(self._path), shield=True)
                if not self._path.is_file():
                    raise InputError(f"there is no log at {self._path}")
                if self._path.stat().st_size == 0:  # SQLite would take it for new, and delete its WAL
                    raise DamageError("the file is empty")
                self._writer = sqlite_writer.Writer(self._path)
                await self._reader.open()
                formats = await self._reader.query("SELECT format FROM head")
        except DamageError as error:
            raise damaged(self.name, 1, f"it is cut short, corrupt or not a log at all ({error})") from error
        check_format(self.name, formats[0][0] if formats else None)

    async def close(self) -> None:
        await self._note_lane.close()
        await self._append_lane.close(lambda: self._writer.close())
        self._turn.close()
        await self._reader.close()

    async def head(self) -> int:
        with self._errors("read"):
            await self._follow()
            return _head(await self._reader.query("SELECT position, NULL, NULL FROM head"))

    def stirs(self) -> bool:
        try:
            written = os.stat(self._wal).st_mtime_ns
        except OSError:
            written = 0
        if written != self._wal_written:
            self._wal_written, self._stirs_until = written, time.monotonic() + _COMMIT_SECONDS
        return time.monotonic() < self._stirs_until

    async def select(self, after: int, until: int) -> tuple[int, Sequence[Row]]:
        with self._errors("read"):
            await self._follow()
            rows = await self._reader.query(_SELECT, (after, until))
        return _head(rows), rows[:-1]

    async def insert(self, rows: Sequence[Row], stamp: float | None) -> None:
        with self._errors("write"):
            await self._follow()
            await self._append_lane.run(lambda: self._writer.insert(rows, stamp), shield=True)

    async def secure(self) -> None:
        """A commit is synced before it can be read."""

    async def query_content(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        with self._errors("read"):
            await self._follow()
            try:
                return await self._reader.query(sqlite_writer.spelled(statement), values)
            except sqlite3.OperationalError as error:
                if str(error).startswith("no such table"):
                    return []
                raise

    async def change_content(self, changes: Sequence[Change]) -> None:
        with self._errors("write"):
            await self._follow()
            await self._append_lane.run(lambda: self._writer.change_content(changes), shield=True)

    async def _follow(self) -> None:
        """Go over to a file that has been put in the log's place. Stamps tell whether it has the same history."""
        if not (self._reopening.locked() or self._reader.is_outdated()):
            return
        async with self._reopening:
            if self._reader.is_outdated():
                with anyio.CancelScope(shield=True):
                    await self._reopen()

    async def _reopen(self) -> None:
        if not self._path.stat().st_size:
            raise StoreError(f"the log {self.name} was replaced by an empty file")
        reader, writer = Reader(self._path), sqlite_writer.Writer(self._path)
        await reader.open()
        await self._append_lane.run(self._writer.close)
        await self._reader.close()
        self._reader, self._writer = reader, writer
        formats = await reader.query("SELECT format FROM head")
        check_format(self.name, formats[0][0] if formats else None)

    async def take_turn(self, seconds: float) -> bool:
        with self._errors("lock"):
            return await self._turn.take(seconds)

    def end_turn(self) -> None:
        self._turn.end()

    @asynccontextmanager
    async def lead(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            with self._errors("lock"):
                await stack.enter_async_context(sqlite_files.leading(self._path))
            await self._note_lane.run(self._notes.sweep)
            yield

    async def has_leader(self) -> bool:
        with self._errors("find the controller of"):
            return sqlite_files.has_leader(self._path)

    async def leader_silence(self) -> float | None:
        with self._errors("find the controller of"):
            return sqlite_files.leader_silence(self._path)

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        with self._errors("keep notes beside"):
            await self._note_lane.run(lambda: self._notes.put(notes))

    async def get_note(self, name: str) -> bytes | None:
        return await self._note_lane.run(lambda: self._notes.get(name))

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except UnicodeDecodeError as error:  # SQLite's own complaint quotes the damaged bytes
            raise DamageError("its schema is malformed") from error
        except (sqlite3.Error, PersistenceError, OSError) as error:
            cause = error.__cause__ if isinstance(error, PersistenceError) and error.__cause__ else error
            if getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DAMAGE:
                raise DamageError(str(cause)) from error
            hint = self._space() if "I/O error" in str(cause) or "unable to open" in str(cause) else ""
            raise StoreError(f"cannot {verb} the log {self.name}: {cause}{hint}") from error

    def _space(self) -> str:
        """SQLite reports some of the ways in which a disk fills up as a mere I/O error."""
        try:
            return "" if os.statvfs(self._path.parent).f_bavail else " (the disk is full)"
        except OSError:
            return ""


def _head(rows: Sequence[tuple[object, object, object]]) -> int:
    match rows:
        case [*_, (int(position), None, None)]:
            return position
    raise DamageError(NO_HEAD)
