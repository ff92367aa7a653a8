"""Pays for a regular expression before `re`, which cannot be interrupted, runs it.

The search is acted out over the parsed pattern, in the order that `re` takes, with a charge for each step.
"""

import re
from collections.abc import Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from reconvene.projections.render.metering import spend

_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")


class Search:
    def __init__(self, pattern: re.Pattern[str], text: str) -> None:
        self._tree, self._text = _parser.parse(pattern.pattern, pattern.flags), text
        self._leaves: dict[int, re.Pattern[str]] = {}
        self._groups: dict[int, str] = {}

    def pay(self, *, anchored: bool, every: bool) -> None:
        start = 0
        while start <= (0 if anchored else len(self._text)):
            ends = self._sequence(self._tree.data, start)
            end = next((end for end in ends if end > start or not every), None)
            if end is not None and not every:
                return
            start = start + 1 if end is None else end

    def _sequence(self, items: Any, start: int) -> Iterator[int]:
        """Each place where a match of `items` from `start` can end."""
        choices: list[Iterator[int]] = [iter([start])]
        while choices:
            spend(1)
            if (at := next(choices[-1], None)) is None:
                choices.pop()
            elif len(choices) > len(items):
                yield at
            else:
                choices.append(self._item(items[len(choices) - 1], at))

    def _item(self, item: Any, at: int) -> Iterator[int]:
        kind, detail = str(item[0]), item[1]
        if kind in (*_ONE_CHARACTER, "AT"):
            if match := self._leaf(item).match(self._text, at):
                yield match.end()
        elif kind == "BRANCH":
            for branch in detail[1]:
                yield from self._sequence(branch, at)
        elif kind == "SUBPATTERN" and not (detail[1] or detail[2]):
            for end in self._sequence(detail[3], at):
                self._groups[detail[0]] = self._text[at:end]
                yield end
        elif kind in ("MAX_REPEAT", "MIN_REPEAT"):
            yield from self._repeat(*detail, at=at, greedy=kind == "MAX_REPEAT")
        elif kind in ("ASSERT", "ASSERT_NOT"):
            start = at if detail[0] > 0 else at - detail[1].getwidth()[0]
            found = start >= 0 and next(self._sequence(detail[1], start), None) is not None
            yield from [at] * (found == (kind == "ASSERT"))
        elif kind == "GROUPREF":
            if detail in self._groups and self._text.startswith(self._groups[detail], at):
                yield at + len(self._groups[detail])
        else:
            raise ValueError(
                "a pattern may have no atomic, possessive or conditional part, nor flags for a part"
            )

    def _repeat(self, least: int, most: int, body: Any, *, at: int, greedy: bool) -> Iterator[int]:
        turns: list[tuple[int, Iterator[int]]] = [(-1, iter([at]))]
        while turns:
            spend(1)
            start, ends = turns[-1]
            count = len(turns) - 1
            if (end := next(ends, None)) is None:
                turns.pop()
                yield from [start] * (greedy and count > least)
                continue
            if not greedy and count >= least:
                yield end
            goes_on = count < most and (end != start or count < least)
            turns.append((end, self._sequence(body, end) if goes_on else iter(())))

    def _leaf(self, item: Any) -> re.Pattern[str]:
        if id(item) not in self._leaves:
            spend(16)
            self._leaves[id(item)] = _compiler.compile(_parser.SubPattern(self._tree.state, [item]))
        return self._leaves[id(item)]
