"""After the log goes back in time, nodes that have seen more are named and held until they are accepted."""

import shutil
from functools import partial

import pytest

import reconvene

STACK = """
    stack: s
    vars: {version: 1}
    nodes: {a: {}}
    steps:
      migrate:
        group: all
        once: true
        repeatable: false
        sync: false
        env: {VERSION: "${{ vars.version }}"}
        run: mark "migrate-$VERSION"
      app:
        group: all
        after: [migrate]
        sync: false
        env: {VERSION: "${{ vars.version }}"}
        run: mark "app-$VERSION"
"""


def stop(fleet):
    assert fleet.controller.terminate() == 0
    fleet.close_api()


def restore(fleet, file, **options):
    return fleet.portal.call(partial(reconvene.restore, file, fleet.home, **options))


@pytest.mark.parametrize("way", ["restore", "copy"])
def test_a_node_that_is_ahead_is_held_and_accepting_it_reruns_nothing(fleet, way):
    old = fleet.folder / "old.db"
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("s")
    if way == "restore":
        fleet.api.backup(old)
    else:
        stop(fleet)
        shutil.copy(fleet.home / "log.db", old)
        fleet.reopen()
        fleet.controller.start()
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s")
    stop(fleet)
    if way == "restore":
        assert fleet.cli("restore", old).returncode == 0
    else:
        shutil.copy(old, fleet.home / "log.db")
    fleet.reopen()
    fleet.controller.start()

    assert "ahead" in fleet.wait_for_node("a", "ahead").problem
    issued = len(fleet.events("attempt_issued"))
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s", "blocked")
    assert "reconvene node accept a" in fleet.cli("why", "s").stdout
    assert fleet.cli("node", "accept", "a").returncode == 0
    fleet.wait("s")
    fleet.wait_for_node("a")
    assert len(fleet.events("attempt_issued")) == issued
    fleet.apply(STACK, {"version": 3})
    fleet.wait("s")
    assert [fleet.marks(f"{step}-{n}") for step in ("migrate", "app") for n in (1, 2, 3)] == [["a"]] * 6
    assert not fleet.api.verify().problems


def test_accepting_a_node_does_not_run_an_old_migration_over_a_new_one(fleet):
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("s")
    fleet.api.backup(old := fleet.folder / "old.db")
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s")
    stop(fleet)
    restore(fleet, old)
    fleet.reopen()
    fleet.controller.start()
    fleet.wait_for_node("a", "ahead")
    fleet.api.accept_node("a")
    assert "newer version than the restored log" in fleet.wait("s", "blocked").reason
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s")
    assert [fleet.marks(f"migrate-{n}") for n in (1, 2)] == [["a"]] * 2


def test_a_fleet_moves_to_postgres_and_back_without_running_anything_again(postgres_url, fleet):
    fleet.apply(STACK)
    fleet.start()
    for version, store in enumerate((postgres_url, None), 2):
        fleet.wait("s")
        assert fleet.controller.terminate() == 0
        fleet.api.backup(file := fleet.folder / "move.db")
        fleet.close_api()
        restore(fleet, file, store=store)
        assert (fleet.home / "log.db").exists() == (store is None)
        fleet.store = store
        fleet.reopen()
        fleet.start_controller(env={"RECONVENE_STORE": store or ""})
        fleet.apply(STACK, {"version": version})
    fleet.wait("s")
    assert [fleet.marks(f"{step}-{n}") for step in ("migrate", "app") for n in (1, 2, 3)] == [["a"]] * 6
    assert not fleet.events("node_ahead")
