"""Keeps a state in the store's notes, so that a process need not fold the whole log.

The state's long dicts, its *tables*, are cut into pieces, each in a numbered note. The *head* has the rest, and
names each piece with its digest. New pieces go into notes that the stored head does not name, and the head goes
last, so a snapshot stays whole until the next one is. It is only a cache: one that is not whole is passed over.
"""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from itertools import count
from operator import is_
from typing import Any, NamedTuple, get_args

import anyio
import msgspec

from reconvene.domain.columns import Column, ColumnReader, field_types, to_column
from reconvene.domain.version import VERSION
from reconvene.projections.state import State, Task
from reconvene.reconciler.ports import Store

SNAPSHOT = "snapshot"
PIECE_ROWS = 4_000
"""The most that is encoded or decoded in one turn of the event loop."""
TABLE_ROWS = 32
"""A shorter dict stays in the head."""
READINGS = 3
"""Of a snapshot that is replaced while it is being read."""


class Piece(msgspec.Struct, frozen=True, array_like=True):
    table: str
    rows: int
    number: int
    digest: str

    @property
    def note(self) -> str:
        return f"{SNAPSHOT}/{self.number}"


class Head(msgspec.Struct):
    state: State
    pieces: list[Piece]


class _Rows(NamedTuple):
    keys: list[Any]
    values: list[Any]

    def are(self, other: "_Rows") -> bool:
        """The fold replaces records, so one that is the same object has not changed."""
        return self.keys == other.keys and all(map(is_, self.values, other.values))


class SnapshotWriter:
    """Remembers the rows of its last snapshot, and encodes only the pieces in which one has changed."""

    def __init__(self, store: Store, piece_rows: int = PIECE_ROWS, table_rows: int = TABLE_ROWS) -> None:
        self._store, self._piece_rows, self._table_rows = store, piece_rows, table_rows
        self._written: dict[tuple[str, int], tuple[_Rows, Piece]] = {}

    async def write(self, state: State) -> None:
        """Store the state as it is now. It may be folded onwards meanwhile."""
        head = Head(state.copy(), [])
        stored = _head_in(await self._store.get_note(SNAPSHOT))
        named = set(stored.pieces if stored else ())
        taken = {piece.number for piece in named}
        free = (number for number in count() if number not in taken)
        earlier, self._written = self._written, {}
        for name, table, _ in _tables(head.state):
            for index, rows in enumerate(self._cut(table)):
                before, piece = earlier.pop((name, index), (rows, None))
                if not (piece and piece in named and rows.are(before) and await _intact(self._store, piece)):
                    note = msgspec.json.encode([to_column(each) for each in rows])
                    piece = Piece(name, len(rows.keys), next(free), _digest(note))
                    await self._store.put_notes({piece.note: note})
                self._written[name, index] = (rows, piece)
                head.pieces.append(piece)
        await self._store.put_notes({SNAPSHOT: _header() + msgspec.json.encode(head)})

    def _cut(self, table: dict[Any, Any]) -> Iterator[_Rows]:
        """Take the rows out of a table that is long enough."""
        if len(table) >= self._table_rows:
            keys, values, size = list(table), list(table.values()), self._piece_rows
            table.clear()
            yield from (
                _Rows(keys[at : at + size], values[at : at + size]) for at in range(0, len(keys), size)
            )


async def read_snapshot(store: Store) -> State | None:
    """The stored state, unless that is damaged, or of another release or history."""
    passed_over = None
    for _ in range(READINGS):
        note = await store.get_note(SNAPSHOT)
        if note == passed_over or not (head := _head_in(note)):
            break
        if [event.time for event in await store.read(head.state.position - 1, 1)] != [head.state.time]:
            break
        if all(notes := [await _intact(store, piece) for piece in head.pieces]):
            return await _filled(head, notes)
        passed_over = note
    return None


async def _intact(store: Store, piece: Piece) -> bytes:
    """The piece's note, or nothing if that is lost or holds something else."""
    note = await store.get_note(piece.note) or b""
    return note if _digest(note) == piece.digest else b""


async def _filled(head: Head, notes: list[bytes]) -> State:
    tables = {name: (table, kinds) for name, table, kinds in _tables(head.state)}
    reader = ColumnReader()
    for piece, note in zip(head.pieces, notes, strict=True):
        table, kinds = tables[piece.table]
        columns = zip(msgspec.json.decode(note, type=list[Column]), kinds, strict=True)
        keys, values = (reader.read(column, kind, piece.rows) for column, kind in columns)
        table.update(zip(keys, values, strict=True))
        await anyio.lowlevel.checkpoint()
    return head.state


def _tables(state: State) -> Iterator[tuple[str, dict[Any, Any], tuple[Any, ...]]]:
    """Each dict that may be cut, with its name and the types of its keys and values."""
    for name, kind in field_types(State).items():
        if isinstance(table := getattr(state, name), dict) and name not in ("stacks", "execs"):
            yield name, table, get_args(kind)
    for name, stack in state.stacks.items():
        yield f"listed/{name}", stack.listed, (str, None)
        for step, tasks in stack.tasks.items():
            yield f"tasks/{name}/{step}", tasks, (str, Task)


def _head_in(note: bytes | None) -> Head | None:
    if not (note and note.startswith(_header())):
        return None
    try:
        return msgspec.json.decode(memoryview(note)[len(_header()) :], type=Head)
    except msgspec.DecodeError:
        return None


def _digest(note: bytes) -> str:
    return sha256(note).hexdigest()[:32]


def _header() -> bytes:
    return snapshot_header(tuple[Head, Column])


@cache
def snapshot_header(shape: type) -> bytes:
    """Differs with the release, and with the name, type or default of any field within `shape`."""
    return f"{VERSION}/{sha256(msgspec.json.encode(msgspec.json.schema(shape))).hexdigest()[:16]}\n".encode()
