"""Answers the page's questions. It works only while one is being asked."""

import time
from collections.abc import Callable
from typing import TypeVar

import anyio
import msgspec
from msgspec import Struct

from reconvene.adapters.web.archive import Archive
from reconvene.adapters.web.board import Grid, grid, shown_state
from reconvene.adapters.web.changes import Changes, changes
from reconvene.adapters.web.node import NodePage, node_page
from reconvene.adapters.web.overview import Found, Overview, overview, search
from reconvene.adapters.web.rollouts import Rollout
from reconvene.adapters.web.steering import Steering, steering
from reconvene.domain import events as e
from reconvene.domain.errors import HistoryChangedError, InputError
from reconvene.domain.messages import Output
from reconvene.domain.views import Cause, NodeStatus, Revision, StackState
from reconvene.projections.planner.survey import Survey
from reconvene.projections.state import State, TaskKey
from reconvene.projections.views.present import survey_now
from reconvene.projections.views.status import node_status, task_status
from reconvene.projections.views.timeline import Chart
from reconvene.projections.views.why import explanations
from reconvene.reconciler.commands.lookup import node_named, stack_named
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import LAST_SEEN, Loss, last_active, output_note
from reconvene.reconciler.ports import Store
from reconvene.reconciler.revisions import diff, history

PULSE_SECONDS = 1.0
REST_PER_SECOND_OF_WORK = 5
"""However many pages follow a busy fleet, they leave most of a core to the controller."""
ATTEMPTS_SHOWN = 20
ABSENCES_SHOWN = 20
REVISIONS_SHOWN = 25

T = TypeVar("T")


class Pulse(Struct, frozen=True, omit_defaults=True):
    position: int
    controller: bool
    controller_silent: float | None = None
    loss: Loss | None = None
    """The page asks for everything again when this changes."""


class Board(Struct, frozen=True):
    """The fleet at one position, and the event that brought it there."""

    position: int
    time: float
    event: str
    stacks: dict[str, StackState]
    grid: Grid | None


class Attempt(Struct, frozen=True):
    """`seconds` runs to its end, or else to the moment in view."""

    id: str
    node: str
    purpose: str
    revision: int
    because: tuple[str, ...]
    position: int
    time: float
    seconds: float
    outcome: str
    exit_code: int | None = None
    error: str = ""
    output: str = ""


class Detail(Struct):
    """`state` is `None` where the step has no task for the node at that position."""

    position: int
    node: NodeStatus | None
    state: str | None = None
    chain: tuple[Cause, ...] = ()
    remedy: str | None = None
    outputs: dict[str, str] = {}
    attempts: list[Attempt] = []
    earlier_attempts: int = 0


class Absence(Struct, frozen=True):
    """A time during which a node was offline, and the position at which it began."""

    position: int
    began: float
    ended: float | None


class Absences(Struct, frozen=True):
    latest: list[Absence]
    earlier: int


class Revisions(Struct, frozen=True):
    """`listed` has the newest first."""

    latest: int
    listed: list[Revision]
    page: int = REVISIONS_SHOWN


class Viewer:
    def __init__(self, store: Store, ledger: Ledger) -> None:
        self._store, self._ledger = store, ledger
        self._archived = Archive(store), ledger.loss
        self._rested_at = 0.0

    @property
    def _archive(self) -> Archive:
        if self._archived[1] is not self._ledger.loss:
            self.forget()
        return self._archived[0]

    def forget(self) -> None:
        """Drop what is known of the past."""
        self._archived = Archive(self._store), self._ledger.loss

    async def pulse(self, after: int | None) -> Pulse:
        """Wait a little for the log to grow beyond `after`."""
        if after is not None:
            await anyio.sleep_until(self._rested_at)
            with anyio.move_on_after(PULSE_SECONDS):
                await self._store.moved(after)
        leader, silent = await self._store.has_leader(), await self._store.leader_silence()
        return Pulse((await self._ledger.refresh()).position, leader, silent, self._ledger.loss)

    async def board(self, stack: str | None, at: int | None) -> Board:
        """With no `stack`, the first. One that did not exist at that position has no grid."""
        live = await self._ledger.refresh()
        if stack is not None:
            stack_named(live, stack)
        state, surveyed = await self._at(at)
        began = time.thread_time()
        stacks = {name: surveyed.stacks[name].state for name in sorted(surveyed.stacks)}
        chosen = stack or min(stacks, key=lambda name: stacks[name] == "deleted", default=None)
        shown = grid(state, surveyed.stacks[chosen]) if chosen and chosen in stacks else None
        if at is None:
            self._rest_after(began)
        position, moment = state.position, (live if at is None else state).time
        event = (await self._event(position)).summary() if position else ""
        return Board(position, moment, event, stacks, shown)

    async def fleet(self, at: int | None) -> Overview:
        def remembered(state: State, surveyed: Survey) -> Overview:
            return self._ledger.cache.remember("overview", surveyed, lambda: overview(state, surveyed))

        return await self._look(at, remembered if at is None else overview)

    async def search(self, text: str, kind: str | None, skip: int, at: int | None) -> Found:
        return await self._look(at, lambda state, surveyed: search(state, surveyed, text, kind, skip))

    async def node(self, node: str, at: int | None) -> NodePage:
        if at is None:
            node_named(await self._ledger.refresh(), node)
        return await self._look(at, lambda state, surveyed: node_page(state, surveyed, node))

    async def absences(self, node: str, at: int | None) -> Absences:
        until = (await self._ledger.refresh()).position if at is None else at
        spells = [
            each for each in (await self._archive.timeline(until)).spells_of(node) if each.start <= until
        ]
        latest = []
        for spell in reversed(spells[-ABSENCES_SHOWN:]):
            ended = (await self._event(spell.end)).time if spell.end and spell.end <= until else None
            latest.append(Absence(spell.start, (await self._event(spell.start)).time, ended))
        return Absences(latest, len(spells) - len(latest))

    async def revisions(self, stack: str, revision: int | None, skip: int) -> Revisions:
        """That one revision, or else a page of them that leaves out the `skip` newest."""
        state, surveyed = await self._at(None)
        latest = stack_named(state, stack).current.revision
        if revision is not None and not 0 < revision <= latest:
            raise InputError(f"stack {stack} has no revision {revision}; its latest is {latest}")
        last, count = (latest - skip, REVISIONS_SHOWN) if revision is None else (revision, 1)
        now, only = surveyed.stacks[stack].state, range(last - count + 1, last + 1)
        return Revisions(latest, (await history(self._store, state, stack, now, only))[::-1])

    async def changes(self, stack: str, revision: int) -> Changes:
        state = await self._ledger.refresh()
        return changes(await diff(self._store, state, stack, revision - 1 or None, revision))

    async def rollout(self, stack: str, revision: int) -> Rollout:
        archive = self._archive
        await archive.timeline()
        return archive.rollouts.of(stack, revision)

    async def timeline(self, stack: str, since: int) -> Chart:
        stack_named(await self._ledger.refresh(), stack)
        active, silent = None, await self._store.leader_silence()
        if silent:
            active = time.time() - silent
        elif not await self._store.has_leader():
            active = last_active(await self._store.get_note(LAST_SEEN))
        return (await self._archive.timeline()).chart(stack, since, active)

    async def position(self, before: float) -> int:
        """The last position that was written before a time."""
        if position := (await self._archive.timeline()).position_at(before):
            return position
        raise InputError("the log begins after that time")

    async def steering(self, stack: str) -> Steering:
        return await self._look(None, lambda state, surveyed: steering(state, surveyed, stack))

    async def task(self, stack: str, step: str, node: str | None, at: int | None) -> Detail:
        """With no `node`, the step's `once` task."""
        stack_named(await self._ledger.refresh(), stack)
        state, surveyed = await self._at(at)
        key, detail = _describe(state, surveyed, stack, step, node)
        now = time.time() if at is None else state.time
        spans = (await self._archive.timeline(detail.position)).attempts(key, detail.position)
        detail.earlier_attempts = max(0, len(spans) - ATTEMPTS_SHOWN)
        for opened, closed in reversed(spans[-ATTEMPTS_SHOWN:]):
            issued, end = await self._event(opened), await self._event(closed) if closed else None
            if isinstance(issued, e.AttemptIssued):
                output = await self._live_output(key, issued.attempt) if at is None and not end else ""
                detail.attempts.append(_attempt(issued, end, now, output))
        return detail

    async def _look(self, at: int | None, view: Callable[[State, Survey], T]) -> T:
        state, surveyed = await self._at(at)
        began = time.thread_time()
        seen = view(state, surveyed)
        if at is None:
            self._rest_after(began)
        return seen

    async def _at(self, position: int | None) -> tuple[State, Survey]:
        """Both change under any `await`."""
        if position is not None:
            return await self._archive.visit(position)
        state, began = await self._ledger.refresh(), time.thread_time()
        state, surveyed = survey_now(state, self._ledger.cache, time.time())
        self._rest_after(began)
        return state, surveyed

    def _rest_after(self, began: float) -> None:
        rest = (time.thread_time() - began) * REST_PER_SECOND_OF_WORK
        self._rested_at = max(self._rested_at, anyio.current_time()) + rest

    async def _event(self, position: int) -> e.Event:
        for event in await self._store.read(position - 1, 1):
            return event
        raise HistoryChangedError.at(position)

    async def _live_output(self, key: TaskKey, attempt: str) -> str:
        note = await self._store.get_note(output_note(key))
        live = msgspec.json.decode(note, type=Output) if note else None
        return live.text if live and live.attempt == attempt else ""


def _describe(
    state: State, surveyed: Survey, stack: str, step: str, node: str | None
) -> tuple[TaskKey, Detail]:
    detail = Detail(state.position, node_status(state, node, {}) if node and node in state.nodes else None)
    for key in (TaskKey(stack, step, node or e.ONCE), TaskKey(stack, step, e.ONCE)):
        if stack in surveyed.stacks and (verdict := surveyed.stacks[stack].verdict(step, key.slot)):
            status = task_status(state, key, verdict)
            detail.state, detail.outputs = shown_state(status), status.outputs
            for told in explanations(state, surveyed, stack, {step}, status.node)[:1]:
                detail.chain, detail.remedy = told.chain, told.remedy
            return key, detail
    return TaskKey(stack, step, node or e.ONCE), detail


def _attempt(issued: e.AttemptIssued, end: e.Event | None, now: float, live_output: str) -> Attempt:
    seconds = max(0.0, (end.time if end else now) - issued.time)
    facts = (issued.attempt, issued.node, issued.purpose, issued.revision, issued.because, issued.position)
    if end is None:
        return Attempt(*facts, issued.time, seconds, "running", output=live_output)
    if not isinstance(end, e.AttemptClosed):
        return Attempt(*facts, issued.time, seconds, "closed", error=f"closed by {end.summary()}")
    result = end.result
    return Attempt(
        *facts, issued.time, seconds, result.outcome, result.exit_code, result.error, result.output
    )
