"""The turn and the leader's lock, as advisory locks. The server ends the session of a frozen holder."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import psycopg

from reconvene.adapters.store.postgres_session import Address, Connection, Session
from reconvene.domain.errors import DeposedError, StoreError
from reconvene.reconciler.setbacks import Setbacks

SPACE = int.from_bytes(b"rcnv")
CREATION, TURN, LEADER = 1, 2, 3

TURN_IDLE_SECONDS = 3.0
LEADER_IDLE_SECONDS = 8.0
_KEEP_ALIVE_SECONDS = 1.0
_STANDBY_POLL_SECONDS = 0.25

_LEADERS = f"""
    SELECT pid FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND classid = {SPACE} AND objid = {LEADER} AND objsubid = 2
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def _milliseconds(seconds: float) -> str:
    return str(max(1, round(seconds * 1000)))  # to the server, 0 means no limit


def take_turn(connection: Connection, seconds: float) -> bool:
    try:
        connection.execute(
            f"SELECT set_config('lock_timeout', %s, true), pg_advisory_lock({SPACE}, {TURN}),"
            " set_config('idle_session_timeout', %s, false)",
            (_milliseconds(seconds), _milliseconds(TURN_IDLE_SECONDS)),
        )
    except psycopg.errors.LockNotAvailable:
        return False
    return True


async def has_leader(session: Session) -> bool:
    return bool(await session.query(_LEADERS))


class _Claim:
    def __init__(self) -> None:
        self._holder: int | None = None
        """The server process through which the lock was last held."""

    def renew(self, connection: Connection) -> bool | None:
        """Take the lock or keep it alive. `None` means that it is not known to be anyone else's."""
        [(taken, process, _)] = connection.execute(
            f"SELECT pg_try_advisory_lock({SPACE}, {LEADER}), pg_backend_pid(),"
            " set_config('idle_session_timeout', %s, false)",
            (_milliseconds(LEADER_IDLE_SECONDS),),
        )
        if taken:
            self._holder = process
            return True
        # The server may not yet have noticed that the connection which held the lock is gone.
        if self._holder and all(pid == self._holder for (pid,) in connection.execute(_LEADERS)):
            return None
        return False


@asynccontextmanager
async def leading(address: Address) -> AsyncIterator[None]:
    session = Session(address, writes=True)
    claim, setbacks = _Claim(), Setbacks("claiming the controller's lock")
    failure: BaseException | None = None

    async def renew() -> bool | None:
        try:
            held = await session.run(claim.renew)
        except StoreError as error:
            setbacks.note(error)
            return None
        setbacks.clear()
        return held

    async def keep(scope: anyio.CancelScope) -> None:
        nonlocal failure
        while (held := await renew()) is not False:
            await anyio.sleep(_KEEP_ALIVE_SECONDS if held else _STANDBY_POLL_SECONDS)
        failure = DeposedError(f"another controller has taken over the log {address.name}")
        scope.cancel()

    try:
        while not await renew():
            await anyio.sleep(_STANDBY_POLL_SECONDS)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(keep, tasks.cancel_scope)
            try:
                yield
            except anyio.get_cancelled_exc_class():
                raise
            except BaseException as error:  # raised below, so that the task group does not wrap it
                failure = error
            tasks.cancel_scope.cancel()
        if failure:
            raise failure
    finally:
        session.unlock()
        await session.close()
