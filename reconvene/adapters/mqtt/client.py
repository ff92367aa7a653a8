"""The `Transport` port, on aiomqtt."""

import asyncio
import math
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

import aiomqtt
import anyio

from reconvene.adapters.mqtt.mended import MendedClient
from reconvene.adapters.mqtt.url import BrokerAddress, parse_url
from reconvene.domain.errors import LinkError
from reconvene.domain.limits import MIB
from reconvene.reconciler.ports import Connection
from reconvene.reconciler.ports.transport import Receipt

INBOX_MESSAGES = 100_000
INBOX_BYTES = 64 * MIB
"""What arrives beyond either bound, before the next `receive`, is dropped."""
HANDSHAKE_SECONDS = 10.0
KEEPALIVE_SECONDS = 30
QUIET_KEEPALIVE_SECONDS = 235
"""A ping may be 5 s late, and carriers forget a connection that is idle for much over 4 minutes."""
_RECEIPTS: dict[int, Receipt] = {0x00: "accepted", 0x10: "unheard", 0x87: "denied"}
"""By the reason code of MQTT 5's PUBACK."""
_NO_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "EOF occurred", "reset by peer")


class MqttTransport:
    """Raises `InputError` for a bad URL, or a file that it names and that cannot be used."""

    def __init__(self, url: str, rest: float = 0.0) -> None:
        self._keepalive = int(min(max(rest, KEEPALIVE_SECONDS), QUIET_KEEPALIVE_SECONDS))
        self._address = parse_url(url)

    def __str__(self) -> str:
        return str(self._address)

    @asynccontextmanager
    async def connect(self, subscription: str) -> AsyncIterator[Connection]:
        connection = _Connection(self._address, self._keepalive)
        try:
            await connection.join(subscription)
            yield connection
        finally:
            await connection.leave()

    async def inquire(self, messages: Sequence[tuple[str, bytes]]) -> Sequence[Receipt]:
        """Over a connection of its own, since only MQTT 5 tells, and not every broker speaks it."""
        receipts: list[Receipt] = []
        with closing(_client(self._address, protocol=aiomqtt.ProtocolVersion.V5)) as client:
            try:
                await client.__aenter__()
                for topic, payload in messages:
                    await client.publish(topic, payload, qos=1)
                    receipts.append(_RECEIPTS.get(client.reason_code, "unknown"))
            except (aiomqtt.MqttError, OSError):
                return ["unknown"] * len(messages)
        return receipts


def _client(address: BrokerAddress, keepalive: int = KEEPALIVE_SECONDS, **options: Any) -> MendedClient:
    """In either version of MQTT, a session is clean unless it is asked to be kept."""
    return MendedClient(
        address.host,
        address.port,
        username=address.user,
        password=address.password,
        tls_context=address.tls,
        identifier="reconvene" + secrets.token_hex(7),  # every broker must accept 23 characters
        keepalive=keepalive,
        timeout=HANDSHAKE_SECONDS,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        **options,
    )


class _Inbox(asyncio.Queue[aiomqtt.Message]):
    """aiomqtt's own queue has no bound in bytes."""

    held_messages = held_bytes = 0

    def put_nowait(self, message: aiomqtt.Message) -> None:
        if self.held_messages < INBOX_MESSAGES and self.held_bytes < INBOX_BYTES:
            self.held_messages += 1
            self.held_bytes += len(message.topic.value) + len(message.payload)
            super().put_nowait(message)


class _Connection:
    def __init__(self, address: BrokerAddress, keepalive: int) -> None:
        self._address, self._keepalive = address, keepalive
        self._inbox = _Inbox()
        self._client = _client(address, keepalive, queue_type=lambda maxsize: self._inbox)
        self._collecting: asyncio.Task[None] | None = None
        self._collected: list[aiomqtt.Message] = []
        self._changed = asyncio.Event()

    async def join(self, subscription: str) -> None:
        accepted = False
        try:
            await self._client.__aenter__()
            accepted = True
            [granted] = await self._client.subscribe(subscription)
        except (aiomqtt.MqttError, OSError) as error:
            why = self._explain(str(error), accepted)
            raise LinkError(f"cannot connect to the broker {self._address}: {why}") from None
        if getattr(granted, "is_failure", False):
            raise LinkError(
                f"the broker {self._address} refused the subscription to {subscription}; check its ACL"
            )
        self._collecting = asyncio.create_task(self._collect())

    async def _collect(self) -> None:
        """A task of its own, since `messages` can lose one if it is cancelled as that arrives."""
        with suppress(aiomqtt.MqttError):
            async for first in self._client.messages:
                # To wait for each of a burst would take three passes of the event loop.
                self._collected += [first, *(self._inbox.get_nowait() for _ in range(self._inbox.qsize()))]
                self._changed.set()
        self._changed.set()

    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if burst := len(messages) > 2:
            self._client.cork(True)
        try:
            with suppress(aiomqtt.MqttError):  # the connection has broken, which is told below
                for topic, payload in messages:
                    await self._client.publish(topic, payload, timeout=math.inf)
        finally:
            if burst:
                self._client.cork(False)
        await asyncio.sleep(0)
        if self._client.broken:
            raise self._lost()

    async def receive(self) -> Sequence[tuple[str, bytes]]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        while not self._collected:
            if not self._collecting or self._collecting.done():
                raise self._lost()
            self._changed.clear()
            await self._changed.wait()
        messages, self._collected = self._collected, []
        self._inbox.held_messages = self._inbox.held_bytes = 0
        return [(message.topic.value, message.payload) for message in messages]

    async def leave(self) -> None:
        self._client.close()
        if self._collecting:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._collecting])

    def _lost(self) -> LinkError:
        return LinkError(f"the broker {self._address} is out of reach: {self._client.broken}")

    def _explain(self, text: str, accepted: bool) -> str:
        if "identifier not valid" in text:  # how Mosquitto refuses a keep-alive in MQTT 3.1.1
            return f"{text} (Mosquitto says so if its max_keepalive is below {self._keepalive})"
        # A refused certificate or a wrong scheme arrives as an alert, a reset or an end of file, by chance.
        if self._client.broken and not accepted and not text.startswith("[code:"):
            check = (
                "the URL's cert and key"
                if self._address.tls
                else "whether the URL should begin with mqtts://"
            )
            return f"it ends the connection without accepting MQTT 3.1.1; check {check}"
        if self._address.tls and any(sign in text for sign in _NO_TLS):
            return "it does not complete a TLS handshake; check whether the URL should begin with mqtt://"
        return text
