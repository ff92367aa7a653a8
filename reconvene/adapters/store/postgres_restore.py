"""Replacing a PostgreSQL log. It is one transaction, so a crash leaves the old log as it was."""

import sqlite3
from contextlib import closing
from pathlib import Path

import anyio

from reconvene.adapters.store import postgres_content, postgres_writer
from reconvene.adapters.store.content import ADD_BLOB, ADD_CHUNK
from reconvene.adapters.store.postgres_locks import LEADER, SPACE
from reconvene.adapters.store.postgres_session import Address, Connection, Session
from reconvene.adapters.store.sqlite_files import uri
from reconvene.domain.errors import RejectedError

_PAGE_ROWS = 1_000
_PAGE_CHUNKS = 64
_CONTENT = {
    "SELECT sha256, upload, start, data FROM content_chunks": ADD_CHUNK,
    "SELECT sha256, size, upload FROM content": ADD_BLOB,
}
_DROP = """
    DROP TABLE reconvene.stored_events, reconvene.head, reconvene.notes;
    DROP TABLE IF EXISTS reconvene.content, reconvene.content_chunks, reconvene.content_claims;
    DROP FUNCTION reconvene.move_head;
    DROP TYPE reconvene.stored_event_text;
"""


async def replace_log(url: str, source: Path, saved: int) -> None:
    """Put the SQLite log `source` in place of the one at `url`, which must still end at position `saved`."""
    session = Session(Address(url), writes=True)
    try:
        await session.run(lambda connection: _replace(connection, source, saved), seconds=float("inf"))
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()


def _replace(connection: Connection, source: Path, saved: int) -> None:
    with postgres_writer.replicated(connection), connection.transaction():
        [(alone,)] = connection.execute(f"SELECT pg_try_advisory_xact_lock({SPACE}, {LEADER})")
        connection.execute("LOCK TABLE reconvene.stored_events, reconvene.head")
        if not alone or connection.execute("SELECT position FROM reconvene.head").fetchall() != [(saved,)]:
            raise RejectedError("the log came into use during the restore, and was left as it is")
        connection.execute(_DROP)
        postgres_writer.create(connection)
        writer = postgres_writer.Writer(str(source))
        with closing(sqlite3.connect(uri(source, "mode=ro&immutable=1"), uri=True)) as log:
            rows = log.execute("SELECT originator_version, topic, state FROM stored_events ORDER BY 1")
            while page := rows.fetchmany(_PAGE_ROWS):
                writer.insert(connection, page)
            if log.execute("SELECT 1 FROM sqlite_master WHERE name = 'content'").fetchone():
                for select, add in _CONTENT.items():
                    rows = log.execute(select)
                    while page := rows.fetchmany(_PAGE_CHUNKS):
                        postgres_content.change(connection, [(add, page)])
