"""An SQLite file as lines of text, so that two are compared by their rows and not by their bytes."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

HEADER = b"SQLite format 3\0"
COMPANIONS = ("-wal", "-journal", "-shm")


def rows(path: Path) -> list[str] | None:
    """`None` if it cannot be read. A copy is opened, since that completes or takes back an open transaction."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            for suffix in ("", *COMPANIONS):
                if Path(f"{path}{suffix}").is_file():
                    shutil.copyfile(f"{path}{suffix}", f"{folder}/db{suffix}")
            with closing(sqlite3.connect(f"{folder}/db")) as database:
                database.text_factory = lambda data: data.decode(errors="backslashreplace")
                return list(_lines(database))
        except (sqlite3.Error, OSError):
            return None


def _lines(database: sqlite3.Connection) -> Iterator[str]:
    yield f"user_version: {database.execute('PRAGMA user_version').fetchone()[0]}"
    listed = (
        "SELECT name, type = 'table' AND rootpage, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY name"
    )
    for name, has_rows, sql in database.execute(listed).fetchall():
        yield " ".join(sql.split())
        if has_rows:
            found = database.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))
            yield from sorted(f"{name}: {', '.join(map(repr, row))}" for row in found)
