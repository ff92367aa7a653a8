"""The controller's loop. A message, a timer or a new event only wakes it; every pass is the same.

A pass commits what the nodes have said, then what the survey calls for, and only then sends. There is no
handler for any kind of crash: a restart is an ordinary pass.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf

import anyio

from reconvene.domain import events as e
from reconvene.domain import wire
from reconvene.domain.errors import DeposedError, HistoryChangedError, StoreError
from reconvene.domain.limits import DEFAULT_PACKET_BYTES, EXEC_START_SECONDS
from reconvene.domain.messages import Arrival, Chunk, Piece
from reconvene.domain.values import canonical
from reconvene.projections.planner.survey import Cache, Survey, survey
from reconvene.projections.state import State
from reconvene.reconciler import execs, notices
from reconvene.reconciler.access import ControllerAccess
from reconvene.reconciler.controller.courier import Courier
from reconvene.reconciler.controller.depot import Depot
from reconvene.reconciler.controller.exchange import Exchange
from reconvene.reconciler.controller.joins import Joins
from reconvene.reconciler.controller.roll_call import RollCall
from reconvene.reconciler.controller.timers import Timers
from reconvene.reconciler.controller.wrapping import Offload, Wrapper, inline
from reconvene.reconciler.ledger import Decider, Ledger
from reconvene.reconciler.link import BrokerLink
from reconvene.reconciler.notes import ARRIVALS, LAST_SEEN, QUESTIONS, last_active, questions_in
from reconvene.reconciler.pacing import Alarm, back_off, monotonic
from reconvene.reconciler.parts import PacketSize
from reconvene.reconciler.plan import plan
from reconvene.reconciler.ports import Cipher, Sources, Store, Transport
from reconvene.reconciler.setbacks import Setbacks
from reconvene.reconciler.shortcuts.keeper import Keeper
from reconvene.reconciler.tasks import plain_errors

TICK_SECONDS = 0.5
LOOK_GAP_SECONDS = 0.02
"""Between two looks for other writers, however much this controller appends itself."""
FOLLOW_UP_SECONDS = 0.02
"""The survey that follows the issuing of attempts seldom finds more, so it waits for a result to share."""
LONGEST_REST_SECONDS = 0.25
"""A survey may visit every node. A rest as long as it took leaves half the time for listening and sending."""

log = logging.getLogger("reconvene")


class ControllerLoop:
    def __init__(
        self,
        store: Store,
        transport: Transport,
        fleet_key: bytes,
        sources: Sources,
        cipher: Cipher,
        offload: Offload = inline,
        max_message: int = DEFAULT_PACKET_BYTES,
    ) -> None:
        self._packets = PacketSize(max_message)
        self._store, self._key, self._sources, self._cipher = store, fleet_key, sources, cipher
        self.ledger = Ledger(store, sources, e.CONTROLLER)
        self._offload = offload
        self._sending = anyio.Lock(fast_acquire=True)
        self.term = sources.new_id()
        self._loss = self.ledger.loss
        self._lost_terms: set[str] = set()
        """Those of the last history that was replaced."""
        self.leading = False
        self.trouble = ""
        """Why the last pass could not use the store."""
        self.surveyed: Survey | None = None
        self.exchange = Exchange(self.ledger.state, fleet_key, sources, cipher, self._packets)
        subscription = wire.topic(wire.fleet_id(fleet_key), "up", "+")
        self.link = BrokerLink(
            transport,
            subscription,
            sources,
            self._connected,
            self._deliver,
            ControllerAccess(subscription, lambda: self.exchange.has_quiet_nodes()),
            self._packets,
        )
        self.joins: Joins | None = None
        """Without it, no machine can join."""
        self.courier: Courier | None = None
        """Without it, notices are off."""
        self._timers = Timers(self.exchange)
        self._roll_call = RollCall(self.exchange)
        self._alarm = Alarm()
        self._stale = False
        self._planned_at = -1
        self._plan_due = inf
        self._rested = -inf
        self._unlinked = 0.0
        """Seconds since the broker was lost."""

    @property
    def cache(self) -> Cache:
        return self.ledger.cache

    async def run(self) -> None:
        """Wait for the lock, then lead until cancelled. Raises `DeposedError` if another takes over.

        When the log is replaced it starts again, lock and all, since the new log may have another leader.
        """
        while True:
            state = self.ledger.state
            try:
                async with self._store.lead():
                    await self._begin_term()
                    state = self.ledger.state
                    await self._lead()
            except HistoryChangedError:
                self._loss, self._lost_terms = self.ledger.loss, set(state.terms)
                self.term, self.surveyed, self._planned_at = self._sources.new_id(), None, -1
            except DeposedError:
                with suppress(StoreError):  # this may be the only process that can tell of a loss
                    await self.ledger.refresh()
                raise

    async def _lead(self) -> None:
        log.info("leading, from position %d", self.ledger.state.position)
        self.leading = True
        depot = Depot(
            self.ledger.state,
            Wrapper(self._store.content, self._offload),
            self._send,
            self.exchange.content_room,
        )
        self.exchange.on_pull = depot.hear
        try:
            async with plain_errors(), anyio.create_task_group() as tasks:
                for job in (self.link.run, self._watch_log, self._tick, self._serve_inlined, depot.run):
                    tasks.start_soon(job)
                tasks.start_soon(self._keep_notes, depot)
                tasks.start_soon(self._keep_snapshots)
                if self.courier:
                    tasks.start_soon(self.courier.run, self._alarm.ring)
                await self._loop()
        finally:
            self.leading = False

    async def _send(self, node: str, piece: Piece) -> None:
        """One piece at a time, so that an assignment waits behind no more than that."""
        async with self._sending:
            await self.link.send(self.exchange.signed(node, piece))

    async def _begin_term(self) -> None:
        tries = 0
        while True:
            try:
                active = last_active(await self._store.get_note(LAST_SEEN))
                await self.ledger.command(partial(self._opening, active=active))
                break
            except StoreError as error:
                await self._wait_for_store(error, tries := tries + 1)
        self._check_term(self.ledger.state)
        self.exchange = Exchange(self.ledger.state, self._key, self._sources, self._cipher, self._packets)
        self._timers, self._roll_call = Timers(self.exchange), RollCall(self.exchange)
        self.exchange.follow(monotonic())

    def _opening(self, state: State, active: float) -> Sequence[e.Event]:
        """A log that has gone back is treated as a restored one, unless another controller has led it since."""
        self.ledger.require_history(self._loss)
        if self.term in state.terms:
            return []
        return [
            *([e.LogRestored()] if state.term in self._lost_terms else []),
            e.ControllerStarted(self.term, active),
        ]

    async def _loop(self) -> None:
        tries = 0
        while True:
            try:
                await self._pass()
                tries, self.trouble = 0, ""
            except StoreError as error:
                self._stale = True
                await self._wait_for_store(error, tries := tries + 1)
                continue
            if (due := min(self.exchange.next_due(), self._next_plan())) < inf:
                self._alarm.ring(due - monotonic())
            await self._alarm.wait()

    async def _pass(self) -> None:
        if self._stale:
            self._stale = False
            self._check_term(await self.ledger.refresh())
        if self.joins and self.joins.waiting:
            self._check_term(await self.ledger.refresh())  # an invitation may be newer than the last look
            await self.link.send(await self.joins.answer(self._commit, self.cache))
            self._alarm.ring()
        news = self.exchange.take_news(monotonic())
        try:
            await self._commit(lambda state: list(self.exchange.events_from(state, news)))
        except StoreError:
            self.exchange.put_back(news)
            raise
        newly_heard = any(not self.exchange.is_live(node) for node in news if node in self.ledger.state.nodes)
        self.exchange.logged(news, monotonic())
        if self.ledger.state.execs:
            await self._commit(self._advance_execs)
        if self.courier and self.ledger.state.outbox:
            await self._commit(self.courier.receipts)
        if newly_heard or self._planned_at != self.ledger.state.position:
            self._plan_due = -inf
        if self._next_plan() <= monotonic():
            events = await self._commit(self._plan)
            issued = any(isinstance(event, e.AttemptIssued) for event in events)
            self._planned_at = self.ledger.state.position
            self._plan_due = monotonic() + issued * FOLLOW_UP_SECONDS if events else inf
        if self.courier:
            self.courier.follow(self.ledger.state)
        self.exchange.follow(now := monotonic())
        for messages in self.exchange.outgoing(now):
            await self.link.send(messages)
        await anyio.lowlevel.checkpoint()

    def _next_plan(self) -> float:
        return max(min(self._plan_due, self._timers.next_due, self._roll_call.next_due), self._rested)

    def _plan(self, state: State) -> Sequence[e.Event]:
        began = monotonic()
        self.surveyed = survey(state, self.cache)
        self._rested = monotonic() + min(monotonic() - began, LONGEST_REST_SECONDS)
        held = self._roll_call.held(state, self.surveyed, monotonic())
        if self._windows_have_moved():
            return [e.WindowsMoved()]
        if chosen := notices.choose(state, self.surveyed, self.courier.kinds if self.courier else ()):
            return chosen
        changes = notices.changes(state, self.surveyed)
        wanted = [*self.surveyed.timers, *notices.timers(changes)] if self.link.is_up else []
        elapsed = self._timers.elapsed(wanted, monotonic())
        events = [each for each in elapsed if each not in changes] or plan(
            state, self.surveyed, self._sources.new_id, self.exchange.is_live, self._sources.now(), held
        )
        return [*notices.raised(state, self.surveyed, changes, elapsed), *events]

    def _advance_execs(self, state: State) -> Sequence[e.Event]:
        def is_live(node: str) -> bool:
            return self.link.is_up and self.exchange.is_live(node)

        cut_off = self._unlinked >= EXEC_START_SECONDS
        return execs.advance(state, self._sources.now(), self._sources.new_id, is_live, cut_off)

    def _windows_have_moved(self) -> bool:
        return self.surveyed is not None and self.surveyed.windows.have_moved(self._sources.now())

    async def _commit(self, decide: Decider) -> Sequence[e.Event]:
        def as_leader(state: State) -> Sequence[e.Event]:
            self._check_term(state)
            return decide(state)

        events = await self.ledger.commit(as_leader)
        for event in events:
            if log.isEnabledFor(level := logging.INFO if isinstance(event, _NOTABLE) else logging.DEBUG):
                log.log(level, "%s", event.summary())
        return events

    def _check_term(self, state: State) -> None:
        self.ledger.require_history(self._loss)
        if state.term != self.term:
            raise DeposedError("another controller has taken over")

    async def _wait_for_store(self, error: StoreError, tries: int) -> None:
        if str(error) != self.trouble:
            log.error("%s; nothing is acknowledged until the store works again", error)
        self.trouble = str(error)
        await anyio.sleep(back_off(tries, 0.05, 2.0, self._sources.random()))

    def _connected(self) -> None:
        self.exchange.reconnected(monotonic())
        self._timers.reset()
        self._roll_call.reset()
        self._planned_at = -1
        self._alarm.ring()

    def _deliver(self, topic: str, payload: bytes) -> None:
        joining = self.joins.receive(topic, payload) if self.joins else None
        if isinstance(joining, wire.Malformed):
            self.exchange.drop(topic, joining, monotonic())
        elif joining or self.exchange.receive(topic, payload, monotonic()):
            self._alarm.ring()

    async def _serve_inlined(self) -> None:
        def send(node: str, chunk: Chunk) -> None:
            self.exchange.answer(node, chunk)
            self._alarm.ring()

        await self.exchange.inlined.serve(self._store.content, send)

    async def _watch_log(self) -> None:
        """Notice other writers. While this controller keeps appending, its appends find them, so it does not look."""
        while True:
            seen = self.ledger.state.position
            await self._store.moved(seen, self.ledger.state.time)
            if self.ledger.state.position == seen:
                self._stale = True
                self._alarm.ring()
            looked = -1
            while looked != self.ledger.state.position:
                looked = self.ledger.state.position
                await anyio.sleep(LOOK_GAP_SECONDS)

    async def _tick(self) -> None:
        """A tick counts the same however late it comes, so a frozen controller blames nobody for the silence."""
        while True:
            await anyio.sleep(TICK_SECONDS)
            self._unlinked = 0.0 if self.link.is_up else self._unlinked + TICK_SECONDS
            if (self.link.is_up and self.exchange.tick(TICK_SECONDS, monotonic())) or self.ledger.state.execs:
                self._alarm.ring()
            if self._windows_have_moved():  # the wall clock can jump, so no sleep would surely end at an edge
                self._planned_at = -1
                self._alarm.ring()

    async def _keep_snapshots(self) -> None:
        setbacks = Setbacks("keeping snapshots")
        while True:
            await anyio.sleep(TICK_SECONDS)
            try:
                if await self.ledger.keep_snapshot():
                    setbacks.clear()
            except StoreError as error:
                setbacks.note(error)

    async def _keep_notes(self, depot: Depot) -> None:
        shown: list[Arrival] | None = None  # an earlier controller may have left any
        keeper = Keeper(self.ledger, self._sources)
        seen_at, setbacks = -inf, Setbacks("keeping live output")
        while True:
            await anyio.sleep(TICK_SECONDS)
            notes, self.exchange.notes = self.exchange.notes, {}
            if (arrivals := depot.arrivals()) != shown:
                notes[ARRIVALS] = canonical(arrivals)
            notes |= keeper.due(arrivals)
            if monotonic() >= seen_at + self.exchange.heartbeat:
                seen_at = monotonic()
                notes[LAST_SEEN] = canonical(
                    {node: peer.seen for node, peer in self.exchange.peers.items() if peer.seen}
                )
            try:
                if notes:
                    shown = None  # a write that fails may have stored some of them
                    await self._store.put_notes(notes)
                    shown = arrivals
                    setbacks.clear()
                if self.exchange.ask(questions_in(await self._store.get_note(QUESTIONS))):
                    self._alarm.ring()
            except StoreError as error:
                setbacks.note(error)


_NOTABLE = (
    e.NodeEvent,
    e.InvitationUsed,
    e.RevisionApplied,
    e.RevisionConverged,
    e.Rejection,
    e.DriftDetected,
    e.NoticesChosen,
)
