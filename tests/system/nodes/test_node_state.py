"""An agent's folder is damaged, put back from a backup, copied, wiped or full."""

import shutil

import pytest

from tests.support.disks import small_disk

STACK = """
stack: shop
nodes: {a: {}}
vars: {version: 1}
steps:
  config:
    group: all
    env: {VERSION: "${{ vars.version }}"}
    run: mark config
  format:
    group: all
    repeatable: false
    run: mark format
"""


@pytest.fixture
def deployed(fleet):
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("shop")
    return fleet


def assert_only_the_repeatable_step_runs_again(fleet, runs, why):
    assert "journal" in fleet.wait_for_task("shop", "format", state="held").reason
    fleet.wait_for_task("shop", "config")
    assert (len(fleet.marks("config")), len(fleet.marks("format"))) == (runs, 1)
    assert why in fleet.api.nodes()["a"].problem
    assert why in fleet.agents["a"].output()
    fleet.api.resolve("shop", "format", "a", done=True)
    fleet.wait("shop")


@pytest.mark.parametrize("content", [b"", b"not a database " * 500], ids=["empty", "garbage"])
def test_a_damaged_journal_is_kept_and_reported_and_non_repeatable_steps_are_held(deployed, content):
    deployed.agents["a"].kill()
    (deployed.agent_dir("a") / "journal.db").write_bytes(content)
    deployed.agents["a"].start()
    assert_only_the_repeatable_step_runs_again(deployed, 2, "journal.db.damaged-1")
    assert (deployed.agent_dir("a") / "journal.db.damaged-1").read_bytes() == content


def test_a_journal_put_back_from_a_backup_is_found_out(deployed):
    journal = deployed.agent_dir("a") / "journal.db"
    deployed.agents["a"].terminate()
    backup = journal.read_bytes()
    deployed.agents["a"].start()
    deployed.apply(STACK, {"version": 2})
    deployed.wait("shop")

    deployed.agents["a"].terminate()
    journal.write_bytes(backup)
    deployed.agents["a"].start()
    assert_only_the_repeatable_step_runs_again(deployed, 3, "older than")


def test_a_journal_that_has_lost_its_write_ahead_log_is_found_out(deployed):
    deployed.agents["a"].kill()
    (deployed.agent_dir("a") / "journal.db-wal").unlink()
    deployed.agents["a"].start()
    assert_only_the_repeatable_step_runs_again(deployed, 2, "older than")


def test_a_cloned_disk_is_a_named_conflict_and_neither_copy_gets_work(deployed):
    original, clone = deployed.agents["a"], deployed.folder / "clone"
    original.freeze()
    shutil.copytree(deployed.agent_dir("a"), clone, ignore=shutil.ignore_patterns("signals", "scripts"))
    original.thaw()
    twin = deployed.start_agent("a", dir=clone)
    assert "two agents" in deployed.wait_for_node("a", "conflict").problem

    deployed.apply(STACK, {"version": 2})
    assert "two agents" in deployed.wait("shop", "blocked").reason
    deployed.until(lambda: all("another agent answers" in each.output() for each in (original, twin)))
    assert len(deployed.marks("config")) == 1

    twin.terminate()
    deployed.wait("shop")
    assert (len(deployed.marks("config")), len(deployed.marks("format"))) == (2, 1)


def test_a_node_that_is_imaged_anew_under_its_name_is_deployed_afresh(deployed):
    before = deployed.api.nodes()["a"].incarnation
    deployed.kill_node("a")
    shutil.rmtree(deployed.agent_dir("a"))
    deployed.boot("a")
    deployed.wait_for_marks("format", 2)
    deployed.wait("shop")
    assert (len(deployed.marks("config")), len(deployed.marks("format"))) == (2, 2)
    node = deployed.api.nodes()["a"]
    assert node.incarnation != before
    assert node.problem is None


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as mounted:
        yield mounted


def test_a_script_that_ends_on_a_full_disk_is_neither_lost_nor_run_again(disk, fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app:
            group: all
            repeatable: false
            do:
              - run: gate unpack; echo this has nowhere to go
              - file: {path: app.conf, content: new}
              - service: {name: app, command: [sleep, "600"], ready: {run: mark probe; test -e ready}}
    """)
    fleet.start_controller()
    agent = fleet.start_agent("a", dir=disk.path / "a")
    fleet.wait_for_marks("unpack")
    agent.terminate()
    disk.fill()
    fleet.open_gate("unpack")
    agent.start()
    fleet.until(lambda: "disk is full" in (fleet.api.nodes()["a"].problem or ""))
    assert fleet.api.nodes()["a"].online
    assert "disk is full" in fleet.wait("shop", "blocked").reason
    assert not (disk.path / "a/work/app.conf").exists()

    disk.make_room()
    fleet.wait_for_marks("probe")
    # Each probe frees its own files, so the disk is filled until one of them finds no room.
    fleet.until(lambda: disk.fill() or fleet.api.nodes()["a"].problem)
    disk.make_room()
    (disk.path / "a/work/ready").touch()
    fleet.wait("shop")
    assert fleet.marks("unpack") == ["a"]
    assert (disk.path / "a/work/app.conf").read_text() == "new"
