"""An MQTT broker inside this process: amqtt, cut down to what Reconvene's protocol uses.

It lets anyone in, delivers at QoS 0, and keeps nothing: no retained message, and no session beyond its
connection. Messages are signed, so access to it gives no control over a node.
"""

# amqtt does not publish its types.
# mypy: disable-error-code="import-untyped, misc, no-any-return"

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from amqtt.adapters import ReaderAdapter, StreamReaderAdapter, StreamWriterAdapter, WriterAdapter
from amqtt.broker import Broker
from amqtt.contexts import BrokerConfig, ListenerConfig, ListenerType
from amqtt.mqtt.publish import PublishPacket
from amqtt.session import Session

from reconvene.adapters.listener import listen
from reconvene.domain.limits import KIB, MESSAGE_BYTES, MIB

BACKLOG_BYTES = 64 * MIB
"""A subscriber that is this far behind misses further messages."""
PACKET_BYTES = MESSAGE_BYTES + 64 * KIB
"""A client that sends a larger packet is disconnected."""
CONNECT_SECONDS = 30.0
"""A client that has not introduced itself by then is disconnected."""
_ADMIT_ALL = "amqtt.plugins.authentication.AnonymousAuthPlugin"
_PENDING_CONNECTIONS = 4096
_SHUTDOWN_SECONDS = 5.0
# amqtt does not enforce MQTT's keep-alive, so TCP's finds the peers that lost power: in about 90 seconds.
_SOCKET_OPTIONS = (
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10),
    (socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 90_000),
)


@asynccontextmanager
async def embedded_broker(host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Yield the broker's URL. Port 0 picks a free one."""
    # Both log each client's every coming and going, amqtt as warnings and errors.
    for name in ("amqtt", "transitions"):
        if logging.getLogger(name).level == logging.NOTSET:
            logging.getLogger(name).setLevel(logging.CRITICAL)
    with listen("the broker", host, port) as listener:
        broker = _Broker()
        with anyio.CancelScope(shield=True):
            await broker.start()
            server = await asyncio.start_server(broker.accept, sock=listener, backlog=_PENDING_CONNECTIONS)
        try:
            reachable = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
            yield f"mqtt://{f'[{reachable}]' if ':' in reachable else reachable}:{listener.getsockname()[1]}"
        finally:
            server.close()
            with anyio.move_on_after(_SHUTDOWN_SECONDS, shield=True):
                await broker.disconnect_all()
                await broker.shutdown()


class _Reader(StreamReaderAdapter):
    async def read(self, n: int = -1) -> bytes:
        if n > PACKET_BYTES:
            raise ValueError("the packet is too large")
        return await super().read(n)


class _Writer(StreamWriterAdapter):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        super().__init__(writer)
        self.transport = writer.transport
        self.introduction = asyncio.get_running_loop().call_later(CONNECT_SECONDS, self.transport.abort)

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing() and self.transport.get_write_buffer_size() < BACKLOG_BYTES:
            self.transport.write(data)

    async def drain(self) -> None:
        """A slow client holds up nobody."""

    async def close(self) -> None:
        self.transport.abort()


class _Broker(Broker):
    def __init__(self) -> None:
        listeners = {"default": ListenerConfig(ListenerType.EXTERNAL)}
        super().__init__(BrokerConfig(listeners, plugins={_ADMIT_ALL: {"allow_anonymous": True}}))
        self._connections: dict[asyncio.Task[None], _Writer] = {}
        self._wildcards: set[str] = set()
        self._accepting = True

    def accept(self, reader: asyncio.StreamReader, stream: asyncio.StreamWriter) -> None:
        if not self._accepting:
            stream.transport.abort()
            return
        writer = _Writer(stream)
        task = asyncio.create_task(self._serve(_Reader(reader), writer))
        self._connections[task] = writer
        task.add_done_callback(self._connections.pop)

    async def disconnect_all(self) -> None:
        self._accepting = False
        for writer in self._connections.values():
            writer.transport.abort()
        if self._connections:
            await asyncio.wait(self._connections)

    async def _serve(self, reader: _Reader, writer: _Writer) -> None:
        try:
            with suppress(Exception):  # whatever a client sends ends at most its own connection
                for option in _SOCKET_OPTIONS:
                    writer.transport.get_extra_info("socket").setsockopt(*option)
                await self.external_connected(reader, writer, "default")
        finally:
            writer.introduction.cancel()
            writer.transport.abort()

    # The rest replaces methods of amqtt.

    async def _handle_client_session(
        self, reader: ReaderAdapter, writer: WriterAdapter, client_session: Session, *rest: Any, **named: Any
    ) -> None:
        if isinstance(writer, _Writer):
            writer.introduction.cancel()
        client_session.keep_alive = 0  # unenforced, it would still cost a task and a timer for each packet
        try:
            await super()._handle_client_session(reader, writer, client_session, *rest, **named)
        finally:
            # amqtt stops reading a client's queue when it leaves, though its last words may be there.
            while not client_session.delivered_message_queue.empty():
                message = client_session.delivered_message_queue.get_nowait()
                await self._broadcast_message(client_session, message.topic, message.data)
            client = client_session.client_id or ""
            if client in self.sessions and self.sessions[client][0] is client_session:
                await self._cleanup_session(client)
            self._wildcards &= self.subscriptions.keys()

    async def _client_message_loop(self, client_session: Session, handler: Any) -> None:
        # amqtt would wait for ever for the end of a connection that ended during the handshake.
        if not handler.writer.transport.is_closing():
            await super()._client_message_loop(client_session, handler)

    async def add_subscription(self, subscription: tuple[str, int], session: Session) -> int:
        topic_filter = subscription[0]
        granted = await super().add_subscription((topic_filter, 0), session)
        if granted == 0 and ("+" in topic_filter or "#" in topic_filter):
            self._wildcards.add(topic_filter)
        return granted

    async def _broadcast_message(
        self,
        session: Session | None,
        topic: str | None,
        data: bytes | bytearray | None,
        force_qos: Any = None,
    ) -> None:
        """Deliver at once. amqtt would try every node's filter on every message, and queue without bound."""
        if not topic or "+" in topic or "#" in topic:  # amqtt does not check a will's, and readers hang up
            return
        packet = PublishPacket.build(topic, bytes(data or b""), None, False, 0, False).to_bytes()
        for topic_filter in (topic, *(each for each in self._wildcards if self._matches(topic, each))):
            for subscriber, _ in self.subscriptions.get(topic_filter, ()):
                if (handler := self._get_handler(subscriber)) and handler.writer:
                    handler.writer.write(packet)

    async def _session_monitor(self) -> None:
        """amqtt would empty the queue of a client that is leaving, before its last words are delivered."""

    async def retain_message(self, *_: Any, **__: Any) -> None:
        """amqtt would keep, without bound, whatever any client asks it to."""

    async def _publish_retained_messages_for_subscription(self, *_: Any, **__: Any) -> None:
        """amqtt calls this for every node's filter whenever a client connects."""
