"""The summary as a note, and when it may stand for the present."""

from collections import Counter
from collections.abc import Callable, Sequence
from math import inf

import anyio
from msgspec import Struct, json

from reconvene.domain import events as e
from reconvene.domain.messages import Arrival
from reconvene.domain.summaries import FleetSummary
from reconvene.projections.planner.survey import Survey
from reconvene.projections.schedules import Schedule
from reconvene.projections.state import State
from reconvene.projections.views.summary import fleet_summary
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import ARRIVALS, SUMMARY
from reconvene.reconciler.ports import Store
from reconvene.reconciler.shortcuts.keeping import UnsureError, find, since

LOOKS, LOOK_SECONDS = 20, 0.05
"""A running controller is given this long to replace a note that will not do."""

_PROGRESS = (e.AttemptIssued, e.AttemptClosed, e.ValueStored, e.RetryDue, e.ServiceChanged)


class Noted(Struct):
    summary: FleetSummary
    time: float
    """Of the event at the summary's position."""
    fleet: str
    windows: list[tuple[Schedule, bool, float | None]]
    """Those that bear on it, each with its phase. `None` is never."""
    arrivals: list[Arrival]
    moving: dict[str, int]
    """For each stack that is under way, how many of its open attempts surely keep it so."""
    lags: tuple[float, float] = (0.0, 0.0)
    """From when until when it may be behind. Only a controller, which will replace it, says so."""

    @classmethod
    def of(cls, state: State, surveyed: Survey, arrivals: list[Arrival], time: float) -> "Noted":
        summary = fleet_summary(state, surveyed, arrivals)
        windows = [
            (schedule, is_open, None if until == inf else until)
            for schedule, (is_open, until) in surveyed.windows.asked.items()
        ]
        attended = Counter(
            each.issued.stack
            for each in state.open_attempts()
            if not each.note and state.presence[each.issued.node].link == "online"
        )
        moving = {
            name: attended[name]
            for name, stack in summary.stacks.items()
            if stack.state in ("converging", "paused", "cancelled")
        }
        return cls(summary, time, state.fleet, windows, arrivals, moving)

    def has_windows_of(self, now: float) -> bool:
        return all(
            schedule.phase(now) == (is_open, inf if until is None else until)
            for schedule, is_open, until in self.windows
        )

    def lacks_only_progress(self, events: Sequence[e.Event]) -> bool:
        """Whether these are the controller's own steps in rollouts that still go on.

        So a stack whose end `wait` has told is never shown as before it.
        """
        moving: dict[str, int] = {}
        for event in events:
            if event.actor != e.CONTROLLER or not isinstance(event, _PROGRESS):
                return False
            if not isinstance(event, e.ValueStored):
                if event.stack not in self.moving:
                    return False
                change = isinstance(event, e.AttemptIssued) - isinstance(event, e.AttemptClosed)
                moving[event.stack] = moving.get(event.stack, self.moving[event.stack]) + change
        return all(count > 0 for count in moving.values())


async def noted_summary(ledger: Ledger, store: Store, now: Callable[[], float], is_led: bool) -> FleetSummary:
    """Unless a controller leads and answers, only a note that lacks nothing will do."""
    noted = await find(ledger, store, SUMMARY, Noted)
    events = list(await since(store, noted.summary.position, noted.time))
    head = noted.summary.position + len(events)
    note = await store.get_note(ARRIVALS)
    arrivals = json.decode(note, type=list[Arrival]) if note else []
    for _ in range(LOOKS):
        is_exact = noted.summary.position >= head and noted.arrivals == arrivals
        may_lag = is_led and noted.lags[0] <= now() <= noted.lags[1]
        if (is_exact or (may_lag and noted.lacks_only_progress(events))) and noted.has_windows_of(now()):
            ledger.glimpse(noted.summary.position, noted.time, noted.fleet)
            return noted.summary
        if not is_led or ledger.state.position:  # a state that is at hand is quicker than waiting
            break
        await anyio.sleep(LOOK_SECONDS)
        if (newer := await find(ledger, store, SUMMARY, Noted)) != noted:
            noted, events = newer, []
        last = (events[-1].position, events[-1].time) if events else (noted.summary.position, noted.time)
        events += await since(store, *last)
    raise UnsureError
