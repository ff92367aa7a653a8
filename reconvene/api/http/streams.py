"""A reply of JSON lines. Its last line is an end or an error, so a cut is never taken for either."""

from collections.abc import Awaitable, Callable

import anyio
import msgspec
from starlette.types import Receive, Send

from reconvene.api.http.errors import failure_of
from reconvene.api.http.operations import LINES
from reconvene.domain.errors import Error
from reconvene.reconciler.tasks import plain_errors

FIRST_LINE_SECONDS = 1.0
KEEP_ALIVE_SECONDS = 5.0

_HEADERS = [(b"content-type", LINES.encode()), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]


class LineStream:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._turn, self._begun = anyio.Lock(), False

    async def item(self, item: object, resume: str | None = None) -> None:
        await self._line({"item": item, "resume": resume} if resume else {"item": item})

    async def warning(self, text: str) -> None:
        await self._line({"warning": text})

    async def run(self, produce: Callable[[], Awaitable[object]]) -> None:
        """Until `produce` ends or the client goes. An error before the first line is raised, to have its status."""
        last: object = None
        try:
            async with plain_errors(), anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_alive)
                tasks.start_soon(self._mind_the_client, tasks.cancel_scope)
                await produce()
                last = {"end": True}
                tasks.cancel_scope.cancel()
        except Error as error:
            if not self._begun:
                raise
            last = failure_of(error)
        if last:
            await self._line(last, more=False)

    async def _line(self, line: object, more: bool = True) -> None:
        body = msgspec.json.encode(line) + b"\n"
        async with self._turn:
            if not self._begun:
                await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                self._begun = True
            await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def _keep_alive(self) -> None:
        await anyio.sleep(FIRST_LINE_SECONDS)
        while True:
            await self._line({})
            await anyio.sleep(KEEP_ALIVE_SECONDS)

    async def _mind_the_client(self, scope: anyio.CancelScope) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        scope.cancel()
