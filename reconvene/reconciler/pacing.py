"""Waking up and backing off, on the event loop's monotonic clock."""

import asyncio
from math import inf


def monotonic() -> float:
    return asyncio.get_running_loop().time()


class Alarm:
    """Wakes one waiter at the earliest time asked for. Repeats merge."""

    def __init__(self) -> None:
        self._at = inf
        self._timer: asyncio.TimerHandle | None = None
        self._rung = asyncio.Event()

    def ring(self, delay: float = 0.0) -> None:
        if delay <= 0:
            self._rung.set()
        elif (at := monotonic() + delay) < self._at:
            self._disarm()
            self._at, self._timer = at, asyncio.get_running_loop().call_at(at, self._rung.set)

    async def wait(self) -> None:
        """Once woken, every earlier request is forgotten."""
        try:
            await self._rung.wait()
        finally:
            self._disarm()
        self._rung.clear()

    def _disarm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._at, self._timer = inf, None


def back_off(tries: int, first: float, longest: float, chance: float) -> float:
    """Doubles from `first` up to `longest`. `chance`, from 0 to 1, keeps a crowd from acting in step."""
    return float(min(first * 2 ** min(tries, 20), longest) * (1 - chance / 4))


def resend_seconds(heartbeat: float, round_trip: float = 0.0) -> float:
    """How long either side first waits for an answer. A large fleet, with its long heartbeat, is more patient."""
    return max(1.0, heartbeat / 5, 2 * round_trip)
