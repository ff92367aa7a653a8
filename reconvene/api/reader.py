"""The questions that a fleet answers at once, without being changed."""

import time
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec.structs import replace

from reconvene.api.moments import Moment, moment
from reconvene.domain import events as e
from reconvene.domain import views
from reconvene.domain.errors import (
    FormatError,
    HistoryChangedError,
    InputError,
    unknown,
)
from reconvene.domain.messages import Arrival
from reconvene.domain.summaries import FleetSummary
from reconvene.projections.planner.survey import Cache, Survey, survey
from reconvene.projections.selectors import select
from reconvene.projections.state import State
from reconvene.projections.views.arrivals import explanation_with, status_with
from reconvene.projections.views.present import survey_now
from reconvene.projections.views.status import node_status, stack_status
from reconvene.projections.views.summary import fleet_summary
from reconvene.projections.views.why import explanations
from reconvene.reconciler import revisions
from reconvene.reconciler.commands.lookup import node_named, stack_named, steps_named
from reconvene.reconciler.content import problems_in
from reconvene.reconciler.history import position_before, state_at, verify
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import ARRIVALS, LAST_SEEN, LOSS, OUTLINE, SUMMARY, Loss, last_seen_in
from reconvene.reconciler.ports import Store
from reconvene.reconciler.shortcuts.keeping import UnsureError, encoded, is_large, leave
from reconvene.reconciler.shortcuts.outline import outline_note
from reconvene.reconciler.shortcuts.summary import Noted, noted_summary

LOSS_SHOWN_SECONDS = 24 * 3600


class Reader:
    """A query answers from the log as it is now."""

    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._loss = ledger.loss
        """The last that a call has met. The ledger may have found a later one for the dashboard."""

    @property
    def _cache(self) -> Cache:
        return self._ledger.cache

    async def status(self, stack: str | None = None, *, at: Moment | None = None) -> views.FleetStatus:
        """Every stack, or one, and every node: now, or as of `at`, a log position or a time."""
        arrivals, seen = (await self._arrivals(), await self._last_seen()) if at is None else ([], {})
        controller, silent = await self._leader() if at is None else (None, None)
        state, surveyed = await self._survey_at(at)
        if stack is not None:
            stack_named(state, stack)
        stacks = {
            name: stack_status(state, each) for name, each in surveyed.stacks.items() if stack in (None, name)
        }
        if arrivals:
            stacks = {name: status_with(each, arrivals) for name, each in stacks.items()}
        nodes = {name: node_status(state, name, seen) for name in sorted(state.nodes)}
        loss = await self._loss_in_words() if at is None else None
        return views.FleetStatus(state.position, stacks, nodes, controller, silent, loss)

    async def summary(self, stack: str | None = None, *, at: Moment | None = None) -> FleetSummary:
        """`status` in counts and a few names, which is quick in a fleet of any size.

        While a large fleet's attempts are running, it may be a few seconds behind on them. It misses no command.
        """
        if at is None:
            controller, silent = await self._leader()
            found = await self._summary_now(bool(controller and not silent))
            found = replace(
                found, controller=controller, controller_silent=silent, loss=await self._loss_in_words()
            )
        else:
            found = fleet_summary(*await self._survey_at(at), [])
        if stack is None:
            return found
        if stack not in found.stacks:
            raise unknown("stack", stack, found.stacks)
        return replace(found, stacks={stack: found.stacks[stack]})

    async def history(self, stack: str) -> list[views.Revision]:
        """Every revision of the stack, oldest first."""
        state, surveyed = survey_now(await self._state(), self._cache, time.time())
        stack_named(state, stack)
        return await revisions.history(self._store, state, stack, surveyed.stacks[stack].state)

    async def diff(self, stack: str, old: int, new: int) -> views.Diff:
        """The variables, steps and files that differ between two revisions."""
        return await revisions.diff(self._store, await self._state(), stack, old, new)

    async def has_controller(self) -> bool:
        return await self._store.has_leader()

    async def controller_silence(self) -> float | None:
        """For how many seconds the leading controller has not answered, or `None` if all is well or none leads."""
        return await self._store.leader_silence()

    async def nodes(self, selector: str | None = None) -> dict[str, views.NodeStatus]:
        seen, state = await self._last_seen(), await self._state()
        names = sorted(state.nodes) if selector is None else select(state, selector)
        return {name: node_status(state, name, seen) for name in names}

    async def why(self, stack: str, step: str | None = None, node: str | None = None) -> views.Why:
        """Why each task waits, down to the root cause, or what made it run."""
        controller, silent = await self._leader()
        arrivals = await self._arrivals()
        state, surveyed = survey_now(await self._state(), self._cache, time.time())
        record = stack_named(state, stack)
        steps = None if step is None else steps_named(state, stack, step)
        if node is not None:
            node_named(state, node)
        told = tuple(
            explanation_with(each, stack, state, arrivals)
            for each in explanations(state, surveyed, stack, steps, node)
        )
        rejected = [
            views.Refused(event.position, event.kind, event.step, event.attempt, event.reason)
            for position in record.rejected
            for event in await self._store.read(position - 1, 1)
            if isinstance(event, e.Rejection) and (steps is None or event.step in steps)
        ]
        return views.Why(stack, surveyed.stacks[stack].state, told, tuple(rejected), controller, silent)

    async def verify(self) -> views.Verification:
        """Read the whole log and its content, and compare the live state and verdicts with a fresh fold."""
        found = await verify(self._store, self._ledger)
        if found.problems:
            return found
        try:
            problems = await problems_in(self._store.content, self._ledger.refresh)
        except FormatError as error:
            problems = [str(error)]
        return views.Verification(found.events, tuple(problems))

    async def _summary_now(self, is_led: bool) -> FleetSummary:
        with suppress(UnsureError):
            found = await noted_summary(self._ledger, self._store, time.time, is_led)
            self._loss = self._ledger.loss
            return found
        arrivals = await self._arrivals()
        state, surveyed = await self._survey_at(None)
        noted = Noted.of(state, surveyed, arrivals, self._ledger.state.time)
        if is_large(state) and not await self._store.read(noted.summary.position, 1):
            await leave(self._store, state, SUMMARY, lambda _: encoded(noted))  # no note can be newer
            await leave(self._store, self._ledger.state, OUTLINE, outline_note)
        return noted.summary

    async def _survey_at(self, at: Moment | None) -> tuple[State, Survey]:
        if at is None:
            return survey_now(await self._state(), self._cache, time.time())
        state = await state_at(self._store, await self._position(at))
        if not state.position and isinstance(when := moment(at), datetime):
            raise InputError(f"the log begins after {when.isoformat(timespec='seconds')}")
        return state, survey(state)

    async def _leader(self) -> tuple[bool, float | None]:
        return await self._store.has_leader(), await self._store.leader_silence()

    async def _loss_in_words(self) -> str | None:
        noted = await self._store.get_note(LOSS)
        return _describe(self._loss, msgspec.json.decode(noted, type=Loss) if noted else None)

    async def _position(self, at: Moment) -> int:
        if isinstance(when := moment(at), int):
            return when
        latest = when.timestamp()
        return await position_before(self._store, await self._state(), lambda time: time > latest)

    async def _state(self) -> State:
        state, self._loss = await self._ledger.refresh(), self._ledger.loss
        return state

    def _require_history(self, loss: Loss | None) -> None:
        self._loss = self._ledger.loss
        self._ledger.require_history(loss)

    async def _arrivals(self) -> list[Arrival]:
        note = await self._store.get_note(ARRIVALS)
        return msgspec.json.decode(note, type=list[Arrival]) if note else []

    async def _last_seen(self) -> dict[str, float]:
        return last_seen_in(await self._store.get_note(LAST_SEEN))


def _describe(*losses: Loss | None) -> str | None:
    latest = max(filter(None, losses), key=lambda loss: loss.time, default=None)
    if latest is None or time.time() >= latest.time + LOSS_SHOWN_SECONDS:
        return None
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(latest.time))
    return f"at {when}, {HistoryChangedError.at(latest.position)}"
