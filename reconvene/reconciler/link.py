"""Stays connected to the broker for as long as it runs."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

import anyio

from reconvene.domain.errors import LinkError
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.reconciler.pacing import back_off
from reconvene.reconciler.ports import Connection, Sources, Transport

log = logging.getLogger("reconvene")


class Link:
    """`connected` is called at each connection, and `deliver` for each message. Neither may block."""

    def __init__(
        self,
        transport: Transport,
        subscription: str,
        sources: Sources,
        connected: Callable[[], None],
        deliver: Callable[[str, bytes], None],
    ) -> None:
        self._transport, self._subscription, self._sources = transport, subscription, sources
        self._connected, self._deliver = connected, deliver
        self._connection: Connection | None = None
        self.longest_pause = 1.0
        self.last_words: Callable[[], Sequence[tuple[str, bytes]]] = tuple

    @property
    def is_up(self) -> bool:
        return self._connection is not None

    async def send(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Without a connection the messages are dropped, as the broker might have dropped them."""
        for topic, payload in messages:
            if len(payload) > MESSAGE_BYTES:
                log.error(
                    "a message on %s has more than %d bytes, so it will not be read", topic, MESSAGE_BYTES
                )
        if messages and self._connection:
            with suppress(LinkError):
                await self._connection.publish(messages)

    async def run(self) -> None:
        tries = 0
        while True:
            try:
                async with self._transport.connect(self._subscription) as connection:
                    log.info("connected to the broker at %s", self._transport)
                    tries = 0
                    await self._listen(connection)
            except LinkError as error:
                log.log(logging.DEBUG if tries else logging.WARNING, "%s; trying again", error)
            pause = back_off(tries, self.longest_pause / 4, self.longest_pause, 0)
            await anyio.sleep(pause * (0.1 + 0.9 * self._sources.random()))
            tries += 1

    async def _listen(self, connection: Connection) -> None:
        self._connection = connection
        try:
            self._connected()
            while True:
                for topic, payload in await connection.receive():
                    self._deliver(topic, payload)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(0.5, shield=True):
                await self.send(self.last_words())
            raise
        finally:
            self._connection = None
