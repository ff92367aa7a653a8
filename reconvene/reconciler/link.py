"""Stays connected to the broker for as long as it runs, and says what keeps messages from passing."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import anyio

from reconvene.domain.errors import LinkError
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.reconciler.access import AgentAccess, ControllerAccess
from reconvene.reconciler.pacing import back_off, monotonic
from reconvene.reconciler.parts import PacketSize
from reconvene.reconciler.ports import Connection, Sources, Transport
from reconvene.reconciler.ports.transport import Receipt
from reconvene.reconciler.tasks import plain_errors

ABSTAIN_SECONDS = 3600.0
"""A broker that allows each user one connection ends ours at every inquiry, and so is seldom asked."""

log = logging.getLogger("reconvene")


class BrokerLink:
    """`connected` is called at each connection, and `deliver` for each message. Neither may block."""

    def __init__(
        self,
        transport: Transport,
        subscription: str,
        sources: Sources,
        connected: Callable[[], None],
        deliver: Callable[[str, bytes], None],
        access: AgentAccess | ControllerAccess,
        packets: PacketSize,
    ) -> None:
        self._transport, self._subscription, self._sources = transport, subscription, sources
        self._connected, self._deliver = connected, deliver
        self._connection: Connection | None = None
        self._access = access
        self.packets = packets
        self._inquiring = False
        self._abstain_until = -inf
        self.trouble = ""
        """Why there is no connection, or why messages do not pass through it."""
        self.longest_pause = 1.0
        self.goodbye: Callable[[], Sequence[tuple[str, bytes]]] = tuple

    @property
    def is_up(self) -> bool:
        return self._connection is not None

    async def send(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Without a connection the messages are dropped, as the broker might have dropped them."""
        for topic, payload in messages:
            self._access.sent(topic, payload)
            if self._connection:
                self.packets.sent(topic, payload, monotonic())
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
                    tries, self.trouble, self._inquiring = 0, "", False
                    async with plain_errors(), anyio.create_task_group() as tasks:
                        tasks.start_soon(self._access.watch, self._inquire, self._tell)
                        await self._listen(connection)
            except LinkError as error:
                self._tell(str(error))
                if self._inquiring:
                    self._inquiring, self._abstain_until = False, monotonic() + ABSTAIN_SECONDS
            pause = back_off(tries, self.longest_pause / 4, self.longest_pause, 0)
            await anyio.sleep(pause * (0.1 + 0.9 * self._sources.random()))
            tries += 1

    def _tell(self, trouble: str) -> None:
        if trouble and trouble != self.trouble:
            log.warning("%s; trying again", trouble)
        elif self.trouble and not trouble:
            log.info("messages pass through the broker again")
        self.trouble = trouble

    async def _inquire(self, messages: Sequence[tuple[str, bytes]]) -> Sequence[Receipt]:
        if monotonic() < self._abstain_until:
            return ["unknown"] * len(messages)
        self._inquiring = True
        receipts = await self._transport.inquire(messages)
        self._inquiring = False
        return receipts

    async def _listen(self, connection: Connection) -> None:
        self._connection = connection
        try:
            self._connected()
            while True:
                for topic, payload in await connection.receive():
                    if self._access.heard(topic):
                        self._deliver(topic, payload)
        except anyio.get_cancelled_exc_class():
            with anyio.move_on_after(0.5, shield=True):
                await self.send(self.goodbye())
            raise
        except LinkError:
            self.packets.lost(monotonic())
            raise
        finally:
            self._connection = None
