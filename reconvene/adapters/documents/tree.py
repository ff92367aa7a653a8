"""A YAML or JSON document as a tree that keeps each scalar's text and each part's line.

An alias is the very object that it names, so a tree is small however far it would expand. What it
would expand to is counted while it is built, which lets everything else walk it without a guard.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from reconvene.domain.errors import InputError
from reconvene.domain.limits import FILE_BYTES, MIB, NESTING_LEVELS, YAML_VALUES

EXPANDED_BYTES = 4 * FILE_BYTES
"""Text that aliases, attached files or inherited inventory variables may multiply up to."""
KEY_CHARS = 1024
"""YAML's own limit on an ordinary key, held for JSON too."""

TOO_DEEP = f"nested deeper than the limit of {NESTING_LEVELS} levels"
LONG_KEY = f"a key is longer than the limit of {KEY_CHARS} characters"
NULLS = frozenset(("", "~", "null", "Null", "NULL"))


class Scalar(Struct, frozen=True, gc=False):
    line: int
    text: str
    plain: bool
    """Written without quotes, so it may mean something other than text."""


class Sequence(Struct, frozen=True, gc=False):
    line: int
    items: list["Item"]


class Table(Struct, frozen=True, gc=False):
    line: int
    items: dict[str, "Item"]
    lines: dict[str, int]
    """The line of each key."""


Item = Scalar | Sequence | Table


def is_null(item: Item) -> bool:
    return isinstance(item, Scalar) and item.plain and item.text in NULLS


def to_data(item: Item, meaning: Callable[[str], Any]) -> Any:
    """Ordinary lists and dicts, with `meaning` applied to each unquoted scalar."""
    if isinstance(item, Scalar):
        return meaning(item.text) if item.plain else item.text
    if isinstance(item, Sequence):
        return [to_data(each, meaning) for each in item.items]
    return {key: to_data(each, meaning) for key, each in item.items.items()}


class _Open(Struct, gc=False):
    """A list or mapping whose end has not come yet."""

    line: int
    is_table: bool
    anchor: str | None
    values_before: int
    chars_before: int
    items: list[Item] = []
    height: int = 0


class _Anchored(Struct, frozen=True):
    item: Item
    values: int
    chars: int
    height: int


class Builder:
    """Makes a tree from a parser's events. Its errors name a line, and the caller adds the file."""

    def __init__(self) -> None:
        self._top = _Open(1, False, None, 0, 0)
        self._outer: list[_Open] = []
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._chars = 0

    def scalar(self, line: int, text: str, plain: bool, anchor: str | None = None) -> None:
        item = Scalar(line, text, plain)
        self._count(1, len(text), line)
        if anchor is not None:
            self._anchors[anchor] = _Anchored(item, 1, len(text), 0)
        self._top.items.append(item)

    def alias(self, line: int, name: str) -> None:
        if name not in self._anchors:
            if any(each.anchor == name for each in (*self._outer, self._top)):
                raise InputError(f"the alias *{name} is inside the value that it names", line=line)
            raise InputError(
                f"the alias *{name} has no anchor &{name} above it; quote text that begins with *", line=line
            )
        target = self._anchors[name]
        self._count(target.values, target.chars, line)
        self._reach(target.height, line)
        self._top.height = max(self._top.height, target.height)
        item = target.item
        self._top.items.append(Scalar(line, item.text, item.plain) if isinstance(item, Scalar) else item)

    def open(self, line: int, is_table: bool, anchor: str | None = None) -> None:
        self._reach(1, line)
        if anchor is not None:
            self._anchors.pop(anchor, None)
        self._outer.append(self._top)
        self._top = _Open(line, is_table, anchor, self._values, self._chars)
        self._count(1, 0, line)

    def close(self) -> None:
        done, self._top = self._top, self._outer.pop()
        item = _table(done.line, done.items) if done.is_table else Sequence(done.line, done.items)
        if done.anchor is not None:
            values, chars = self._values - done.values_before, self._chars - done.chars_before
            self._anchors[done.anchor] = _Anchored(item, values, chars, done.height + 1)
        self._top.height = max(self._top.height, done.height + 1)
        self._top.items.append(item)

    def root(self) -> Item:
        documents = [item for item in self._top.items if not is_null(item)]
        if len(documents) > 1:
            raise InputError("a second YAML document starts here; a file holds one", line=documents[1].line)
        return documents[0] if documents else Scalar(1, "", True)

    def _count(self, values: int, chars: int, line: int) -> None:
        self._values += values
        self._chars += chars
        if self._values > YAML_VALUES:
            raise InputError(f"more than the limit of {YAML_VALUES:,} values, counting aliases", line=line)
        if self._chars > EXPANDED_BYTES:
            raise InputError(f"aliases expand past the limit of {EXPANDED_BYTES // MIB} MiB", line=line)

    def _reach(self, height: int, line: int) -> None:
        if len(self._outer) + height > NESTING_LEVELS:
            raise InputError(TOO_DEEP, line=line)


def _table(line: int, flat: list[Item]) -> Table:
    items: dict[str, Item] = {}
    lines: dict[str, int] = {}
    merges = False
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        if not isinstance(key, Scalar):
            raise InputError(
                "a key must be text; quote a value that begins with {{, and write expressions as ${{ ... }}",
                line=key.line,
            )
        if len(key.text) > KEY_CHARS:
            raise InputError(LONG_KEY, line=key.line)
        if key.text in items:
            hint = "; to merge several, write <<: [*a, *b]" if key.text == "<<" else ""
            raise InputError(
                f"the key {key.text!r} is repeated: on line {lines[key.text]} and on line {key.line}{hint}",
                line=key.line,
            )
        items[key.text] = value
        lines[key.text] = key.line
        merges = merges or (key.text == "<<" and key.plain)
    return _merged(Table(line, items, lines)) if merges else Table(line, items, lines)


def _merged(table: Table) -> Table:
    """Resolve `<<`: a mapping's own keys win, and then those of the earliest source."""
    line, named = table.lines.pop("<<"), table.items.pop("<<")
    merged = Table(table.line, {}, {})
    for source in (*reversed(named.items if isinstance(named, Sequence) else [named]), table):
        if not isinstance(source, Table):
            raise InputError("<< merges a mapping, or a list of mappings", line=line)
        merged.items.update(source.items)
        merged.lines.update(source.lines)
    return merged
