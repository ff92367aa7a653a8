"""A fleet of the first release that lost power in mid-rollout. It needs no history, and runs on any platform."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from zlib import crc32

import reconvene
from reconvene.adapters.home import Home
from reconvene.adapters.store.backups import key_in
from tests.upgrade.shop import NODES, assert_finished, runs

KEPT = Path(__file__).parents[1] / "fixtures/5950d86/fleet"


def install(fleet, node):
    fleet.work(node).mkdir(parents=True)
    for name, (mode, text) in json.loads((KEPT / "work.json").read_text())[node].items():
        (fleet.work(node) / name).write_text(text)
        (fleet.work(node) / name).chmod(mode)
    journal = shutil.copy(KEPT / f"journal-{node}.db", fleet.agent_dir(node) / "journal.db")
    # The journal says that root owns those files. Here they belong to whoever runs the test.
    owner = fleet.work(node).stat()
    with closing(sqlite3.connect(journal, isolation_level=None)) as database:
        for name, value in database.execute("SELECT name, value FROM records").fetchall():
            value = value.replace(b' 0:0"', f' {owner.st_uid}:{owner.st_gid}"'.encode())
            database.execute(
                "UPDATE records SET value = ?, checksum = ? WHERE name = ?",
                (value, crc32(os.fsencode(name) + b"\0" + value), name),
            )


def test_its_log_and_journals_carry_the_rollout_on(make_fleet):
    fleet = make_fleet(create=False)
    Home(fleet.home).create(key_in(KEPT / "log.db"))
    shutil.copy(KEPT / "log.db", fleet.home)
    for node in NODES:
        install(fleet, node)
    fleet.reopen()
    fleet.open_gate("warm-2")
    fleet.start()
    assert_finished(fleet)
    expected = {
        "schema-2": "",
        "base": "",
        "prepare-2": "c",
        "warm-2": "bc",  # the power cut fell in b's
        "cache": "abc",  # services come back after a boot
        "app-1": "c",
        "app-2": "abc",
    }
    assert runs(fleet, *expected) == expected


async def test_its_backup_restores(tmp_path):
    await reconvene.restore(KEPT / "log.db", tmp_path / "home")
    async with reconvene.open(tmp_path / "home") as fleet:
        tasks = (await fleet.status()).stacks["shop"].tasks
    states = {task.node: task.state for task in tasks if task.step == "app"}
    assert states == {"a": "done", "b": "running", "c": "waiting"}
