"""Connections to PostgreSQL that mend themselves. No error from here holds a password."""

import os
import re
import select
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from reconvene.adapters.store.lane import ANSWER_SECONDS, Lane
from reconvene.adapters.store.rows import DamageError
from reconvene.domain.errors import InputError, StoreError

T = TypeVar("T")
Connection = psycopg.Connection[Any]

CHANNEL = "reconvene"
"""Notified of every append."""

_OLDEST_SERVER = 14
"""The first with `idle_session_timeout`."""
_CLOSE_SECONDS = 2.0
_DEFAULTS = {
    "fallback_application_name": "reconvene",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
}
_CONNECT_SECONDS = "5"
_SETTINGS = """
    SELECT set_config('lock_timeout', '5s', false), set_config('statement_timeout', '50s', false),
        CASE WHEN current_setting('synchronous_commit') = 'off'
            THEN set_config('synchronous_commit', 'on', false) END
"""


class Address:
    def __init__(self, url: str) -> None:
        # libpq's complaints quote the URL, and it takes the rest of a badly escaped password for the host.
        try:
            options: dict[str, Any] | None = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            options = None
        user, host, port, database = ((options or {}).get(k, "") for k in ("user", "host", "port", "dbname"))
        if options is None or "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise InputError(
                "the store's URL is malformed or has an unknown option; "
                "in a password, write @ as %40, / as %2F and % as %25"
            )
        self.name = f"postgresql://{user and user + '@'}{host}{port and ':' + port}/{database}"
        timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)
        self._options: dict[str, Any] = {**_DEFAULTS, "connect_timeout": timeout, **options}

    def connect(self) -> Connection:
        connection = psycopg.connect(autocommit=True, **self._options)
        try:
            if connection.info.server_version < _OLDEST_SERVER * 10_000:
                raise InputError(f"the store {self.name} must be PostgreSQL {_OLDEST_SERVER} or later")
            connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection


class Session:
    """One connection, made when first needed, and the thread that uses it."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._lane = Lane(address.name)
        self._connection: Connection | None = None
        self._listening = False
        self._notified = False

    async def run(
        self, work: Callable[[Connection], T], *, shield: bool = False, seconds: float = ANSWER_SECONDS
    ) -> T:
        """`work` is repeated on a new connection if the old one turns out to be lost."""
        return await self._lane.run(lambda: self._run(work), shield=shield, seconds=seconds)

    async def query(self, statement: str, parameters: Sequence[object] | None = None) -> list[Any]:
        return await self.run(lambda c: c.execute(statement, parameters, binary=True).fetchall())

    def listen(self, connection: Connection) -> None:
        """For use within `run`: have `is_notified` tell of the appends from now on."""
        self._notified = False
        if not self._listening:
            self._listening = True
            connection.add_notify_handler(self._note_notification)
            with suppress(psycopg.errors.ReadOnlySqlTransaction):  # a replica can only be polled
                connection.execute(f"LISTEN {CHANNEL}")

    def is_notified(self) -> bool:
        connection = self._connection
        if self._notified or not self._listening or connection is None:
            return True
        unread = select.poll()
        try:
            unread.register(connection.fileno(), select.POLLIN)
        except psycopg.Error:
            return True
        return bool(unread.poll(0))

    def _note_notification(self, _: psycopg.Notify) -> None:
        self._notified = True

    def unlock(self) -> None:
        """Give up every advisory lock, once the calls made so far have ended."""
        self._lane.post(self._unlock)

    async def close(self) -> None:
        await self._lane.close(self._disconnect, _CLOSE_SECONDS)

    def _run(self, work: Callable[[Connection], T]) -> T:
        try:
            if self._connection:
                try:
                    return work(self._connection)
                except psycopg.Error:
                    if not self._connection.closed:
                        raise
                    self._disconnect()
            self._connection = self._address.connect()
            return work(self._connection)
        except (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted) as error:
            raise DamageError(str(error)) from None
        except psycopg.Error as error:
            cause = " ".join((error.diag.message_primary or str(error)).split())
            raise StoreError(f"cannot use the log {self._address.name}: {cause}") from None

    def _unlock(self) -> None:
        if self._connection:
            with suppress(psycopg.Error):
                self._connection.execute(
                    "SELECT pg_advisory_unlock_all(), set_config('idle_session_timeout', '0', false)"
                )
                return
            self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        self._listening = False
        if connection:
            connection.close()
