"""The fleet as it is now, for a reader. The planner's clock is the log's, which stands still without a controller."""

from reconvene.projections.planner.survey import Cache, Survey, survey
from reconvene.projections.state import State


def survey_now(state: State, cache: Cache, now: float) -> tuple[State, Survey]:
    """If a window has opened or closed since the last event, a copy of the state is surveyed at `now`."""
    surveyed = survey(state, cache)
    if now <= state.time or not surveyed.windows.have_moved(now):
        return state, surveyed

    def later() -> tuple[State, Survey]:
        copied = state.copy()
        copied.time = now
        return copied, survey(copied)

    phases = [schedule.phase(now) for schedule in surveyed.windows.asked]
    return cache.remember("the present", (surveyed, phases), later)
