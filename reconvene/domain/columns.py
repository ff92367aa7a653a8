"""A list of values as columns: what its records have in common is written once, and shared once it is read."""

from collections import deque
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from types import NoneType
from typing import Any

from msgspec import Raw, Struct, json, structs

from reconvene.domain.spec import Value


class Column(Struct, array_like=True):
    """Values are told apart by their JSON, since `==` takes 1 for true and overlooks the order of keys."""

    values: Raw
    """A list of the distinct values. Of records, it has only the first."""
    picks: list[int] | None = None
    """Each row's place in `values`, unless that is its own number."""
    fields: "dict[str, Column] | None" = None
    """For records, a column for each field in which they differ."""


def to_column(rows: Sequence[Any]) -> Column:
    kinds = set(map(type, rows)) - {NoneType}
    if len(kinds) == 1 and issubclass(kind := kinds.pop(), Value):
        records = [row for row in rows if row is not None]
        cells = zip(kind.__struct_fields__, zip(*map(structs.astuple, records), strict=True), strict=True)
        return Column(
            Raw(json.encode([records[0], *[None] * (len(records) < len(rows))])),
            [int(row is None) for row in rows] if len(records) < len(rows) else None,
            {name: to_column(each) for name, each in cells if _differ(each)},
        )
    texts = list(map(json.encode, rows))
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    picks = list(map(places.__getitem__, texts)) if len(places) < len(rows) else None
    return Column(Raw(b"[%b]" % b",".join(places)), picks)


def _differ(cells: tuple[Any, ...]) -> bool:
    return cells[0] != cells[-1] or json.encode(cells) != json.encode(cells[:1] * len(cells))


class ColumnReader:
    """Equal strings become one object, in all the columns that it reads."""

    def __init__(self) -> None:
        self._strings: dict[str, str] = {}
        self._lists: dict[bytes, list[str]] = {}
        """Many columns are the same list of names, or of ids."""

    def read(self, column: Column, kind: Any, rows: int) -> list[Any]:
        values = self._texts(bytes(column.values)) if kind is str else _decoder(kind).decode(column.values)
        if column.fields is None:
            return values if column.picks is None else list(map(values.__getitem__, column.picks))
        record: Any = type(values[0])
        count = rows if column.picks is None else column.picks.count(0)
        records = list(map(record.__copy__, repeat(values[0], count)))
        for name, field in column.fields.items():
            cells = self.read(field, field_types(record)[name], count)
            deque(map(structs.force_setattr, records, repeat(name), cells), 0)  # nobody has seen them yet
        if column.picks is None:
            return records
        taken = iter(records)
        return [None if pick else next(taken) for pick in column.picks]

    def _texts(self, encoded: bytes) -> list[Any]:
        if encoded not in self._lists:
            texts = _decoder(str).decode(encoded)
            self._lists[encoded] = list(map(self._strings.setdefault, texts, texts))
        return self._lists[encoded]


@cache
def _decoder(kind: Any) -> json.Decoder[Any]:
    return json.Decoder(list[kind])


@cache
def field_types(record: Any) -> dict[str, Any]:
    return {field.name: field.type for field in structs.fields(record)}
