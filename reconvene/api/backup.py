"""Backing a fleet up to one file, and restoring it into either kind of store."""

import logging
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from reconvene.adapters.home import Home
from reconvene.adapters.sources import SystemSources
from reconvene.adapters.store import backups, copy_log, open_store, sqlite_files
from reconvene.adapters.store.copying import copy_content
from reconvene.adapters.store.log import TURN_WAIT_SECONDS
from reconvene.api.actor import checked_actor, whoami
from reconvene.domain import events as e
from reconvene.domain.errors import FormatError, InputError, RejectedError
from reconvene.domain.wire import fleet_id
from reconvene.projections.fold import fold
from reconvene.projections.state import State
from reconvene.reconciler.commands import invitations, users
from reconvene.reconciler.formats import with_format
from reconvene.reconciler.history import events_after, fold_until
from reconvene.reconciler.ledger import stamped
from reconvene.reconciler.ports import Store
from reconvene.reconciler.requests import RepeatedError, Request

_LEADER_WAIT_SECONDS = 1.0
_RUNNING = "a controller is running on this log; stop it and any standby, then restore"

log = logging.getLogger("reconvene")


async def back_up(store: Store, key: bytes | None, path: Path) -> int:
    """The file appears whole or not at all. It replaces only an empty file, or a backup that it extends."""
    with backups.workplace(path.parent, f"write the backup {path}") as folder:
        if path.exists() and not await _is_superseded(path, store):
            raise InputError(f"{path} exists, and is not an earlier backup of this log; choose another name")
        async with open_store(folder / "log.db", create=True) as copy:
            position = await _copy(store, copy)
        await anyio.to_thread.run_sync(backups.make_whole, folder / "log.db", key)
        backups.move(folder / "log.db", path)
    return position


async def restore(
    path: str | os.PathLike[str],
    home: str | os.PathLike[str] = ".reconvene",
    *,
    store: str | None = None,
    force: bool = False,
    actor: str | None = None,
    request_id: str | None = None,
) -> int:
    """Make the backup at `path` the fleet's log, and return the backup's last position.

    The log goes into `home`, which is created if need be, or into the PostgreSQL database `store`. `path` may
    also be a bare `log.db`, if the home has its key. A log that is there already is kept, in a folder
    `replaced-TIME` of the home; one of another fleet is replaced only with `force`. Raises `RejectedError`
    while a controller runs.
    """
    source, place, actor = Path(path), Home(Path(home)), checked_actor(actor) or whoami()
    if source.is_file() and not backups.is_sqlite(source):
        raise InputError(f"{source} is neither a backup nor a log.db")
    async with open_store(source, read_only=True) as backup:
        state = await _checked(source, backup)
        key = _key_for(source, state.fleet, place)
        present, led = await _what_is_readable(store or place.log)
        answered: Sequence[e.Event] = ()
        if request_id is not None:
            asked = {"backup": (state.position, state.time), "force": force}
            request = Request.of(key, actor, request_id, "restore", asked)
            try:
                request.require_new(present)
            except RepeatedError:
                return state.position
            answered = [request.answered(state.position)]
        if led:
            raise RejectedError(_RUNNING)
        _check_fleets(place, present, state.fleet, force)
        kept = [
            *_revocations(state, present),
            *invitations.kept_by_restore(state, present),
            *users.kept_by_restore(state, present),
        ]
        sequel = with_format(state, [*kept, *answered, e.LogRestored()])
        place.create_folder()
        with backups.workplace(place.path, f"restore into {place.path}") as folder:
            draft = folder / "log.db"
            async with open_store(draft, create=True) as copy:
                position = await _copy(backup, copy)
                await copy.append(stamped(sequel, position, SystemSources().now(), actor))
            await anyio.to_thread.run_sync(backups.make_whole, draft, None)
            await (_into_postgres(draft, key, place, store) if store else _into_sqlite(draft, key, place))
    return position


async def _copy(source: Store, target: Store) -> int:
    """Content is copied on both sides of the events: `gc` may drop some meanwhile, and `apply` add some."""
    await copy_content(source.content, target.content)
    position = await copy_log(source, target)
    await copy_content(source.content, target.content)
    return position


async def _is_superseded(path: Path, store: Store) -> bool:
    if not path.is_file() or backups.is_in_use(path):
        return False
    if not path.stat().st_size:
        return True
    if backups.key_in(path):
        with suppress(FormatError):
            async with open_store(path, read_only=True) as earlier:
                last = None
                async for event in events_after(earlier, 0):
                    last = event
            return last is None or last in await store.read(last.position - 1, 1)
    return False


async def _checked(source: Path, backup: Store) -> State:
    """Read and fold the whole backup, before anything is changed."""
    state = await fold_until(backup, State(), None)
    if not state.fleet:
        raise InputError(f"{source} holds no fleet")
    return state


def _key_for(source: Path, fleet: str, place: Home) -> bytes:
    carried = backups.key_in(source)
    for key in (carried, place.key_if_sound()):
        if key and fleet_id(key) == fleet:
            return key
    if carried:
        raise FormatError(f"the fleet's key in the backup {source} is damaged")
    raise InputError(f"{source} is a log without its key; put that fleet's fleet.key in {place.path} first")


async def _what_is_readable(location: Path | str) -> tuple[State, bool]:
    """The state of the log that is to be replaced, as far as it is sound, and whether a controller runs on it."""
    state, led = State(), False
    with suppress(InputError, FormatError):
        async with open_store(location, read_only=True) as present:
            led = await present.has_leader()
            for first in await present.read(0, 1):
                fold(state, first)
            async for event in events_after(present, state.position):
                fold(state, event)
    return state, led


def _check_fleets(place: Home, present: State, fleet: str, force: bool) -> None:
    held = place.key_if_sound()
    owners = {f"the home {place.path}": held and fleet_id(held), "the log that is there": present.fleet}
    for what, owner in owners.items():
        if owner and owner != fleet and not force:
            raise InputError(
                f"{what} belongs to another fleet; restore elsewhere, or use --force to set it aside"
            )


def _revocations(backup: State, present: State) -> Iterator[e.Event]:
    """A token that was revoked after the backup stays revoked, and its successor stays good."""
    if present.fleet == backup.fleet:
        for node in backup.nodes:
            for _ in range(backup.generations.get(node, 0), present.generations.get(node, 0)):
                yield e.TokenRotated(node)


async def _into_sqlite(draft: Path, key: bytes, place: Home) -> None:
    async with _alone_with(place.log):
        if place.log.exists() or place.has_other_key(key):
            _shelve_home(place, backups.new_shelf(place.path), key, replacing=True)
        place.create(key)
        backups.install(draft, place.log)


async def _into_postgres(draft: Path, key: bytes, place: Home, url: str) -> None:
    saved, shelf = await _shelve_database(url, place)
    from reconvene.adapters.store.postgres_restore import replace_log

    if place.log.exists():
        # Left in the home, it would go on taking the commands of anyone who forgot to name the store.
        async with _alone_with(place.log):
            await replace_log(url, draft, saved)
            _shelve_home(place, backups.new_shelf(place.path), key)
    else:
        await replace_log(url, draft, saved)
        if place.has_other_key(key):
            _shelve_home(place, shelf or backups.new_shelf(place.path), key)
    place.create(key)


async def _shelve_database(url: str, place: Home) -> tuple[int, Path | None]:
    """Copy the log that the database holds, if any. Returns its last position, and where it went."""
    async with open_store(url, create=True) as old:
        if not await old.read(0, 1):
            return 0, None
        shelf = backups.new_shelf(place.path)
        try:
            saved = await back_up(old, None, shelf / "log.db")
        except FormatError as error:
            shelf.rmdir()
            raise FormatError(f"{error}; it cannot be copied, so restore into an empty database") from error
        log.warning("the log that was in %s is kept in %s", old, shelf)
    return saved, shelf


def _shelve_home(place: Home, shelf: Path, key: bytes, *, replacing: bool = False) -> None:
    backups.shelve(place.log, shelf, replacing=replacing)
    if place.has_other_key(key):
        backups.move(place.key_file, shelf / place.key_file.name)
    log.warning("what was in %s is kept in %s", place.path, shelf)


@asynccontextmanager
async def _alone_with(file: Path) -> AsyncIterator[None]:
    """Keep controllers and commands off a SQLite log, which need not be fit to open."""
    file = file.resolve()
    leader, turn = sqlite_files.Lock(file, "leader"), sqlite_files.Turn(file)
    try:
        if not await leader.acquire(anyio.current_time() + _LEADER_WAIT_SECONDS, _LEADER_WAIT_SECONDS / 20):
            raise RejectedError(_RUNNING)
        await turn.take(TURN_WAIT_SECONDS)
        yield
    finally:
        turn.close()
        leader.close()
