"""A TCP relay on loopback that behaves as a slow line: it limits the rate, delays, counts, and can be cut."""

import asyncio
import time
from contextlib import suppress

from anyio.from_thread import start_blocking_portal

from tests.support import programs


class SlowLink:
    """Clients connect to `url`. All connections share `kbit` in each direction, which may be changed at any time.

    `carried` counts the TCP payload that has entered the line, `up` and `down`, whether or not a cut then lost it.
    """

    def __init__(self, port, *, kbit=None, round_trip=0.0, cut_every=None):
        self.kbit, self.round_trip = kbit, round_trip
        self.port = programs.free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.carried = {"up": 0, "down": 0}
        self._target, self._cut_every = port, cut_every
        self._busy_until = {"up": 0.0, "down": 0.0}
        self._connections = set()

    @property
    def total(self):
        return sum(self.carried.values())

    def __enter__(self):
        self._thread = start_blocking_portal()
        self._portal = self._thread.__enter__()
        self._running, _ = self._portal.start_task(self._run)
        return self

    def __exit__(self, *_):
        self._running.cancel()
        self._thread.__exit__(None, None, None)

    def cut(self):
        """Break every connection, and lose what is on its way. New ones are accepted."""
        self._portal.call(self._cut)

    def _cut(self):
        for connection in self._connections:
            connection.cancel()

    async def _run(self, *, task_status):
        server = await asyncio.start_server(self._connect, "127.0.0.1", self.port)
        task_status.started()
        try:
            while True:
                await asyncio.sleep(self._cut_every or float("inf"))
                self._cut()
        finally:
            server.close()
            self._cut()

    async def _connect(self, from_client, to_client):
        self._connections.add(asyncio.current_task())
        ends = [to_client]
        try:
            with suppress(ExceptionGroup, OSError, asyncio.CancelledError):
                await asyncio.sleep(self.round_trip)  # TCP's own handshake
                from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
                ends.append(to_server)
                async with asyncio.TaskGroup() as tasks:
                    for way, source, sink in (
                        ("up", from_client, to_server),
                        ("down", from_server, to_client),
                    ):
                        line = asyncio.Queue(256)
                        tasks.create_task(self._put_on(line, source, way))
                        tasks.create_task(self._take_off(line, sink))
        finally:
            self._connections.discard(asyncio.current_task())
            for end in ends:
                end.transport.abort()

    async def _put_on(self, line, source, way):
        """A line that is never idle keeps its schedule, however late this process is woken."""
        while True:
            asked = time.monotonic()
            data = await source.read(max(1024, self.kbit * 2) if self.kbit else 2**18)
            sent = time.monotonic()
            self.carried[way] += len(data)
            if self.kbit:
                start = max(self._busy_until[way], sent - (0.1 if sent - asked < 0.001 else 0))
                sent = self._busy_until[way] = start + len(data) * 8 / (self.kbit * 1000)
            await line.put((sent + self.round_trip / 2, data))
            if not data:
                return
            await asyncio.sleep(sent - time.monotonic())

    async def _take_off(self, line, sink):
        while True:
            due, data = await line.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                raise ConnectionResetError
            sink.write(data)
            await sink.drain()
