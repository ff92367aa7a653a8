"""Waiting on a condition, with a deadline generous enough for a loaded machine."""

import inspect
import time

import anyio

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.1


def pauses():
    """The seconds between one look and the next. They grow, so that a long wait leaves the cores to others."""
    pause = _FIRST_PAUSE_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.25, _LONGEST_PAUSE_SECONDS)


def until(condition, timeout=60):
    """Call `condition` until it gives a true value, and return that."""
    deadline, pause = time.monotonic() + timeout, pauses()
    while not (value := condition()):
        _check(deadline, condition, timeout)
        time.sleep(next(pause))
    return value


async def until_async(condition, timeout=60):
    """Like `until`, but lets the event loop run. `condition` may return an awaitable."""
    deadline, pause = time.monotonic() + timeout, pauses()
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, condition, timeout)
        await anyio.sleep(next(pause))


def _check(deadline, condition, timeout):
    if time.monotonic() < deadline:
        return
    try:
        what = inspect.getsource(condition).strip()
    except (OSError, TypeError):
        what = repr(condition)
    raise AssertionError(f"still false after {timeout} s: {what}")
