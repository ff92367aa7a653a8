"""What a revision changed, as lines to read."""

from collections.abc import Iterator
from difflib import unified_diff

import msgspec
from msgspec import Struct

from reconvene.domain.views import Diff, Difference

PIECES = 100
LINES = 300


class Piece(Struct, frozen=True):
    """Each of `lines` begins as in a unified diff."""

    name: str
    change: str
    lines: list[str]
    more: int


class Changes(Struct, frozen=True):
    pieces: list[Piece]
    more: int


def changes(diff: Diff) -> Changes:
    named = [
        *((f"vars.{name}", each) for name, each in diff.vars.items()),
        *((f"steps.{name}", each) for name, each in diff.steps.items()),
        *diff.settings.items(),
    ]
    pieces = [_piece(name, each.change, lines) for name, each in named if (lines := _compared(each))]
    pieces += [_piece(each.path, f"file of step {each.step}", each.diff.splitlines()) for each in diff.files]
    return Changes(pieces[:PIECES], len(pieces[PIECES:]))


def _piece(name: str, change: str, lines: list[str]) -> Piece:
    if len(lines) > 2 and lines[0].startswith("--- ") and lines[1].startswith("+++ "):
        lines = lines[3:]
    return Piece(name, change, lines[:LINES], len(lines[LINES:]))


def _compared(each: Difference) -> list[str]:
    old = [] if each.change == "added" else list(_written(each.old))
    new = [] if each.change == "removed" else list(_written(each.new))
    return list(unified_diff(old, new, lineterm=""))


def _written(value: object) -> Iterator[str]:
    """Much as YAML has it, so that a script keeps its lines."""
    if isinstance(value, dict) and value:
        for key, each in value.items():
            lines = list(_written(each))
            if len(lines) == 1 and not (each and isinstance(each, dict | list | tuple)):
                yield f"{key}: {lines[0]}"
            else:
                yield f"{key}:"
                yield from (f"  {line}" for line in lines)
    elif isinstance(value, list | tuple) and value:
        for each in value:
            yield from (f"{'  ' if index else '- '}{line}" for index, line in enumerate(_written(each)))
    elif isinstance(value, str) and "\n" in value:
        yield from value.removesuffix("\n").split("\n")
    else:
        yield msgspec.json.encode(value).decode()
