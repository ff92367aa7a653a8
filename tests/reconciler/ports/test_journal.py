"""What every `Journal` promises, real or simulated."""

from contextlib import nullcontext

import anyio
import pytest

from reconvene.adapters.journal import open_journal
from reconvene.replay.world.store import JournalFile, SimJournal


@pytest.fixture(params=["sqlite", "simulated"])
def reopen(request, tmp_path):
    """Opens the same journal each time, as a restarted agent would."""
    if request.param == "sqlite":
        return lambda: open_journal(tmp_path / "journal.db")
    file = JournalFile()
    return lambda: nullcontext(SimJournal(file))


async def test_a_new_journal_is_empty_and_undamaged(reopen):
    async with reopen() as journal:
        assert await journal.load() == ({}, "")


async def test_records_are_set_replaced_and_deleted_across_restarts(reopen):
    large = bytes(range(256)) * 10_000
    async with reopen() as journal:
        await journal.load()
        await journal.write({"kept": b"1", "replaced": b"2", "deleted": b"3", "é/'; --": b""})
        await journal.write({"replaced": large, "deleted": None, "never there": None})
    async with reopen() as journal:
        assert await journal.load() == ({"kept": b"1", "replaced": large, "é/'; --": b""}, "")


async def test_a_journal_set_aside_says_why_until_something_is_written(reopen):
    async with reopen() as journal:
        await journal.load()
        await journal.write({"old": b"1"})
        await journal.set_aside("it is behind")
        assert await journal.load() == ({}, "it is behind")
    async with reopen() as journal:
        assert await journal.load() == ({}, "it is behind")
        await journal.write({"new": b"2"})
    async with reopen() as journal:
        assert await journal.load() == ({"new": b"2"}, "")


async def test_writes_from_many_tasks_all_land(reopen):
    records = {str(n): bytes([n]) for n in range(20)}
    async with reopen() as journal:
        await journal.load()
        async with anyio.create_task_group() as tasks:
            for name, data in records.items():
                tasks.start_soon(journal.write, {name: data})
        assert await journal.load() == (records, "")


async def test_a_cancelled_write_lands_whole_or_not_at_all(reopen):
    async with reopen() as journal:
        await journal.load()
        for attempt in range(20):
            with anyio.move_on_after(attempt / 10_000):
                await journal.write({"a": bytes([attempt]), "b": bytes([attempt])})
            records, _ = await journal.load()
            assert records.get("a") == records.get("b")
