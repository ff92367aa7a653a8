"""Waiting on a condition, with a deadline generous enough for a loaded machine."""

import inspect
import time

import anyio

_PAUSE_SECONDS = 0.02


def until(condition, timeout=60):
    """Call `condition` until it gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition, timeout)
        time.sleep(_PAUSE_SECONDS)
    return value


async def until_async(condition, timeout=60):
    """Like `until`, but lets the event loop run. `condition` may return an awaitable."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        _check(deadline, condition, timeout)
        await anyio.sleep(_PAUSE_SECONDS)


def _check(deadline, condition, timeout):
    if time.monotonic() < deadline:
        return
    try:
        what = inspect.getsource(condition).strip()
    except (OSError, TypeError):
        what = repr(condition)
    raise AssertionError(f"still false after {timeout} s: {what}")
