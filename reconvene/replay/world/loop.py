"""An asyncio loop whose clock jumps to the next timer, and whose order of work is the same in every run."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from heapq import heappop, heappush
from itertools import count
from operator import itemgetter
from typing import Any

CALLBACKS_PER_INSTANT = 2_000_000
"""More than this without the clock moving is a loop that never waits."""


class SpinError(Exception):
    """Something keeps the loop busy without ever letting time pass."""


class _Handle:
    __slots__ = ("args", "callback", "context")

    def __init__(self, callback: Callable[..., object], args: tuple[Any, ...], context: Context) -> None:
        self.callback: Callable[..., object] | None = callback
        self.args = args
        self.context = context

    def cancel(self) -> None:
        self.callback = None
        self.args = ()

    def cancelled(self) -> bool:
        return self.callback is None


class _Task(asyncio.Task[Any]):
    """anyio cancels tasks in the order of their addresses. They wake in the order of their birth instead."""

    serial: int
    owner: "VirtualLoop"

    def cancel(self, msg: Any = None) -> bool:
        ready = self.owner.ready
        before = len(ready)
        accepted = super().cancel(msg)
        woken = [ready.pop() for _ in range(len(ready) - before)]
        self.owner.cancelled.extend((self.serial, handle) for handle in reversed(woken))
        return accepted

    def __repr__(self) -> str:
        return f"<task {self.serial}>"


class VirtualLoop(asyncio.AbstractEventLoop):
    """Timers, futures and tasks only: a thread or a socket raises `NotImplementedError`."""

    def __init__(self) -> None:
        self.now = 0.0
        self.ready: deque[_Handle] = deque()
        self.cancelled: list[tuple[int, _Handle]] = []
        self._timers: list[tuple[float, int, _Handle]] = []
        self._serials = count()

    def run(self, until: Callable[[], object], seconds: float) -> bool:
        """Work until `until()` holds, and say whether it did within `seconds`.

        The condition is tested whenever nothing is left to do at the present instant.
        """
        deadline = self.now + seconds
        with self._in_charge():
            while True:
                self._drain()
                if until():
                    return True
                if not (self.ready or self.cancelled or self._advance(deadline)):
                    self.now = deadline
                    return False

    @contextmanager
    def _in_charge(self) -> Iterator[None]:
        """The caller's loop and task stand aside. Since Python 3.14 a thread has one task, whatever the loop."""
        outer = asyncio._get_running_loop()
        caller = outer and asyncio.current_task(outer)
        if outer and caller:
            asyncio._leave_task(outer, caller)
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(outer)
            if outer and caller:
                asyncio._enter_task(outer, caller)

    def _drain(self) -> None:
        ready, cancelled = self.ready, self.cancelled
        for _ in range(CALLBACKS_PER_INSTANT):
            if cancelled:
                ready.extend(handle for _, handle in sorted(cancelled, key=itemgetter(0)))
                cancelled.clear()
            if not ready:
                return
            handle = ready.popleft()
            if handle.callback is not None:
                handle.context.run(handle.callback, *handle.args)
        raise SpinError(f"{CALLBACKS_PER_INSTANT} callbacks ran without any time passing")

    def _advance(self, deadline: float) -> bool:
        timers = self._timers
        while timers and timers[0][2].callback is None:
            heappop(timers)
        if not timers or timers[0][0] > deadline:
            return False
        self.now = max(self.now, timers[0][0])
        while timers and timers[0][0] <= self.now:
            self.ready.append(heappop(timers)[2])
        return True

    def time(self) -> float:
        return self.now

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        handle = _Handle(callback, args, copy_context() if context is None else context)
        self.ready.append(handle)
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        handle = _Handle(callback, args, copy_context() if context is None else context)
        # A real clock always moves a little, which ends a wait for a rounding error's worth of time.
        heappush(self._timers, (max(when, self.now + 1e-9), next(self._serials), handle))
        return handle

    def call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        return self.call_at(self.now + delay, callback, *args, context=context)

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:  # type: ignore[override]
        task = _Task(coro, loop=self, context=options.get("context"))
        task.serial, task.owner = next(self._serials), self
        return task

    def get_task_factory(self) -> None:
        return None

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return asyncio._get_running_loop() is self

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Only the garbage collector gets here. A process's failure is caught by its `Process`."""
