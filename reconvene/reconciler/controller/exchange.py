"""The controller's side of the conversation with every node. It holds no truth: a restart rebuilds it.

Messages come in through `receive` and go out through `outgoing`. An assignment is only ever built from
committed state, and acknowledges only a report whose events are committed.
"""

import heapq
import logging
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from math import inf

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain import messages as m
from reconvene.domain import wire
from reconvene.domain.features import DIFFERENCES
from reconvene.domain.limits import CHUNK_BYTES, FETCHES_PER_SECOND, OUTPUT_TAIL_BYTES
from reconvene.domain.splices import text_of
from reconvene.domain.values import canonical, references, shared
from reconvene.projections.assignment import keeps, mark, orders
from reconvene.projections.state import State
from reconvene.reconciler.controller.inlined import InlinedFetches
from reconvene.reconciler.controller.peer import Peer
from reconvene.reconciler.controller.tails import Tails
from reconvene.reconciler.notes import Question, exec_note, output_note
from reconvene.reconciler.pacing import back_off, resend_seconds
from reconvene.reconciler.parts import ENVELOPE_BYTES, Joiner, PacketSize, data_room, payload_room, split
from reconvene.reconciler.ports import Cipher, Sources
from reconvene.reconciler.reports import events_from, refusal, sealed_signal
from reconvene.reconciler.sealing import Sealer

HEARTBEATS_PER_SECOND = 200
"""From the whole fleet: a large one is asked to beat more slowly."""
GREETINGS_PER_SECOND = 2_000
PEERS_PER_TICK = 5_000
"""Checked for silence. A fleet that needs several ticks for that has heartbeats that are longer by far."""
CHALLENGE_GAP_SECONDS = 0.2
MESSAGES_PER_SEND = 32
NODES_PER_PASS = 2_000
"""Any more that are due wait for the next pass, so that reports are committed meanwhile."""
OUTBOX_MESSAGES = 500
"""While this many wait to be sent, no more chunks join them."""
WARNING_GAP_SECONDS = 60.0
QUIET_CHALLENGE_SECONDS = 60.0
"""The longest pause between greetings of a quiet node, which may not speak by itself for hours."""
OVERSIZE_RETRY_SECONDS = 60.0
"""An assignment for which the broker hangs up interrupts every node, and so is seldom tried."""
ANSWER_DELAY_SECONDS = 0.3
"""An acknowledgement waits this long for new work to travel with."""

_OVERSIZE = (
    "its assignment is too large for the broker, and its agent cannot take one in parts; "
    "upgrade the agent and set --max-message, or raise the broker's maximum packet size"
)

log = logging.getLogger("reconvene")


class Exchange:
    def __init__(
        self, state: State, fleet_key: bytes, sources: Sources, cipher: Cipher, packets: PacketSize
    ) -> None:
        self._packets, self._joiner = packets, Joiner()
        self._state, self._key, self._sources, self._cipher = state, fleet_key, sources, cipher
        self._sealer = Sealer(cipher, wire.sealing_key(fleet_key), tags=True)
        self.peers: dict[str, Peer] = {}
        self.notes: dict[str, bytes] = {}
        self.dropped = 0
        self._warned_at = {False: -inf, True: -inf}
        """By whether the message was malformed, so that forgeries cannot hide that."""
        self._listened = 0.0
        """Seconds for which this controller has been up and connected. Silence is measured in these."""
        self._unchecked: deque[str] = deque()
        self._followed = -1
        self._news: dict[str, None] = {}
        self._contests: dict[str, Peer] = {}
        self._agenda: list[tuple[float, str]] = []
        self._outbox: list[tuple[str, bytes]] = []
        self._tails = Tails()
        self.inlined = InlinedFetches()
        self.on_pull: Callable[[str, m.Pull], None] = lambda node, pull: None

    @property
    def heartbeat(self) -> float:
        return max(m.HEARTBEAT_SECONDS, len(self._state.nodes) / HEARTBEATS_PER_SECOND)

    def is_live(self, node: str) -> bool:
        peer = self.peers.get(node)
        logged = peer.logged if peer and peer.report else None
        return logged is not None and logged.session == self._state.presence[node].session

    def has_quiet_nodes(self) -> bool:
        """Whether a long silence is to be expected."""
        return any(peer.is_resting for peer in self.peers.values())

    def has_answered(self, node: str, since: float, now: float) -> bool:
        """Whether the log has the node's answer, given after `since`, to a new challenge. If not, it is asked."""
        if not (peer := self._peer(node)):
            return False
        if peer.answered_at > since and self.is_live(node):
            return peer.logged is peer.report
        peer.ask_afresh()
        self.expect_answer(peer)
        if now >= peer.challenged_at + resend_seconds(self.heartbeat, peer.round_trip):
            self.challenge(peer, now)
        return False

    def expect_answer(self, peer: Peer) -> None:
        peer.expect_answer(self._listened, self.heartbeat)

    def content_room(self, node: str) -> int:
        return self._room(peer) - ENVELOPE_BYTES if (peer := self._peer(node)) else 0

    def _room(self, peer: Peer) -> int:
        """The bytes of payload that both sides allow in one packet."""
        return payload_room(min(self._packets.limit, peer.max_message), peer.down)

    def next_due(self) -> float:
        contests = (peer.contest_ends or inf for peer in self._contests.values())
        return min(self._agenda[0][0] if self._agenda else inf, min(contests, default=inf))

    # Coming in

    def receive(self, topic: str, payload: bytes, now: float) -> bool:
        """Returns whether the controller's loop has something to do because of it."""
        peer = self._peer(node := topic.rpartition("/")[2])
        message = wire.read(peer.token.key, topic, payload, wire.UP) if peer else None
        if peer is None or message is None or isinstance(message, wire.Malformed):
            self.drop(topic, message if isinstance(message, wire.Malformed) else None, now)
            return False
        if isinstance(message, m.Part):
            whole = self._joiner.join(topic, message, now)
            return whole is not None and self.receive(topic, whole, now)
        if not isinstance(message, m.Report):
            if isinstance(message, m.Fetch):
                return not peer.is_flooding(now, "fetch", FETCHES_PER_SECOND) and self._fetch(peer, message)
            if isinstance(message, m.Pull):
                if not peer.is_flooding(now, "pull"):
                    self.on_pull(node, message)
                return False
            if peer.is_flooding(now, "output"):
                return False
            if isinstance(message, m.Tailed):
                self.notes |= self._tails.answered(node, message)
                return False
            return self._output(peer, message)
        if message.nonce != peer.nonce or (filled := self._filled_in(peer, message)) is None:
            return (
                not message.goodbye
                and now >= peer.challenged_at + CHALLENGE_GAP_SECONDS
                and self.challenge(peer, now)
            )
        message = replace(filled, features=shared(filled.features), version=shared(filled.version))
        if message.attempts or message.signals or message.kept:
            message = self._for_the_log(peer, message)
        if not peer.hear(message, now, self._listened):
            return False
        if peer.contest_ends is not None:
            self._contests[node] = peer
        if peer.nonce != message.nonce:
            self.challenge(peer, now)
        elif self._is_heartbeat(peer, message):
            peer.logged = message
            return False
        self._news[node] = None
        return True

    def drop(self, topic: str, malformed: wire.Malformed | None, now: float) -> None:
        self.dropped += 1
        if now >= self._warned_at[bool(malformed)] + WARNING_GAP_SECONDS:
            self._warned_at[bool(malformed)] = now
            why = malformed.why if malformed else "it is unknown, or that is not its current token"
            log.warning("dropped a message for node %a: %s", topic.rpartition("/")[2][:80], why)

    def _filled_in(self, peer: Peer, report: m.Report) -> m.Report | None:
        """The report with what it left out as known, or `None` if that is not known here."""
        if report.rest and not report.features:
            if report.session not in peer.sessions:
                return None
            report = replace(report, features=peer.sessions[report.session][0].features)
        if report.services_difference:
            services = peer.services.unpack(report.services or (), report.services_difference)
            if services is None:
                peer.services.held = ""
                return None
            report = replace(report, services=services)
        if peer.oversize and report.position >= self._state.ordered_at[peer.token.node]:
            peer.oversize = 0
        if self._is_oversize(peer) and not report.trouble:
            return replace(report, trouble=_OVERSIZE)
        return report

    def _is_oversize(self, peer: Peer) -> bool:
        return 0 < self._packets.refused <= peer.oversize

    def _for_the_log(self, peer: Peer, report: m.Report) -> m.Report:
        """The report with its secret outputs under the fleet's key."""
        theirs = Sealer(self._cipher, peer.token.sealing_key)
        opened = (replace(each, outputs=theirs.open(each.outputs)) for each in report.signals)
        signals = tuple(sealed_signal(self._state, each, self._sealer.seal) for each in opened)
        return replace(self._sealer.take_results(report, theirs), signals=signals)

    def _is_heartbeat(self, peer: Peer, report: m.Report) -> bool:
        """Whether the report tells nothing and needs no answer, and so need not wake the loop."""
        last, node = peer.logged, peer.token.node
        if last is None or report.wants_answer or report.attempts or last.attempts or not self.is_live(node):
            return False
        if report.heartbeat != self.heartbeat or self._is_behind(node, report):
            return False
        return not (refusal(self._state, node, report) or events_from(self._state, node, report))

    def _fetch(self, peer: Peer, fetch: m.Fetch) -> bool:
        node = peer.token.node
        if not peer.sessions or len(self._outbox) >= OUTBOX_MESSAGES or fetch.offset < 0:
            return False
        if fetch.ref not in self._state.values:
            self.inlined.take(self._state, node, fetch)
            return False
        if fetch.ref not in references([orders(self._state, node, str), keeps(self._state, node)]):
            return False
        data = _encoded(text_of(fetch.ref, self._state.values))
        end = fetch.offset + min(CHUNK_BYTES, data_room(self._room(peer)))
        self._send(peer, m.Chunk(fetch.ref, fetch.offset, len(data), data[fetch.offset : end]))
        return True

    def answer(self, node: str, chunk: m.Chunk) -> None:
        if (peer := self._peer(node)) and len(self._outbox) < OUTBOX_MESSAGES:
            self._send(peer, replace(chunk, data=chunk.data[: data_room(self._room(peer))]))

    def _output(self, peer: Peer, output: m.Output) -> bool:
        node = peer.token.node
        attempts = {name: output_note(key) for name, key in self._state.attempts.get(node, {}).items()}
        attempts |= {
            each.attempt: exec_note(record.slot, node) for record, each in self._state.execs_on(node)
        }
        if (note := attempts.get(output.attempt)) and output.end > peer.output_ends.get(output.attempt, 0):
            peer.output_ends = {name: end for name, end in peer.output_ends.items() if name in attempts}
            peer.output_ends[output.attempt] = output.end
            self.notes[note] = canonical(
                m.Output(output.attempt, output.end, output.text[-OUTPUT_TAIL_BYTES:])
            )
        return False

    def tick(self, seconds: float, now: float) -> bool:
        """Count `seconds` of listening, and find who has been silent too long."""
        self._listened = listened = self._listened + seconds
        self._unchecked = self._unchecked or deque(self.peers)
        for _ in range(min(len(self._unchecked), PEERS_PER_TICK)):
            node = self._unchecked.popleft()
            if (peer := self.peers.get(node)) and (listened >= peer.silent_after or len(peer.sessions) > 1):
                if peer.expire(listened) and peer.sessions:
                    self.challenge(peer, now)
                    self._news[node] = None
                if listened >= peer.silent_after:
                    self._news[node] = None
                    peer.silent_after, peer.is_resting = inf, False
                    if peer.rest:
                        self._schedule(peer, now)
        return bool(self._news)

    def reconnected(self, now: float) -> None:
        """Agents need time to find the broker again, and what was sent meanwhile is lost."""
        for index, peer in enumerate(self.peers.values()):
            peer.sessions = {name: (report, self._listened) for name, (report, _) in peer.sessions.items()}
            if peer.silent_after != inf:
                peer.wait_anew(self._listened, self.heartbeat)
            peer.tries = 0
            self._schedule(peer, now + index / GREETINGS_PER_SECOND)

    # Into the log

    def take_news(self, now: float) -> dict[str, m.Report | None]:
        """The nodes about which there may be facts, each with its live session's latest report."""
        for node, peer in list(self._contests.items()):
            if peer.contest_ends is None or now >= peer.contest_ends:
                peer.end_contest(now)
                if peer.contest_ends is None:
                    del self._contests[node]
                    self._news[node] = None
                else:
                    self.challenge(peer, now)
        news, self._news = self._news, {}
        return {node: self.peers[node].report for node in news if node in self.peers}

    def put_back(self, news: dict[str, m.Report | None]) -> None:
        self._news.update(dict.fromkeys(news))

    def events_from(self, state: State, news: dict[str, m.Report | None]) -> Iterator[e.Event]:
        for node, report in news.items():
            if not (peer := self._peer(node)):
                continue
            link = state.presence[node].link
            if report:
                yield from events_from(state, node, report)
            elif peer.in_conflict and link != "conflict":
                yield e.NodeConflicted(node, tuple(sorted(peer.sessions)))
            elif peer.silent_after == inf and link != "offline":
                yield e.NodeOffline(node)

    def logged(self, news: dict[str, m.Report | None], now: float) -> None:
        """The facts of `news` are committed, so its reports may be answered."""
        for node, report in news.items():
            if not (peer := self._peer(node)):
                continue
            if peer.in_conflict:
                for session in peer.sessions:
                    self._send(peer, m.Refusal(session, "conflict"))
            elif report and (why := refusal(self._state, node, report)):
                peer.logged = None
                self._send(peer, m.Refusal(report.session, why))
            elif report:
                first = peer.logged is None or peer.logged.session != report.session
                peer.logged = report
                if first and self._is_behind(node, report):
                    self._schedule(peer, now)
                elif (
                    report.wants_answer or report.heartbeat != self.heartbeat or self._is_behind(node, report)
                ):
                    peer.wants_answer = True
                    self._schedule(peer, now + ANSWER_DELAY_SECONDS)

    # Going out

    def follow(self, now: float) -> None:
        """Attend to the nodes for which the log has had news."""
        fresh = []
        for node, position in reversed(self._state.ordered_at.items()):
            if position <= self._followed:
                break
            fresh.append(node)
        self._followed, greeted = self._state.position, 0
        for node in reversed(fresh):
            if not (peer := self._peer(node)):
                generation = self._state.generations.get(node, 0)
                token = wire.Token.issue(self._key, node, generation)
                presence = self._state.presence[node]
                expected = presence.session if presence.link == "online" and node not in self.peers else ""
                peer = self.peers[node] = Peer(token, generation, self._sources, expected)
                peer.rest = presence.rest
                peer.is_resting = bool(peer.rest and expected) and node not in self._state.attempts
                peer.wait_anew(self._listened, self.heartbeat)
            peer.tries = 0
            greeted += not peer.sessions
            self._schedule(peer, now if peer.sessions else now + (greeted - 1) / GREETINGS_PER_SECOND)
        if len(self.peers) > len(self._state.nodes):
            self.peers = {node: peer for node, peer in self.peers.items() if node in self._state.nodes}

    def outgoing(self, now: float) -> Iterator[list[tuple[str, bytes]]]:
        """What is due, a few at a time, so that the first nodes are at work while the rest is signed."""
        for _ in range(NODES_PER_PASS):
            if not self._agenda or self._agenda[0][0] > now:
                break
            if len(self._outbox) >= MESSAGES_PER_SEND:
                yield self._take_outbox()
            at, node = heapq.heappop(self._agenda)
            if (peer := self._peer(node)) and peer.send_at == at:
                peer.send_at = None
                if self._attend(peer, now):
                    first = resend_seconds(self.heartbeat, peer.round_trip)
                    longest = QUIET_CHALLENGE_SECONDS if peer.rest and not peer.sessions else first
                    pause = back_off(
                        peer.tries, first, max(longest, 2 * self.heartbeat), self._sources.random()
                    )
                    peer.tries += 1
                    self._schedule(peer, now + pause)
        yield self._take_outbox()

    def _take_outbox(self) -> list[tuple[str, bytes]]:
        outbox, self._outbox = self._outbox, []
        return outbox

    def _attend(self, peer: Peer, now: float) -> bool:
        """Send what the node needs, and say whether to come back to it."""
        node = peer.token.node
        if not peer.sessions:
            return self.challenge(peer, now) and (peer.silent_after != inf or bool(peer.rest))
        if not (self.is_live(node) and peer.logged):
            return False
        behind = self._is_behind(node, peer.logged)
        if behind:
            self.expect_answer(peer)
        if behind or peer.wants_answer:
            peer.wants_answer = False
            self._send(peer, self._assignment(peer, peer.logged, now))
        return behind

    def _is_behind(self, node: str, report: m.Report) -> bool:
        """Whether the node has news that it has not confirmed."""
        state = self._state
        return report.position < state.ordered_at[node] or report.mark == state.presence[node].accepted

    def _assignment(self, peer: Peer, report: m.Report, now: float) -> m.Assignment:
        state, node = self._state, peer.token.node
        presence = state.presence[node]

        def seal(stored: str) -> str:
            return self._cipher.seal(
                peer.token.sealing_key, self._cipher.unseal(wire.sealing_key(self._key), stored)
            )

        def for_node(order: m.Order) -> m.Order:
            if not order.signals:
                return order
            theirs = Sealer(self._cipher, peer.token.sealing_key)
            return replace(order, signals=theirs.take_signals(order.signals, self._sealer))

        keep, difference = keeps(state, node), None
        if DIFFERENCES in report.features:
            peer.keeps.held = report.keep_held
            keep, difference = peer.keeps.pack(keep)
        return m.Assignment(
            report.session,
            state.position,
            mark(state),
            self._is_behind(node, report),
            report.sequence,
            self.heartbeat,
            tuple(map(for_node, orders(state, node, seal, self._sources.now() - (now - peer.heard_at)))),
            keep,
            {
                signal.id: presence.rejected[signal.id]
                for signal in report.signals
                if signal.id in presence.rejected
            },
            presence.accepted if report.mark == presence.accepted else "",
            difference,
            peer.services.held,
        )

    def ask(self, questions: list[Question]) -> bool:
        """Ask nodes for their services' output, and say whether there is anything to send."""
        for node, tail in self._tails.due(questions):
            if peer := self._peer(node):
                self._send(peer, tail)
        return bool(self._outbox)

    def challenge(self, peer: Peer, now: float) -> bool:
        peer.challenged_at = now
        self._send(
            peer, m.Challenge(peer.nonce, self.heartbeat, True, self._packets.limit, peer.services.held)
        )
        return True

    def signed(self, node: str, message: m.Message) -> list[tuple[str, bytes]]:
        peer = self._peer(node)
        return self._packed(peer, message) if peer else []

    def _packed(self, peer: Peer, message: m.Message) -> list[tuple[str, bytes]]:
        payload = wire.sign(peer.token.key, peer.down, message)
        return (
            split(peer.token.key, peer.down, payload, self._room(peer))
            if peer.joins
            else [(peer.down, payload)]
        )

    def _send(self, peer: Peer, message: m.Message) -> None:
        packets = self._packed(peer, message)
        if isinstance(message, m.Assignment) and not peer.joins:
            peer.oversize = len(packets[0][1]) - payload_room(0, peer.down)
            if self._is_oversize(peer) and self._listened < peer.assigned_at + OVERSIZE_RETRY_SECONDS:
                return
            peer.assigned_at = self._listened
        self._outbox += packets

    def _schedule(self, peer: Peer, at: float) -> None:
        if peer.send_at is None or at < peer.send_at:
            peer.send_at = at
            heapq.heappush(self._agenda, (at, peer.token.node))

    def _peer(self, node: str) -> Peer | None:
        """The node's peer, unless the node is unknown or that token has been revoked."""
        peer = self.peers.get(node)
        current = (
            peer and node in self._state.nodes and peer.generation == self._state.generations.get(node, 0)
        )
        return peer if current else None


@lru_cache(maxsize=4)
def _encoded(text: str) -> bytes:
    return text.encode()
