"""Reads the log as history: a range of it, the state at a position, and whether all of it holds together."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from reconvene.domain.errors import FormatError, InputError
from reconvene.domain.events import Event
from reconvene.domain.views import Verification
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import survey
from reconvene.projections.state import STRETCH_EVENTS, State
from reconvene.reconciler.ledger import PAGE_EVENTS, Ledger
from reconvene.reconciler.ports import Store


async def events_after(
    store: Store, after: int, until: int | None = None, stamp: float | None = None, *, lenient: bool = False
) -> AsyncGenerator[Event]:
    """All of one history, which `stamp` names as it does for the store."""
    while (limit := PAGE_EVENTS if until is None else min(PAGE_EVENTS, until - after)) > 0:
        page = await store.read(after, limit, stamp, lenient=lenient)
        for event in page:
            yield event
        if len(page) < limit:
            return
        after, stamp = after + limit, page[-1].time


async def fold_until(store: Store, state: State, position: int | None) -> State:
    async for event in events_after(store, state.position, position, state.time):
        fold(state, event)
    return state


async def state_at(store: Store, position: int) -> State:
    if position < 0:
        raise InputError("a position cannot be negative")
    if (state := await fold_until(store, State(), position)).position < position:
        raise InputError(f"the log ends at position {state.position}, before {position}")
    return state


async def position_before(store: Store, state: State, is_late: Callable[[float], bool]) -> int:
    """The position just before the first event whose time is late, or else the last one."""
    end = state.position
    stretch = next((number for number, (_, latest) in state.times.items() if is_late(latest)), None)
    if stretch is not None:
        async with aclosing(events_after(store, stretch * STRETCH_EVENTS, end)) as events:
            async for event in events:
                if is_late(event.time):
                    return event.position - 1
    return end


def position_beyond(state: State, time: float) -> int:
    """A position after which no event so far is as early as `time`."""
    early = (number for number, (earliest, _) in state.times.items() if earliest <= time)
    return min(state.position, (max(early, default=-1) + 1) * STRETCH_EVENTS)


async def verify(store: Store, ledger: Ledger) -> Verification:
    fresh = State()
    try:
        live = await ledger.refresh()
        verdicts, live = survey(live, ledger.cache).verdicts(), live.copy()
        await fold_until(store, fresh, live.position)
    except FormatError as error:
        return Verification(fresh.position, (str(error),))
    problems = [
        f"the live state's `{name}` differs from a fresh fold of the log"
        for name in State.__struct_fields__
        if getattr(live, name) != getattr(fresh, name)
    ]
    if not problems and verdicts != survey(fresh).verdicts():
        problems.append("the live verdicts differ from those of a fresh fold of the log")
    return Verification(fresh.position, tuple(problems))
