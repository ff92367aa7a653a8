"""Opens a log of either kind, and copies one into another."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

import anyio

from reconvene.adapters.store.log import Database, Log
from reconvene.domain.errors import InputError
from reconvene.domain.events import Event
from reconvene.reconciler.ports import Store

_COPY_PAGE_EVENTS = 1_000


@asynccontextmanager
async def open_store(
    location: Path | str, *, create: bool = False, read_only: bool = False
) -> AsyncIterator[Store]:
    """Open the log in a SQLite file (a path) or a PostgreSQL database (a URL).

    A missing log is made if `create`, and is otherwise an `InputError`.
    """
    if create and read_only:
        raise ValueError("a read-only store cannot be created")
    database = _database(location, read_only)
    try:
        await database.open(create)
        with closing(Log(database, read_only)) as log:
            yield log
    finally:
        with anyio.CancelScope(shield=True):
            await database.close()


def _database(location: Path | str, read_only: bool) -> Database:
    if isinstance(location, Path):
        from reconvene.adapters.store.sqlite import Sqlite

        return Sqlite(location, read_only)
    if not location.startswith(("postgresql://", "postgres://")):
        raise InputError("the store must be a URL such as postgresql://user@host/database")
    try:
        from reconvene.adapters.store.postgres import Postgres
    except ImportError as error:
        raise InputError(
            f"a PostgreSQL store needs Reconvene installed with its `postgres` extra ({error})"
        ) from error
    return Postgres(location, read_only)


async def copy_log(source: Store, target: Store) -> int:
    """Copy every event into an empty store, and return how many. `source` may be written meanwhile.

    Each append ends where a commit of the source did, so even an interrupted copy is a log that once was.
    """
    if await target.read(0, 1):
        raise InputError("the store to copy into already holds events")
    copied = 0
    pending: list[Event] = []
    while True:
        stamp = pending[-1].time if pending else None
        page = await source.read(copied + len(pending), _COPY_PAGE_EVENTS, stamp)
        pending += page
        if len(page) < _COPY_PAGE_EVENTS:
            await target.append(pending)
            return copied + len(pending)
        whole = next(index for index, event in enumerate(pending) if event.cause == pending[-1].cause)
        await target.append(pending[:whole])
        del pending[:whole]
        copied += whole
