"""An update must never be stuck "in progress": it can be stopped, corrected, or left to resume by itself."""

import sqlite3
from contextlib import closing

import pytest

import reconvene
from reconvene.replay import CONTROLLER, sweep
from tests.support.processes import is_alive
from tests.support.soak import SOAK, SOAK_CUTS

UPDATE = """
stack: shop
nodes: {a: {}, b: {}}
vars: {release: good}
steps:
  config:
    group: all
    env: {RELEASE: "${{ vars.release }}"}
    run: mark config; echo "$RELEASE" > config
    undo: mark undo
  app:
    group: all
    after: [config]
    rollout: {batch: 1}
    env: {RELEASE: "${{ vars.release }}"}
    run: |
      mark "$RELEASE"
      case "$RELEASE" in
        hangs)
          trap '' TERM
          sleep 600 & echo $! >> pids
          setsid sh -c 'sleep 600 & echo $! >> pids; wait' &
          echo $$ >> pids
          wait;;
        fails) echo no such package; exit 3;;
        slow) gate slow-app;;
      esac
"""


def hung_processes(fleet):
    [node] = fleet.wait_for_marks("hangs")
    return fleet.lines(node, "pids", 3)


def test_cancel_ends_a_hung_script_with_its_children_and_rolls_nothing_back(any_fleet):
    fleet = any_fleet
    fleet.apply(UPDATE)
    fleet.start()
    fleet.wait("shop")
    fleet.apply(UPDATE, {"release": "hangs"})
    pids = hung_processes(fleet)

    assert "app" in fleet.cli("cancel", "shop").stdout
    cancelled = fleet.events("stack_cancelled")[0].position
    fleet.until(lambda: fleet.results()[-1].outcome == "stopped")
    assert not any(map(is_alive, pids))
    status = fleet.status("shop")
    assert (status.state, status.revision) == ("cancelled", 2)
    assert "running" not in {task.state for task in status.tasks}
    assert [fleet.lines(node, "config") for node in "ab"] == [["hangs"], ["hangs"]]
    assert fleet.marks("undo") == []
    assert all(event.position < cancelled for event in fleet.events("attempt_issued"))

    fleet.apply(UPDATE, {"release": "mended"})
    fleet.wait("shop")
    assert sorted(fleet.marks("mended")) == ["a", "b"]


def test_a_corrected_file_replaces_a_failed_or_hung_revision_with_the_controller_up_or_down(any_fleet):
    fleet = any_fleet
    fleet.apply(UPDATE, {"release": "fails"})
    fleet.start()
    [failed] = [task for task in fleet.wait("shop", "failed").tasks if task.state == "failed"]
    assert (failed.step, failed.exit_code, failed.output) == ("app", 3, "no such package\n")

    fleet.apply(UPDATE, {"release": "hangs"})
    pids = hung_processes(fleet)
    fleet.controller.kill()
    accepted = fleet.cli("apply", fleet.write(UPDATE), "--var", "release=slow")
    assert accepted.returncode == 0, accepted.stderr
    assert fleet.status("shop").revision == 3
    fleet.controller.start()
    fleet.wait_for_marks("slow-app")
    assert not any(map(is_alive, pids))

    fleet.apply(UPDATE)
    fleet.wait("shop")
    assert len(fleet.marks("slow")) == 1
    assert sorted(fleet.marks("good")) == ["a", "b"]
    assert fleet.api.verify().problems == ()


def test_a_store_that_refuses_writes_acknowledges_nothing_and_work_resumes_by_itself(any_fleet, monkeypatch):
    fleet = any_fleet
    fleet.apply(
        UPDATE.replace("after: [config]", "after: [config]\n    repeatable: false"), {"release": "slow"}
    )
    # Only the wait for a busy database is shortened, here and in the controller.
    monkeypatch.setattr("reconvene.adapters.store.sqlite_writer.BUSY_SECONDS", 0.2)
    fleet.reopen()
    fleet.start_controller(prelude="import reconvene.adapters.store.sqlite_writer as w; w.BUSY_SECONDS = 0.2")
    for node in "ab":
        fleet.start_agent(node)
    [first] = fleet.wait_for_marks("slow-app")

    with closing(sqlite3.connect(fleet.home / "log.db", timeout=60, isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        before = fleet.events()
        fleet.open_gate("slow-app")
        fleet.until(lambda: "nothing is acknowledged" in fleet.controller.output())
        with pytest.raises(reconvene.StoreError):
            fleet.api.cancel("shop")
        assert fleet.events() == before
        assert fleet.task("shop", "app", first).state == "running"
        assert fleet.marks("slow") == [first]

    fleet.wait("shop")
    assert sorted(fleet.marks("slow")) == ["a", "b"]
    assert len(fleet.events("controller_started")) == 1


def test_a_power_cut_at_any_point_leaves_no_zombie(tmp_path):
    (file := tmp_path / "stack.yaml").write_text(UPDATE)
    stack = reconvene.load(file)

    def story(sim):
        sim.hang("app", env={"RELEASE": "hangs"})
        sim.fail("app", env={"RELEASE": "fails"})
        sim.apply(stack, vars={"release": "hangs"})
        sim.until(lambda: sim.runs("shop", "app"))
        sim.cancel("shop")
        sim.until(lambda: "running" not in {task.state for task in sim.status("shop").tasks})
        assert (sim.status("shop").state, sim.status("shop").revision) == ("cancelled", 1)
        assert (sim.runs("shop", "config"), sim.runs("shop", "app")) == (2, 1)

        sim.resume("shop")
        sim.until(lambda: sim.runs("shop", "app") == 2)
        sim.power_off(CONTROLLER)
        sim.apply(stack, vars={"release": "fails"})
        sim.power_on(CONTROLLER)
        assert sim.wait("shop").state == "failed"
        sim.apply(stack)
        assert sim.wait("shop").state == "converged"

    report = sweep(story, cuts=SOAK_CUTS if SOAK else 15)
    assert report.ok, str(report)
