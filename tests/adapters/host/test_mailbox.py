import os

import anyio
import pytest

from reconvene.adapters.host import open_host
from reconvene.adapters.host.mailbox import leave_signal
from reconvene.domain.errors import InputError, WaitTimeoutError
from reconvene.domain.work import Signal


@pytest.mark.parametrize("rejection", [None, "", "the attempt was superseded é"])
async def test_the_sender_hears_the_answer_however_long_the_path(tmp_path, rejection):
    folder = tmp_path / ("long" * 50) / ("path" * 50)
    signal = Signal("id/1", "attempt", outputs={"a": "b"})

    async def agent(mailbox):
        assert await mailbox.collect() == [signal]
        await mailbox.answer(signal, rejection)

    async with open_host(folder) as host, anyio.create_task_group() as group:
        group.start_soon(agent, host.mailbox)
        await anyio.wait_all_tasks_blocked()
        assert await leave_signal(folder, signal, 60) == rejection
    assert os.listdir(folder / "signals") == ["bell"]


async def test_signals_stay_in_order_across_restarts_until_answered(folder):
    first, second = Signal("z", "attempt"), Signal("a", "attempt", failed=True)
    async with open_host(folder):
        pass
    for signal in (first, second):
        with pytest.raises(WaitTimeoutError, match="stays queued"):
            await leave_signal(folder, signal, 0)
    async with open_host(folder) as host:
        assert await host.mailbox.collect() == [first, second]
        with anyio.move_on_after(0.05) as again:
            await host.mailbox.collect()
        assert again.cancelled_caught
        await host.mailbox.answer(first, None)
    (folder / "signals/garbage.signal").write_bytes(b"\xff{")
    async with open_host(folder) as host:
        assert await host.mailbox.collect() == [second]


async def test_a_wrong_folder_or_a_huge_signal_is_refused(host, folder, tmp_path):
    with pytest.raises(InputError, match="not an agent's folder"):
        await leave_signal(tmp_path, Signal("id", "attempt"), 60)
    with pytest.raises(InputError, match="the limit is"):
        await leave_signal(folder, Signal("id", "attempt", outputs={"a": "x" * 999_999}), 60)
