"""What a benchmark gives, and how its work is checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


class WrongResultError(Exception):
    """A run did not do its work correctly, so its time means nothing."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise WrongResultError(otherwise)


@dataclass(frozen=True)
class Figure:
    """The median of `samples`, and the target that it is held to, if any."""

    name: str
    samples: Sequence[float]
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self) -> float:
        return median(self.samples)

    @property
    def is_missed(self) -> bool:
        low = self.at_least is not None and self.value < self.at_least
        return low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        line = f"  {self.name:<58} {_short(self.value):>9} {self.unit:<10}"
        if len(self.samples) > 1:
            line += f" ({_short(min(self.samples))} to {_short(max(self.samples))})"
        for words, bound in (("at least", self.at_least), ("at most", self.at_most)):
            if bound is not None:
                line += f" target {words} {bound:g}: {'MISSED' if self.is_missed else 'met'}"
        return line.rstrip()


def ratio(name: str, top: Figure, bottom: Figure, **target: float) -> Figure:
    return Figure(name, [top.value / bottom.value], "x", **target)


def _short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
