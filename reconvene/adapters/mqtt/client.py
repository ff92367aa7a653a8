"""The `Transport` port, on aiomqtt."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar, cast

import aiomqtt
import anyio
from paho.mqtt.client import MQTT_LOG_ERR, MQTTMessage

from reconvene.adapters.mqtt.url import BrokerAddress, parse_url
from reconvene.domain.errors import LinkError
from reconvene.domain.limits import MIB
from reconvene.reconciler.ports import Connection
from reconvene.reconciler.ports.transport import Receipt

T = TypeVar("T")

INBOX_MESSAGES = 100_000
INBOX_BYTES = 64 * MIB
"""What arrives beyond either bound, before the next `receive`, is dropped."""
HANDSHAKE_SECONDS = 10.0
KEEPALIVE_SECONDS = 30
_KEEPALIVE_CHECK_SECONDS = 5.0
_MESSAGES_PER_WAKE = 500
_RECEIPTS: dict[int, Receipt] = {0x00: "accepted", 0x10: "unheard", 0x87: "denied"}
"""By the reason code of MQTT 5's PUBACK."""
_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "EOF occurred", "reset by peer")


class MqttTransport:
    """Raises `InputError` for a bad URL, or a file that it names and that cannot be used."""

    def __init__(self, url: str) -> None:
        self._address = parse_url(url)

    def __str__(self) -> str:
        return str(self._address)

    @asynccontextmanager
    async def connect(self, subscription: str) -> AsyncIterator[Connection]:
        client = _Client(self._address)
        try:
            await client.join(subscription)
            yield _Connection(client)
        finally:
            client.leave()

    async def inquire(self, messages: Sequence[tuple[str, bytes]]) -> Sequence[Receipt]:
        """Over a connection of its own, since only MQTT 5 tells, and not every broker speaks it."""
        client = _Client(self._address, aiomqtt.ProtocolVersion.V5)
        try:
            return await client.inquire(messages)
        except (aiomqtt.MqttError, OSError):
            return ["unknown"] * len(messages)
        finally:
            client.leave()


class _Connection:
    def __init__(self, client: "_Client") -> None:
        self.publish = client.send
        self.receive = client.receive


class _Client(aiomqtt.Client):
    """aiomqtt's handshake, over a socket that is watched here.

    Its own way costs a task for each message, a pass of the event loop for each packet and a wake-up every
    second, and it leaves the socket open when connecting is cancelled. Its options change none of that.
    """

    def __init__(
        self, address: BrokerAddress, protocol: aiomqtt.ProtocolVersion = aiomqtt.ProtocolVersion.V311
    ) -> None:
        super().__init__(
            address.host,
            address.port,
            username=address.user,
            password=address.password,
            tls_context=address.tls,
            identifier="reconvene" + secrets.token_hex(7),  # every broker must accept 23 characters
            protocol=protocol,  # in either, a session is clean unless it is asked to be kept
            keepalive=KEEPALIVE_SECONDS,
        )
        self._address = address
        self._socket: socket.socket | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._handshake = anyio.CancelScope()
        self._complaint = "the connection was lost"
        self._broken: str | None = None
        self._inbox: list[tuple[str, bytes]] = []
        self._inbox_bytes = 0
        self._arrivals = 0
        self._congested = self._accepted = False
        self._changed = asyncio.Event()
        paho = self._client
        paho.disable_logger()
        paho._reconnect_on_failure = (
            False  # or it would block the loop to try MQTT 3.1 on a socket of its own
        )
        paho.on_log = self._note_complaint
        paho.on_publish = paho.on_disconnect = paho.on_socket_open = paho.on_socket_unregister_write = None
        paho.on_socket_register_write = lambda *_: None  # its presence makes paho leave the writing to us

    async def join(self, subscription: str) -> None:
        try:
            await self.__aenter__()
            self._accepted = True
            [granted] = await self.subscribe(subscription)
        except (aiomqtt.MqttError, OSError) as error:
            raise LinkError(f"cannot connect to the broker {self._address}: {self._explain(error)}") from None
        if getattr(granted, "is_failure", False):
            raise LinkError(
                f"the broker {self._address} refused the subscription to {subscription}; check its ACL"
            )
        self._client.on_log = None  # it has paho format a line for every message

    def _explain(self, error: Exception) -> str:
        text = str(error)
        if "identifier not valid" in text:  # how Mosquitto refuses a keep-alive in MQTT 3.1.1
            return f"{text} (Mosquitto says so if its max_keepalive is below {KEEPALIVE_SECONDS})"
        # A refused certificate or a wrong scheme arrives as an alert, a reset or an end of file, by chance.
        if self._broken and not self._accepted and not text.startswith("[code:"):
            check = (
                "the URL's cert and key"
                if self._address.tls
                else "whether the URL should begin with mqtts://"
            )
            return f"it ends the connection without accepting MQTT 3.1.1; check {check}"
        if self._address.tls and any(sign in text for sign in _NO_TLS):
            return "it does not complete a TLS handshake; check whether the URL should begin with mqtt://"
        return text

    async def inquire(self, messages: Sequence[tuple[str, bytes]]) -> list[Receipt]:
        codes: dict[int, int] = {}

        def acknowledged(client: Any, userdata: Any, mid: int, code: Any, properties: Any) -> None:
            codes[mid] = code.value
            self._changed.set()

        async def ask(topic: str, payload: bytes) -> Receipt:
            mid = self._client.publish(topic, payload, qos=1).mid
            self._flush()
            while mid not in codes:
                await self._change()
            return _RECEIPTS.get(codes[mid], "unknown")

        await self.__aenter__()
        self._client.on_publish = acknowledged
        return [await self._wait_for(ask(*message), None) for message in messages]

    async def send(self, messages: Sequence[tuple[str, bytes]]) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        while self._congested and not self._broken:
            await self._change()
        self._check()
        for topic, payload in messages:
            self._client.publish(topic, payload)
        self._flush(together=len(messages) > 2)
        await asyncio.sleep(0)
        while self._congested and not self._broken:
            await self._change()
        self._check()

    async def receive(self) -> Sequence[tuple[str, bytes]]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._inbox:
            self._check()
            await self._change()
        messages, self._inbox, self._inbox_bytes = self._inbox, [], 0
        return messages

    def leave(self) -> None:
        if self._socket:
            self._client.disconnect()
            self._flush()
        self._break("the connection is closed")
        if self._connected.done() and not self._connected.cancelled():
            self._connected.exception()  # or asyncio would log a refusal that nobody waited for

    def _check(self) -> None:
        if self._broken:
            raise LinkError(f"the broker {self._address} is out of reach: {self._broken}")

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    # These three replace methods of aiomqtt.

    def _client_connect(self) -> None:
        super()._client_connect()  # in a worker thread, which outlasts a cancelled `join`
        self._loop.call_soon_threadsafe(self._watch)

    async def _wait_for(self, fut: Awaitable[T], timeout: float | None) -> T:
        with anyio.move_on_after(HANDSHAKE_SECONDS) as self._handshake:
            self._flush()
            if self._broken:
                self._handshake.cancel()
            return await fut
        raise aiomqtt.MqttError(self._broken or f"no answer within {HANDSHAKE_SECONDS:g} s")

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        self._arrivals += 1
        if len(self._inbox) < INBOX_MESSAGES and self._inbox_bytes < INBOX_BYTES:
            with suppress(UnicodeDecodeError):
                topic = message.topic
                self._inbox.append((topic, bytes(message.payload)))
                self._inbox_bytes += len(topic) + len(message.payload)
                self._changed.set()

    def _note_complaint(self, client: Any, userdata: Any, level: int, text: str) -> None:
        if level == MQTT_LOG_ERR:  # the only word of a TLS alert, such as for a refused certificate
            self._complaint = text

    def _watch(self) -> None:
        opened = cast(socket.socket, self._client.socket())
        if self._broken:
            opened.close()
            return
        self._socket = opened
        self._client.on_socket_close = lambda *_: self._break(self._complaint)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(opened.fileno(), self._read)
        self._keep_alive()

    def _read(self) -> None:
        start = self._arrivals
        while self._socket:
            before = self._arrivals
            try:
                self._client.loop_read()
            except Exception as error:  # paho lets out whatever a malformed packet causes
                self._break(f"it sent something that is not MQTT ({error!r})")
            # What TLS has already decrypted will not wake the loop again.
            if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                continue
            if self._arrivals == before or self._arrivals - start >= _MESSAGES_PER_WAKE:
                return

    def _flush(self, together: bool = False) -> None:
        if self._socket and together:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        if self._socket:
            self._client.loop_write()
        if self._socket and together:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 0)
        if self._socket and self._congested != self._client.want_write():
            self._congested = not self._congested
            if self._congested:
                self._loop.add_writer(self._socket.fileno(), self._flush)
            else:
                self._loop.remove_writer(self._socket.fileno())
                self._changed.set()

    def _keep_alive(self) -> None:
        # All the connections of a process check at the same moments, and so share one wake-up.
        beat = round(self._loop.time() / _KEEPALIVE_CHECK_SECONDS) + 1
        self._timer = self._loop.call_at(beat * _KEEPALIVE_CHECK_SECONDS, self._keep_alive)
        complaint, self._complaint = (
            self._complaint,
            f"it has not answered a ping within {KEEPALIVE_SECONDS} s",
        )
        self._client.loop_misc()
        self._complaint = complaint
        if self._client.want_write():
            self._flush()

    def _break(self, why: str) -> None:
        self._broken = self._broken or why
        self._client.on_socket_close = None
        if self._timer:
            self._timer.cancel()
        if self._socket:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._socket = None
        self._handshake.cancel()
        self._changed.set()
