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
# Whatever the server's defaults: a commit waits until standbys have flushed it, and warns if it has not.
_SETTINGS = """
    SELECT pg_postmaster_start_time()::text,
        set_config('lock_timeout', '5s', false), set_config('statement_timeout', '50s', false),
        set_config('client_min_messages', 'warning', false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('synchronous_commit',
            CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
"""
_STANDBY_HINT = "; a commit may be waiting for a synchronous standby"


class Address:
    """Where one store's sessions connect. They keep to one server, since a replica may lack what was written."""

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
        self._wanted = "primary" if "," in host else "any"
        """The kind of server to settle for, unless the user has said. It only ever gets stricter."""
        self.server = ""
        """Tells the server of the newest connection from any other, and from itself before a restart."""

    def connect(self, writes: bool) -> tuple[Connection, str]:
        """A connection, and its `server`."""
        if writes:
            self._wanted = "read-write"
        wanted: dict[str, Any] = {
            "target_session_attrs": os.environ.get("PGTARGETSESSIONATTRS", self._wanted)
        }
        connection = psycopg.connect(autocommit=True, **wanted | self._options)
        try:
            if connection.info.server_version < _OLDEST_SERVER * 10_000:
                raise InputError(f"the store {self.name} must be PostgreSQL {_OLDEST_SERVER} or later")
            [(started, *_)] = connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        if self._wanted == "any" and connection.info.parameter_status("in_hot_standby") == "off":
            self._wanted = "primary"
        self.server = server = str(started)
        return connection, server


class Session:
    """One connection, made when first needed, and the thread that uses it."""

    def __init__(self, address: Address, *, writes: bool = False) -> None:
        self._address, self._writes = address, writes
        self._lane = Lane(address.name, _STANDBY_HINT if writes else "")
        self._server = ""
        self._connection: Connection | None = None
        self._listening = False
        self._notified = False

    async def run(
        self, work: Callable[[Connection], T], *, shield: bool = False, seconds: float = ANSWER_SECONDS
    ) -> T:
        """`work` is repeated on a new connection if the old one turns out to be lost, or read-only."""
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
            if self._connection and self._server == self._address.server:
                try:
                    return work(self._connection)
                except psycopg.Error as error:
                    if not (
                        self._connection.closed or isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
                    ):
                        raise
            self._disconnect()
            self._connection, self._server = self._address.connect(self._writes)
            return work(self._connection)
        except (psycopg.errors.DataCorrupted, psycopg.errors.IndexCorrupted) as error:
            raise DamageError(str(error)) from None
        except psycopg.Error as error:
            cause = " ".join((error.diag.message_primary or str(error)).split())
            if self._writes and isinstance(error, psycopg.errors.LockNotAvailable):
                cause += _STANDBY_HINT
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
