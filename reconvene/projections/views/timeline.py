"""An index of the log as history: what happened when, and where each task's attempts lie.

It keeps positions rather than events, so it stays small beside the log.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.projections.state import State, TaskKey
from reconvene.projections.views.marks import headline, mark_kind

BINS = 240
MARKS = 2_000
SPELLS = 500
_OPENING = (e.LogRestored, e.FormatRaised)
"""What a controller may append just before it says that it has started."""


class Mark(Struct, frozen=True):
    """A moment worth pointing at. With no `stack` it concerns them all."""

    position: int
    time: float
    kind: str
    text: str
    stack: str = ""
    revision: int = 0


class Spell(Struct):
    """A time during which a node was offline. `end` is `None` while it lasts."""

    node: str
    start: int
    end: int | None = None


class Span(Struct, frozen=True):
    """A time without `node`, or with none, without a controller. `end` and `ended` are `None` while it lasts."""

    node: str
    start: int
    end: int | None
    began: float
    ended: float | None


class Lane(Struct, frozen=True):
    """For each bin, how many of a step's attempts were open in it."""

    step: str
    open: list[int]


class Chart(Struct, frozen=True):
    """A stack's history. Bin `i` holds the positions above `edges[i]`, up to `edges[i + 1]`."""

    edges: list[int]
    times: list[float]
    lanes: list[Lane]
    offline: list[int]
    spells: list[Span]
    outages: list[Span]
    marks: list[Mark]
    failures: list[Mark]
    """One for each step and bin, at the last failure in it."""
    earlier_marks: int


class _Spans:
    """Stretches of the log, kept so that those which overlap a range can be counted quickly."""

    def __init__(self) -> None:
        self.starts, self.ends, self.failures = array("q"), array("q"), array("q")
        self.failed_nodes: list[str] = []

    def overlapping(self, edges: Sequence[int]) -> list[int]:
        """A stretch no longer holds at the position that ends it."""
        return [
            bisect_right(self.starts, high) - bisect_right(self.ends, low + 1)
            for low, high in pairwise(edges)
        ]

    def failed(self, edges: Sequence[int]) -> Iterator[tuple[int, str, int]]:
        """For each bin with failures, the position and the node of the last, and how many came before it."""
        for low, high in pairwise(bisect_right(self.failures, edge) for edge in edges):
            if high > low:
                yield self.failures[high - 1], self.failed_nodes[high - 1], high - low - 1


class Timeline:
    def __init__(self) -> None:
        self._times = array("d")
        self._marks: list[Mark] = []
        self._steps: defaultdict[str, defaultdict[str, _Spans]] = defaultdict(lambda: defaultdict(_Spans))
        self._attempts: defaultdict[TaskKey, array[int]] = defaultdict(lambda: array("q"))
        self._open: defaultdict[str, dict[str, TaskKey]] = defaultdict(dict)
        self._offline = _Spans()
        self._spells: list[Spell] = []
        self._absent: dict[str, Spell] = {}
        self._outages: list[Span] = []
        self._led_at = 0
        """The position of the last event that a controller appended."""
        self._commit: dict[tuple[int, str, str], tuple[e.Event, int, int]] = {}
        """For each kind of mark in the latest commit: its first event, its index, and how many followed."""

    def note(self, event: e.Event, state: State) -> None:
        """Index the log's next event, which has just been folded into `state`."""
        self._times.append(event.time)
        if isinstance(event, e.AttemptIssued) and event.purpose not in ("probe", "enter", "leave"):
            key = TaskKey(event.stack, event.step, event.slot)
            self._attempts[key].append(event.position)
            self._open[event.node][event.attempt] = key
            self._steps[key.stack][key.step].starts.append(event.position)
        elif isinstance(event, e.AttemptEvent | e.TaskEvent | e.NodeEvent):
            self._note_endings(event, state)
            if isinstance(event, e.NodeEvent):
                self._note_link(event, state)
        self._note_controller(event)
        self._note_mark(event, state)

    def position_at(self, time: float) -> int:
        """The last position that was written before `time`, or 0."""
        return bisect_left(self._times, time)

    def attempts(self, key: TaskKey, at: int) -> list[tuple[int, int | None]]:
        """The positions that opened and closed each of the task's attempts, oldest first, as of `at`."""
        positions = self._attempts.get(key, array("q"))
        known = positions[: bisect_right(positions, at)]
        return [(known[i], known[i + 1] if i + 1 < len(known) else None) for i in range(0, len(known), 2)]

    def spells_of(self, node: str) -> list[Spell]:
        return [spell for spell in self._spells if spell.node == node]

    def chart(self, stack: str, since: int = 0, last_active: float | None = None) -> Chart:
        """From position `since` to the end. Where marks or spans are too many, the latest are given.

        `last_active` says that no controller answers now, and when one was last known to; 0 if only the log knows.
        """
        end = len(self._times)
        start = max(0, min(since, end) - 1)
        bins = min(BINS, end - start)
        edges = [start + (end - start) * i // max(bins, 1) for i in range(bins + 1)]
        steps: dict[str, _Spans] = self._steps.get(stack, {})
        lanes = [Lane(step, spans.overlapping(edges)) for step, spans in steps.items()]
        failures = [
            Mark(position, self._time(position), "failure", _failure(step, node, others), stack)
            for step, spans in steps.items()
            for position, node, others in spans.failed(edges)
        ]
        spells = [each for each in self._spells if each.end is None or each.end > start + 1][-SPELLS:]
        outages = [each for each in self._outages if each.end and each.end > start][-SPELLS:]
        marks = [mark for mark in self._marks if mark.stack in ("", stack) and mark.position > start]
        return Chart(
            edges,
            [self._time(position) for position in edges[1:]],
            [lane for lane in lanes if any(lane.open)],
            self._offline.overlapping(edges),
            [
                Span(
                    each.node, each.start, each.end, self._time(each.start), each.end and self._time(each.end)
                )
                for each in spells
            ],
            outages if last_active is None else [*outages, self._outage(last_active)],
            marks[-MARKS:],
            sorted(failures, key=lambda mark: mark.position),
            max(0, len(marks) - MARKS),
        )

    def _time(self, position: int) -> float:
        return self._times[position - 1]

    def _outage(self, last_active: float, end: e.Event | None = None) -> Span:
        """It begins at the last sign of the controller's life, in the log or beside it."""
        led_at = self._led_at or 1
        began = min(max(self._time(led_at), last_active), end.time if end else inf)
        span = Span("", max(led_at, self.position_at(began)), None, began, None)
        return replace(span, end=end.position, ended=end.time) if end else span

    def _note_controller(self, event: e.Event) -> None:
        if isinstance(event, e.ControllerStarted):
            if self._led_at:
                self._outages.append(self._outage(event.last_active, event))
            self._led_at = event.position
        elif self._led_at and event.actor == e.CONTROLLER and not isinstance(event, _OPENING):
            self._led_at = event.position

    def _note_mark(self, event: e.Event, state: State) -> None:
        """A command that locks a thousand nodes has one mark."""
        if not (text := headline(event, state)):
            return
        stack, revision = getattr(event, "stack", ""), getattr(event, "revision", 0)
        key = (event.cause, event.kind, stack)
        if key in self._commit and event.actor != e.CONTROLLER:
            first, index, others = self._commit[key]
            self._commit[key] = (first, index, others + 1)
            told = headline(first, state, others + 1)
            self._marks[index] = replace(self._marks[index], position=event.position, text=told)
            return
        self._commit = {each: kept for each, kept in self._commit.items() if each[0] == event.cause}
        self._commit[key] = (event, len(self._marks), 0)
        self._marks.append(Mark(event.position, event.time, mark_kind(event, state), text, stack, revision))

    def _note_endings(self, event: e.AttemptEvent | e.TaskEvent | e.NodeEvent, state: State) -> None:
        """Only the fold knows all that closes an attempt, so the state is asked which are still open."""
        attempts, still_open = self._open.get(event.node, {}), state.attempts.get(event.node, ())
        for attempt in [each for each in attempts if each not in still_open]:
            key = attempts.pop(attempt)
            self._attempts[key].append(event.position)
            spans = self._steps[key.stack][key.step]
            spans.ends.append(event.position)
            if isinstance(event, e.AttemptClosed) and event.result.outcome in ("failed", "interrupted"):
                spans.failures.append(event.position)
                spans.failed_nodes.append(event.node)

    def _note_link(self, event: e.NodeEvent, state: State) -> None:
        offline = event.node in state.presence and state.presence[event.node].link == "offline"
        if offline and event.node not in self._absent:
            self._absent[event.node] = spell = Spell(event.node, event.position)
            self._spells.append(spell)
            self._offline.starts.append(event.position)
        elif not offline and event.node in self._absent:
            self._absent.pop(event.node).end = event.position
            self._offline.ends.append(event.position)


def _failure(step: str, node: str, others: int) -> str:
    return f"Step {step} failed on {node}" + (f", and {others:,} time(s) just before" if others else "")
