"""A log in the schema `reconvene` of a PostgreSQL database."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from operator import itemgetter

import anyio

from reconvene.adapters.store import postgres_locks, postgres_writer
from reconvene.adapters.store.postgres_session import Address, Connection, Session
from reconvene.adapters.store.rows import DamageError, Row, check_format, note_checksum, replaced
from reconvene.domain.errors import InputError

_SELECT = f"{postgres_writer.ROWS} UNION ALL SELECT -1, position::text, oidsend(tableoid) FROM reconvene.head"
# One statement, so that a frozen writer keeps no row locked.
_PUT_NOTES = """
    INSERT INTO reconvene.notes SELECT * FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[]) ORDER BY 1
    ON CONFLICT (name) DO UPDATE SET checksum = excluded.checksum, data = excluded.data
"""
_NO_HEAD = "the record of where it ends is missing"
_TURN_SLACK_SECONDS = 1.0
"""Beyond the wait that the server itself bounds, for when it does not answer at all."""


class Postgres:
    def __init__(self, url: str, read_only: bool) -> None:
        self._address = Address(url)
        self.name = self._address.name
        self._reads = Session(self._address)
        self._writes = Session(self._address)
        self._notes = self._reads if read_only else Session(self._address)
        self._writer = postgres_writer.Writer()
        self._table = b""
        """Tells this log from one that a restore puts in its place."""

    async def open(self, create: bool) -> None:
        if not await self._reads.run(postgres_writer.exists):
            if not create:
                raise InputError(f"there is no log in {self.name}")
            await self._reads.run(postgres_writer.create)
        formats = await self._reads.query("SELECT format, oidsend(tableoid) FROM reconvene.head")
        check_format(self.name, formats[0][0] if formats else None)
        self._table = formats[0][1]

    async def close(self) -> None:
        for session in (self._writes, self._notes, self._reads):
            await session.close()

    async def head(self) -> int:
        def ask(connection: Connection) -> int:
            self._reads.listen(connection)
            for position, table in connection.execute(
                "SELECT position, oidsend(tableoid) FROM reconvene.head"
            ):
                self._check_table(table)
                return int(position)
            raise DamageError(_NO_HEAD)

        return await self._reads.run(ask)

    def stirs(self) -> bool:
        return self._reads.is_notified()

    async def select(self, after: int, until: int) -> tuple[int, Sequence[Row]]:
        rows = sorted(await self._reads.query(_SELECT, (after, until)), key=itemgetter(0))
        if not rows or rows[0][0] != -1:
            raise DamageError(_NO_HEAD)
        self._check_table(rows[0][2])
        return int(rows[0][1]), rows[1:]

    def _check_table(self, table: bytes) -> None:
        if table != self._table:
            raise replaced(self.name)

    async def insert(self, rows: Sequence[Row]) -> None:
        await self._writes.run(lambda connection: self._writer.insert(connection, rows), shield=True)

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

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        def put(connection: Connection) -> None:
            names, data = [name.encode() for name in notes], list(notes.values())
            connection.execute(_PUT_NOTES, (names, list(map(note_checksum, data)), data))

        if notes:
            await self._notes.run(put)

    async def get_note(self, name: str) -> bytes | None:
        statement = "SELECT checksum, data FROM reconvene.notes WHERE name = %b"
        try:
            rows = await self._notes.query(statement, (name.encode(),))
        except DamageError:
            return None
        return next((data for checksum, data in rows if checksum == note_checksum(data)), None)
