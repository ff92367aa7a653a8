"""Creating a SQLite log and appending to it, through eventsourcing's recorder. Every call blocks."""

import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor, SQLiteDatastore

from reconvene.adapters.store.content import SCHEMA, Change
from reconvene.adapters.store.rows import FORMAT, STREAM, Row, check_stamp
from reconvene.adapters.store.sqlite_files import BUSY_SECONDS, Lock, beside, share_owner, uri
from reconvene.domain.errors import ConflictError, HistoryChangedError, StoreError

SYNCHRONOUS = "FULL"
"""Set on every connection. With anything less, a power cut loses acknowledged commits."""

_ROWS_PER_INSERT = 200
_ROW = f"""
    SELECT originator_version, topic, CAST(state AS BLOB) FROM stored_events
    WHERE originator_id = '{STREAM}' AND originator_version = ?
"""


def connect(database: str) -> sqlite3.Connection:
    """For a reader. It syncs as a writer does, since the last connection to close writes a checkpoint."""
    connection = sqlite3.connect(
        database, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.execute(f"PRAGMA synchronous = {SYNCHRONOUS}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def spelled(statement: str) -> str:
    """A statement of the content store, as SQLite takes it."""
    return statement.format(schema="", bytes="blob", now="CAST(strftime('%s', 'now') AS integer)")


class _Recorder(SQLiteApplicationRecorder):
    def __init__(self, path: Path) -> None:
        datastore = SQLiteDatastore(
            uri(path, "mode=rw"),
            lock_timeout=cast(int, BUSY_SECONDS),
            pool_size=1,
            max_overflow=0,
            originator_id_type="text",
        )
        with datastore.get_connection(commit=True) as connection:  # the only one, and it never expires
            connection.cursor().execute(f"PRAGMA synchronous = {SYNCHRONOUS}")
        super().__init__(datastore)
        self._name = str(path)

    def construct_create_table_statements(self) -> list[str]:
        return [
            *super().construct_create_table_statements(),
            "CREATE TABLE head (format INTEGER NOT NULL, position INTEGER NOT NULL)",
            f"INSERT INTO head VALUES ({FORMAT}, 0)",
        ]

    def _insert_events(
        self, c: SQLiteCursor, stored_events: Sequence[StoredEvent], stamp: float | None = None, **_: Any
    ) -> None:
        """Replaces a private method, which cannot move the head and gives each row a statement of its own."""
        first, last = stored_events[0].originator_version, stored_events[-1].originator_version
        c.execute("UPDATE head SET position = ? WHERE position = ?", (last, first - 1))
        at_end = c.sqlite_cursor.rowcount == 1
        if stamp is not None:
            c.execute(_ROW, (first - 1,))
            check_stamp(self._name, c.fetchall(), first - 1, stamp)
        if not at_end:
            raise ConflictError(f"the log does not end at position {first - 1}")
        # The thread must win the GIL back after each statement, so rows share one.
        for start in range(0, len(stored_events), _ROWS_PER_INSERT):
            chunk = stored_events[start : start + _ROWS_PER_INSERT]
            c.execute(
                self.insert_events_statement + ",(?,?,?,?)" * (len(chunk) - 1),
                [field for e in chunk for field in (e.originator_id, e.originator_version, e.topic, e.state)],
            )


class Writer:
    """Before SQLite 3.51.3, a commit during another connection's checkpoint can corrupt the file.

    SQLite makes its checkpoints at the end of a commit, but outside its own write lock, and an append need not
    have the turn. So every commit, with its checkpoint, holds an `flock`. That is on the WAL, the one
    file where SQLite keeps no lock of its own for a `close` to drop.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.stat()
        self._lock = Lock(path, "wal")
        self._recorder: _Recorder | None = None

    def insert(self, rows: Sequence[Row], stamp: float | None) -> None:
        with self._writing() as recorder:
            recorder.insert_events([StoredEvent(STREAM, *row) for row in rows], stamp=stamp)

    def change_content(self, changes: Sequence[Change]) -> None:
        with self._writing() as recorder, recorder.datastore.transaction(commit=True) as cursor:
            for statement in SCHEMA:
                cursor.execute(spelled(statement))
            for statement, rows in changes:
                cursor.executemany(spelled(statement), rows)

    @contextmanager
    def _writing(self) -> Iterator[_Recorder]:
        with self._lock.held(BUSY_SECONDS):
            self._require_same_file()
            self._recorder = self._recorder or _Recorder(self._path)
            try:
                yield self._recorder
            except (ConflictError, HistoryChangedError):
                raise
            except Exception:
                self.close()  # a failed commit can leave its transaction open
                raise
            self._require_same_file()

    def close(self) -> None:
        recorder, self._recorder = self._recorder, None
        with closing(self._lock):
            if recorder:
                recorder.datastore.close()

    def _require_same_file(self) -> None:
        """SQLite would go on committing to a file that has lost its name."""
        if not os.path.samestat(self._file, self._path.stat()):
            raise StoreError(f"the log {self._path} was replaced during a write")


def create(path: Path) -> None:
    """Put an empty log at `path` unless something is there. It appears whole or not at all."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    draft = beside(path, "new")
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if path.exists():
            return
        # What a deleted log or an interrupted creation left behind would be taken for part of this one.
        for stale in (draft, *(beside(file, end) for file in (draft, path) for end in ("wal", "shm"))):
            stale.unlink(missing_ok=True)
        shutil.rmtree(beside(path, "notes"), ignore_errors=True)
        draft.touch(0o600)
        with closing(connect(uri(draft, "mode=rw"))) as connection:
            connection.execute(
                "PRAGMA auto_vacuum = FULL"
            )  # so that the file shrinks when content is dropped
        recorder = _Recorder(draft)
        with closing(recorder.datastore):
            recorder.create_table()
            with recorder.datastore.get_connection(commit=True) as connection:
                # Closing would do this too, but would keep quiet about a full disk.
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")
        share_owner(draft, path.parent)
        draft.rename(path)
        os.fsync(folder)
    finally:
        os.close(folder)
