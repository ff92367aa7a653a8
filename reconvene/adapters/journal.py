"""An agent's journal: in SQLite, and in memory."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from pathlib import Path
from zlib import crc32

import aiosqlite
import anyio

from reconvene.adapters.host.disk import sync_path
from reconvene.domain.errors import FormatError, StoreError
from reconvene.reconciler.ports import Journal

FORMAT = 1
SYNCHRONOUS = "FULL"
"""In WAL mode, any lower setting lets a power cut take back a write that has returned."""
CHECKPOINT_PAGES = 128
"""A short WAL is soon overwritten in place, and a commit that does not grow it is cheaper to sync."""

_WAL_VERSIONS = b"\x02\x02"
_APPLICATION_ID = int.from_bytes(b"RcvJ")
# The trigger lets one statement set and delete records, so a write is atomic in one trip to SQLite's thread.
_SCHEMA = (
    "CREATE TABLE records (name TEXT PRIMARY KEY, value BLOB, checksum INTEGER) WITHOUT ROWID",
    "CREATE TABLE damage (why TEXT)",
    "CREATE TRIGGER written AFTER INSERT ON records BEGIN"
    " DELETE FROM records WHERE name = new.name AND new.value IS NULL;"
    " DELETE FROM damage WHERE why IS NOT NULL; END",
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class MemoryJournal:
    """A journal that lasts as long as the object does."""

    def __init__(self) -> None:
        self.records: dict[str, bytes] = {}
        self.damage = ""

    async def load(self) -> tuple[dict[str, bytes], str]:
        return dict(self.records), self.damage

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        for name, value in changes.items():
            self.damage = ""
            if value is None:
                self.records.pop(name, None)
            else:
                self.records[name] = value

    async def set_aside(self, why: str) -> None:
        self.records = {}
        self.damage = why


@asynccontextmanager
async def open_journal(path: str | os.PathLike[str]) -> AsyncIterator[Journal]:
    """The journal at `path`. The disk is first touched by `load`, so opening succeeds on a full one."""
    journal = _SqliteJournal(Path(path).absolute())
    try:
        yield journal
    finally:
        with anyio.CancelScope(shield=True):
            await journal.close()


class _DamageError(Exception):
    """The file is not what this module wrote."""


def _checksum(name: bytes, value: bytes) -> int:
    return crc32(value, crc32(name + b"\0"))


class _SqliteJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._successor = Path(f"{path}.next")
        self._db: aiosqlite.Connection | None = None
        self._lock = anyio.Lock(fast_acquire=True)
        self._may_be_blank = True
        """The main file may hold no record yet. If its WAL were lost, it would pass for a new node's journal."""

    async def load(self) -> tuple[dict[str, bytes], str]:
        async with self._lock:
            with self._uninterrupted("read"):
                return await self._load()

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        if not changes:
            return
        statement = "INSERT OR REPLACE INTO records VALUES " + ",".join(["(?,?,?)"] * len(changes))
        cells = [
            cell
            for name, value in changes.items()
            for cell in (name, value, _checksum(name.encode(), value or b""))
        ]
        async with self._lock:
            with self._uninterrupted("write"):
                if self._db is None:
                    await self._load()
                db = self._db or await self._connect()
                await db.execute_fetchall(statement, cells)
                if self._may_be_blank:
                    await db.execute_fetchall("PRAGMA wal_checkpoint")
                    self._may_be_blank = False

    async def set_aside(self, why: str) -> None:
        async with self._lock:
            with self._uninterrupted("replace"):
                await self._begin_anew(why)

    async def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with suppress(sqlite3.Error):
                await db.close()

    @contextmanager
    def _uninterrupted(self, verb: str) -> Iterator[None]:
        try:
            with anyio.CancelScope(shield=True):
                yield
        except (sqlite3.Error, OSError, _DamageError) as error:
            raise StoreError(f"cannot {verb} the journal {self._path}: {error}") from error

    async def _load(self) -> tuple[dict[str, bytes], str]:
        if self._successor.exists():
            await anyio.to_thread.run_sync(self._install_successor)
        elif not self._path.exists():
            await self._begin_anew("")
        try:
            return await self._read()
        except _DamageError as damage:
            await self._begin_anew(f"the journal was damaged ({damage}) and is kept as {self._aside().name}")
            return await self._read()

    async def _connect(self) -> aiosqlite.Connection:
        self._db = db = await aiosqlite.connect(self._path, isolation_level=None)
        # With the file to itself SQLite needs no shared-memory file, and so can read it on a full disk.
        await db.execute_fetchall("PRAGMA locking_mode = EXCLUSIVE")
        await db.execute_fetchall(f"PRAGMA synchronous = {SYNCHRONOUS}")
        await db.execute_fetchall(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        return db

    async def _read(self) -> tuple[dict[str, bytes], str]:
        if self._db is None:  # closing the file would drop the locks of an open connection
            _check_header(self._path)
        try:
            return await _read_checked(self._db or await self._connect(), self._path)
        except Exception as error:
            await self.close()
            # A full or failing disk has codes of its own, and says nothing about the file.
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _DAMAGE_CODES or isinstance(error, UnicodeDecodeError):
                raise _DamageError(error) from error
            raise

    async def _begin_anew(self, why: str) -> None:
        """Build an empty journal under another name. Once it is the successor, any `load` installs it."""
        draft = Path(f"{self._path}.new")
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        draft.touch(mode=0o600)
        async with aiosqlite.connect(draft, isolation_level=None) as db:
            await db.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                + ";".join(_SCHEMA)
            )
            await db.execute_fetchall("INSERT INTO damage VALUES (?)", (why,))
            await db.execute_fetchall("PRAGMA journal_mode = WAL")
        await anyio.to_thread.run_sync(sync_path, draft)
        await self.close()
        self._may_be_blank = True
        draft.rename(self._successor)
        await anyio.to_thread.run_sync(self._install_successor)

    def _install_successor(self) -> None:
        sync_path(self._path.parent)
        # The old WAL goes first, or SQLite would replay it into the new file.
        if self._path.exists():
            aside = self._aside()
            with suppress(FileNotFoundError):
                os.rename(f"{self._path}-wal", f"{aside}-wal")
            self._path.rename(aside)
        for suffix in ("-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        self._successor.rename(self._path)
        sync_path(self._path.parent)

    def _aside(self) -> Path:
        names = (Path(f"{self._path}.damaged-{number}") for number in count(1))
        return next(name for name in names if not name.exists())


def _check_header(path: Path) -> None:
    """SQLite would take an empty file for a new database, and another write version for a read-only one."""
    with path.open("rb") as file:
        header = file.read(20)
    if header[18:] != _WAL_VERSIONS:
        raise _DamageError("its header is wrong" if header else "the file is empty")


async def _read_checked(db: aiosqlite.Connection, path: Path) -> tuple[dict[str, bytes], str]:
    [(application,)] = await db.execute_fetchall("PRAGMA application_id")
    [(version,)] = await db.execute_fetchall("PRAGMA user_version")
    if application == _APPLICATION_ID and version > FORMAT:
        raise FormatError(
            f"the journal {path} has format {version}, from a newer release; this one reads format {FORMAT}"
        )
    schema = {sql for (sql,) in await db.execute_fetchall("SELECT CAST(sql AS BLOB) FROM sqlite_master")}
    if application != _APPLICATION_ID or schema != {sql.encode() for sql in _SCHEMA}:
        raise _DamageError("it does not have a journal's tables")
    [(verdict,)] = await db.execute_fetchall("SELECT CAST(quick_check AS BLOB) FROM pragma_quick_check(1)")
    if verdict != b"ok":
        raise _DamageError(" ".join(verdict.decode(errors="replace").split()))
    records = {}
    query = "SELECT CAST(name AS BLOB), CAST(value AS BLOB), checksum + 0 FROM records"
    for name, value, checksum in await db.execute_fetchall(query):
        if name is None or value is None or checksum != _checksum(name, value):
            raise _DamageError("a record does not match its checksum")
        records[name.decode()] = value
    reasons = await db.execute_fetchall("SELECT CAST(why AS BLOB) FROM damage WHERE why IS NOT NULL")
    return records, "".join(why.decode(errors="replace") for (why,) in reasons)
