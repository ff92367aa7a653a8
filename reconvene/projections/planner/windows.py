"""Which windows a move must keep to, and whether they are open at the time of the log's last event."""

from collections.abc import Iterable, Sequence

from reconvene.domain.errors import InputError
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.schedules import Phase, Schedule
from reconvene.projections.state import NodeRecord


def schedule_on(step: PlannedStep, node: NodeRecord) -> Schedule | Reason | None:
    if step.window is None or step.record.ignores_windows:
        return None
    try:
        return step.window.on(node)
    except InputError as error:
        return reason("no_timezone", error=error.cause)


def windows_of(steps: Sequence[PlannedStep], node: NodeRecord) -> tuple[Schedule | Reason, ...]:
    """Those of a visit's steps, of which the first begins it. A step that is gone yields to those that stay."""
    if steps[0].record.ignores_windows:
        return ()
    staying = [step for step in steps if not step.retired] or steps
    return tuple(dict.fromkeys(filter(None, (schedule_on(step, node) for step in staying))))


class Windows:
    """Holds for one pass, and remembers what it has been asked: no other window bears on any verdict."""

    def __init__(self, time: float) -> None:
        self._time = time
        self.asked: dict[Schedule, Phase] = {}

    def closed(self, windows: Iterable[Schedule | Reason]) -> Reason | None:
        """Of several, the one that opens last."""
        shut = []
        for each in windows:
            if isinstance(each, Reason):
                return each
            if not (phase := self._phase(each)).is_open:
                shut.append((phase.until, each))
        if not shut:
            return None
        opens, schedule = max(shut)
        return reason("window", opens=schedule.in_words(opens))

    def closing(self, windows: Iterable[Schedule | Reason]) -> float:
        """When the first of these open ones closes, or 0 if there is none."""
        return min((self._phase(each).until for each in windows if isinstance(each, Schedule)), default=0.0)

    def have_moved(self, now: float) -> bool:
        """Whether any answer would be different at `now`."""
        return any(schedule.phase(now) != phase for schedule, phase in self.asked.items())

    def _phase(self, schedule: Schedule) -> Phase:
        if schedule not in self.asked:
            self.asked[schedule] = schedule.phase(self._time)
        return self.asked[schedule]
