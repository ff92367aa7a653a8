"""An index of the log as history: what happened when, and where each task's attempts lie.

It keeps positions rather than events, so it stays small beside the log.
"""

from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from reconvene.domain import events as e
from reconvene.projections.state import State, TaskKey

BINS = 240
MARKS = 200
SPELLS = 50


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


class Lane(Struct, frozen=True):
    """For each bin, how many of a step's attempts were open in it, and how many failed in it."""

    step: str
    open: list[int]
    failed: list[int]


class Chart(Struct, frozen=True):
    """A stack's history. Bin `i` holds the positions above `edges[i]`, up to `edges[i + 1]`."""

    edges: list[int]
    times: list[float]
    lanes: list[Lane]
    offline: list[int]
    spells: list[Spell]
    marks: list[Mark]


class _Spans:
    """Stretches of the log, kept so that those which overlap a range can be counted quickly."""

    def __init__(self) -> None:
        self.starts, self.ends, self.failures = array("q"), array("q"), array("q")

    def overlapping(self, edges: Sequence[int]) -> list[int]:
        """A stretch no longer holds at the position that ends it."""
        return [
            bisect_right(self.starts, high) - bisect_right(self.ends, low + 1)
            for low, high in pairwise(edges)
        ]

    def failed(self, edges: Sequence[int]) -> list[int]:
        return [
            bisect_right(self.failures, high) - bisect_right(self.failures, low)
            for low, high in pairwise(edges)
        ]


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
        elif text := _headline(event, state):
            stack, revision = getattr(event, "stack", ""), getattr(event, "revision", 0)
            kind = "controller_restarted" if _is_restart(event, state) else event.kind
            self._marks.append(Mark(event.position, event.time, kind, text, stack, revision))

    def attempts(self, key: TaskKey, at: int) -> list[tuple[int, int | None]]:
        """The positions that opened and closed each of the task's attempts, oldest first, as of `at`."""
        positions = self._attempts.get(key, array("q"))
        known = positions[: bisect_right(positions, at)]
        return [(known[i], known[i + 1] if i + 1 < len(known) else None) for i in range(0, len(known), 2)]

    def spells_of(self, node: str) -> list[Spell]:
        return [spell for spell in self._spells if spell.node == node]

    def chart(self, stack: str, since: int = 0) -> Chart:
        """From position `since` to the end. Where marks or spells are too many, the latest are given."""
        end = len(self._times)
        start = max(0, min(since, end) - 1)
        bins = min(BINS, end - start)
        edges = [start + (end - start) * i // max(bins, 1) for i in range(bins + 1)]
        lanes = [
            Lane(step, spans.overlapping(edges), spans.failed(edges))
            for step, spans in self._steps.get(stack, {}).items()
        ]
        return Chart(
            edges,
            [self._times[position - 1] for position in edges[1:]],
            [lane for lane in lanes if any(lane.open)],
            self._offline.overlapping(edges),
            [spell for spell in self._spells if spell.end is None or spell.end > start + 1][-SPELLS:],
            [mark for mark in self._marks if mark.stack in ("", stack) and mark.position > start][-MARKS:],
        )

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

    def _note_link(self, event: e.NodeEvent, state: State) -> None:
        offline = event.node in state.presence and state.presence[event.node].link == "offline"
        if offline and event.node not in self._absent:
            self._absent[event.node] = spell = Spell(event.node, event.position)
            self._spells.append(spell)
            self._offline.starts.append(event.position)
        elif not offline and event.node in self._absent:
            self._absent.pop(event.node).end = event.position
            self._offline.ends.append(event.position)


def _is_restart(event: e.Event, state: State) -> bool:
    return isinstance(event, e.ControllerStarted) and len(state.terms) > 1


def _headline(event: e.Event, state: State) -> str | None:
    match event:
        case e.RevisionApplied(deleted=True):
            return f"Deleted by {event.actor}"
        case e.RevisionApplied(restores=int()):
            return f"Revision {event.revision}: rollback to revision {event.restores} by {event.actor}"
        case e.RevisionApplied():
            limited = "" if event.limit is None else f", limited to {len(event.limit):,} node(s)"
            return f"Revision {event.revision} applied by {event.actor}{limited}"
        case e.RevisionConverged():
            return f"Revision {event.revision} converged"
        case e.ControllerStarted():
            return "Controller restarted" if _is_restart(event, state) else "Controller started"
        case e.LogRestored():
            return "Log restored from a backup"
        case e.StackPaused() | e.StackResumed() | e.StackCancelled() | e.StackRetried():
            return f"{event.kind.removeprefix('stack_').capitalize()} by {event.actor}"
        case e.StepApproved():
            return f"Step {event.step} approved by {event.actor}"
    return None
