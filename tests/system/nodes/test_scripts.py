"""Scripts that print too much, leave children behind or never end."""

import os
import re
import signal
import time
from pathlib import Path

from reconvene.domain.limits import MIB, OUTPUT_TAIL_BYTES
from reconvene.domain.work import TRUNCATED
from tests.support.processes import is_alive
from tests.support.relay import Relay


def peak_memory(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


def test_after_50_mb_or_bytes_that_are_not_text_the_exit_code_decides_and_a_tail_is_kept(any_fleet):
    fleet = any_fleet
    fleet.apply(r"""
        stack: shop
        nodes: {a: {}}
        steps:
          lines: {group: all, run: 'gate print; yes é | head -c 50000001; echo the end'}
          one-line: {group: all, run: 'gate print; head -c 50000000 /dev/zero; echo the end; exit 4'}
          binary: {group: all, run: 'gate print; printf "caf\351 \377\376\000 café\n"'}
    """)
    fleet.start()
    fleet.wait_for_marks("print", 3)
    before = [peak_memory(process) for process in fleet.processes]
    fleet.open_gate("print")
    fleet.until(lambda: len(fleet.results()) == 3)

    assert fleet.task("shop", "lines").state == fleet.task("shop", "binary").state == "done"
    assert fleet.task("shop", "one-line").exit_code == 4
    for step in ("lines", "one-line"):
        [output] = fleet.api.logs("shop", step, "a")
        assert output.startswith(TRUNCATED) and output.endswith("the end\n")
        assert len(output.encode()) <= OUTPUT_TAIL_BYTES
    assert fleet.api.logs("shop", "binary", "a") == ["caf\ufffd \ufffd\ufffd\ufffd café\n"]
    for process, earlier in zip(fleet.processes, before, strict=True):
        assert peak_memory(process) - earlier < 10 * MIB


def test_a_script_is_done_when_it_exits_but_a_timeout_ends_all_its_descendants(any_fleet):
    fleet = any_fleet
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          daemon:
            group: all
            run: sleep 600 & echo $! > daemon
          stuck:
            group: all
            timeout: 3s
            run: |
              sh -c 'sleep 600 & echo $! >> family; wait' &
              (setsid sleep 600 & echo $! >> family)
              echo $$ >> family
              echo waiting for a lock
              wait
    """)
    fleet.start()
    stuck = fleet.wait_for_task("shop", "stuck", state="failed")
    assert (stuck.reason, stuck.output) == ("timed out after 3s", "waiting for a lock\n")
    assert not any(map(is_alive, fleet.lines("a", "family", 3)))

    fleet.wait_for_task("shop", "daemon")
    [daemon] = fleet.lines("a", "daemon")
    assert is_alive(daemon)
    os.kill(int(daemon), signal.SIGKILL)


def test_logs_follow_shows_output_while_the_script_runs_and_each_line_once(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app:
            group: all
            do: [run: echo one; gate first; echo two; gate second, run: echo three]
    """)
    fleet.start()
    follower = fleet.spawn("logs", "shop", "app", "a", "--follow")
    fleet.until(lambda: "one" in follower.output())
    fleet.open_gate("first")
    fleet.until(lambda: "two" in follower.output())
    fleet.open_gate("second")
    assert follower.wait() == 0
    assert follower.output() == "[started]\none\ntwo\nthree\n"


def test_the_last_words_of_a_hung_script_are_shown_though_the_controller_missed_them(fleet):
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app: {group: all, run: gate first; echo waiting for lock $((6 * 7)); gate never}
    """)
    fleet.start_controller()
    with Relay(fleet.port) as relay:
        fleet.start_agent("a", broker=relay.url)
        fleet.wait_for_marks("first")
        relay.copies = 0
        fleet.open_gate("first")
        fleet.until(lambda: any(b"lock 42" in packet for _, packet in relay.messages))
        relay.copies = 1
        assert fleet.until(lambda: fleet.api.logs("shop", "app", "a")) == ["waiting for lock 42\n"]


CLOCK = """
import pathlib, time
real = time.time
time.time = lambda: real() + int(pathlib.Path({!r}).read_text()) * 86_400
"""


def test_a_wall_clock_that_jumps_a_day_ends_no_attempt_and_loses_no_node(fleet):
    def set_clock(days):
        fleet.write(str(days), "days.new").replace(fleet.folder / "days")

    set_clock(0)
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          app: {group: all, timeout: 10m, do: [run: gate first, run: gate second]}
    """)
    prelude = CLOCK.format(str(fleet.folder / "days"))
    fleet.start_controller(prelude=prelude)
    fleet.start_agent("a", prelude=prelude)
    fleet.wait_for_marks("first")
    set_clock(1)
    fleet.until(lambda: (fleet.api.nodes()["a"].last_seen or 0) > time.time() + 80_000)
    fleet.open_gate("first")
    fleet.wait_for_marks("second")
    set_clock(-1)
    fleet.open_gate("second")
    fleet.wait("shop")
    assert [result.outcome for result in fleet.results()] == ["succeeded"]
    assert fleet.events("node_offline") == []
    assert fleet.api.verify().problems == ()
