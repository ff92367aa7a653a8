"""A backup is a SQLite log with one more table, which holds the fleet's key. Every call blocks."""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path

from reconvene.adapters.host.disk import sync_path
from reconvene.adapters.store.sqlite_files import beside, share_owner, uri
from reconvene.adapters.store.sqlite_writer import connect
from reconvene.domain.errors import InputError, StoreError

SQLITE_HEADER = b"SQLite format 3\0"


@contextmanager
def workplace(folder: Path, purpose: str) -> Iterator[Path]:
    """A private folder within `folder`, in which to make a file whole. What the disk refuses is an `Error`."""
    try:
        with tempfile.TemporaryDirectory(".unfinished", ".reconvene-", folder) as made:
            yield Path(made)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot {purpose}: {error.strerror}") from error
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot {purpose}: {getattr(error, 'strerror', None) or error}") from error


def make_whole(log: Path, key: bytes | None) -> None:
    """Leave everything in the one file of a log that nobody has open, and add the key if there is one."""
    with closing(connect(uri(log, "mode=rw"))) as connection:
        if key:
            connection.execute("CREATE TABLE fleet_key AS SELECT ? AS key", (key,))
        # Closing would do this too, but would keep quiet about a full disk.
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise sqlite3.OperationalError("the copy is in use")


def is_sqlite(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", file=str(path)) from error


def key_in(backup: Path) -> bytes | None:
    try:
        with closing(sqlite3.connect(uri(backup, "mode=ro&immutable=1"), uri=True)) as connection:
            keys = connection.execute("SELECT CAST(key AS BLOB) FROM fleet_key").fetchall()
    except (sqlite3.Error, UnicodeDecodeError):
        return None
    return keys[0][0] if keys else None


def is_in_use(log: Path) -> bool:
    return beside(log, "wal").exists()


def move(draft: Path, path: Path) -> None:
    draft.replace(path)
    sync_path(path.parent)


def new_shelf(home: Path) -> Path:
    """An empty folder in the home, for what a restore replaces."""
    stem = time.strftime("replaced-%Y%m%dT%H%M%SZ", time.gmtime())
    shelf = next(each for n in count(1) if not (each := home / f"{stem}-{n}").exists())
    shelf.mkdir(0o700)
    share_owner(shelf, home)
    sync_path(home)
    return shelf


def shelve(log: Path, shelf: Path, *, replacing: bool) -> None:
    """Move a log, whatever its condition. At no moment does it lie anywhere without its WAL.

    One that has no WAL keeps its name too if `install` is `replacing` it, so that a crash leaves no gap.
    """
    wal = beside(log, "wal")
    if replacing and not wal.exists():
        with suppress(OSError):  # there is no log, or the file system has no links
            os.link(log, shelf / "log.db")
            sync_path(shelf)
            return
    if wal.exists():
        shutil.copy(wal, shelf / "log.db-wal")
        sync_path(shelf / "log.db-wal")
    if log.exists():
        shutil.move(log, shelf / "log.db")
        sync_path(shelf / "log.db")
    sync_path(shelf)
    sync_path(log.parent)


def install(draft: Path, log: Path) -> None:
    """Put `draft` in place of a shelved log, whose leavings would be taken for part of it."""
    for ending in ("wal", "shm"):
        beside(log, ending).unlink(missing_ok=True)
    shutil.rmtree(beside(log, "notes"), ignore_errors=True)
    sync_path(log.parent)
    share_owner(draft, log.parent)
    move(draft, log)
