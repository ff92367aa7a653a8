"""A text that is mostly the same on many nodes is kept as a splice: its own words, and ranges of other values.

A splice is stored under the reference of the whole text, so fingerprints and agents know nothing of it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

SPLICE_MARK = "\0\0splice"
"""Begins a splice. JSON follows: a list of texts, and of `[reference, start, end]`."""

Item = str | tuple[str, int, int]

_items = msgspec.json.Decoder(list[Item]).decode


class Piece(NamedTuple):
    """A range of a text, not copied out of it."""

    text: str
    start: int
    end: int

    @classmethod
    def of(cls, text: str) -> "Piece":
        return cls(text, 0, len(text))

    def read(self) -> str:
        return self.text[self.start : self.end]


def splice(items: list[Item]) -> str:
    return SPLICE_MARK + msgspec.json.encode(items).decode()


def is_splice(value: str) -> bool:
    return value.startswith(SPLICE_MARK)


def parts_in(value: str) -> list[str]:
    """The references that a splice has ranges of."""
    return [each[0] for each in _items(value.removeprefix(SPLICE_MARK)) if not isinstance(each, str)]


def text_of(ref: str, values: Mapping[str, str]) -> str:
    if not is_splice(value := values[ref]):
        return value
    items = _items(value.removeprefix(SPLICE_MARK))
    return "".join(each if isinstance(each, str) else values[each[0]][each[1] : each[2]] for each in items)


def unheld(values: Mapping[str, str], held: Mapping[str, str]) -> dict[str, str]:
    """Those of `values` that are to be put in `held`. A whole text stays, since a splice may have ranges of it."""
    return {
        ref: value
        for ref, value in values.items()
        if ref not in held or (is_splice(held[ref]) and held[ref] != value)
    }
