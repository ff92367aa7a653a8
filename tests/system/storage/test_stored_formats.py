"""What any release has stored, every later one must open. tests/fixtures/make.py made the files."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

import reconvene
from reconvene.adapters.home import Home
from reconvene.adapters.store.backups import key_in
from reconvene.domain.events import decode_event

RELEASES = sorted(path.parent for path in (Path(__file__).parents[2] / "fixtures").glob("*/backup.db"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def install(release, fleet):
    """Give the fleet that release's key and log, and its node `real` that release's journal."""
    fleet.close_api()
    shutil.rmtree(fleet.home)
    Home(fleet.home).create(key_in(release / "backup.db"))
    shutil.copy(release / "backup.db", fleet.home / "log.db")
    fleet.agent_dir("real").mkdir(parents=True)
    shutil.copy(release / "journal.db", fleet.agent_dir("real"))


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def facts(status):
    """A status without its wording, which may improve."""

    def pick(record, names):
        return [record.get(name) for name in names.split()]

    return (
        status["position"],
        {
            name: pick(node, "state online groups vars link incarnation")
            for name, node in status["nodes"].items()
        },
        {name: pick(stack, "revision state") for name, stack in status["stacks"].items()},
        [
            pick(task, "step node state attempt outputs")
            for stack in status["stacks"].values()
            for task in stack["tasks"]
        ],
    )


def test_this_release_has_its_fixtures():
    assert reconvene.__version__ in [release.name for release in RELEASES]


@each_release
def test_a_log_opens_whole_and_gives_the_same_status(release, fleet):
    install(release, fleet)
    for (stored,) in execute(fleet.home / "log.db", "SELECT state FROM stored_events"):
        assert json.loads(msgspec.json.encode(decode_event(stored))) == json.loads(stored)
    fleet.reopen()
    assert not fleet.api.verify().problems
    status = json.loads(msgspec.json.encode(fleet.api.status()))
    assert facts(status) == facts(json.loads((release / "status.json").read_text()))


@each_release
async def test_a_backup_restores(release, tmp_path):
    position = await reconvene.restore(release / "backup.db", tmp_path / "home")
    assert position == json.loads((release / "status.json").read_text())["position"]


@each_release
def test_an_attempt_that_was_open_goes_on_from_its_journal(release, fleet):
    install(release, fleet)
    fleet.reopen()
    issued = fleet.events("attempt_issued", node="real")
    fleet.api.signal(fleet.task("live", "open").attempt)
    fleet.start("real")
    fleet.wait("live")
    assert {path.name: path.read_text() for path in fleet.work("real").iterdir()} == {"after": "s\u00e9same"}
    assert fleet.events("attempt_issued", node="real") == issued


def test_a_newer_format_is_refused_and_left_as_it_is(fleet):
    install(RELEASES[-1], fleet)
    fleet.reopen()
    execute(journal := fleet.agent_dir("real") / "journal.db", "PRAGMA user_version = 99")
    before = journal.read_bytes()
    agent = fleet.start_agent("real")
    assert agent.wait() == 1 and "newer release" in agent.output()
    assert journal.read_bytes() == before
    execute(fleet.home / "log.db", "UPDATE head SET format = 99")
    refused = fleet.cli("status")
    assert refused.returncode == 1 and "format 99, from a newer release" in refused.stderr


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE stored_events SET state = replace(state, 'cause', 'CAUSE') WHERE originator_version = 40",
        "DELETE FROM stored_events WHERE originator_version >= 40",
    ],
    ids=["changed", "shortened"],
)
def test_a_damaged_log_is_reported_with_its_position(fleet, damage):
    install(RELEASES[-1], fleet)
    execute(fleet.home / "log.db", damage)
    for command in (["verify"], ["controller", "--listen", "0"], ["backup", "backup.db"]):
        refused = fleet.cli(*command)
        assert refused.returncode == 1 and "damaged at position 40" in refused.stdout + refused.stderr
    assert not (fleet.folder / "backup.db").exists()
