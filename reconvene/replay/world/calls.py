"""Runs a user's own handlers in the simulator, with a chance to lose power at each of their `await`s."""

import asyncio
import inspect
from collections.abc import Awaitable, Generator, Mapping
from contextlib import suppress
from types import coroutine
from typing import Any

from reconvene.reconciler.agent.context import Answer, Handler, Invocation
from reconvene.replay.world.process import Process


class Calls:
    def __init__(self) -> None:
        self.handlers: Mapping[str, Handler] | None = None
        """With none, a stand-in answers to every name."""
        self._cut_short: list[Generator[Any, Any, Any]] = []

    async def make(self, handler: Handler, call: Invocation, process: Process) -> Answer:
        process.check()
        given = {"call": call} if "call" in inspect.signature(handler).parameters else {}
        outputs: Answer = await self._in_steps(handler(**call.arguments, **given), process)
        return outputs

    @coroutine
    def _in_steps(self, work: Awaitable[Any], process: Process) -> Generator[Any, Any, Any]:
        """A handler that loses power is left where it stands: cancelling it would run its `finally` blocks."""
        steps = _awaiting(work).__await__()
        thrown: BaseException | None = None
        while True:
            try:
                awaited = steps.throw(thrown) if thrown else steps.send(None)
            except StopIteration as end:
                return end.value
            try:
                process.point("at an `await` in a handler")
                yield awaited
                thrown = None
            except asyncio.CancelledError as error:
                thrown = error
            if not process.alive:
                self._cut_short.append(steps)
                raise asyncio.CancelledError

    def close(self) -> None:
        for steps in self._cut_short:
            with suppress(Exception):
                steps.close()


async def _awaiting(work: Awaitable[Any]) -> Any:
    return await work
