import os
import resource
import shutil
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteCursor

from reconvene.adapters.store import copy_log, open_store, sqlite_writer
from reconvene.domain.errors import FormatError, InputError, StoreError
from reconvene.domain.events import NodeLocked, ValueStored

APPEND_ONE = "await store.append([NodeLocked(node='node-1', position=1)]); await ready()"


def events(count, after=0):
    return [NodeLocked(node=f"node-{n}", position=n) for n in range(after + 1, after + count + 1)]


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


async def write(path, count):
    async with open_store(path, create=True) as store:
        await store.append(events(count))


async def read(path, **options):
    async with open_store(path, **options) as store:
        return await store.read(0, 10_000)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.db"


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_missing_log_is_an_error_and_is_not_created(path, read_only):
    with pytest.raises(InputError, match="no log at"):
        await read(path, read_only=read_only)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("name", ["a b?mode=memory#%41.db", ":memory:", "é'\n.db", os.fsdecode(b"\xff.db")])
async def test_odd_characters_in_a_path_are_only_characters(tmp_path, name):
    await write(tmp_path / name, 1)
    assert os.listdir(tmp_path) == [name]
    assert await read(tmp_path / name, read_only=True) == events(1)


async def test_every_file_is_for_its_owner_alone(path):
    async with open_store(path, create=True) as store, store.lead(), store.turn():
        await store.append(events(1))
        await store.put_notes({"a": b"1"})
        assert {file.stat().st_mode & 0o077 for file in path.parent.rglob("*")} == {0}


async def test_every_connection_syncs_fully(path):
    await write(path, 1)
    with closing(sqlite_writer.connect(str(path))) as connection:
        assert connection.execute("PRAGMA synchronous").fetchall() == [(2,)]
        assert connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]


async def test_the_recorder_syncs_as_it_is_told(path, monkeypatch):
    insert, levels = SQLiteApplicationRecorder.insert_events, []

    def look_and_insert(recorder, *arguments, **options):
        with recorder.datastore.transaction(commit=False) as cursor:
            cursor.execute("PRAGMA synchronous")
            levels.append(cursor.fetchone()[0])
        insert(recorder, *arguments, **options)

    monkeypatch.setattr(SQLiteApplicationRecorder, "insert_events", look_and_insert)
    await write(path, 1)
    monkeypatch.setattr(sqlite_writer, "SYNCHRONOUS", "EXTRA")  # FULL may be SQLite's default
    await write(path.with_name("other.db"), 1)
    assert levels == [2, 3]


async def test_a_large_append_takes_few_statements(path, monkeypatch):
    """Beside a busy event loop, the writer's thread waits 5 ms for the GIL after each."""
    execute, statements = SQLiteCursor.execute, []

    def count_and_execute(cursor, statement, *parameters):
        statements.append(statement)
        execute(cursor, statement, *parameters)

    monkeypatch.setattr(SQLiteCursor, "execute", count_and_execute)
    await write(path, 1_000)
    assert 0 < len(statements) < 50
    assert await read(path) == events(1_000)


async def test_racing_creators_share_one_log(path):
    async def add():
        async with open_store(path, create=True) as store, store.turn():
            await store.append(events(1, after=len(await store.read(0, 10))))

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(add)
    assert await read(path) == events(5)


async def test_a_new_log_takes_nothing_from_a_deleted_one(path, elsewhere):
    writer = elsewhere(path, "await store.put_notes({'a': b'1'}); " + APPEND_ONE)
    writer.kill()
    writer.wait()
    path.unlink()
    async with open_store(path, create=True) as store:
        assert (await store.read(0, 10), await store.get_note("a")) == ([], None)


async def test_a_newer_format_is_refused(path):
    await write(path, 1)
    sql(path, "UPDATE head SET format = 2")
    with pytest.raises(FormatError, match="format 2, from a newer release"):
        await read(path)


@pytest.mark.parametrize(
    ("damage", "position"),
    [
        ("DELETE FROM stored_events WHERE originator_version = 3", 3),
        ("DELETE FROM stored_events WHERE originator_version >= 4", 4),
        ("UPDATE stored_events SET state = replace(state, 'node-2', 'node-9')", 2),
        ("UPDATE stored_events SET state = NULL WHERE originator_version = 5", 5),
        ("UPDATE stored_events SET topic = CAST(x'ff' AS TEXT) WHERE originator_version = 2", 2),
        ("UPDATE head SET position = 3", 4),
        ("DELETE FROM head", 1),
        ("DROP TABLE stored_events", 1),
    ],
)
async def test_damage_is_reported_with_its_position(path, damage, position):
    await write(path, 5)
    sql(path, damage)
    with pytest.raises(FormatError, match=f"at position {position}:"):
        await read(path)


async def test_a_ruined_page_is_reported_at_its_first_event(path):
    await write(path, 500)
    data = bytearray(path.read_bytes())
    start = data.index(b'"node-250"') // 4096 * 4096
    first = min(n for n in range(1, 501) if b'"node-%d"' % n in data[start : start + 4096])
    data[start : start + 4096] = bytes(4096)
    path.write_bytes(data)
    with pytest.raises(FormatError, match=f"at position {first}:"):
        await read(path)


@pytest.mark.parametrize("size", [0, 1, 50, 4096, -4096, -1])
async def test_a_truncated_file_is_never_a_shorter_log(path, size):
    await write(path, 500)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(FormatError, match="at position"):
        await read(path, create=True)


async def test_no_flipped_byte_changes_what_is_read(path):
    await write(path, 3)
    sound = path.read_bytes()
    noticed = 0
    for offset in [offset for offset, byte in enumerate(sound) if byte]:
        path.write_bytes(sound[:offset] + bytes([sound[offset] ^ 1 << offset % 8]) + sound[offset + 1 :])
        try:
            assert await read(path, read_only=True) == events(3), offset
        except FormatError:
            noticed += 1
    assert noticed > 200


@pytest.mark.parametrize("writer_is", ["running", "killed", "killed, and its index lost", "finished"])
async def test_read_only_sees_every_event_and_changes_nothing(path, elsewhere, writer_is):
    writer = elsewhere(path, APPEND_ONE)
    if writer_is == "finished":
        writer.stdin.close()
        writer.wait()
    elif writer_is != "running":
        writer.kill()
        writer.wait()
    if "lost" in writer_is:
        path.with_name("log.db-shm").unlink()
    before = contents(path.parent), path.parent.stat().st_mtime_ns
    async with open_store(path, read_only=True) as store, store.turn():
        assert await store.read(0, 10) == events(1)
        assert not await store.has_leader()
        with pytest.raises(StoreError, match="read-only"):
            await store.append(events(1, after=1))
    assert (contents(path.parent), path.parent.stat().st_mtime_ns) == before


async def test_read_only_follows_a_writer_that_comes_later(path, elsewhere):
    await write(path, 0)
    async with open_store(path, read_only=True) as store:
        assert await store.read(0, 10) == []
        elsewhere(path, APPEND_ONE)
        await store.moved(0)
        assert await store.read(0, 10) == events(1)


async def test_a_copy_of_a_busy_log_ends_with_a_whole_commit(path, tmp_path, elsewhere):
    elsewhere(
        path,
        "print('ready', flush=True); [await store.append([NodeLocked(node='a', position=n + k, cause=n)"
        " for k in range(1, 8)]) for n in range(0, 70_000, 7)]; await ready()",
    )
    async with (
        open_store(path, read_only=True) as source,
        open_store(tmp_path / "backup.db", create=True) as target,
    ):
        await source.moved(1_500)
        copied = await copy_log(source, target)
        assert copied > 1_500
        assert copied % 7 == 0
        assert await target.read(0, 100_000) == await source.read(0, copied)


async def test_the_leaders_lock_dies_with_its_process(path, elsewhere):
    leader = elsewhere(path, "async with store.lead(): await ready()")
    async with open_store(path) as store:
        assert await store.has_leader()
        leader.kill()
        async with store.lead():
            assert leader.wait() == -9


async def test_a_busy_writer_gives_way_to_one_that_waits(path, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.store.log.TURN_WAIT_SECONDS", 60)
    order = []

    async def wait(store):
        async with store.turn():
            order.append("waiter")

    async with (
        open_store(path, create=True) as busy,
        open_store(path) as other,
        anyio.create_task_group() as tasks,
    ):
        async with busy.turn():
            tasks.start_soon(wait, other)
            await anyio.sleep(0)
        async with busy.turn():
            order.append("busy")
    assert order == ["waiter", "busy"]


async def test_a_locked_database_is_an_error_until_it_is_free(path, monkeypatch):
    monkeypatch.setattr(sqlite_writer, "BUSY_SECONDS", 0.05)
    async with open_store(path, create=True) as store:
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreError, match="locked"):
                await store.append(events(1))
            await store.put_notes({"a": b"1"})
        await store.append(events(1))
    assert await read(path) == events(1)


async def test_a_disk_that_takes_no_more_is_an_error_until_it_does(path):
    large = ValueStored(ref="r", text="x" * 20_000_000, position=2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    async with open_store(path, create=True) as store:
        await store.append(events(1))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
        try:
            with pytest.raises(StoreError, match="cannot write the log"):
                await store.append([large])
            with pytest.raises(StoreError, match="too large"):
                await store.put_notes({"a": large.text.encode()})
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert await store.read(0, 10) == events(1)
        assert not os.listdir(path.with_name("log.db-notes"))
        await store.append([large])
        assert await store.read(1, 10) == [large]


async def test_nothing_is_acknowledged_into_a_file_that_was_replaced(path):
    await write(other := path.with_name("other.db"), 0)
    async with open_store(path, create=True) as store:
        shutil.move(other, path)
        with pytest.raises(StoreError, match="replaced"):
            await store.append(events(1))


async def test_nothing_is_acknowledged_into_a_wal_that_was_removed(path):
    async with open_store(path, create=True) as store:
        await store.append(events(1))
        path.with_name("log.db-wal").unlink()
        with pytest.raises(StoreError, match="db-wal was removed"):
            await store.append(events(1, after=1))


async def test_no_commit_overlaps_another_writers_checkpoint(path, monkeypatch):
    """SQLite's own lock is free by the time that a commit makes its checkpoint."""
    monkeypatch.setattr("reconvene.adapters.store.sqlite_writer.BUSY_SECONDS", 0.1)
    insert, committed, finish = SQLiteApplicationRecorder.insert_events, threading.Event(), threading.Event()

    def insert_and_linger(*arguments, **options):
        insert(*arguments, **options)
        if not committed.is_set():
            committed.set()
            finish.wait(60)

    monkeypatch.setattr(SQLiteApplicationRecorder, "insert_events", insert_and_linger)
    async with open_store(path, create=True) as first, open_store(path) as second:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(first.append, events(1))
            await anyio.to_thread.run_sync(committed.wait)
            try:
                with pytest.raises(StoreError, match="locked by another writer"):
                    await second.append(events(1, after=1))
            finally:
                finish.set()
        await second.append(events(1, after=1))


@pytest.mark.parametrize("remains", [b"", bytes(4), b"torn note"])
async def test_a_damaged_note_is_missing(path, remains):
    async with open_store(path, create=True) as store:
        await store.put_notes({"a": b"whole note"})
        [file] = path.with_name("log.db-notes").iterdir()
        file.write_bytes(remains)
        assert await store.get_note("a") is None
