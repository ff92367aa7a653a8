"""Querying a SQLite log through aiosqlite."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import aiosqlite
import anyio

from reconvene.adapters.store.sqlite_files import beside, uri
from reconvene.adapters.store.sqlite_writer import connect
from reconvene.domain.errors import StoreError

_CHUNK_ROWS = 64
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)


async def _open(database: str) -> aiosqlite.Connection:
    with anyio.CancelScope(shield=True):
        # If aiosqlite itself fails to connect, its thread outlives the event loop and prints a traceback.
        opened = await anyio.to_thread.run_sync(connect, database)
        # Damaged text has to reach the check that names its position.
        opened.text_factory = lambda text: text.decode(errors="replace")
        connection = aiosqlite.Connection(lambda: opened, _CHUNK_ROWS)
        await connection
    return connection


def _stat(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _is_same(one: os.stat_result, other: os.stat_result | None) -> bool:
    return other is not None and os.path.samestat(one, other)


class Reader:
    """One lasting connection, which takes part in SQLite's locking like any other.

    That needs room for an index, so while the disk is full the log is read without a trace instead.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._wal_path = beside(path, "wal")
        self._file: os.stat_result | None = None
        self._wal: os.stat_result | None = None
        self._connection: aiosqlite.Connection | None = None
        self._connecting = anyio.Lock()
        self._spare = TracelessReader(path)

    async def open(self) -> None:
        self._file = self._path.stat()

    def is_outdated(self) -> bool:
        """Whether another file has the log's name. Raises `StoreError` if file and WAL have been parted."""
        if self._file is None:
            return False
        same_file = os.path.samestat(self._file, self._path.stat())
        if self._wal and same_file != _is_same(self._wal, _stat(wal := self._wal_path)):
            raise StoreError(
                f"{wal} was removed while the log was open; stop all that uses the log, then verify or restore it"
                if same_file
                else f"the log {self._path} was replaced, but {wal.name} is the old one's and would corrupt it; "
                f"move that and {beside(self._path, 'shm').name} away, or use `reconvene restore`"
            )
        return not same_file

    async def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        if self._file is None:
            raise sqlite3.OperationalError("it is closed")
        source = self._connection or await self._connect()
        if source is None:
            return await self._spare.query(statement, parameters)
        return list(await source.execute_fetchall(statement, parameters))

    async def _connect(self) -> aiosqlite.Connection | None:
        async with self._connecting:
            try:
                if self._connection is None:
                    self._connection = await _open(uri(self._path, "mode=rw"))
                    self._wal = _stat(self._wal_path)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode not in _NO_ROOM:
                    raise
        return self._connection

    async def close(self) -> None:
        async with self._connecting:
            connection, self._connection, self._file = self._connection, None, None
        if connection:
            await connection.close()
        await self._spare.close()


class TracelessReader:
    """Changes nothing in the log's folder, where even SQLite's read-only mode would make a WAL and its index.

    How to read depends on which of those exist, and writers come and go, so each query connects afresh.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    async def open(self) -> None:
        pass

    def is_outdated(self) -> bool:
        return False

    async def query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        while True:
            before = self._look()
            try:
                rows = await self._query_as_found(before, statement, parameters)
            except (sqlite3.Error, OSError):
                if self._look() == before:
                    raise
            else:
                if before[0] == "shared" or self._look() == before:
                    return rows

    async def close(self) -> None:
        if self._scratch:
            self._scratch.cleanup()

    def _look(self) -> tuple[str, int]:
        """How the log can be read now, and, where no lock will protect the read, when it last changed."""
        wal, index = beside(self._path, "wal"), beside(self._path, "shm")
        try:
            wal_bytes = wal.stat().st_size
        except FileNotFoundError:
            wal_bytes = 0
        if wal_bytes and index.exists():
            return "shared", 0
        return "copied" if wal_bytes else "alone", self._path.stat().st_mtime_ns

    async def _query_as_found(
        self, found: tuple[str, int], statement: str, parameters: Sequence[object]
    ) -> list[Any]:
        match found:
            case "shared", _:
                database = uri(self._path, "mode=ro&readonly_shm=1")
            case "alone", _:
                database = uri(self._path, "mode=ro&immutable=1")
            case _, changed:
                database = uri(await anyio.to_thread.run_sync(self._copy, changed), "mode=ro")
        connection = await _open(database)
        try:
            return list(await connection.execute_fetchall(statement, parameters))
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()

    def _copy(self, changed: int) -> Path:
        """A WAL can be read only through an index, which must therefore be made somewhere else.

        With no index nobody has the log open, so closing these files drops no lock of this process.
        """
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="reconvene-")
        folder = Path(self._scratch.name, str(changed))
        if not folder.exists():
            draft = Path(tempfile.mkdtemp(dir=self._scratch.name))
            shutil.copyfile(self._path, draft / "log.db")
            shutil.copyfile(beside(self._path, "wal"), draft / "log.db-wal")
            try:
                draft.rename(folder)
            except OSError:  # another query was quicker
                shutil.rmtree(draft)
        return folder / "log.db"
