"""The agent's loop: follow the latest assignment, and report everything not yet acknowledged.

It imports no Jinja, YAML or eventsourcing.
"""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from reconvene.domain import messages as m
from reconvene.domain.errors import ActionError, FormatError
from reconvene.domain.features import FEATURES
from reconvene.domain.limits import DEFAULT_PACKET_BYTES
from reconvene.domain.version import VERSION
from reconvene.domain.wire import Token
from reconvene.domain.work import Signal, outputs_problem
from reconvene.reconciler.agent import attachments
from reconvene.reconciler.agent.attempt import UNREPEATABLE_SUFFIX, Attempt
from reconvene.reconciler.agent.content import SWEEP_SECONDS, Content
from reconvene.reconciler.agent.context import AgentContext, Handler
from reconvene.reconciler.agent.drift import DriftWatcher
from reconvene.reconciler.agent.facts import FactsReporter
from reconvene.reconciler.agent.health import HealthReporter
from reconvene.reconciler.agent.records import Records
from reconvene.reconciler.agent.reporter import Reporter
from reconvene.reconciler.agent.services import Supervisor
from reconvene.reconciler.agent.transcript import SECRET_IN_OUTPUT
from reconvene.reconciler.listings import keep_listing
from reconvene.reconciler.pacing import Alarm, monotonic
from reconvene.reconciler.ports import Cipher, Host, Journal, QuorumDriver, Sources, Transport
from reconvene.reconciler.sealing import Sealer
from reconvene.reconciler.tasks import plain_errors

TIDY_SECONDS = 5.0
"""Dropping what is acknowledged needs no write of its own unless none comes for this long."""
REPORTS_TIMED = 256
"""An order that answers an older report than these has lapsed, if it can."""

_REFUSALS = {
    "ahead": "this node is ahead of the controller's log; it waits for `reconvene node accept`",
    "conflict": "another agent answers to this node's name; neither gets work until one stops",
    "outdated_journal": "it is older than what the controller had acknowledged",
}

log = logging.getLogger("reconvene")


@dataclass(eq=False, repr=False)
class AgentLoop:
    token: Token
    transport: Transport
    journal: Journal
    host: Host
    sources: Sources
    cipher: Cipher
    handlers: Mapping[str, Handler]
    drivers: Mapping[str, QuorumDriver]
    on_warm: Callable[[], None] | None = None
    """Called when the services that were started again at the beginning are ready."""
    max_message: int = DEFAULT_PACKET_BYTES
    rest: float = 0
    """The seconds between reports at rest, if it is a quiet node."""

    async def run(self) -> None:
        """Run until cancelled. Scripts and services that are running then are left to run."""
        while True:
            async with plain_errors(), anyio.create_task_group() as tasks:
                session = Session(self, tasks)
                await session.begin()
            if session.outdated:
                await session.records.set_aside(_REFUSALS["outdated_journal"])
            else:
                await session.records.flush()


class Session:
    """One conversation with the controller. It ends when the journal's place in history is replaced."""

    def __init__(self, loop: AgentLoop, tasks: TaskGroup) -> None:
        self._loop, self._tasks = loop, tasks
        self.id = loop.sources.new_id()
        self.outdated = False
        self._reporter = Reporter(
            loop.token, loop.transport, loop.sources, self._hear, loop.max_message, loop.rest
        )
        self._keeps = keep_listing()
        self.records = Records(loop.journal, loop.sources, self._reporter.news)
        self._agent = AgentContext(
            loop.token.node,
            loop.host,
            self.records,
            self._reporter,
            loop.cipher,
            loop.handlers,
            loop.drivers,
            Content(loop.host.content, self.records, self._reporter, loop.sources),
            tasks,
        )
        self._reporter.on_connection = self._agent.content.puller.reconnected
        self._supervisor = Supervisor(self._agent)
        self._watcher = DriftWatcher(self._agent, self._supervisor, tasks)
        self._health = HealthReporter(self._agent, self._supervisor)
        self._wire = Sealer(loop.cipher, loop.token.sealing_key)
        self._facts = FactsReporter(loop.host.machine)
        self._attempts: dict[str, Attempt] = {}
        self._relayed: dict[str, tuple[Signal, int]] = {}
        """Signals from this machine that the log may not hold, and the first report that could carry each."""
        self._unanswered: set[str] = set()
        self._sequence = 0
        self._sent_at: dict[int, float] = {}
        self._assigned = False
        self._refused = ""
        self._tidy = Alarm()

    async def begin(self) -> None:
        await self.records.load()
        for name, order in self.records.orders.items():
            if name in self.records.cursors:
                self._attempts[name] = Attempt(self._agent, self._supervisor, order)
                for signal in self.records.cursors[name].signals:
                    self._relayed[signal.id] = (signal, 1)
        for name in [name for name in self.records.orders if name not in self._attempts]:
            self.records.orders.drop(name)
        await self._end_strays()
        await self._supervisor.boot({each.task for each in self._attempts.values() if not each.result})
        for attempt in self._attempts.values():
            if not attempt.result:
                self._tasks.start_soon(attempt.run)
        self._reporter.link.goodbye = lambda: self._reporter.signed(replace(self._report(), goodbye=True))
        self._tasks.start_soon(self._reporter.link.run)
        self._tasks.start_soon(self._reporter.keep_reporting, self._report, self._wants_answer, self._is_idle)
        self._tasks.start_soon(self._supervisor.run, self._watcher.look_at_services)
        self._tasks.start_soon(self._collect_signals)
        self._tasks.start_soon(self._health.keep_answering)
        self._tasks.start_soon(self._keep_tidy)
        if self._loop.on_warm:
            self._tasks.start_soon(self._announce, self._loop.on_warm)

    async def _announce(self, on_warm: Callable[[], None]) -> None:
        await self._supervisor.warmed("", "", lambda _: None)
        on_warm()

    async def _end_strays(self) -> None:
        """A script that no record accounts for would run beside its own task's next attempt."""
        scripts = self._loop.host.scripts
        current = {attempt.run_name for attempt in self._attempts.values() if not attempt.result}
        for run in await scripts.runs():
            if run in current:
                continue
            # One that has ended is not stopped: what it left in the background is meant to stay.
            if await self._agent.is_running(run):
                if run.endswith(UNREPEATABLE_SUFFIX):
                    continue
                await scripts.stop(run)
            await scripts.forget(run)

    def _hear(self, message: m.Down) -> None:
        if isinstance(message, m.Assignment) and message.session == self.id:
            self._follow(message)
        elif isinstance(message, m.Piece):
            self._agent.content.puller.hear(message)
        elif isinstance(message, m.Tail):
            self._health.asked(message)
        elif isinstance(message, m.Refusal) and message.session == self.id:
            if message.why == "outdated_journal":
                self.outdated = True
                self._tasks.cancel_scope.cancel()
            elif message.why != self._refused:
                log.warning(_REFUSALS[message.why])
                self._refused = message.why
                self._reporter.news()

    def _follow(self, assignment: m.Assignment) -> None:
        identity = self.records.identity
        if self._tasks.cancel_scope.cancel_called:
            return
        if assignment.replaces and assignment.replaces == identity.mark:
            # A new session, so that no assignment from the abandoned history can be played back to this one.
            self.records.follow(assignment.position, assignment.mark)
            self._tasks.cancel_scope.cancel()
            return
        if assignment.position < identity.position:
            return
        if (keep := self._keeps.unpack(assignment.keep, assignment.keep_difference)) is None:
            self._reporter.confirm()  # the report says which version to build on
            return
        self._assigned, self._refused = True, ""
        self._reporter.rest.heard(assignment.heard)
        self._reporter.pace(assignment.heartbeat)
        self._facts.heard(assignment.heard)
        if assignment.position > identity.position:
            self.records.follow(assignment.position, assignment.mark)
        self._take_orders(assignment)
        self._watcher.keep(keep)
        for name, (signal, first) in list(self._relayed.items()):
            if assignment.heard >= first:
                del self._relayed[name]
                if name in self._unanswered:
                    self._unanswered.remove(name)
                    self._tasks.start_soon(
                        self._loop.host.mailbox.answer, signal, assignment.rejected.get(name)
                    )
        if assignment.confirm:
            self._reporter.confirm()
        self._tidy.ring(TIDY_SECONDS)

    def _take_orders(self, assignment: m.Assignment) -> None:
        listed = {order.attempt for order in assignment.orders}
        for name, attempt in list(self._attempts.items()):
            if name in listed:
                continue
            if attempt.reported is not None and assignment.heard >= attempt.reported:
                del self._attempts[name]
                self.records.orders.drop(name)
                self.records.cursors.drop(name)
            else:
                attempt.halt("stop" if attempt.order.work.repeatable else "hold")
        for sent in assignment.orders:
            order = replace(sent, signals=self._agent.sealer.take_signals(sent.signals, self._wire))
            if known := self._attempts.get(order.attempt):
                known.halt(order.halt)
                for signal in order.signals:
                    known.signal(signal)
            else:
                self._agent.remember_secrets()
                sent_at = self._sent_at.get(assignment.heard, -inf)
                lapses_at = inf if order.lapses_in is None else sent_at + order.lapses_in
                self._attempts[order.attempt] = Attempt(
                    self._agent, self._supervisor, self._resealed(order), lapses_at
                )
                self._tasks.start_soon(self._attempts[order.attempt].run)

    def _resealed(self, order: m.Order) -> m.Order:
        """A secret that cannot be opened is left out, so that what reads it fails, and nothing else."""
        cipher, ours, theirs = self._loop.cipher, self.records.identity.key, self._loop.token
        secrets = {}
        for name, text in order.secrets.items():
            try:
                secrets[name] = cipher.seal(ours, cipher.unseal(theirs.sealing_key, text))
            except FormatError as error:
                log.warning("attempt %s goes without the secret %r: %s", order.attempt, name, error)
        return replace(order, secrets=secrets)

    def _wants_answer(self) -> bool:
        results = any(attempt.result for attempt in self._attempts.values())
        return (
            results or not self._assigned or bool(self._relayed or self._watcher.drift) or self._has_changed()
        )

    def _has_changed(self) -> bool:
        """Whether a quiet node has something to say that others leave to their heartbeats."""
        if not self._loop.rest:
            return False
        facts = self._facts.report(self._reporter.nonce, self._sequence + 1)
        condition = (self._services(), self.records.trouble, bool(self._attempts))
        return self._reporter.rest.is_unheard(condition, self._sequence + 1) or facts is not None

    def _is_idle(self) -> bool:
        return self._assigned and not (self._attempts or self._refused)

    def _services(self) -> tuple[m.ServiceHealth, ...]:
        return self._health.report({each.task for each in self._attempts.values() if not each.result})

    def _report(self) -> m.Report:
        identity, wants_answer = self.records.identity, self._wants_answer()
        self._sequence += 1
        self._sent_at[self._sequence] = monotonic()
        self._sent_at.pop(self._sequence - REPORTS_TIMED, None)
        for attempt in self._attempts.values():
            if attempt.result and attempt.reported is None:
                attempt.reported = self._sequence
        facts = self._facts.report(self._reporter.nonce, self._sequence)
        relayed = tuple(signal for signal, _ in self._relayed.values())
        report = m.Report(
            self.id,
            self._sequence,
            identity.incarnation,
            self._reporter.nonce,
            identity.position,
            identity.mark,
            VERSION,
            self._reporter.heartbeat,
            tuple(attempt.progress() for attempt in self._attempts.values()),
            tuple(self._watcher.drift.values()),
            self._wire.take_signals(relayed, self._agent.sealer),
            self.records.trouble,
            identity.damaged,
            tuple(task.kept for task in self.records.tasks.values()) if self._refused == "ahead" else None,
            wants_answer or facts is not None,
            facts=facts,
            features=FEATURES,
            services=self._services(),
            max_message=self._reporter.link.packets.limit,
            keep_held=self._keeps.held,
            rest=self._loop.rest,
            round_trip=self._reporter.rest.round_trip or 0,
        )
        return self._wire.take_results(report, self._agent.sealer)

    async def _collect_signals(self) -> None:
        """A signal for an attempt that is here counts at once. The controller judges any other."""
        mailbox = self._loop.host.mailbox
        while True:
            for left in await mailbox.collect():
                attempt = self._attempts.get(left.attempt)
                secret = attempt.order.work.secret_outputs if attempt else ()
                reveals = self._agent.masker().reveals(
                    {n: v for n, v in left.outputs.items() if n not in secret}
                )
                if problem := SECRET_IN_OUTPUT if reveals else outputs_problem(left.outputs, ()):
                    await mailbox.answer(left, problem)
                    continue
                # Without the order, any of its outputs may be secret.
                sealed = self._agent.sealer.seal(left.outputs, secret if attempt else left.outputs)
                signal = replace(left, outputs=sealed)
                self._relayed[signal.id] = (signal, self._sequence + 1)
                if attempt and (attempt.wants_signal or signal.id in attempt.signals):
                    await attempt.keep_signal(signal)
                    await mailbox.answer(signal, None)
                else:
                    self._unanswered.add(signal.id)
                self._reporter.news()

    async def _keep_tidy(self) -> None:
        owners = attachments.Owners(self.records, self._watcher.is_watched)
        while True:
            await self._tidy.wait()
            await self.records.flush()
            self._tidy.ring(SWEEP_SECONDS)
            with suppress(ActionError):
                await self._agent.content.sweep(owners.is_wanted, lambda: not self._attempts)
