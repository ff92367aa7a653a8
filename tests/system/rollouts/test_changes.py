"""A change of mind, a failure or drift comes in the middle of other work."""

import os
import signal

from reconvene.domain.limits import REPAIRS_IN_A_ROW
from tests.support.processes import is_alive


def test_a_service_still_restarts_on_a_changed_file_when_a_failure_came_between(fleet):
    stack = """
        stack: shop
        nodes: {a: {}}
        vars: {version: 1}
        steps:
          app:
            group: all
            do:
              - file: {path: app.conf, content: "${{ vars.version }}\\n"}
              - run: test ! -e broken
              - service: {name: app, command: [sh, -c, cat app.conf >> app; exec sleep 600]}
          proxy:
            group: all
            watch: [app]
            service: {name: proxy, command: [sh, -c, cat app.conf >> proxy; exec sleep 600]}
    """
    fleet.apply(stack)
    fleet.start()
    fleet.wait("shop")
    assert fleet.lines("a", "app") == fleet.lines("a", "proxy") == ["1"]
    (fleet.work("a") / "broken").touch()
    fleet.apply(stack, {"version": 2})
    fleet.wait("shop", "failed")
    assert (fleet.lines("a", "app.conf"), fleet.lines("a", "app")) == (["2"], ["1"])

    (fleet.work("a") / "broken").unlink()
    fleet.api.retry("shop")
    fleet.wait("shop")
    assert fleet.lines("a", "app", 2) == fleet.lines("a", "proxy", 2) == ["1", "2"]


def test_a_result_that_arrives_after_a_cancel_is_recorded_and_not_run_again(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          finished: {group: all, run: gate finished}
          precious: {group: all, repeatable: false, run: gate precious}
          later: {group: all, after: [finished, precious], run: mark later}
    """)
    fleet.start()
    fleet.wait_for_marks("finished")
    fleet.wait_for_marks("precious")
    fleet.controller.kill()
    fleet.open_gate("finished")
    fleet.until(lambda: "succeeded" in fleet.agents["a"].output())
    unconfirmed = {each.step: each.stopping for each in fleet.api.cancel("shop")}
    assert unconfirmed == {"finished": True, "precious": False}

    fleet.controller.start()
    fleet.wait_for_task("shop", "finished")
    fleet.open_gate("precious")
    fleet.wait_for_task("shop", "precious")
    assert fleet.status("shop").state == "cancelled"
    assert fleet.events("attempt_issued", step="later") == []

    fleet.api.resume("shop")
    fleet.wait("shop")
    assert [fleet.marks(step) for step in ("finished", "precious", "later")] == [["a"]] * 3


def test_a_correction_at_once_replaces_a_service_that_can_never_become_ready(fleet):
    stack = """
        stack: shop
        nodes: {a: {}, b: {}}
        vars: {version: bad}
        steps:
          app:
            group: all
            env: {VERSION: "${{ vars.version }}"}
            service:
              name: app
              command: [sh, -c, 'echo $$ > "$VERSION"; mark "$VERSION"; exec sleep 600']
              ready: {run: test -s good, timeout: 1h}
    """
    fleet.apply(stack)
    fleet.start()
    [first] = fleet.wait_for_marks("bad")
    fleet.apply(stack, {"version": "good"})
    fleet.wait("shop")
    assert fleet.marks("bad") == [first]
    assert not is_alive(*fleet.lines(first, "bad"))
    assert fleet.wait_for_marks("good", 2) == [first, *{"a", "b"} - {first}]


def test_an_edited_file_a_failing_check_and_a_dead_service_are_repaired(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          config:
            group: all
            file: {path: app.conf, content: right, mode: 640}
            check_every: 0.2
          cache:
            group: all
            run: mark cache; touch cache
            check: test -e cache || { echo the cache is gone; exit 1; }
            check_every: 0.2
          app:
            group: all
            service: {name: app, command: [sh, -c, echo $$ >> pids; exec sleep 600]}
    """)
    fleet.start()
    fleet.wait("shop")
    config = fleet.work("a") / "app.conf"
    config.write_text("wrong")
    (fleet.work("a") / "cache").unlink()
    os.kill(int(*fleet.lines("a", "pids")), signal.SIGKILL)

    fleet.until(lambda: len(fleet.results()) == 5)
    fleet.wait("shop")
    assert config.read_text() == "right"
    assert fleet.marks("cache") == ["a", "a"]
    assert is_alive(fleet.lines("a", "pids", 2)[1])
    assert {event.step: event.detail for event in fleet.events("drift_detected")} == {
        "config": "file app.conf was changed",
        "cache": "its check exited with 1: the cache is gone",
    }


def test_repairs_that_do_not_last_hold_the_task_and_a_non_repeatable_one_is_never_repaired(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          cache: {group: all, run: mark cache, check: test -e mended, check_every: 0.2}
          format: {group: all, repeatable: false, run: mark format, check: test -e mended, check_every: 0.2}
    """)
    fleet.start()
    for step in ("cache", "format"):
        assert "its check exited with 1" in fleet.wait_for_task("shop", step, state="held").reason
    assert fleet.status("shop").state == "blocked"
    assert (len(fleet.marks("cache")), len(fleet.marks("format"))) == (1 + REPAIRS_IN_A_ROW, 1)

    (fleet.work("a") / "mended").touch()
    fleet.api.resolve("shop", "cache", "a", done=False)
    fleet.api.resolve("shop", "format", "a", done=True)
    fleet.wait("shop")
    assert (len(fleet.marks("cache")), len(fleet.marks("format"))) == (2 + REPAIRS_IN_A_ROW, 1)
