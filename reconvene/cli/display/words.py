"""Small pieces that every display is made of."""

import re
from collections.abc import Iterator, Sequence

from reconvene.cli.terminal import Line, Styled, plain
from reconvene.domain.summaries import Names
from reconvene.domain.values import without_colours
from reconvene.projections.views.groups import first_of

_STYLES = {
    "green": "converged done active online deleted run",
    "cyan": "converging running",
    "yellow": "blocked paused held degraded cancelled locked leaving unknown undo retake",
    "red": "failed rolled_back offline conflict ahead",
    "dim": "waiting superseded maybe later",
}


def style_of(state: str) -> str:
    return next((style for style, states in _STYLES.items() if state in states.split()), "")


def state(name: str) -> Styled:
    return Styled(name, style_of(name))


def bold(text: str) -> Styled:
    return Styled(text, "bold")


def dim(text: str) -> Styled:
    return Styled(text, "dim")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return listed(first_of(names))


def listed(names: Names) -> str:
    rest = names.count - len(names.first)
    return ", ".join(names.first) + (f" and {rest:,} more" if rest else "")


def on(step: str, nodes: Sequence[str | None]) -> list[str | Styled]:
    placed = [node for node in nodes if node]
    return [bold(step), f" on {some(placed)}" if placed else ""]


def span(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3_600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def remedy(text: str, indent: str = "    ") -> Line:
    return [indent, dim("to go on: "), Styled(text, "cyan")]


def readable(output: str) -> str:
    """A script's output without its colours, and with each redrawn line on a line of its own."""
    return re.sub(r"\r+\n?", "\n", without_colours(output))


def table(rows: Sequence[Sequence[str | Styled]]) -> Iterator[Line]:
    widths = [max(len(plain([cell])) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        line: list[str | Styled] = []
        for cell, width in zip(row, widths, strict=True):
            line += [cell, " " * (width - len(plain([cell])) + 2)]
        while line and not plain(line[-1:]).strip():
            line.pop()
        yield line
