"""A simulated process, through which every port call passes, so that it can die between any two."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from random import Random

from anyio import CancelScope

WRITE_SECONDS = 0.002


class Fate:
    """The chance and the faults of one run. Rates are per operation, from 0 to 1."""

    def __init__(self, seed: int = 0) -> None:
        self.random = Random(seed)
        self.stalls = 0.0
        """How often a port call takes a noticeable time."""
        self.on_point: Callable[[str, str], None] = lambda place, what: None
        """Told of each moment at which the power may be cut."""
        self.on_change: Callable[[str], None] = lambda node: None
        """Told when a node's power, services, files or finished work have changed."""

    def happens(self, rate: float) -> bool:
        return rate > 0 and self.random.random() < rate


class Bell:
    """Wakes whoever waits on it at the time."""

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        return waiter

    def ring(self) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


class Process:
    """Runs at `place`. Once it is killed its ports do nothing, whatever its `finally` blocks try."""

    def __init__(self, place: str = "", fate: Fate | None = None) -> None:
        self.place = place
        self.fate = fate or Fate()
        self.alive = True
        self.finished = False
        self.at_death: list[Callable[[], object]] = []
        self._scope: CancelScope | None = None
        self._task: asyncio.Task[None] | None = None

    def start(
        self,
        loop: asyncio.AbstractEventLoop,
        main: Callable[[], Awaitable[object]],
        crashed: Callable[[Exception], None],
    ) -> None:
        async def live() -> None:
            try:
                with CancelScope() as self._scope:
                    self.check()
                    await main()
            except Exception as error:
                if self.alive:
                    crashed(error)
            finally:
                self.finished = True
                self.kill()

        self._task = loop.create_task(live(), context=Context())

    @property
    def has_begun(self) -> bool:
        return self._scope is not None

    def kill(self) -> None:
        if not self.alive:
            return
        self.alive = False
        for release in self.at_death:
            release()
        if self._task is not None and not self.finished:
            self._task.get_loop().call_soon(self._cancel)

    def _cancel(self) -> None:
        if self._scope is not None:
            self._scope.cancel()

    def check(self) -> None:
        if not self.alive:
            raise asyncio.CancelledError

    async def pause(self, seconds: float = 0.0) -> None:
        """Let others run, as a real port call does."""
        self.check()
        if self.fate.happens(self.fate.stalls):
            seconds += 10 ** self.fate.random.uniform(-3, 0)
        await asyncio.sleep(seconds)
        self.check()

    def point(self, what: str) -> None:
        self.check()
        self.fate.on_point(self.place, what)
        self.check()

    async def write(self, what: str, land: Callable[[], object]) -> None:
        """Make a lasting change, with a chance to lose power on either side of it."""
        await self.pause(WRITE_SECONDS)
        self.point(f"before {what}")
        land()
        self.point(f"after {what}")
        if self.fate.stalls:
            await self.pause()
