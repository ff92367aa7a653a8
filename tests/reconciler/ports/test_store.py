"""What every `Store` promises, real or simulated."""

from contextlib import AsyncExitStack
from functools import partial
from hashlib import sha256
from io import BytesIO
from random import Random

import anyio
import pytest

from reconvene.adapters.store import copy_log, open_store
from reconvene.domain.content import Blob
from reconvene.domain.errors import ConflictError, ContentError, HistoryChangedError, InputError
from reconvene.domain.events import NodeAdded, NodeLocked, ValueStored
from reconvene.projections.fold import fold_all
from reconvene.reconciler.snapshots import SnapshotWriter, read_snapshot
from reconvene.replay.world.store import SimLog, SimStore
from tests.support.waiting import until_async


def commit(after, count=1, node="web-1"):
    return [NodeLocked(node=node, position=after + 1 + n, cause=after) for n in range(count)]


@pytest.fixture(params=["sqlite", "postgres", "simulated"])
def location(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "log.db" if request.param == "sqlite" else SimLog()


@pytest.fixture
async def another(location):
    """Opens the same log again, as another process would."""
    async with AsyncExitStack() as stack:

        async def another():
            if isinstance(location, SimLog):
                return SimStore(location)
            return await stack.enter_async_context(open_store(location, create=True))

        yield another


@pytest.fixture
async def store(another):
    return await another()


async def test_a_new_log_is_empty(store):
    assert list(await store.read(0, 10)) == []


async def test_what_one_writer_appends_another_reads(store, another):
    text = "naïve '\"; -- \0 \N{ROCKET}" * 50_000
    events = [ValueStored(ref="r", text=text, position=1, time=1.5, actor="é"), *commit(1, 450)]
    await store.append(events)
    assert list(await (await another()).read(0, 1_000)) == events


@pytest.mark.parametrize(
    ("after", "limit", "positions"),
    [(0, 2, [1, 2]), (2, 2, [3, 4]), (3, 10, [4, 5]), (5, 10, []), (9, 10, []), (4, 2**70, [5])],
)
async def test_a_page_is_short_only_at_the_end(store, after, limit, positions):
    await store.append(commit(0, 5))
    assert [event.position for event in await store.read(after, limit)] == positions


@pytest.mark.parametrize("after", [0, 1, 3], ids=["same start", "overlap", "gap"])
async def test_an_append_anywhere_but_at_the_end_adds_nothing(store, another, after):
    await store.append(commit(0, 2))
    late = await another()
    with pytest.raises(ConflictError):
        await late.append(commit(after, 3, node="late"))
    await late.append(commit(2))
    assert list(await store.read(0, 10)) == commit(0, 2) + commit(2)


@pytest.mark.parametrize("position", [1, 2, 3], ids=["longer", "as long", "shorter"])
async def test_nobody_goes_on_from_an_event_that_the_log_does_not_hold(store, position):
    await store.append(commit(0, 2))
    with pytest.raises(HistoryChangedError):
        await store.read(position, 10, 7.0)
    with pytest.raises(HistoryChangedError):
        await store.append(commit(position), 7.0)
    with pytest.raises(HistoryChangedError):
        await store.secure(position, 7.0)
    await store.moved(position, 7.0)
    await store.secure(2, 0.0)
    await store.append(commit(2), 0.0)
    assert list(await store.read(1, 10, 0.0)) == commit(0, 2)[1:] + commit(2)


async def test_of_racing_writers_exactly_one_wins(store, another):
    winners = []

    async def race(writer, name):
        try:
            await writer.append(commit(0, 3, name))
        except ConflictError:
            return
        winners.append(name)

    writers = {name: await another() for name in "abcd"}
    async with anyio.create_task_group() as tasks:
        for name, writer in writers.items():
            tasks.start_soon(race, writer, name)
    [winner] = winners
    assert list(await store.read(0, 10)) == commit(0, 3, winner)


async def test_a_cancelled_append_lands_whole_or_not_at_all(store):
    for attempt in range(20):
        end = len(await store.read(0, 1_000))
        with anyio.move_on_after(attempt / 10_000):
            await store.append(commit(end, 10))
        assert len(await store.read(end, 1_000)) in (0, 10)


async def test_moved_waits_until_the_log_grows(store, another):
    await store.append(commit(0))
    await store.moved(0)
    with anyio.move_on_after(0.1) as waited:
        await store.moved(1)
    assert waited.cancelled_caught
    watchers = [store, store, await another()]
    async with anyio.create_task_group() as tasks:
        for watcher in watchers:
            tasks.start_soon(watcher.moved, 1)
        await (await another()).append(commit(1))


@pytest.mark.parametrize("shared", [True, False], ids=["one store", "two stores"])
async def test_writers_that_hold_the_turn_never_conflict(store, another, shared, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.store.log.TURN_WAIT_SECONDS", 60)

    async def write(writer, name):
        for _ in range(10):
            async with writer.turn():
                await writer.append(commit(len(await writer.read(0, 100)), node=name))

    first = await another()
    second = first if shared else await another()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(write, first, "a")
        tasks.start_soon(write, second, "b")
    assert len(await store.read(0, 100)) == 20


async def test_a_turn_that_is_never_given_up_stops_nobody(another, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.store.log.TURN_WAIT_SECONDS", 0.1)
    holder, waiter = await another(), await another()
    async with holder.turn(), waiter.turn():
        await waiter.append(commit(0))
    assert list(await holder.read(0, 10)) == commit(0)


async def test_a_standby_leads_only_once_the_leader_has_left(store, another):
    standby = await another()
    order = []

    async def stand_by():
        async with standby.lead():
            order.append("standby leads")

    assert not await store.has_leader()
    async with anyio.create_task_group() as tasks, store.lead():
        assert await store.has_leader()
        assert await standby.has_leader()
        tasks.start_soon(stand_by)
        await anyio.sleep(0.1)  # its chance to go wrong
        order.append("leader leaves")
    assert order == ["leader leaves", "standby leads"]

    async def is_free():
        return not await store.has_leader()

    await until_async(is_free)


async def test_an_error_leaves_the_leaders_block_as_it_is_and_frees_the_lock(store, another):
    with pytest.raises(KeyError):
        async with store.lead():
            raise KeyError
    async with (await another()).lead():
        assert await store.has_leader()


async def test_notes_are_kept_by_name_and_are_not_events(store, another):
    large = bytes(range(256)) * 20_000
    await store.put_notes({"snapshot": b"old", "../é/%s": b"odd", "empty": b""})
    await store.put_notes({"snapshot": large})
    other = await another()
    found = [await other.get_note(name) for name in ("snapshot", "../é/%s", "empty", "missing")]
    assert found == [large, b"odd", b"", None]
    assert list(await store.read(0, 10)) == []


async def test_a_snapshot_in_pieces_is_read_by_another_process(store, another):
    await store.append(events := [NodeAdded(f"n{n}", position=n + 1, time=1.0) for n in range(40)])
    writer = SnapshotWriter(store, piece_rows=16)
    for state in (fold_all(events[:35]), fold_all(events)):
        await writer.write(state)
        assert await read_snapshot(await another()) == state


async def test_a_log_is_copied_out_and_back_in(store, tmp_path):
    events = commit(0, 700) + commit(700, 1_500) + commit(2_200, 800)
    async with (
        open_store(tmp_path / "old.db", create=True) as old,
        open_store(tmp_path / "backup.db", create=True) as backup,
    ):
        await old.append(events)
        assert await copy_log(old, store) == 3_000
        assert await copy_log(store, backup) == 3_000
        assert list(await backup.read(0, 5_000)) == events
        with pytest.raises(InputError, match="already holds events"):
            await copy_log(backup, store)


# Content

LARGE = Random(1).randbytes(2_700_001)


def streams(*datas):
    return {Blob(name_of(data), len(data)): partial(BytesIO, data) for data in datas}


def name_of(data):
    return sha256(data).hexdigest()


async def nothing():
    return ()


async def test_content_that_one_process_puts_another_reads(store, another):
    assert await store.content.sizes() == {}
    with pytest.raises(ContentError, match=f"{name_of(LARGE)} is missing"):
        await store.content.read(name_of(LARGE), 0, 1)
    datas = [b"", LARGE, *(b"%d" % n for n in range(600))]
    for _ in range(2):
        await store.content.put(streams(*datas))
    content = (await another()).content
    held = {name_of(data): len(data) for data in datas}
    assert await content.sizes() == await content.sizes([*held, name_of(b"other")]) == held
    assert await content.read(name_of(b""), 0, 10) == b""
    for offset, length in [
        (0, 2**40),
        (262_143, 2),
        (262_144, 262_144),
        (2_700_000, 9),
        (2_700_009, 1),
        (5, 0),
    ]:
        assert await content.read(name_of(LARGE), offset, length) == LARGE[offset : offset + length]


@pytest.mark.parametrize(
    "other", [LARGE[:-1], LARGE + b"x", b"x" + LARGE[1:]], ids=["short", "long", "edited"]
)
async def test_other_bytes_are_refused_and_spoil_nothing(store, other):
    [blob] = streams(LARGE)
    with pytest.raises(InputError, match="has changed"):
        await store.content.put({blob: partial(BytesIO, other)})
    assert await store.content.sizes() == {}
    await store.content.put(streams(LARGE))
    await store.content.drop([], nothing)
    assert await store.content.read(blob.sha256, 0, blob.size) == LARGE


async def test_a_drop_spares_what_is_claimed_or_needed(store, another):
    datas = [b"claimed before", b"claimed meanwhile", b"needed", b"not asked", b"junk"]
    before, meanwhile, wanted, unasked, junk = map(name_of, datas)
    await store.content.put(streams(*datas))
    other = (await another()).content

    async def needed():
        async with other.claim([meanwhile]):  # an apply whose event comes just too late to be seen
            return [wanted]

    async with other.claim([before]):
        assert await store.content.drop([before, meanwhile, wanted, junk], needed) == {junk: 4}
    assert set(await other.sizes()) == {before, meanwhile, wanted, unasked}
    assert set(await store.content.drop([before, meanwhile], nothing)) == {before, meanwhile}


async def test_appends_and_drops_go_on_in_the_middle_of_an_upload(location, store, another):
    if isinstance(location, SimLog):
        pytest.skip("a simulated upload is one write")
    other = await another()

    class Slow(BytesIO):
        def read(self, size):
            if self.tell() > 2_600_000 and self.tell() < len(LARGE):
                anyio.from_thread.run(other.append, commit(0))
                anyio.from_thread.run(other.content.drop, [name_of(LARGE)], nothing)
                assert anyio.from_thread.run(other.content.sizes) == {}
            return super().read(size)

    await store.content.put(dict.fromkeys(streams(LARGE), partial(Slow, LARGE)))
    assert len(await store.read(0, 9)) == 1
    assert await other.content.read(name_of(LARGE), 0, len(LARGE)) == LARGE
