"""Following a fleet as it goes on: waits, events and output."""

import logging
import time
from collections.abc import AsyncGenerator
from datetime import datetime
from math import inf, isnan
from typing import Annotated

import anyio
import msgspec

from reconvene.api.moments import Moment, moment
from reconvene.api.reader import Reader
from reconvene.api.service_output import Mark, Warn, service_output
from reconvene.domain import events as e
from reconvene.domain import views
from reconvene.domain.checkpoints import checkpoint_of, place_of
from reconvene.domain.errors import (
    InputError,
    StoreError,
    SupersededError,
    WaitTimeoutError,
    unknown,
)
from reconvene.domain.messages import Output
from reconvene.domain.work import TRUNCATED
from reconvene.projections.planner.survey import Survey, survey
from reconvene.projections.state import State
from reconvene.projections.views.status import stack_status
from reconvene.reconciler.commands.lookup import stack_named
from reconvene.reconciler.commands.steer import locate
from reconvene.reconciler.history import events_after, position_before, position_beyond
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import Loss, output_note
from reconvene.reconciler.ports import Store
from reconvene.reconciler.setbacks import Setbacks

OUTPUT_POLL_SECONDS = 0.25
WATCHED_TASKS_PER_SECOND = 25_000
REST_PER_SECOND_OF_WORK = 9
"""Following a stack takes at most a tenth of a core, however large the fleet."""

log = logging.getLogger("reconvene")


class Place(msgspec.Struct, omit_defaults=True):
    """How far a task's output has been read, so that another process can go on from there."""

    attempt: str | None = None
    since: Annotated[int, msgspec.Meta(ge=0)] = 0
    """A position before the attempt's end."""
    shown: int = 0
    services: dict[str, Mark] = {}


class Follower(Reader):
    """A wait raises `HistoryChangedError` if the log is replaced."""

    def __init__(self, store: Store, ledger: Ledger) -> None:
        super().__init__(store, ledger)
        self._effort = 0.0
        self._led = True
        self._following = Setbacks("following the log")

    async def wait(
        self, stack: str, *, revision: int | None = None, timeout: float | None = None
    ) -> views.StackStatus:
        """Wait for a final state: of the stack, or of that one revision.

        Raises `SupersededError` if `revision` is replaced, or once its rollback has ended, and
        `WaitTimeoutError` after `timeout` seconds.
        """
        deadline = deadline_after(timeout)
        loss = self._loss
        state, surveyed = await self._survey()
        self._require_history(loss)
        while not self._is_over(state, surveyed, stack, revision):
            if anyio.current_time() >= deadline:
                now = stack_status(state, surveyed.stacks[stack])
                why = f": {now.reason}" if now.reason else ""
                raise WaitTimeoutError(f"stack {stack} is still {now.state} after {timeout:g}s{why}")
            state, surveyed = await self._next_survey(surveyed, loss, deadline)
        now = stack_status(state, surveyed.stacks[stack])
        _check_revision(state.stacks[stack].current, now, revision)
        return now

    async def watch(self, stack: str, *, revision: int | None = None) -> AsyncGenerator[views.StackStatus]:
        """Yield the stack's status as it changes, until `wait` would return or raise."""
        loss = self._loss
        state, surveyed = await self._survey()
        self._require_history(loss)
        while True:
            over, current = self._is_over(state, surveyed, stack, revision), state.stacks[stack].current
            yield (now := stack_status(state, surveyed.stacks[stack]))
            if over:
                _check_revision(current, now, revision)
                return
            await anyio.sleep(len(now.tasks) / WATCHED_TASKS_PER_SECOND)
            state, surveyed = await self._next_survey(surveyed, loss)

    async def events(
        self,
        *,
        after: Moment = 0,
        since: Moment | None = None,
        until: Moment | None = None,
        follow: bool = False,
        stack: str | None = None,
        node: str | None = None,
        kind: str | None = None,
    ) -> AsyncGenerator[e.Event]:
        """The log from position `after + 1`, and with `follow` whatever is appended later.

        `since` and `until` are positions or times, and include what they name.
        """
        if kind is not None and kind not in e.KINDS:
            raise unknown("kind of event", kind, e.KINDS)
        wanted = {
            name: value
            for name, value in (("stack", stack), ("node", node), ("kind", kind))
            if value is not None
        }
        after, last, earliest, latest = await self._range(after, since, until, follow)
        stamp = (
            next((event.time for event in await self._store.read(after - 1, 1, lenient=True)), None)
            if after
            else None
        )
        if after and stamp is None:
            given = after + 1 if since is not None and moment(since) == after + 1 else after
            raise InputError(f"the log ends at position {(await self._state()).position}, before {given}")
        while True:
            async for event in events_after(self._store, after, last, stamp, lenient=True):
                after, stamp = event.position, event.time
                if earliest <= event.time <= latest and all(
                    getattr(event, name, None) == value for name, value in wanted.items()
                ):
                    yield event
            if not follow or (last is not None and after >= last):
                return
            with anyio.move_on_after(latest - time.time()):
                await self._store.moved(after, stamp)
            follow = time.time() <= latest

    async def subscribe(
        self, checkpoint: str | None = None, *, follow: bool = True
    ) -> AsyncGenerator[tuple[e.Event, str]]:
        """Yield each event after `checkpoint`, with the checkpoint to store beside its effect.

        Raises `HistoryChangedError` if the log no longer holds the event that a checkpoint came with.
        """
        after, stamp = (0, None) if checkpoint is None else place_of(checkpoint)
        while True:
            async for event in events_after(self._store, after, stamp=stamp, lenient=True):
                after, stamp = event.position, event.time
                yield event, checkpoint_of(event)
            if not follow:
                return
            await self._store.moved(after, stamp)

    async def logs(
        self, stack: str, step: str, node: str, *, follow: bool = False, service: bool = False
    ) -> AsyncGenerator[str]:
        """The end of the output of the task's open or last attempt; with `follow`, until that attempt ends.

        With `service`, that of the task's services instead, which `follow` follows for ever.
        """
        async for text in self._logs(Place(), _warn, stack, step, node, follow, service):
            yield text

    async def _logs(
        self,
        place: Place,
        warn: Warn,
        stack: str,
        step: str,
        node: str,
        follow: bool,
        service: bool,
    ) -> AsyncGenerator[str]:
        """Starts at `place`, and moves it past each piece before yielding that."""
        if service:
            key = locate(state := await self._state(), stack, step, node)
            async for text in service_output(self._store, state, key, follow, place.services, warn):
                yield text
            return
        state, surveyed = await self._survey()
        key, loss = locate(state, stack, step, node), self._loss
        while follow and not (state.task(key).open or state.task(key).closed):
            if surveyed.stacks[stack].state in views.FINAL:
                return
            state, surveyed = await self._next_survey(surveyed, loss)
            key = locate(state, stack, step, node)
        task = state.task(key)
        if place.attempt is None:
            place.attempt = task.open.issued.attempt if task.open else task.closed
            place.since = state.position if task.open else task.closed_at - 1
        attempt = place.attempt
        while attempt in state.attempts.get(task.open.issued.node if task.open else "", ()):
            note = await self._store.get_note(output_note(key))
            live = msgspec.json.decode(note, type=Output) if note else None
            if live and live.attempt == attempt and live.end > place.shown:
                text, place.shown = unseen(live.text, live.end, place.shown), live.end
                yield text
            if not follow:
                return
            await anyio.sleep(OUTPUT_POLL_SECONDS)
            state = await self._state()
            self._require_history(loss)
        if attempt:
            async for event in events_after(self._store, place.since):
                if isinstance(event, e.AttemptClosed) and event.attempt == attempt:
                    if text := unseen(event.result.output, event.result.end, place.shown):
                        place.shown = max(event.result.end, 1)
                        yield text
                    return

    async def _range(
        self, after: Moment, since: Moment | None, until: Moment | None, follow: bool
    ) -> tuple[int, int | None, float, float]:
        """The positions to read between, and the earliest and the latest time that are wanted."""
        start, end = moment(0 if since is None else since), None if until is None else moment(until)
        earliest = start.timestamp() if isinstance(start, datetime) else -inf
        latest = end.timestamp() if isinstance(end, datetime) else inf
        if earliest > latest or (isinstance(start, int) and isinstance(end, int) and start > end):
            raise InputError("`since` is later than `until`")
        if isinstance(start, datetime):
            start = 1 + await position_before(self._store, await self._state(), lambda time: time >= earliest)
        if isinstance(end, datetime):
            end = None if follow and latest > time.time() else position_beyond(await self._state(), latest)
        return max(await self._position(after), start - 1), end, earliest, latest

    async def _survey(self) -> tuple[State, Survey]:
        state = await self._state()
        return state, survey(state, self._cache)

    async def _next_survey(
        self, last: Survey, loss: Loss | None, deadline: float = inf
    ) -> tuple[State, Survey]:
        """Wait for the log to move, for a second at most. A store that is away is waited for too."""
        with anyio.CancelScope(deadline=min(deadline, anyio.current_time() + 1.0)):
            await anyio.sleep(self._effort * REST_PER_SECOND_OF_WORK + 0.005)
            await self._store.moved(last.position)
        try:
            if any(stack.state == "cancelled" for stack in last.stacks.values()):
                self._led = await self._store.has_leader()
            await self._ledger.refresh()
        except StoreError as error:
            self._following.note(error)
        else:
            self._following.clear()
        self._require_history(loss)
        began = time.thread_time()
        surveyed = survey(self._ledger.state, self._cache)
        self._effort = time.thread_time() - began
        return self._ledger.state, surveyed

    def _is_over(self, state: State, surveyed: Survey, stack: str, revision: int | None) -> bool:
        current, now = stack_named(state, stack).current, surveyed.stacks[stack].state
        if revision is not None and not 0 < revision <= current.revision:
            raise InputError(f"stack {stack} has no revision {revision}; its latest is {current.revision}")
        if revision not in (None, current.revision) and not _rolls_back(current, revision):
            return True
        # A cancelled stack is final at once, but a stop that is on its way is worth seeing through.
        stopping = now == "cancelled" and any(
            each.issued.stack == stack
            and each.halt == "stop"
            and state.presence[each.issued.node].link == "online"
            for each in state.open_attempts()
        )
        return now in views.FINAL and not (stopping and self._led)


def deadline_after(timeout: float | None) -> float:
    if timeout is not None and isnan(timeout):
        raise InputError("the timeout must be a number of seconds, not nan")
    return anyio.current_time() + (inf if timeout is None else timeout)


async def _warn(text: str) -> None:
    log.warning("%s", text)


def _rolls_back(current: e.RevisionApplied, revision: int | None) -> bool:
    return current.actor == e.CONTROLLER and current.revision - 1 == revision


def _check_revision(current: e.RevisionApplied, status: views.StackStatus, revision: int | None) -> None:
    if revision in (None, status.revision):
        return
    what = f"revision {revision} of stack {status.name}"
    if _rolls_back(current, revision):
        ending = f"the rollback to revision {status.restores} is {status.state}"
        raise SupersededError(f"{what} failed; {ending}" + (f": {status.reason}" if status.reason else ""))
    raise SupersededError(f"{what} was superseded by revision {status.revision}")


def unseen(tail: str, end: int, shown: int) -> str:
    """What `tail`, which ends at character `end`, adds to the first `shown` characters."""
    new = end - shown
    if not shown or new > len(tail.removeprefix(TRUNCATED)):
        return tail
    return tail[len(tail) - new :] if new > 0 else ""
