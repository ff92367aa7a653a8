"""A state kept in step with the log: decide, commit, and only then fold."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio
import msgspec
from msgspec.structs import replace

from reconvene.domain.errors import ConflictError, HistoryChangedError, RejectedError, StoreError
from reconvene.domain.events import CONTROLLER, Event
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import Cache
from reconvene.projections.state import State
from reconvene.reconciler.closures import with_closures
from reconvene.reconciler.formats import with_format
from reconvene.reconciler.notes import LOSS, Loss
from reconvene.reconciler.notices import with_outcomes
from reconvene.reconciler.ports import Sources, Store
from reconvene.reconciler.snapshots import SnapshotWriter, read_snapshot

Decider = Callable[[State], Sequence[Event]]

PAGE_EVENTS = 5_000
CONFLICTS_IN_A_ROW = 100
SNAPSHOT_EVENTS = 1_000
"""The fewest events between two snapshots. A large state takes them less often."""

log = logging.getLogger("reconvene")


class Ledger:
    """When the log turns out to be replaced, `state` and `cache` are made anew, and `loss` is another object.

    Whoever keeps anything that came from the state remembers `loss` with it, and calls `require_history`.
    """

    def __init__(self, store: Store, sources: Sources, actor: str) -> None:
        self.state, self.cache = State(), Cache()
        self.loss: Loss | None = None
        self._store, self._sources, self.actor = store, sources, actor
        self._lock = anyio.Lock(fast_acquire=True)
        self._snapshot_at = self._secured_at = 0
        self._snapshots = SnapshotWriter(store)
        self._fleet = ""
        """That of the history which was replaced."""
        self._glimpsed = State()

    def require_history(self, loss: Loss | None) -> None:
        """Raise `HistoryChangedError` if the log has been replaced since `loss` was this ledger's."""
        if self.loss and self.loss is not loss:
            raise HistoryChangedError.at(self.loss.position)

    def glimpse(self, position: int, time: float, fleet: str) -> None:
        """The process has seen the log up to there without `state`, so a loss of that is a loss too."""
        if position > self._glimpsed.position:
            self._glimpsed = State(position, time, fleet)

    async def require_seen(self) -> None:
        """Without catching up, raise `HistoryChangedError` if the log has lost what this process has seen."""
        if (seen := self._seen).position:
            await self._store.read(seen.position, 0, seen.time)

    @property
    def _seen(self) -> State:
        return self._glimpsed if self._glimpsed.position > self.state.position else self.state

    async def refresh(self) -> State:
        """Catch up with the log."""
        async with self._lock:
            await self._catch_up()
        return self.state

    async def command(self, decide: Decider, actor: str | None = None) -> Sequence[Event]:
        """Append what `decide` makes of the newest state, holding the turn so as not to be starved."""
        async with self._lock:
            await self._catch_up()
            for _ in range(CONFLICTS_IN_A_ROW):
                async with self._store.turn():
                    await self._catch_up()
                    events = decide(self.state)
                    try:
                        return await self._append(events, actor)
                    except (ConflictError, HistoryChangedError):
                        continue
        raise StoreError("the log kept moving; nothing was stored")

    async def commit(self, decide: Decider) -> Sequence[Event]:
        """Like `command`, for the one busy writer: it trusts its state, and only lets waiting commands by."""
        if events := decide(self.state):
            async with self._store.turn():
                pass
        try:
            return await self._append(events)
        except (ConflictError, HistoryChangedError):
            return await self.command(decide)

    def completed(self, state: State, events: Sequence[Event]) -> Sequence[Event]:
        """The whole commit: `events`, after whatever must go before them."""
        if self.actor != CONTROLLER:
            events = with_outcomes(state, self.cache, events)
        return with_format(state, with_closures(state, events))

    async def keep_snapshot(self) -> bool:
        """Store the state, if folding what has come since the last snapshot would cost more than loading it."""
        if due := self.state.position - self._snapshot_at >= self._events_between_snapshots():
            self._snapshot_at = self.state.position
            await self._snapshots.write(self.state)
        return due

    def _events_between_snapshots(self) -> int:
        tasks = sum(len(each) for stack in self.state.stacks.values() for each in stack.tasks.values())
        return max(SNAPSHOT_EVENTS, (tasks + len(self.state.nodes)) // 4)

    async def _catch_up(self) -> None:
        while True:
            try:
                if self._seen is self._glimpsed:
                    await self.require_seen()
                await self._fold_the_rest()
                break
            except HistoryChangedError as error:
                await self._start_over(error)
        if self._fleet not in ("", self.state.fleet):
            raise RejectedError("the log was replaced by one that is not this fleet's; start again")

    async def _start_over(self, error: HistoryChangedError) -> None:
        log.warning("%s", error)
        self.loss, self._fleet = (
            Loss(self._sources.now(), self._seen.position),
            self._fleet or self._seen.fleet,
        )
        self._glimpsed = State()
        self.state, self.cache = State(), Cache()
        self._snapshot_at = self._secured_at = 0
        with suppress(StoreError):  # the warning has to do
            await self._store.put_notes({LOSS: msgspec.json.encode(self.loss)})

    async def _fold_the_rest(self) -> None:
        while True:
            first = not self.state.position
            limit = SNAPSHOT_EVENTS if first else PAGE_EVENTS
            events = await self._store.read(self.state.position, limit, self.state.time)
            if first and len(events) == limit and await self._load_snapshot():
                continue
            for event in events:
                fold(self.state, event)
            if len(events) < limit:
                return

    async def _load_snapshot(self) -> bool:
        if (state := await read_snapshot(self._store)) is None:
            return False
        self.state, self._snapshot_at = state, state.position
        return True

    async def _append(self, events: Sequence[Event], actor: str | None = None) -> Sequence[Event]:
        """Even with no events, all that the decision rested on is durable once this returns."""
        if events:
            events = self.completed(self.state, events)
            events = stamped(events, self.state.position, self._sources.now(), actor or self.actor)
            await self._store.append(events, self.state.time)
            for event in events:
                fold(self.state, event)
        elif self._secured_at < self.state.position:
            await self._store.secure(self.state.position, self.state.time)
        self._secured_at = self.state.position
        return events


def stamped(events: Sequence[Event], cause: int, time: float = 0.0, actor: str = "") -> list[Event]:
    return [
        replace(event, position=position, time=time, actor=actor, cause=cause)
        for position, event in enumerate(events, cause + 1)
    ]


def supposing(state: State, events: Sequence[Event]) -> State:
    """What the state would be after `events`."""
    future = state.copy()
    for event in stamped(events, state.position, state.time):
        fold(future, event)
    return future
