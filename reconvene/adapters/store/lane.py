"""A thread of its own for blocking calls that must keep their order and never queue behind others."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import anyio

from reconvene.domain.errors import StoreError

T = TypeVar("T")
_Job = tuple[Callable[[], Any], Future[Any]]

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
            # Python joins a `ThreadPoolExecutor` at exit, so a database that hangs would hold the process.
            self._thread = Thread(target=_work, args=(self._jobs,), name="reconvene-store", daemon=True)
            self._thread.start()
        await anyio.lowlevel.checkpoint_if_cancelled()
        with anyio.move_on_after(seconds, shield=shield):
            return await asyncio.wrap_future(self.post(call))
        raise StoreError(f"the log {self._name} did not answer within {seconds:g} s{self._hint}")

    def post(self, call: Callable[[], T]) -> Future[T]:
        """Run `call` after the earlier ones, without waiting for it."""
        outcome: Future[T] = Future()
        self._jobs.put((call, outcome))
        return outcome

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


def _do(call: Callable[[], T], outcome: Future[T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)
