"""Host patterns: `web[01:20].example.com:2222`."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from string import ascii_letters

from reconvene.adapters.documents.scalars import quoted
from reconvene.domain.errors import InputError
from reconvene.domain.limits import NAME_BYTES, NODES

_WITH_PORT = re.compile(
    r"(?:\[(?P<inside>(?:[^\[\]]|\[[^\]]*\])+)\]|(?P<name>(?:[^:\[\]]|\[[^\]]*\])+)):(\d{1,5})"
)
_NUMBERS = re.compile(r"([0-9]{0,18}):([0-9]{1,18})(?::([0-9]{1,18}))?")
_LETTERS = re.compile(r"([a-zA-Z]):([a-zA-Z])(?::([0-9]{1,18}))?")


def expand(pattern: str) -> tuple[Iterator[str], int | None]:
    """The names that a pattern stands for, and its port."""
    if not 0 < len(pattern) <= NAME_BYTES:
        raise InputError(f"a host's name has from 1 to {NAME_BYTES} characters, unlike {quoted(pattern)}")
    port = None
    if match := _WITH_PORT.fullmatch(pattern):
        pattern, port = match["inside"] or match["name"], int(match[3])
    pieces: list[Sequence[str]] = []
    for index, piece in enumerate(re.split(r"\[([^\[\]]*)\]", pattern)):
        if "[" in piece or "]" in piece:
            raise InputError(f"the brackets in {pattern!r} do not pair up")
        pieces.append(_range(piece) if index % 2 else [piece])
        if prod(map(len, pieces)) > NODES:
            raise InputError(f"{pattern!r} names more hosts than the limit of {NODES:,}")
    return map("".join, product(*pieces)), port


def _range(text: str) -> Sequence[str]:
    """The values of a range, cut off just past the limit on hosts."""
    if not (match := _NUMBERS.fullmatch(text) or _LETTERS.fullmatch(text)):
        raise InputError(f"[{text}] is not a range such as [1:9], [01:20], [a:f] or [0:20:2]")
    first, last, stride = match[1] or "0", match[2], int(match[3] or 1)
    if stride == 0:
        raise InputError(f"the range [{text}] has a stride of zero")
    values: Sequence[str]
    if first.isalpha():
        values = ascii_letters[ascii_letters.index(first) : ascii_letters.index(last) + 1 : stride]
    else:
        width = len(first) if first.startswith("0") else 1
        if width > 1 and len(last) != width:
            raise InputError(f"both ends of the padded range [{text}] need the same number of digits")
        values = [
            str(number).zfill(width) for number in range(int(first), int(last) + 1, stride)[: NODES + 1]
        ]
    if not values:
        raise InputError(f"the range [{text}] ends before it begins")
    return values
