"""aiomqtt's client, with its socket watched here. Nothing else touches what is private to aiomqtt.

Left to itself it keeps the socket open when connecting is cancelled, lets a call wait on a connection that has
ended, needs passes of the event loop for each packet, and discards the reason code of a PUBACK.
"""

import asyncio
import socket
import ssl
from collections.abc import Awaitable
from typing import Any, TypeVar, cast

import aiomqtt
import anyio

T = TypeVar("T")

_LOST = "the connection was lost"
_KEEPALIVE_CHECK_SECONDS = 5.0
_MESSAGES_PER_WAKE = 500


class MendedClient(aiomqtt.Client):
    def __init__(self, host: str, port: int, **options: Any) -> None:
        super().__init__(host, port, **options)
        self.broken: str | None = None
        """Why the connection ended."""
        self.reason_code = 0
        """The broker's answer to the last message of QoS 1."""
        self._socket: socket.socket | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._waits: set[anyio.CancelScope] = set()
        self._complaint = _LOST
        self._client.disable_logger()
        self._client.on_socket_open = self._client.on_disconnect = None
        self._client.on_socket_register_write = lambda *_: self._write()
        # These are costly, and of no use while each message is written at once and has no answer.
        self._client.on_socket_unregister_write = None
        if self._client.protocol != aiomqtt.ProtocolVersion.V5.value:
            self._client.on_publish = None

    def cork(self, on: bool) -> None:
        """What is published while this is on shares TCP segments."""
        if self._socket:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, on)

    def close(self) -> None:
        """Unlike `__aexit__`, this waits for no broker, and works at any stage of connecting."""
        if self._socket:
            self._client.disconnect()
        self._break("the connection is closed")
        if self._connected.done() and not self._connected.cancelled():
            self._connected.exception()  # or asyncio would log a refusal that nobody waited for

    # These three replace methods of aiomqtt.

    def _client_connect(self) -> None:
        super()._client_connect()  # in a worker thread, which outlasts a cancelled wait for it
        self._loop.call_soon_threadsafe(self._watch)

    async def _wait_for(self, fut: Awaitable[T], timeout: float | None) -> T:
        with anyio.move_on_after(timeout or self.timeout) as wait:
            self._waits.add(wait)
            if self.broken:
                wait.cancel()
            try:
                return await fut
            finally:
                self._waits.remove(wait)
        raise aiomqtt.MqttError(self.broken or f"no answer within {self.timeout:g} s")

    def _on_publish(self, client: Any, userdata: Any, mid: int, reason_code: Any, properties: Any) -> None:
        self.reason_code = reason_code.value
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _watch(self) -> None:
        opened = cast(socket.socket, self._client.socket())
        if self.broken:
            opened.close()
            return
        self._socket = opened
        self._client.on_socket_close = lambda *_: self._break(self._complaint)
        self._loop.add_reader(opened.fileno(), self._read)
        self._keep_alive()
        self._write()

    def _read(self) -> None:
        start = len(self.messages)
        while self._socket:
            before = len(self.messages)
            try:
                self._client.loop_read()
            except Exception as error:  # paho lets out whatever a malformed packet causes
                self._break(f"it sent something that is not MQTT ({error!r})")
            # What TLS has already decrypted will not wake the loop again.
            if isinstance(self._socket, ssl.SSLSocket) and self._socket.pending():
                continue
            if not before < len(self.messages) < start + _MESSAGES_PER_WAKE:
                return

    def _write(self) -> None:
        if self._socket:
            self._client.loop_write()
        if self._socket and self._client.want_write():
            self._client.on_publish = self._on_publish
            self._client.on_socket_unregister_write = self._on_socket_unregister_write
            self._loop.add_writer(self._socket.fileno(), self._client.loop_write)

    def _keep_alive(self) -> None:
        # All the connections of a process check at the same moments, and so share one wake-up.
        beat = round(self._loop.time() / _KEEPALIVE_CHECK_SECONDS) + 1
        self._timer = self._loop.call_at(beat * _KEEPALIVE_CHECK_SECONDS, self._keep_alive)
        self._complaint = f"it has not answered a ping within {self._client.keepalive} s"
        self._client.loop_misc()
        self._complaint = _LOST

    def _break(self, why: str) -> None:
        self.broken = self.broken or why
        self._client.on_socket_close = self._client.on_socket_unregister_write = None
        if self._timer:
            self._timer.cancel()
        if self._socket:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
            self._socket = None
        for wait in self._waits:
            wait.cancel()
        if not self._disconnected.done():
            self._disconnected.set_result(None)  # which ends `messages`
