import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

import reconvene
from reconvene.adapters.store import open_store
from reconvene.reconciler.snapshots import SNAPSHOT


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
async def backup(tmp_path, home, store):
    """It holds the node `early`; the fleet has gone on to add `late`."""
    async with reconvene.open(home, create=True, store=store) as fleet:
        await fleet.add_node("early")
        await fleet.backup(tmp_path / "backup")
        await fleet.add_node("late")
    return tmp_path / "backup"


async def history(location):
    async with open_store(location, read_only=True) as log:
        return [getattr(event, "node", event.kind) for event in await log.read(0, 10_000)]


BEFORE = ["fleet_created", "early", "late"]
RESTORED = ["fleet_created", "early", "log_restored"]


async def test_a_backup_taken_amid_writes_is_a_whole_log_in_one_file(tmp_path, home, store):
    (folder := tmp_path / "backups").mkdir()
    async with reconvene.open(home, create=True, store=store) as fleet, anyio.create_task_group() as tasks:

        async def write():
            for number in range(10_000):
                await fleet.add_node(f"n{number}")

        await fleet.add_node("first")
        tasks.start_soon(write)
        for _ in range(3):
            position = await fleet.backup(folder / "backup")
            copied = await history(folder / "backup")
            assert len(copied) == position >= 2
            assert copied == (await history(store or home / "log.db"))[:position]
        tasks.cancel_scope.cancel()
    assert [(path.name, path.stat().st_mode & 0o777) for path in folder.iterdir()] == [("backup", 0o600)]


async def test_a_backup_replaces_nothing_that_it_does_not_hold(tmp_path, home):
    (notes := tmp_path / "notes.txt").write_text("mine")
    async with reconvene.open(tmp_path / "other", create=True) as other:
        await other.backup(foreign := tmp_path / "foreign")
    async with reconvene.open(home, create=True) as fleet:
        for path in (notes, foreign, tmp_path, home / "log.db", home / "fleet.key"):
            with pytest.raises(reconvene.InputError, match="choose another name"):
                await fleet.backup(path)
        with pytest.raises(reconvene.InputError, match="No such file"):
            await fleet.backup(tmp_path / "missing" / "backup")
    assert notes.read_text() == "mine"


async def test_a_backup_alone_makes_a_home_with_the_same_tokens(tmp_path, home, store, backup):
    assert await reconvene.restore(backup, tmp_path / "new") == 2
    async with reconvene.open(home, store=store) as old, reconvene.open(tmp_path / "new") as new:
        assert await new.token("early") == await old.token("early")
    assert await history(tmp_path / "new" / "log.db") == RESTORED
    assert (home / "fleet.key").read_bytes() not in (tmp_path / "new" / "log.db").read_bytes()


async def test_the_replaced_log_is_kept_and_can_itself_be_restored(home, store, backup):
    async with open_store(store or home / "log.db") as log:
        await log.put_notes({SNAPSHOT: b"of the replaced log"})
    await reconvene.restore(backup, home, store=store)
    assert await history(store or home / "log.db") == RESTORED
    async with open_store(store or home / "log.db") as log:
        assert await log.get_note(SNAPSHOT) is None
    [kept] = home.glob("replaced-*/log.db")
    await reconvene.restore(kept, home, store=store)
    assert await history(store or home / "log.db") == [*BEFORE, "log_restored"]


async def test_whoever_had_the_replaced_log_open_is_told_and_writes_nothing(home, store, backup):
    async with reconvene.open(home, store=store) as fleet:
        await fleet.add_node("last")
        await reconvene.restore(backup, home, store=store)
        with pytest.raises(reconvene.RejectedError, match="was replaced"):
            await fleet.add_node("stray")
    assert await history(store or home / "log.db") == RESTORED
    assert await history(*home.glob("replaced-*/log.db")) == [*BEFORE, "last"]


async def test_a_token_that_was_revoked_after_the_backup_stays_revoked(home, store, backup):
    async with reconvene.open(home, store=store) as fleet:
        current = await fleet.token("early", rotate=True)
    await reconvene.restore(backup, home, store=store)
    async with reconvene.open(home, store=store) as fleet:
        assert await fleet.token("early") == current


async def test_nothing_is_restored_under_a_controller(home, store, backup):
    async with open_store(store or home / "log.db") as log, log.lead():
        with pytest.raises(reconvene.RejectedError, match="a controller is running"):
            await reconvene.restore(backup, home, store=store, force=True)
    assert await history(store or home / "log.db") == BEFORE


async def test_another_fleet_is_set_aside_with_its_key_and_only_by_force(tmp_path, home, store, backup):
    async with reconvene.open(tmp_path / "other", create=True) as other:
        await other.backup(foreign := tmp_path / "foreign")
    with pytest.raises(reconvene.InputError, match="another fleet"):
        await reconvene.restore(foreign, home, store=store)
    await reconvene.restore(foreign, home, store=store, force=True)
    async with reconvene.open(home, store=store) as fleet:
        assert await fleet.tokens() == {}
    async with reconvene.open(*home.glob("replaced-*")) as replaced:
        assert list(await replaced.tokens()) == ["early", "late"]


async def test_a_damaged_backup_is_refused_before_anything_changes(tmp_path, home, store, backup):
    with closing(sqlite3.connect(backup, isolation_level=None)) as file:
        file.execute("UPDATE stored_events SET state = x'00' WHERE originator_version = 2")
    for target in ({"home": home, "store": store}, {"home": tmp_path / "new"}):
        with pytest.raises(reconvene.FormatError, match="position 2"):
            await reconvene.restore(backup, **target)
    assert await history(store or home / "log.db") == BEFORE
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_a_damaged_log_and_key_give_way_to_a_backup(home, backup):
    for name in ("log.db", "log.db-wal", "fleet.key"):
        (home / name).write_bytes(b"rubble" * 1000)
    await reconvene.restore(backup, home)
    async with reconvene.open(home) as fleet:
        assert list(await fleet.tokens()) == ["early"]
    assert [path.read_bytes()[:6] for path in home.glob("replaced-*/*")] == [b"rubble"] * 3


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_a_bare_log_needs_its_key(tmp_path, home, backup):
    (new := tmp_path / "new").mkdir()
    with pytest.raises(reconvene.InputError, match="without its key"):
        await reconvene.restore(home / "log.db", new)
    shutil.copy(home / "fleet.key", new)
    assert await reconvene.restore(home / "log.db", new) == 3


async def test_a_file_that_is_no_backup_is_bad_input(tmp_path):
    (file := tmp_path / "stack.yaml").write_text("stack: s")
    with pytest.raises(reconvene.InputError, match="neither a backup"):
        await reconvene.restore(file, tmp_path / "new")


_DYING_RESTORE = """
import os, sys, anyio, functools, reconvene
from reconvene.adapters.store import {module} as module
setattr({owner}, {name!r}, lambda *_: os._exit(9))
anyio.run(functools.partial(reconvene.restore, *sys.argv[1:3], store=sys.argv[3] or None))
"""


@pytest.mark.parametrize(
    ("store", "module", "owner", "name"),
    [
        ("sqlite", "backups", "module", "make_whole"),
        ("sqlite", "backups", "module", "move"),
        ("postgres", "postgres_writer", "module.Writer", "insert"),
    ],
    indirect=["store"],
)
async def test_a_restore_that_dies_leaves_the_old_log_whole_and_can_be_repeated(
    home, store, backup, module, owner, name
):
    script = _DYING_RESTORE.format(module=module, owner=owner, name=name)
    assert subprocess.run([sys.executable, "-c", script, backup, home, store or ""]).returncode == 9
    assert await history(store or home / "log.db") == BEFORE
    await reconvene.restore(backup, home, store=store)
    assert await history(store or home / "log.db") == RESTORED


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_a_damaged_database_is_left_for_inspection(postgres, home, store, backup):
    postgres.execute("UPDATE reconvene.stored_events SET state = 'x' WHERE originator_version = 3", url=store)
    with pytest.raises(reconvene.FormatError, match=r"position 3.*an empty database"):
        await reconvene.restore(backup, home, store=store, force=True)
    assert postgres.execute("SELECT count(*) FROM reconvene.stored_events", url=store) == [(3,)]
