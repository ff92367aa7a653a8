import asyncio
import subprocess
import sys
from threading import Event

import anyio
import pytest

from reconvene.adapters.store.lane import Lane
from reconvene.domain.errors import StoreError


async def test_calls_keep_their_order_and_one_that_is_given_up_before_it_begins_never_does():
    lane, gate, done = Lane("x"), Event(), []
    await lane.run(lambda: done.append("first"))
    lane.post(gate.wait)
    lane.post(lambda: 1 / 0)
    lane.post(lambda: done.append("posted"))
    with pytest.raises(StoreError, match="did not answer"):
        await lane.run(lambda: done.append("late"), seconds=0.01)
    with anyio.move_on_after(0.01):
        await lane.run(lambda: done.append("cancelled"))
    gate.set()
    with pytest.raises(ZeroDivisionError):
        await lane.run(lambda: 1 / 0)
    await lane.close(lambda: done.append("last"))
    assert done == ["first", "posted", "last"]
    with pytest.raises(StoreError, match="is closed"):
        await lane.run(list)


async def test_a_shielded_call_gives_its_outcome_though_it_is_cancelled_meanwhile():
    lane, gate, loop, outcome = Lane("x"), Event(), asyncio.get_running_loop(), None

    def call():
        loop.call_soon_threadsafe(scope.cancel)
        loop.call_soon_threadsafe(loop.call_later, 0.01, gate.set)
        return gate.wait()

    with anyio.CancelScope() as scope:
        outcome = await lane.run(call, shield=True)
    await lane.close()
    assert outcome is True


HANGS = """
import asyncio, threading
from reconvene.adapters.store.lane import Lane

async def main():
    lane = Lane("x")
    await lane.run(list)
    await lane.close(threading.Event().wait, 0.05)

asyncio.run(main())
"""


def test_a_call_that_hangs_does_not_keep_the_process_from_exiting():
    ended = subprocess.run([sys.executable, "-c", HANGS], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
