import errno
import os
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import aiosqlite
import pytest

from reconvene.adapters.journal import open_journal
from reconvene.domain.errors import FormatError, StoreError
from tests.support.programs import require

RECORDS = {f"name {number}": f"value {number} ".encode() * 20 for number in range(60)}


@pytest.fixture
async def path(tmp_path):
    """A closed journal that holds `RECORDS`."""
    async with open_journal(tmp_path / "journal.db") as journal:
        await journal.write(RECORDS)
    return tmp_path / "journal.db"


async def load(path):
    async with open_journal(path) as journal:
        return await journal.load()


async def test_the_files_are_private_and_every_commit_is_synced(path):
    async with open_journal(path) as journal:
        await journal.write({"a": b"1"})
        assert {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == dict.fromkeys(
            ["journal.db", "journal.db-wal"], 0o600
        )
        assert await journal._db.execute_fetchall("PRAGMA synchronous") == [(2,)]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:1],
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: b"not a database" * 500,
        lambda data: data.replace(b"value 7 ", b"value 8 "),
        lambda data: data.replace(b"name 33", b"name 3\xff"),
        lambda data: data.replace(b"CREATE TRIGGER", b"CREATE \xffRIGGER"),
    ],
    ids=["empty", "one byte", "halved", "zeroed", "foreign", "a value", "a name", "the schema"],
)
async def test_a_damaged_journal_is_kept_and_reported_until_something_is_written(path, damage):
    path.write_bytes(damaged := damage(path.read_bytes()))
    records, why = await load(path)
    assert records == {}
    assert "journal.db.damaged-1" in why
    assert path.with_name("journal.db.damaged-1").read_bytes() == damaged
    async with open_journal(path) as journal:
        assert await journal.load() == ({}, why)
        await journal.write({"a": b"1"})
    assert await load(path) == ({"a": b"1"}, "")


async def test_a_flipped_byte_never_gives_a_wrong_record(path):
    data = path.read_bytes()
    chance = random.Random(1)
    for at in [*range(16, 60), *range(64, 100), *chance.sample(range(100, len(data)), 60)]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :])
        async with open_journal(path) as journal:
            records, why = await journal.load()
            assert records == ({} if why else RECORDS), at
            await journal.write({"still": b"writable"})


async def test_a_newer_format_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    with pytest.raises(FormatError, match="format 2, from a newer release"):
        await load(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("first_start", [True, False])
async def test_a_crash_at_any_rename_neither_invents_damage_nor_hides_it(tmp_path, monkeypatch, first_start):
    rename, copies = os.rename, []

    def copy_then_rename(source, target):
        copies.append(shutil.copytree(tmp_path / "live", tmp_path / f"crash-{len(copies)}"))
        rename(source, target)

    (tmp_path / "live").mkdir()
    if not first_start:
        (tmp_path / "live/journal.db").write_bytes(b"rubbish" * 100)
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", copy_then_rename)
        await load(tmp_path / "live/journal.db")
    assert len(copies) >= 2
    for copy in copies:
        records, why = await load(copy / "journal.db")
        assert (records, bool(why)) == ({}, not first_start)


async def test_the_wal_of_a_deleted_journal_is_not_replayed(path, tmp_path):
    (tmp_path / "other").mkdir()
    async with open_journal(path) as journal:
        await journal.write({"a": b"1"})
        shutil.copy(f"{path}-wal", tmp_path / "other")
    assert await load(tmp_path / "other/journal.db") == ({}, "")


FULL_DISK = """
import anyio, contextlib, pathlib, sys
from reconvene.adapters.journal import open_journal
from reconvene.domain.errors import StoreError

folder = pathlib.Path(sys.argv[1])

async def refused_until_there_is_space(call):
    with contextlib.suppress(OSError):
        (folder / "ballast").write_bytes(bytes(2_000_000))
    try:
        await call()
    except StoreError:
        print("refused")
    (folder / "ballast").unlink()
    return await call()

async def main():
    async with open_journal(folder / "journal.db") as journal:
        print(await refused_until_there_is_space(journal.load))
        await journal.write({"a": b"1"})
        await refused_until_there_is_space(lambda: journal.write({"b": bytes(50_000)}))
    async with open_journal(folder / "journal.db") as journal:
        records, why = await refused_until_there_is_space(journal.load)
        print((sorted(records), why))

anyio.run(main)
"""


def test_a_full_disk_is_never_damage_and_writing_resumes_with_space(tmp_path):
    private = [require("unshare"), "--mount", "--propagation=private", "sh", "-c"]
    mount = 'mount -t tmpfs -o size=1m small "$0"'
    if subprocess.run([*private, mount, tmp_path], capture_output=True).returncode:
        pytest.skip("a private mount needs root")
    command = [*private, mount + ' && exec "$1" -c "$2" "$0"', tmp_path, sys.executable, FULL_DISK]
    printed = subprocess.check_output(command, text=True).splitlines()
    assert printed == ["refused", "({}, '')", "refused", "(['a', 'b'], '')"]


async def test_a_journal_that_loses_its_wal_does_not_pass_for_a_new_one(tmp_path):
    async with open_journal(tmp_path / "journal.db") as journal:
        await journal.write({"identity": b"first"})
        await journal.write({"later": b"second"})
        (tmp_path / "copy.db").write_bytes((tmp_path / "journal.db").read_bytes())
    async with open_journal(tmp_path / "copy.db") as journal:
        assert await journal.load() == ({"identity": b"first"}, "")


async def assert_whole(path):
    assert await load(path) == (RECORDS, "")
    assert os.listdir(path.parent) == ["journal.db"]


@pytest.mark.parametrize(
    ("code", "times"),
    [
        (sqlite3.SQLITE_ERROR, 9),
        (sqlite3.SQLITE_IOERR_READ, 9),
        (sqlite3.SQLITE_NOMEM, 9),
        (sqlite3.SQLITE_CORRUPT, 1),
    ],
    ids=["unsupported SQL", "a failing disk", "no memory", "one EIO"],
)
async def test_a_check_that_cannot_be_made_is_not_damage(path, monkeypatch, code, times):
    execute, errors = aiosqlite.Connection.execute_fetchall, [sqlite3.OperationalError("no luck")] * times
    errors[0].sqlite_errorcode = code

    async def failing(db, sql, *args):
        if "quick_check" in sql and errors:
            raise errors.pop()
        return await execute(db, sql, *args)

    with monkeypatch.context() as patch:
        patch.setattr(aiosqlite.Connection, "execute_fetchall", failing)
        if times == 1:
            assert await load(path) == (RECORDS, "")
        else:
            with pytest.raises(StoreError, match=r"cannot read the journal .*: no luck"):
                await load(path)
    await assert_whole(path)


async def test_a_locked_journal_is_read_once_it_is_free(path, monkeypatch):
    connect = aiosqlite.connect
    monkeypatch.setattr(aiosqlite, "connect", lambda *args, **options: connect(*args, timeout=0, **options))
    async with open_journal(path) as second:
        async with open_journal(path) as first:
            await first.load()
            with pytest.raises(StoreError, match="database is locked"):
                await second.load()
        assert await second.load() == (RECORDS, "")
    await assert_whole(path)


async def test_too_many_open_files_are_not_damage(path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.dup(0))
    for spare in (0, 1):
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + spare, limits[1]))
        try:
            with pytest.raises(StoreError, match="cannot read the journal"):
                await load(path)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        await assert_whole(path)


async def test_a_journal_that_cannot_be_looked_at_is_not_taken_for_missing(path, monkeypatch):
    def failing(real):
        def call(name, **options):
            if str(name) == str(path):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return real(name, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", failing(os.stat))
        patch.setattr(os, "lstat", failing(os.lstat))
        with pytest.raises(StoreError, match="Input/output error"):
            await load(path)
    await assert_whole(path)


async def test_a_link_to_a_disk_that_is_not_there_is_not_a_new_journal(tmp_path):
    (tmp_path / "journal.db").symlink_to("unmounted/journal.db")
    with pytest.raises(StoreError, match="No such file"):
        await load(tmp_path / "journal.db")
    assert (tmp_path / "journal.db").is_symlink()


@pytest.mark.parametrize("upkeep", ["ANALYZE", "VACUUM", "PRAGMA journal_mode = DELETE"])
async def test_what_sqlites_own_tools_do_is_not_damage(path, upkeep):
    with closing(sqlite3.connect(path)) as db:
        db.execute(upkeep)
    await assert_whole(path)
    assert path.read_bytes()[18:20] == b"\x02\x02"


async def test_a_write_may_hold_more_records_than_a_statement_can(path, monkeypatch):
    connect = sqlite3.connect

    def as_before_3_32(*args, **options):
        db = connect(*args, **options)
        db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return db

    monkeypatch.setattr(sqlite3, "connect", as_before_3_32)
    for size in (333, 334):
        many = {str(number): b"%d" % size for number in range(size)}
        async with open_journal(path) as journal:
            await journal.write(many)
        assert await load(path) == (RECORDS | many, "")
    async with open_journal(path) as journal:
        await journal.write(dict.fromkeys(many))
    await assert_whole(path)
