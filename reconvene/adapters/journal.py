"""An agent's journal: in SQLite, and in memory."""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from zlib import crc32

import aiosqlite
import anyio

from reconvene.adapters.host.disk import sync_path
from reconvene.domain.errors import FormatError, StoreError
from reconvene.domain.limits import KIB
from reconvene.reconciler.ports import Journal

FORMAT = 1
SYNCHRONOUS = "FULL"
"""In WAL mode, any lower setting lets a power cut take back a write that has returned."""
CHECKPOINT_PAGES = 128
"""A short WAL is soon overwritten in place, and a commit that does not grow it is cheaper to sync."""
STATEMENT_RECORDS = 333
"""A record takes three parameters, and SQLite before 3.32 allows a statement 999."""

_FILE_VERSIONS = (b"\x01\x01", b"\x02\x02")
"""With a rollback journal, as a copy made by `VACUUM INTO` has, and with a WAL."""
_NEWEST_SCHEMA_FORMAT = 4
_APPLICATION_ID = int.from_bytes(b"RcvJ")
# The trigger lets one statement set and delete records, so a write is atomic in one trip to SQLite's thread.
_SCHEMA = (
    "CREATE TABLE records (name TEXT PRIMARY KEY, value BLOB, checksum INTEGER) WITHOUT ROWID",
    "CREATE TABLE damage (why TEXT)",
    "CREATE TRIGGER written AFTER INSERT ON records BEGIN"
    " DELETE FROM records WHERE name = new.name AND new.value IS NULL;"
    " DELETE FROM damage WHERE why IS NOT NULL; END",
)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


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
        rows = [(name, value, _checksum(name.encode(), value or b"")) for name, value in changes.items()]
        async with self._lock:
            with self._uninterrupted("write"):
                if self._db is None:
                    await self._load()
                db = self._db or await self._connect()
                await _insert(db, rows)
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
            why = getattr(error, "strerror", None) or error
            raise StoreError(f"cannot {verb} the journal {self._path}: {why}") from error

    async def _load(self) -> tuple[dict[str, bytes], str]:
        if _exists(self._successor):
            await anyio.to_thread.run_sync(self._install_successor)
        elif not _exists(self._path):
            await self._begin_anew("")
        with suppress(_DamageError):
            return await self._read()
        # SQLite reports a read that failed with EIO as corruption. So damage is believed only if the disk
        # gives up every byte, and a second look finds it again.
        await anyio.to_thread.run_sync(_read_through, self._path)
        try:
            return await self._read()
        except _DamageError as damage:
            await self._begin_anew(f"the journal was damaged ({damage}) and is kept as {self._aside().name}")
            return await self._read()

    async def _connect(self) -> aiosqlite.Connection:
        self._db = db = await aiosqlite.connect(self._path, isolation_level=None)
        db.text_factory = bytes
        # With the file to itself SQLite needs no shared-memory file, and so can read it on a full disk.
        # That also rules out the WAL-reset fault of SQLite before 3.51.3, which takes two connections.
        await db.execute_fetchall("PRAGMA locking_mode = EXCLUSIVE")
        await db.execute_fetchall(f"PRAGMA synchronous = {SYNCHRONOUS}")
        await db.execute_fetchall(f"PRAGMA wal_autocheckpoint = {CHECKPOINT_PAGES}")
        return db

    async def _read(self) -> tuple[dict[str, bytes], str]:
        if self._db is None:  # closing the file would drop the locks of an open connection
            _check_header(self._path)
        try:
            db = self._db or await self._connect()
            found = await _read_checked(db, self._path)
            await db.execute_fetchall("PRAGMA journal_mode = WAL")
            return found
        except Exception as error:
            await self.close()
            # Any other code, such as a lock's or a full disk's, says nothing about what the file holds.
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
        if _exists(self._path):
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
        return next(name for name in names if not _exists(name))


def _exists(path: Path) -> bool:
    """`Path.exists` also says no for a link to a disk that is not mounted, and since 3.14 for any error."""
    try:
        path.lstat()
    except FileNotFoundError:
        return False
    return True


def _read_through(path: Path) -> None:
    for name in (path, f"{path.resolve()}-wal"):
        with suppress(FileNotFoundError), open(name, "rb") as file:
            while file.read(64 * KIB):
                pass


def _check_header(path: Path) -> None:
    """Catch what SQLite would not call damage, or would not name.

    It takes an empty file for a new database, and a file that it may not write for a read-only one.
    """
    with suppress(FileNotFoundError):
        open(f"{path.resolve()}-wal", "r+b").close()
    with path.open("r+b") as file:
        header = file.read(48)
    if header[18:20] not in _FILE_VERSIONS or int.from_bytes(header[44:]) > _NEWEST_SCHEMA_FORMAT:
        raise _DamageError("its header is wrong" if header else "the file is empty")


async def _insert(db: aiosqlite.Connection, rows: list[tuple[str, bytes | None, int]]) -> None:
    """All of `rows`, or none."""
    insert = "INSERT OR REPLACE INTO records VALUES (?,?,?)"
    if len(rows) <= STATEMENT_RECORDS:
        await db.execute_fetchall(insert + ",(?,?,?)" * (len(rows) - 1), list(chain.from_iterable(rows)))
        return
    await db.execute_fetchall("BEGIN")
    try:
        await db.executemany(insert, rows)
        await db.commit()
    finally:
        await db.rollback()


async def _read_checked(db: aiosqlite.Connection, path: Path) -> tuple[dict[str, bytes], str]:
    [(application,)] = await db.execute_fetchall("PRAGMA application_id")
    [(version,)] = await db.execute_fetchall("PRAGMA user_version")
    if application == _APPLICATION_ID and version > FORMAT:
        raise FormatError(
            f"the journal {path} has format {version}, from a newer release; this one reads format {FORMAT}"
        )
    query = "SELECT sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_stat*'"  # which ANALYZE adds
    schema = {sql for (sql,) in await db.execute_fetchall(query)}
    if application != _APPLICATION_ID or schema != {sql.encode() for sql in _SCHEMA}:
        raise _DamageError("it does not have a journal's tables")
    (verdict,), *_ = await db.execute_fetchall("PRAGMA quick_check(1)")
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
