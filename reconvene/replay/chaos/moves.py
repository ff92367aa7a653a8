"""The moves of one chaos run, kept so that it can be made again with some of them left out."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable
from random import Random
from typing import Any

Dice = dict[Hashable, tuple[Any, ...]]
"""The state of chance at each choice of a run."""


class Moves:
    """With `dice` from an earlier run, each choice falls as it did there, and only the `kept` moves are made."""

    def __init__(self, dice: Dice | None = None, kept: Collection[Hashable] = ()) -> None:
        self.dice: Dice = dice or {}
        self.made: list[Hashable] = []
        self._again, self._kept = dice is not None, kept
        self._passed: Counter[Hashable] = Counter()

    def choose(self, chance: Random, name: Hashable) -> None:
        """A choice follows."""
        if not self._again:
            self.dice[name] = chance.getstate()
        elif name in self.dice:
            chance.setstate(self.dice[name])

    def makes(self, chance: Random, name: Hashable) -> bool:
        self.choose(chance, name)
        if made := not self._again or name in self._kept:
            self.made.append(name)
        return made

    def strikes(self, chance: Random, point: Hashable, drawn: Callable[[], bool]) -> bool:
        """Whether a fault falls on this passing of the point."""
        self._passed[point] += 1
        name = (point, self._passed[point])
        return (name in self._kept if self._again else drawn()) and self.makes(chance, name)


def fewest(moves: list[Hashable], breaks: Callable[[list[Hashable]], bool]) -> None:
    """Try ever fewer of the moves, first by halves, until no single one can go."""
    size = len(moves)
    while size:
        before, at = len(moves), 0
        while at < len(moves):
            if breaks(rest := moves[:at] + moves[at + size :]):
                moves = rest
            else:
                at += size
        size = size // 2 or int(0 < len(moves) < before)
