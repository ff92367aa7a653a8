"""An agent's signed messages to the controller: when reports go, and how large values are fetched."""

import logging
from collections.abc import Callable
from typing import TypeVar

import anyio
from msgspec.structs import replace

from reconvene.domain import messages as m
from reconvene.domain import wire
from reconvene.domain.limits import DEFAULT_PACKET_BYTES, FETCHES_PER_SECOND, SMALLEST_PACKET_BYTES
from reconvene.domain.values import reference, references, unpack
from reconvene.reconciler.access import PATIENCE_SECONDS, AgentAccess
from reconvene.reconciler.agent.rest import Rest
from reconvene.reconciler.link import BrokerLink
from reconvene.reconciler.listings import service_listing
from reconvene.reconciler.pacing import Alarm, back_off, monotonic, resend_seconds
from reconvene.reconciler.parts import Joiner, PacketSize, payload_room, split
from reconvene.reconciler.ports import Sources, Transport
from reconvene.reconciler.setbacks import Setbacks

CONFIRM_DELAY_SECONDS = 0.3
"""A report that only confirms an assignment waits this long for a result to travel with."""
UNANSWERED_SECONDS = 15.0
"""The longest pause of an agent that no controller has answered. A new controller greets every node."""
QUIET_UNANSWERED_SECONDS = 60.0
"""That of a quiet node with nothing to do."""
COMPLAINT_GAP_SECONDS = 60.0
"""Between lines in the log about malformed messages."""
FETCH_TRIES = 3
"""This many unanswered requests for one chunk are worth a line in the log."""

T = TypeVar("T")
log = logging.getLogger("reconvene")


class Reporter:
    def __init__(
        self,
        token: wire.Token,
        transport: Transport,
        sources: Sources,
        hear: Callable[[m.Down], None],
        max_message: int = DEFAULT_PACKET_BYTES,
        rest: float = 0.0,
    ) -> None:
        self.rest, self._services, self._joiner = Rest(rest), service_listing(), Joiner()
        self._their_packet = 0
        """The controller's `max_message`."""
        self._has_news = False
        self._token, self._sources, self._hear = token, sources, hear
        self._up = wire.topic(token.fleet, "up", token.node)
        down = wire.topic(token.fleet, "down", token.node)
        self._access = AgentAccess(down)
        self.link = BrokerLink(
            transport, down, sources, self._connected, self._deliver, self._access, PacketSize(max_message)
        )
        self._proven = False
        """Whether a report has been answered since the last connection or challenge."""
        self.heartbeat = m.HEARTBEAT_SECONDS
        self.nonce = ""
        self.can_pull = False
        self.on_connection: Callable[[], object] = tuple
        self._tries = 0
        self._warned = False
        self._next_complaint = 0.0
        self._alarm = Alarm()
        self._awaited = ("", 0)
        self._chunks: list[m.Chunk] = []
        self._chunked = Alarm()
        self._fetching = anyio.Lock()

    @property
    def room(self) -> int:
        """The bytes of payload that both sides allow in one packet."""
        return payload_room(
            min(self.link.packets.limit, self._their_packet or DEFAULT_PACKET_BYTES), self._up
        )

    def news(self) -> None:
        self._tries, self._has_news = 0, True
        self._alarm.ring()

    def _connected(self) -> None:
        self.on_connection()
        self._greet()

    def _greet(self) -> None:
        self._proven = False
        self.news()

    def confirm(self) -> None:
        self._has_news = True
        self._alarm.ring(CONFIRM_DELAY_SECONDS * resend_seconds(self.heartbeat))

    def signed(self, message: m.Message) -> list[tuple[str, bytes]]:
        payload = wire.sign(self._token.key, self._up, message)
        return (
            split(self._token.key, self._up, payload, self.room)
            if self._their_packet
            else [(self._up, payload)]
        )

    async def send(self, message: m.Message) -> None:
        await self.link.send(self.signed(message))

    async def keep_reporting(
        self, report: Callable[[], m.Report], unanswered: Callable[[], bool], is_idle: Callable[[], bool]
    ) -> None:
        """Report news at once, again with back-off until it is answered, and otherwise as a heartbeat.

        A quiet node looks at itself as often as any other, but while it is idle it sends few of the heartbeats.
        """
        while True:
            await self._alarm.wait()
            idle = bool(self.rest.seconds and self._their_packet) and is_idle()
            if (
                idle
                and self._proven
                and not (self._has_news or unanswered() or self.rest.is_due(self.heartbeat))
            ):
                self._tries = 0
                self._alarm.ring(self.heartbeat)
                continue
            self._has_news = False
            await self._report(report())
            longest = self.heartbeat if self.nonce else UNANSWERED_SECONDS
            first = resend_seconds(self.heartbeat, self.rest.round_trip)
            if idle:
                longest = max(longest, min(self.rest.seconds, QUIET_UNANSWERED_SECONDS))
            quiet = back_off(0, self.heartbeat, self.heartbeat, self._sources.random() / 2)
            self._alarm.ring(
                back_off(self._tries, first, longest, self._sources.random())
                if unanswered() or (idle and not self._proven)
                else quiet
            )
            self._tries += 1

    async def _report(self, report: m.Report) -> None:
        report = self._shortened(report if self._proven else replace(report, wants_answer=True))
        signed = self.signed(report)
        if not self.nonce and len(signed[0][1]) > payload_room(SMALLEST_PACKET_BYTES, self._up):
            # It can only earn a challenge, which will tell how to send the rest.
            signed = self.signed(m.Report(report.session, report.sequence, report.incarnation))
        self.rest.sent(report)
        if report.wants_answer:
            self._access.expect(signed[0], max(PATIENCE_SECONDS, 2.5 * self.heartbeat))
        await self.link.send(signed)

    def _shortened(self, report: m.Report) -> m.Report:
        """Without what the controller is known to have."""
        services, difference = self._services.pack(report.services or ())
        is_brief = report.rest and self._their_packet and not report.wants_answer
        features = () if is_brief else report.features
        return replace(report, services=services, services_difference=difference, features=features)

    async def unpacked(self, value: T) -> T:
        """`value`, with the texts that travel by hash put in, from a controller that answers no `Pull`."""
        texts = {ref: await self._fetch(ref) for ref in dict.fromkeys(references(value))}
        return unpack(value, texts) if texts else value

    async def _fetch(self, ref: str) -> str:
        """Ask for the value, chunk by chunk, for as long as it takes."""
        async with self._fetching:
            data, tries, setbacks = bytearray(), 0, Setbacks(f"cannot fetch the value {ref}")
            while True:
                await anyio.sleep(1.1 / FETCHES_PER_SECOND)
                self._awaited, self._chunks = (ref, len(data)), []
                await self.send(m.Fetch(ref, len(data)))
                self._chunked.ring(
                    back_off(
                        tries, resend_seconds(self.heartbeat), 5 * self.heartbeat, self._sources.random()
                    )
                )
                await self._chunked.wait()
                if not self._chunks:
                    if (tries := tries + 1) >= FETCH_TRIES:
                        setbacks.note(
                            self.link.trouble or f"the controller does not send it from byte {len(data)}"
                        )
                    continue
                chunk, tries = self._chunks[0], 0
                data += chunk.data
                if len(data) >= chunk.size:
                    if reference(text := data.decode(errors="replace")) == ref:
                        return text
                    setbacks.note("what arrived does not match its checksum")
                    data.clear()

    def _deliver(self, topic: str, payload: bytes) -> None:
        message = wire.read(self._token.key, topic, payload, wire.DOWN)
        if isinstance(message, wire.Malformed):
            if monotonic() >= self._next_complaint:
                self._next_complaint = monotonic() + COMPLAINT_GAP_SECONDS
                log.warning("dropped a message that cannot be read: %s", message.why)
        elif isinstance(message, m.Part):
            if whole := self._joiner.join(topic, message, monotonic()):
                self._deliver(topic, whole)
        elif isinstance(message, m.Chunk):
            if (message.ref, message.offset) == self._awaited:
                self._chunks.append(message)
                self._chunked.ring()
        elif isinstance(message, m.Piece):
            self._hear(message)
        elif isinstance(message, m.Challenge):
            self.nonce, self._services.held = message.nonce, message.services_held
            self._their_packet, self.can_pull = message.max_message, message.pulls
            self.pace(message.heartbeat)
            self._greet()
        elif message:
            self._proven = True
            self._access.answered()
            if isinstance(message, m.Assignment):
                self._services.held = message.services_held
            self._hear(message)
        elif not self._warned:
            self._warned = True
            log.warning("dropped a message that is not signed with this token; has the token been rotated?")

    def pace(self, heartbeat: float) -> None:
        self.heartbeat = max(heartbeat, m.HEARTBEAT_SECONDS)
        self.link.longest_pause = max(1.0, self.heartbeat / 3)
