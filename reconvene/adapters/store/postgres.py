"""A log in the schema `reconvene` of a PostgreSQL database."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from operator import itemgetter
from typing import Any

import anyio

from reconvene.adapters.store import postgres_content, postgres_locks, postgres_writer
from reconvene.adapters.store.content import Change
from reconvene.adapters.store.postgres_session import Address, Connection, Session
from reconvene.adapters.store.rows import NO_HEAD, DamageError, Row, check_format, note_checksum
from reconvene.domain.errors import InputError

_SELECT = f"{postgres_writer.ROWS} UNION ALL SELECT -1, position::text, NULL FROM reconvene.head"
# One statement, so that a frozen writer keeps no row locked.
_PUT_NOTES = """
    INSERT INTO reconvene.notes SELECT * FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[]) ORDER BY 1
    ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum, data = excluded.data
"""
_GET_NOTE = "SELECT checksum, data FROM reconvene.notes WHERE name = %b"
_TURN_SLACK_SECONDS = 1.0
"""Beyond the wait that the server itself bounds, for when it does not answer at all."""


class Postgres:
    def __init__(self, url: str, read_only: bool) -> None:
        self._address = Address(url)
        self.name = self._address.name
        self._reads = Session(self._address)
        self._writes = Session(self._address, writes=True)
        self._notes = self._reads if read_only else Session(self._address)
        self._content_reads = Session(self._address)
        self._content_writes = Session(self._address, writes=True)
        self._writer = postgres_writer.Writer(self.name)

    async def open(self, create: bool) -> None:
        if not await self._reads.run(postgres_writer.exists):
            if not create:
                raise InputError(f"there is no log in {self.name}")
            await self._reads.run(postgres_writer.create)
        formats = await self._reads.query("SELECT format FROM reconvene.head")
        check_format(self.name, formats[0][0] if formats else None)

    async def close(self) -> None:
        for session in (self._content_writes, self._content_reads, self._writes, self._notes, self._reads):
            await session.close()

    async def head(self) -> int:
        def ask(connection: Connection) -> int:
            self._reads.listen(connection)
            for (position,) in connection.execute("SELECT position FROM reconvene.head"):
                return int(position)
            raise DamageError(NO_HEAD)

        return await self._reads.run(ask)

    def stirs(self) -> bool:
        return self._reads.is_notified()

    async def select(self, after: int, until: int) -> tuple[int, Sequence[Row]]:
        rows = sorted(await self._reads.query(_SELECT, (after, until)), key=itemgetter(0))
        if not rows or rows[0][0] != -1:
            raise DamageError(NO_HEAD)
        return int(rows[0][1]), rows[1:]

    async def insert(self, rows: Sequence[Row], stamp: float | None) -> None:
        await self._writes.run(lambda connection: self._writer.insert(connection, rows, stamp), shield=True)

    async def secure(self) -> None:
        await self._writes.run(postgres_writer.secure)

    async def query_content(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        return await self._content_reads.run(lambda c: postgres_content.query(c, statement, values))

    async def change_content(self, changes: Sequence[Change]) -> None:
        await self._content_writes.run(lambda c: postgres_content.commit(c, changes), shield=True)

    async def take_turn(self, seconds: float) -> bool:
        with anyio.move_on_after(seconds + _TURN_SLACK_SECONDS):
            return await self._writes.run(lambda connection: postgres_locks.take_turn(connection, seconds))
        return False

    def end_turn(self) -> None:
        self._writes.unlock()

    def lead(self) -> AbstractAsyncContextManager[object]:
        return postgres_locks.leading(self._address)

    async def has_leader(self) -> bool:
        return await postgres_locks.has_leader(self._reads)

    async def leader_silence(self) -> float | None:
        """The server takes the lock from a frozen holder."""
        return None

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        def put(connection: Connection) -> None:
            names, data = [name.encode() for name in notes], list(notes.values())
            connection.execute(_PUT_NOTES, (names, list(map(note_checksum, data)), data))

        if notes:
            await self._notes.run(put)

    async def get_note(self, name: str) -> bytes | None:
        def get(connection: Connection) -> list[Any]:
            if connection.info.parameter_status("in_hot_standby") == "on":  # notes are not replicated
                return []
            return connection.execute(_GET_NOTE, (name.encode(),), binary=True).fetchall()

        try:
            rows = await self._notes.run(get)
        except DamageError:
            return None
        return next((data for checksum, data in rows if checksum == note_checksum(data)), None)
