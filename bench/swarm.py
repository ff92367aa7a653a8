"""Many production agents in one process: `python -m bench.swarm BROKER TOKENS [FOLDER | --shared]`.

With a folder, each is a whole `reconvene.Agent` with its journal on disk. Without, it is the same loop with a
journal in memory and a machine that can only `call`. Their one handler, `count`, notes that it ran.
Each has its own connection to the broker, unless they are told to share one.

Each line of standard input is a JSON pair, a round and a number. It is answered once that many calls of the
round have run, with how many ran, how many of them were repeats, and when each ran.
"""

import asyncio
import gc
import json
import logging
import sys
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio

import reconvene
from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.adapters.sources import SystemSources
from reconvene.domain.facts import Facts
from reconvene.domain.wire import Token, topic
from reconvene.reconciler.agent.loop import AgentLoop
from reconvene.reconciler.ports import Host

STARTS_PER_SECOND = 1_000


class MemoryJournal:
    """A journal that lasts as long as the object does."""

    def __init__(self):
        self.records = {}
        self.damage = ""

    async def load(self):
        return dict(self.records), self.damage

    async def write(self, changes):
        for name, value in changes.items():
            self.damage = ""
            if value is None:
                self.records.pop(name, None)
            else:
                self.records[name] = value

    async def set_aside(self, why):
        self.records = {}
        self.damage = why


class BareMachine:
    """As much of every port of a host as an agent needs that runs nothing but `call`."""

    async def owners(self):
        return ()

    async def sweep(self):
        pass

    def boot_id(self):
        return "boot"

    def facts(self):
        return Facts(hostname="bare")

    async def runs(self):
        return []

    async def find(self, run):
        return "absent"

    async def collect(self):
        await anyio.sleep_forever()


class Mailbox:
    """Messages that wait to be taken, all at once."""

    def __init__(self):
        self._messages, self._filled = [], asyncio.Event()

    async def publish(self, messages):
        self._messages += messages
        self._filled.set()

    async def receive(self):
        await self._filled.wait()
        self._filled.clear()
        messages, self._messages = self._messages, []
        return messages


class SharedTransport:
    """One real connection for all agents: a machine has too few ports to give 100,000 their own."""

    def __init__(self):
        self._outbox, self._inboxes = Mailbox(), {}

    @asynccontextmanager
    async def connect(self, subscription):
        inbox = self._inboxes[subscription] = Mailbox()
        yield SimpleNamespace(publish=self._outbox.publish, receive=inbox.receive)

    async def inquire(self, messages):
        return ["unknown"] * len(messages)

    async def run(self, transport, subscription):
        async def send():
            while True:
                await connection.publish(await self._outbox.receive())

        async with transport.connect(subscription) as connection, anyio.create_task_group() as tasks:
            tasks.start_soon(send)
            while True:
                for message in await connection.receive():
                    if inbox := self._inboxes.get(message[0]):
                        await inbox.publish([message])


class Tally:
    def __init__(self):
        self.tasks = defaultdict(set)
        self.times = defaultdict(list)

    async def count(self, call, round):
        self.tasks[round].add((call.node, call.step))
        self.times[round].append(time.time())

    async def answer(self):
        questions = asyncio.StreamReader()
        await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(questions), sys.stdin
        )
        async for line in questions:
            round, calls = json.loads(line)
            while len(times := self.times[round]) < calls:
                await anyio.sleep(0.002)
            print(json.dumps([len(times), len(times) - len(self.tasks[round]), times]), flush=True)


async def main(broker, tokens, folder=None):
    tally, transport = Tally(), MqttTransport(broker)
    handlers, host = {"count": tally.count}, Host(*[BareMachine()] * 7)
    async with anyio.create_task_group() as tasks:
        tokens = json.loads(Path(tokens).read_text())
        if folder == "--shared":
            shared, fleet = SharedTransport(), Token.parse(next(iter(tokens.values()))).fleet
            tasks.start_soon(shared.run, transport, topic(fleet, "down", "+"))
            transport, folder = shared, None
        for number, (name, token) in enumerate(tokens.items(), 1):
            if folder:
                agent = reconvene.Agent(
                    name, broker=broker, dir=Path(folder, name), token=token, handlers=handlers
                )
            else:
                agent = AgentLoop(
                    Token.parse(token),
                    transport,
                    MemoryJournal(),
                    host,
                    SystemSources(),
                    AeadCipher(),
                    handlers,
                    {},
                )
            tasks.start_soon(agent.run)
            if number % 50 == 0:
                gc.freeze()
                await anyio.sleep(50 / STARTS_PER_SECOND)
        await tally.answer()
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    # A real agent's heap is small. Collecting that of thousands at once would stall them all in step.
    gc.set_threshold(50_000, 20, 1_000)
    anyio.run(main, *sys.argv[1:])
