"""Large text is stored and sent once, by hash.

Packing replaces each long string in a value with a reference: `@sha256:` and the hash of its UTF-8.
A string that merely looks like a reference is replaced too, so no text is ever mistaken for one.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import astuple, fields, replace

from reconvene.domain.limits import INLINE_CHARS
from reconvene.domain.splices import is_splice, splice, text_of, unheld

T = TypeVar("T")
Text = TypeVar("Text", str, tuple[str, ...])
PREFIX = "@sha256:"
_REFERENCE = re.compile(rf'"({PREFIX}[0-9a-f]{{64}})"(?!:)(?<!\\".{{73}})')

_fields = cache(fields)
_canonical = msgspec.json.Encoder(order="deterministic")


def canonical(value: object) -> bytes:
    """JSON that is equal for equal values, if they are `terse`."""
    return _canonical.encode(value)


def terse(value: T) -> T:
    """An equal value whose JSON spells out no default. msgspec omits only the default object itself."""
    if isinstance(value, msgspec.Struct):
        given = {
            field.name: field.default if each == field.default else terse(each)
            for field, each in zip(_fields(type(value)), astuple(value), strict=True)
            if each is not field.default
        }
        return replace(value, **given)
    if isinstance(value, dict):
        return cast(T, {key: terse(each) for key, each in value.items()})
    if isinstance(value, tuple):
        return cast(T, tuple(terse(each) for each in value))
    return value


def digest(value: object, length: int = 32) -> str:
    return sha256(canonical(value)).hexdigest()[:length]


@lru_cache(maxsize=16)
def reference(text: str) -> str:
    return PREFIX + sha256(text.encode()).hexdigest()


@lru_cache(maxsize=1024)
def _first_seen(value: Hashable) -> Hashable:
    return value


def shared(value: Text) -> Text:
    """An equal value, and the same object as of late. What all nodes have in common is thus held once."""
    return cast(Text, _first_seen(value))


def map_text(value: T, change: Callable[[str], str]) -> T:
    """`value` with `change` applied to every string in it, other than keys."""

    def visit(item: Any) -> Any:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, msgspec.Struct):
            changed = {
                name: new
                for name, old in zip(item.__struct_fields__, astuple(item), strict=True)
                if (old or old == "") and (new := visit(old)) != old
            }
            return replace(item, **changed)
        if isinstance(item, dict):
            return {key: visit(each) for key, each in item.items()}
        if isinstance(item, tuple | list):
            return type(item)(map(visit, item))
        return item

    return cast(T, visit(value))


class Packed(NamedTuple):
    ref: str
    values: dict[str, str]


def pack(value: T, into: dict[str, str], stand_ins: Mapping[str, Packed] = {}) -> T:
    """Replace long strings and `stand_ins` with references, and put what those refer to in `into`."""

    def shorten(text: str) -> str:
        if packed := stand_ins.get(text):
            into.update(unheld(packed.values, into))
            return packed.ref
        if len(text) <= INLINE_CHARS and not text.startswith(PREFIX):
            return text
        into[ref := reference(text)] = splice([text]) if is_splice(text) else text
        return ref

    json = msgspec.json.encode(value)
    if not _may_hold_long_text(json):
        _, *marked = json.decode().split(f'"{PREFIX}')
        refs = [PREFIX + each.partition('"')[0] for each in marked]
        if all(ref in stand_ins and shorten(ref) == ref for ref in refs):
            return value
    return map_text(value, shorten)


def _may_hold_long_text(json: bytes) -> bool:
    """Each string lies within one stretch between quotes, once those that may be escaped are hidden."""
    return len(json) > INLINE_CHARS and max(map(len, json.replace(b'\\"', b"..").split(b'"'))) > INLINE_CHARS


def unpack(value: T, values: Mapping[str, str]) -> T:
    if PREFIX.encode() not in msgspec.json.encode(value):
        return value
    return map_text(value, lambda text: text_of(text, values) if text.startswith(PREFIX) else text)


def references(value: object) -> list[str]:
    """The references in a packed value."""
    return references_in(msgspec.json.encode(value).decode())


def references_in(json: str) -> list[str]:
    """The references in a packed value's JSON. A quote inside a string is escaped, and a key ends in `:`."""
    return _REFERENCE.findall(json)


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", text)


def overlap(text: str, piece: str) -> int:
    """The length of the longest end of `text` with which `piece` begins."""
    at = text.find(piece[:1], max(0, len(text) - len(piece)))
    while at >= 0 and not piece.startswith(text[at:]):
        at = text.find(piece[:1], at + 1)
    return len(text) - at if at >= 0 else 0
