"""A rollout as it goes: a table that is redrawn on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from reconvene.cli.display.status import STATES, attention_lines, headline, tally
from reconvene.cli.display.words import bold, counted, dim, some, span, state, style_of
from reconvene.cli.terminal import Line, Styled, console, is_terminal, plain, rich_text, say
from reconvene.domain.views import StackStatus, TaskState, TaskStatus

if TYPE_CHECKING:
    from rich.console import RenderableType

Progress = Callable[[StackStatus], None]

NAMED_TASKS = 20
"""A step with more tasks is told by its counts."""
COUNTS_EVERY_SECONDS = 2.0
BAR_CELLS = 24
FRAMES_PER_SECOND = 8


@contextmanager
def progress() -> Iterator[Progress]:
    screen = console() if is_terminal() else None
    if screen is None or screen.is_dumb_terminal:
        yield Transcript().update
        return
    from rich.live import Live

    board = Board(fancy=not screen.options.ascii_only)
    with Live(board, console=screen, refresh_per_second=FRAMES_PER_SECOND):
        yield board.update
        board.is_live = False


@contextmanager
def counting(what: str) -> Iterator[Callable[[int, int], None]]:
    """Shows how many of how many are done, on standard error: a bar, or else a line now and then."""
    if not is_terminal(err=True):
        said_at = began = time.monotonic()

        def tell(done: int, total: int) -> None:
            nonlocal said_at
            if done and time.monotonic() >= said_at + COUNTS_EVERY_SECONDS:
                said_at = time.monotonic()
                left = timedelta(seconds=round((said_at - began) * (total - done) / done))
                say(f"{done:,} of {total:,} {what}, about {left} left", err=True)

        yield tell
        return
    from rich import progress as bars

    columns = (
        bars.SpinnerColumn(),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        what,
        bars.TimeRemainingColumn(),
        "left",
    )
    with bars.Progress(*columns, console=console(err=True), transient=True) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class Transcript:
    """Says what has changed since the last status."""

    def __init__(self) -> None:
        self._said: dict[object, str] = {}
        self._counted_at: dict[str, float] = {}

    def update(self, stack: StackStatus) -> None:
        if self._is_new("first look", "") and (
            done := [each for each in stack.tasks if each.state == "done"]
        ):
            self._said |= {(task.step, task.node): _told(task) for task in done}
            say(f"{len(done):,} of {counted(len(stack.tasks), 'task')} done already")
        say(*[line for key, line in self._lines(stack) if self._is_new(key, plain(line))])

    def _is_new(self, key: object, text: str) -> bool:
        before, self._said[key] = self._said.get(key), text
        return before != text

    def _lines(self, stack: StackStatus) -> Iterator[tuple[object, Line]]:
        large = {name for name, step in stack.steps.items() if sum(step.counts.values()) > NAMED_TASKS}
        for task in stack.tasks:
            if task.step not in large and (task.state != "waiting" or task.attention):
                yield (task.step, task.node), _told(task)
        now = time.monotonic()
        for name, step in stack.steps.items():
            ended = stack.state != "converging" or list(step.counts) == ["done"]
            if name in large and (ended or now >= self._counted_at.get(name, 0) + COUNTS_EVERY_SECONDS):
                self._counted_at[name] = now
                yield name, [f"{name}: ", *tally(step.counts)]
        if not stack.is_final:
            yield None, [*headline(stack), f": {stack.reason}" if stack.reason else ""]


def _told(task: TaskStatus) -> str:
    where = f"{task.step} on {task.node}" if task.node else task.step
    purpose = f" ({task.purpose})" if task.purpose != "run" else ""
    return f"{where}{purpose}: {task.state}" + (f": {task.reason}" if task.attention else "")


class Board:
    """A row for each step. Rich's own thread draws it, so `update` swaps in whole values."""

    def __init__(self, *, fancy: bool) -> None:
        self.is_live = True
        self._spinner, self._done, self._bad, self._idle, self._cell = (
            ("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏", "✓", "✗", "·", "━") if fancy else ("|/-\\", "+", "x", ".", "=")
        )
        self._began = time.monotonic()
        self._view: tuple[StackStatus, dict[str, list[str]], list[Line]] | None = None

    def update(self, stack: StackStatus) -> None:
        busy: dict[str, list[str]] = {}
        for task in stack.tasks:
            if task.state == "running" and task.node:
                busy.setdefault(task.step, []).append(task.node)
        self._view = stack, busy, list(attention_lines(stack, 1))

    def __rich__(self) -> "RenderableType":
        from rich.text import Text

        return Text("\n", no_wrap=True, overflow="ellipsis").join(map(rich_text, self.lines()))

    def lines(self) -> Iterator[Line]:
        if self._view is None:
            return
        stack, busy, attention = self._view
        elapsed = time.monotonic() - self._began
        frame = self._spinner[int(elapsed * FRAMES_PER_SECOND) % len(self._spinner)]
        width = max(map(len, stack.steps), default=0)
        for name, step in stack.steps.items():
            nodes = dim(f"  {some(busy[name])}" if name in busy else "")
            mark, bar = self._mark(step.counts, frame), self._bar(step.counts)
            yield ["  ", mark, " ", bold(name.ljust(width)), "  ", *bar, "  ", *tally(step.counts), nodes]
        if self.is_live:
            yield from attention
            yield [bold(stack.name), " ", state(stack.state), dim(f" {span(elapsed)}")]

    def _mark(self, counts: Mapping[TaskState, int], frame: str) -> Styled:
        marks: dict[TaskState, str] = {
            "running": frame,
            "failed": self._bad,
            "held": "!",
            "waiting": self._idle,
        }
        for name, mark in marks.items():
            if counts.get(name):
                return Styled(mark, style_of(name))
        return Styled(self._done, "green")

    def _bar(self, counts: Mapping[TaskState, int]) -> list[Styled]:
        """Every state that occurs gets a cell, so that one failure among thousands shows."""
        present = {name: counts[name] for name in STATES if counts.get(name)} or {"done": 1}
        cells = {name: max(1, BAR_CELLS * count // sum(present.values())) for name, count in present.items()}
        cells[max(cells, key=cells.__getitem__)] += BAR_CELLS - sum(cells.values())
        return [Styled(self._cell * count, style_of(name)) for name, count in cells.items()]
