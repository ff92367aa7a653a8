"""Part of invariant 3: nothing starts on a machine outside its window."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from reconvene.domain import events as e
from reconvene.domain.spec import Window
from reconvene.domain.values import unpack
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label
from reconvene.replay.invariants.files import setting

SLACK_SECONDS = 1.0
"""For the write that records a start."""

_VARIABLE = re.compile(r"\$\{\{\s*(node\.)?vars\.(\w+)\s*\}\}")


class WindowWatch:
    """An attempt starts when its machine first records that, provided that it goes on to act."""

    def __init__(
        self, past: Chronicle, fail: Fail, elapsed: Callable[[], float], wall: Callable[[], float]
    ) -> None:
        self._past, self._fail, self._elapsed, self._wall = past, fail, elapsed, wall
        self._bound: dict[str, tuple[Window, str, float]] = {}
        """For each attempt its window, its time zone, and what the clock was ahead of the elapsed time."""
        self._started: dict[str, tuple[float, float]] = {}

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        past = self._past
        if not isinstance(event, e.AttemptIssued) or event.purpose not in ("run", "undo", "stop", "release"):
            return
        if past.hurried & {event.stack, event.borrower.partition("/")[0]} or past.is_visiting(event):
            return
        revision = past.revisions[event.stack]
        if revision.deleted and not past.visits.get(event.node) and not past.services(event):
            revision = past.defined.get((event.stack, event.step), revision)
        if (step := revision.steps.get(event.step)) and (window := setting(revision, step, "window")):
            own, shared = past.nodes[event.node].vars, unpack(revision.vars, past.values)
            zone = _VARIABLE.sub(
                lambda found: str((own if found[1] else shared).get(found[2], "${{")), window.timezone
            )
            if "${{" not in zone:
                self._bound[event.attempt] = (window, zone, event.time - self._elapsed())

    def written(self, records: Mapping[str, bytes | None]) -> None:
        """A machine has written these to its journal."""
        for name, record in records.items() if self._bound else ():
            attempt = name.rpartition("/")[2]
            if attempt in self._bound and record and b'"phase":"started"' in record:
                # No machine can allow for a clock that is set while its order is on the way.
                self._started.setdefault(attempt, (self._wall(), self._elapsed() + self._bound[attempt][2]))

    def acts(self, issued: e.AttemptIssued) -> None:
        if issued.attempt in self._started:
            window, zone, _ = self._bound[issued.attempt]
            times = self._started[issued.attempt]
            if not any(_is_inside(window, zone, time) for time in times):
                when = datetime.fromtimestamp(times[0], ZoneInfo(zone))
                self._fail(3, f"{label(issued)} started at {when:%a %H:%M:%S} {zone}, outside its window")


def _is_inside(window: Window, zone: str, time: float) -> bool:
    earliest = time - window.duration - SLACK_SECONDS
    starts = CronSim(window.cron, datetime.fromtimestamp(earliest - 1, ZoneInfo(zone)))
    return any(
        start.timestamp() > earliest for start in takewhile(lambda each: each.timestamp() <= time, starts)
    )
