"""A broker that keeps nothing, on a network that can lose, repeat, delay and reorder."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from math import inf

from reconvene.domain.errors import LinkError
from reconvene.reconciler.ports.transport import Receipt
from reconvene.replay.world.process import Bell, Fate, Process

LATENCY_SECONDS = 0.001
LONGEST_DELAY_SECONDS = 30.0


class SimBroker:
    def __init__(self, fate: Fate | None = None) -> None:
        self.fate = fate or Fate()
        self.up = True
        self.losses = self.repeats = self.delays = 0.0
        self.max_packet = inf
        """It hangs up on whoever sends a larger one."""
        self.cut_off: set[str] = set()
        """Places whose packets vanish, while their connections seem to stand."""
        self.no_writing: set[str] = set()
        self.no_reading: set[str] = set()
        """Places that the ACL denies every topic, without a word."""
        self.on_publish: Callable[[str, bytes], None] = lambda topic, payload: None
        self.subscribers: dict[str, list[SimConnection]] = {}

    def stop(self) -> None:
        self.up = False
        for connections in list(self.subscribers.values()):
            for connection in list(connections):
                connection.close()

    def start(self) -> None:
        self.up = True

    def send(self, topic: str, payload: bytes) -> None:
        fate = self.fate
        if fate.happens(self.losses):
            return
        for _ in range(1 + fate.happens(self.repeats)):
            delay = LONGEST_DELAY_SECONDS * fate.random.random() ** 4 if fate.happens(self.delays) else 0.0
            asyncio.get_running_loop().call_later(LATENCY_SECONDS + delay, self.deliver, topic, payload)

    def listeners(self, topic: str) -> list["SimConnection"]:
        filters = (topic, topic.rpartition("/")[0] + "/+")
        return [connection for each in filters for connection in self.subscribers.get(each, ())]

    def deliver(self, topic: str, payload: bytes) -> None:
        for connection in self.listeners(topic):
            if connection.process.place not in self.cut_off | self.no_reading:
                connection.inbox.append((topic, payload))
                connection.arrived.ring()


class SimConnection:
    def __init__(self, broker: SimBroker, process: Process, subscription: str) -> None:
        self.process = process
        self.inbox: list[tuple[str, bytes]] = []
        self.arrived = Bell()
        self._broker = broker
        self._peers = broker.subscribers.setdefault(subscription, [])
        self._peers.append(self)
        self._open = True

    def close(self) -> None:
        if self._open:
            self._open = False
            self._peers.remove(self)
            self.arrived.ring()

    def _check(self) -> None:
        self.process.check()
        if not self._open:
            raise LinkError("the simulated broker went away")

    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        await self.process.pause()
        for topic, payload in messages:
            self.process.point("before a publish")
            if len(topic) + len(payload) > self._broker.max_packet:
                self.close()
            self._check()
            self._broker.on_publish(topic, payload)
            if self.process.place not in self._broker.cut_off | self._broker.no_writing:
                self._broker.send(topic, payload)
            self.process.point("after a publish")

    async def receive(self) -> Sequence[tuple[str, bytes]]:
        self._check()
        while not self.inbox:
            await self.arrived.wait()
            self._check()
        messages, self.inbox = self.inbox, []
        return messages


class SimTransport:
    """One process's `Transport`."""

    def __init__(self, broker: SimBroker, process: Process | None = None) -> None:
        self._broker = broker
        self._process = process or Process()

    @asynccontextmanager
    async def connect(self, subscription: str) -> AsyncIterator[SimConnection]:
        await self._process.pause(LATENCY_SECONDS)
        if not self._broker.up or self._process.place in self._broker.cut_off:
            raise LinkError("the simulated broker cannot be reached")
        connection = SimConnection(self._broker, self._process, subscription)
        try:
            yield connection
        finally:
            connection.close()

    async def inquire(self, messages: Sequence[tuple[str, bytes]]) -> Sequence[Receipt]:
        broker, place = self._broker, self._process.place
        self._process.check()
        if not broker.up or place in broker.cut_off:
            return ["unknown"] * len(messages)
        if place in broker.no_writing:
            return ["denied"] * len(messages)
        for topic, payload in messages:
            # A repeat of a real message is as much at the network's mercy as the first.
            (broker.send if payload else broker.deliver)(topic, payload)
        return ["accepted" if broker.listeners(topic) else "unheard" for topic, _ in messages]
