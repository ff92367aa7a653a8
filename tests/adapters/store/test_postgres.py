import signal
import sys
import traceback
import uuid

import anyio
import psycopg
import pytest
from eventsourcing.postgres import PostgresAggregateRecorder

from reconvene.adapters.store import open_store
from reconvene.domain.errors import DeposedError, Error, FormatError, InputError, StoreError
from reconvene.domain.events import NodeLocked
from tests.support.waiting import until_async

HOLDERS = """
    SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def events(count, after=0):
    return [NodeLocked(node=f"node-{n}", position=n) for n in range(after + 1, after + count + 1)]


async def read(url, **options):
    async with open_store(url, **options) as store:
        return await store.read(0, 100)


@pytest.fixture
def sql(postgres, postgres_url):
    return lambda statement: postgres.execute(statement, url=postgres_url)


@pytest.fixture
def user(postgres, postgres_url, sql):
    """The name and URL of an ordinary user who owns the database."""
    name = f"user_{uuid.uuid4().hex}"
    sql(f"CREATE USER {name} PASSWORD 'p@ss/word'")
    sql(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} OWNER TO {name}")
    return name, postgres_url.replace("postgres@", f"{name}:p%40ss%2Fword@")


async def test_a_database_without_a_log_is_an_error(postgres_url):
    with pytest.raises(InputError, match="no log in"):
        await read(postgres_url)


async def test_racing_creators_share_one_log(postgres_url, sql):
    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(lambda: read(postgres_url, create=True))
    assert sql("SELECT * FROM reconvene.head") == [(1, 0)]


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "reconvene.adapters.store.postgres", None)
    with pytest.raises(InputError, match="`postgres` extra"):
        await read("postgresql://127.0.0.1/fleet")


async def test_options_in_the_url_are_honoured(postgres_url):
    with pytest.raises(StoreError, match="SSL"):
        await read(postgres_url + "?sslmode=require", create=True)


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ann:{}@{}",
        "postgresql://ann:%zz{}@{}",
        "postgresql://ann:a@{}@{}",
        "postgresql://ann:{}/a@{}",
        "postgresql://ann:{}@{}?nonsense=1",
        "postgresql://ann@{1}?password={0}",
        "mysql://ann:{}@{}",
    ],
)
async def test_no_error_shows_the_password(postgres, form):
    password = uuid.uuid4().hex
    with pytest.raises(Error) as caught:
        await read(form.format(password, f"127.0.0.1:{postgres.port}/postgres"))
    assert password not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE reconvene.head SET format = 2", "newer release"),
        ("DELETE FROM reconvene.stored_events WHERE originator_version = 3", "position 3"),
        ("UPDATE reconvene.stored_events SET state = 'x' WHERE originator_version = 2", "position 2"),
    ],
)
async def test_a_damaged_or_newer_log_is_refused(postgres_url, sql, damage, message):
    async with open_store(postgres_url, create=True) as store:
        await store.append(events(3))
    sql(damage)
    with pytest.raises(FormatError, match=message):
        await read(postgres_url)


async def test_a_commit_whose_answer_was_lost_is_a_success(postgres_url, monkeypatch):
    insert = PostgresAggregateRecorder.insert_events

    def insert_and_lose_the_answer(recorder, stored):
        monkeypatch.undo()
        insert(recorder, stored)
        recorder.datastore.connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    async with open_store(postgres_url, create=True) as store:
        await store.append(events(1))
        monkeypatch.setattr(PostgresAggregateRecorder, "insert_events", insert_and_lose_the_answer)
        await store.append(events(2, after=1))
        assert await store.read(0, 10) == events(3)


async def test_a_leader_carries_on_after_the_database_restarts(postgres, postgres_url):
    async with open_store(postgres_url, create=True) as store, store.lead():
        await store.append(events(1))
        postgres.stop()
        try:
            with pytest.raises(StoreError, match="refused"):
                async with store.turn():
                    await store.append(events(1, after=1))
            with anyio.move_on_after(0.1):
                await store.moved(1)
        finally:
            postgres.start()
        await until_async(store.has_leader)
        async with open_store(postgres_url) as other:
            await other.append(events(1, after=1))
        await store.moved(1)
        await store.append(events(1, after=2))
        assert await store.read(0, 10) == events(3)


async def test_a_database_out_of_connections_is_an_error_until_it_has_some(user, sql):
    name, url = user
    async with open_store(url, create=True) as store:
        sql(f"ALTER USER {name} CONNECTION LIMIT 0")
        with pytest.raises(StoreError, match="too many connections"):
            await store.append(events(1))
        sql(f"ALTER USER {name} CONNECTION LIMIT -1")
        await store.append(events(1))
        assert await store.read(0, 10) == events(1)


async def test_an_append_from_another_process_is_noticed_without_polling(
    postgres_url, elsewhere, monkeypatch
):
    monkeypatch.setattr("reconvene.adapters.store.log.QUIET_POLL_SECONDS", 10_000)
    async with open_store(postgres_url, create=True) as store:
        with anyio.move_on_after(0.1):
            await store.moved(0)
        elsewhere(postgres_url, "await store.append([NodeLocked(node='node-1', position=1)]); await ready()")
        await store.moved(0)
        assert await store.read(0, 10) == events(1)


async def test_a_leader_whose_lock_went_to_another_is_deposed(postgres_url, sql):
    with psycopg.connect(postgres_url, autocommit=True) as usurper:
        async with open_store(postgres_url, create=True) as store:
            with pytest.raises(DeposedError):
                async with store.lead():
                    [(pid,)] = sql(HOLDERS)
                    [lock] = sql(f"SELECT classid, objid FROM pg_locks WHERE pid = {pid} AND objsubid = 2")
                    # The event loop does not run between these, so the leader cannot take the lock back.
                    usurper.execute("SELECT pg_terminate_backend(%s)", (pid,))
                    usurper.execute("SELECT pg_advisory_lock(%s::int, %s::int)", lock)
                    await anyio.sleep_forever()


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_killed_or_frozen_process_loses_the_lead_and_the_turn(postgres_url, sql, elsewhere, blow):
    holder = elsewhere(postgres_url, "async with store.lead(), store.turn(): await ready()")
    holder.send_signal(blow)
    async with open_store(postgres_url) as store, store.lead():
        await until_async(lambda: len(sql(HOLDERS)) == 1)
        assert await store.has_leader()


async def test_a_writer_that_dawdled_past_its_turn_can_still_append(postgres_url, sql, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.store.postgres_locks.TURN_IDLE_SECONDS", 0.05)
    async with open_store(postgres_url, create=True) as store, store.turn():
        await until_async(lambda: not sql(HOLDERS))
        await store.append(events(1))
        assert await store.read(0, 10) == events(1)


async def test_a_cancelled_wait_for_the_turn_keeps_nothing(postgres_url, sql):
    async with open_store(postgres_url, create=True) as holder, open_store(postgres_url) as waiter:
        async with holder.turn():
            with anyio.move_on_after(0.1):
                async with waiter.turn():
                    pass
        await waiter.append(events(1))
        await until_async(lambda: not sql(HOLDERS))
