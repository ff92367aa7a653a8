"""A thread of its own for blocking calls that must keep their order and never queue behind others."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import anyio

from reconvene.domain.errors import StoreError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], asyncio.Future[Any] | None]

ANSWER_SECONDS = 60.0
"""A call that takes longer is reported as failed, though it may yet take effect."""


class Lane:
    def __init__(self, name: str, hint: str = "") -> None:
        """`hint` follows the complaint that a call got no answer."""
        self._name, self._hint = name, hint
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread: Thread | None = None
        self._closed = False

    async def run(self, call: Callable[[], T], *, shield: bool = False, seconds: float = ANSWER_SECONDS) -> T:
        """If the wait is cancelled, a call that has begun runs on, and one that has not never does.

        With `shield`, cancellation takes effect either before the call or after its outcome is returned.
        """
        if self._closed:
            raise StoreError(f"the log {self._name} is closed")
        if self._thread is None:
            # A daemon, so that a database that hangs cannot keep the process from exiting.
            self._thread = Thread(target=_work, args=(self._jobs,), name="reconvene-store", daemon=True)
            self._thread.start()
        await anyio.lowlevel.checkpoint_if_cancelled()
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((call, outcome))
        with anyio.move_on_after(seconds, shield=shield):
            return await outcome
        raise StoreError(f"the log {self._name} did not answer within {seconds:g} s{self._hint}")

    def post(self, call: Callable[[], object]) -> None:
        """Run `call` after the earlier ones, and ignore its outcome."""
        self._jobs.put((call, None))

    async def close(self, last: Callable[[], object] = lambda: None, seconds: float = ANSWER_SECONDS) -> None:
        """If the lane was ever used, run `last` after every other call, and wait a while for that."""
        if self._thread and not self._closed:
            self.post(last)
            with anyio.CancelScope(shield=True), suppress(StoreError):
                await self.run(lambda: None, seconds=seconds)
            self._jobs.put(None)
        self._closed = True


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    while job := jobs.get():
        _do(*job)
        del job  # it may hold a large note


def _do(call: Callable[[], Any], outcome: asyncio.Future[Any] | None) -> None:
    if outcome and outcome.cancelled():
        return
    result = error = None
    try:
        result = call()
    except Exception as caught:
        error = caught
    if outcome:
        with suppress(RuntimeError):  # the loop has closed
            outcome.get_loop().call_soon_threadsafe(_settle, outcome, result, error)


def _settle(outcome: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if outcome.cancelled():
        return
    if error:
        outcome.set_exception(error)
    else:
        outcome.set_result(result)
