"""Another history is put in the log's place under whoever has it open."""

import asyncio
import json
import shutil
import sqlite3
import urllib.request
from contextlib import closing

import anyio
import pytest

import reconvene
from reconvene.api.dashboard import dashboard

STACK = reconvene.Stack("s", {"one": reconvene.Step(group="all", do=(reconvene.Run("true"),))})


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(params=["restore", "postgres", "file put back", "copied in"])
def way(request):
    return request.param


@pytest.fixture
def store(request, way):
    return request.getfixturevalue("postgres_url") if way == "postgres" else None


@pytest.fixture
async def fleet(home, store):
    async with reconvene.open(home, store=store, create=True) as fleet:
        await fleet.add_node("kept")
        await fleet.backup(home / "backup")
        await fleet.add_node("lost")
        await fleet.apply(STACK)
        yield fleet


@pytest.fixture
def replace(home, store, way, tmp_path):
    """Goes over to a history that has `more` other nodes in place of all since the backup."""

    async def replace(more):
        await reconvene.restore(home / "backup", other := tmp_path / "other")
        async with reconvene.open(other) as elsewhere:
            for number in range(more):
                await elsewhere.add_node(f"new{number}")
        if way == "file put back":
            for name in ("log.db-wal", "log.db-shm"):
                (home / name).unlink()
            shutil.move(other / "log.db", home / "log.db")
        elif way == "copied in":
            with (
                closing(sqlite3.connect(other / "log.db")) as a,
                closing(sqlite3.connect(home / "log.db")) as b,
            ):
                a.backup(b)
        else:
            await reconvene.restore(other / "log.db", home, store=store)

    return replace


@pytest.mark.parametrize("more", [0, 1, 5])
async def test_a_command_is_refused_once_and_then_works_on_the_new_history(fleet, replace, more, caplog):
    await replace(more)
    with pytest.raises(reconvene.RejectedError, match="lost the event at position 4"):
        await fleet.add_node("stray")
    await fleet.add_node("next")
    assert set(await fleet.nodes()) == {"kept", "next", *(f"new{number}" for number in range(more))}
    assert not (await fleet.verify()).problems
    assert "the log was replaced" in caplog.text


async def test_a_query_answers_from_the_new_history_and_everyone_is_told(fleet, replace, home, store):
    assert (await fleet.status()).loss is None
    await replace(5)
    status = await fleet.status()
    assert not status.stacks and "lost" not in status.nodes and "position 4" in status.loss
    async with reconvene.open(home, store=store) as later:
        assert (await later.status()).loss == status.loss


async def test_whatever_follows_the_log_ends_with_an_error(fleet, replace):
    changes, events = fleet.watch("s"), fleet.events(after=3, follow=True)
    await anext(changes), await anext(events)

    async def watched():
        return [status async for status in changes]

    waits = [asyncio.ensure_future(each) for each in (watched(), anext(events), fleet.wait("s"))]
    await replace(0)
    ends = await asyncio.gather(*waits, return_exceptions=True)
    assert [type(end) for end in ends] == [reconvene.HistoryChangedError] * 3


async def test_the_dashboard_shows_the_new_history_and_its_past(fleet, replace):
    async def ask(question):
        def get():
            with urllib.request.urlopen(f"{url}api/{question}") as answer:
                return json.load(answer)

        return await anyio.to_thread.run_sync(get)

    async with dashboard(fleet, listen="127.0.0.1:0") as url:
        assert list((await ask("board?at=4"))["stacks"]) == ["s"]
        await replace(5)
        assert (await ask("pulse?after=4"))["loss"]["position"] == 4
        assert (await ask("board"))["stacks"] == (await ask("board?at=4"))["stacks"] == {}
    with pytest.raises(reconvene.HistoryChangedError):
        await fleet.add_node("stray")


@pytest.mark.parametrize("way", ["restore"])
async def test_another_fleets_log_is_never_taken_up(fleet, home, tmp_path):
    async with reconvene.open(tmp_path / "other", create=True) as other:
        await other.backup(tmp_path / "foreign")
    await reconvene.restore(tmp_path / "foreign", home, force=True)
    for _ in range(2):
        with pytest.raises(reconvene.RejectedError, match="not this fleet's"):
            await fleet.add_node("stray")
