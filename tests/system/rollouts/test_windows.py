"""Attempts start only inside their window, by each node's own time."""

from datetime import UTC, datetime, timedelta

import pytest

import reconvene
from reconvene.domain import events as e
from reconvene.projections.planner.windows import Windows
from reconvene.replay import CONTROLLER, Act, InvariantError, Simulation, sweep
from tests.support.soak import SOAK, SOAK_CUTS
from tests.support.tabletop import Tabletop, read

STACK = """
stack: s
on_failure: rollback
vars: {v: 1}
nodes:
  b1: {vars: {tz: Europe/Berlin}}
  b2: {vars: {tz: Europe/Berlin}}
  t1: {vars: {tz: Asia/Tokyo}}
rollout:
  window:
    cron: "0 2 * * *"
    for: 1m
    timezone: "${{ node.vars.tz }}"
steps:
  app:
    group: all
    env: {V: "${{ vars.v }}"}
    run: mark app
    undo: mark undo
    rollout: {batch: 1}
"""
NODES = ("b1", "b2", "t1")
DAY = 24 * 3600
TOKYO = datetime(2027, 1, 15, 17, tzinfo=UTC).timestamp()
BERLIN = datetime(2027, 1, 16, 1, tzinfo=UTC).timestamp()
"""The first openings after a simulation begins."""


@pytest.fixture
def sim():
    with Simulation() as sim:
        sim.operator.skips = False
        yield sim


def at(sim, time, seconds=5):
    sim.set_clock(time)
    sim.run(seconds)
    return runs(sim)


def runs(sim):
    return [sim.runs("s", "app", node) for node in NODES]


def test_each_node_waits_for_its_own_night_and_the_log_rests_afterwards(sim):
    sim.apply(read(STACK))
    assert at(sim, TOKYO - 10) == [0, 0, 0]
    assert sim.task("s", "app", "t1").reason.endswith("opens at Sat 2027-01-16 02:00 Asia/Tokyo")
    sim.run(10)
    status = sim.status("s")
    assert (runs(sim), status.state) == ([0, 0, 1], "blocked")
    assert "opens at Sat 2027-01-16 02:00 Europe/Berlin" in status.reason
    assert at(sim, BERLIN) == [1, 1, 1]
    assert sim.settle() == {"s": "converged"}
    before = sim.events
    for time in (BERLIN + 100, TOKYO + DAY, BERLIN + DAY):
        at(sim, time, 1)
    assert sim.events == before
    sim.apply(read(STACK.replace("0 2 *", "0 3 *")))
    assert (sim.settle(), runs(sim)) == ({"s": "converged"}, [1, 1, 1])


def test_a_running_attempt_finishes_and_the_next_waits(sim):
    sim.behave("app", Act(seconds=10))
    sim.apply(read(STACK))
    assert at(sim, BERLIN + 55, 20) == [1, 0, 0]
    assert sim.task("s", "app", "b1").state == "done"


def test_a_controller_that_was_down_does_not_act_late(sim):
    sim.power_off(CONTROLLER)
    sim.set_clock(TOKYO + 1)
    sim.apply(read(STACK))
    sim.set_clock(TOKYO + 61)
    sim.heal()
    sim.run(10)
    assert not any(isinstance(event, e.AttemptIssued) for event in sim.events)
    assert "Sun 2027-01-17 02:00 Asia/Tokyo" in sim.task("s", "app", "t1").reason


def delay_an_order(sim):
    sim.apply(read(STACK))
    at(sim, TOKYO - 10)
    sim.partition("t1")
    sim.set_clock(TOKYO + 55)
    sim.run(10)
    assert [event.node for event in sim.events if isinstance(event, e.AttemptIssued)] == ["t1"]
    sim.heal()
    sim.run(15)


def test_an_order_that_arrives_late_lapses(sim):
    delay_an_order(sim)
    assert runs(sim) == [0, 0, 0]
    assert at(sim, TOKYO + DAY) == [0, 0, 1]


@pytest.mark.parametrize("forgotten", ["closed", "closing"])
def test_the_invariant_sees_a_start_outside_the_window(sim, monkeypatch, forgotten):
    monkeypatch.setattr(Windows, "closing", lambda *_: 0.0)
    monkeypatch.setattr(Windows, forgotten, lambda *_: 0.0)
    with pytest.raises(InvariantError, match="outside its window"):
        delay_an_order(sim)


def test_now_and_rollbacks_ignore_it_for_one_rollout(sim):
    sim.apply(read(STACK))
    sim.apply(read(STACK), now=True)
    assert (sim.settle(), runs(sim), sim.status("s").revision) == ({"s": "converged"}, [1, 1, 1], 1)
    sim.apply(read(STACK), now=True)
    sim.settle()
    sim.rerun("s", "app", "b1")
    assert at(sim, TOKYO - 100) == [1, 1, 1]

    sim.fail("app", env={"V": "2"})
    sim.apply(read(STACK), vars={"v": 2})
    assert at(sim, TOKYO) == [2, 1, 3]
    assert (sim.settle(), sim.status("s").restores) == ({"s": "converged"}, 1)
    sim.delete("s")
    sim.set_clock(TOKYO + 100)
    sim.wait("s", "blocked")
    sim.delete("s", now=True)
    assert sim.settle() == {"s": "deleted"}


@pytest.mark.parametrize(
    ("rollout", "first"), [("canary: 1", [0, 0, 1]), ("by: tz", [0, 0, 1]), ("canary: [b1]", [0, 0, 0])]
)
def test_closed_nodes_hold_up_others_only_as_named_canaries(sim, rollout, first):
    sim.apply(read(STACK.replace("batch: 1", rollout)))
    assert at(sim, TOKYO) == first


def test_by_takes_an_open_zone_before_one_that_is_first_by_name(sim):
    sim.apply(read(STACK.replace("batch: 1", "by: tz")))
    assert at(sim, BERLIN) == [1, 1, 0]


SERVED = STACK + "  web: {group: all, service: {name: web, command: [web]}}\n"
TOUCHED = SERVED.replace("    run: mark app", "    run: mark app\n    touches: [service:web]")


def test_a_visit_that_has_begun_ends_after_the_window(sim):
    sim.apply(read(TOUCHED), now=True)
    sim.settle()
    sim.behave("app", Act(seconds=10))
    sim.apply(read(TOUCHED), vars={"v": 2})
    assert at(sim, TOKYO + 55, 4) == [1, 1, 2] and not sim.services("t1")
    sim.run(20)
    assert all(sim.services(node) for node in NODES) and runs(sim) == [1, 1, 2]


def test_any_cut_of_a_rollout_across_time_zones():
    def story(sim):
        for version in (1, 2):
            sim.apply(read(TOUCHED), vars={"v": version})
            assert sim.settle() == {"s": "converged"}
        assert runs(sim) == [2, 2, 2] and sim.clock > TOKYO + DAY

    report = sweep(story, cuts=SOAK_CUTS if SOAK else 12)
    assert report.ok, report


def test_an_old_agent_is_blocked_only_where_there_is_a_window():
    fleet = Tabletop()
    window = 'rollout: {window: {cron: "* * * * *", for: 1h}}'
    steps = f"{{a: {{group: all, run: x, {window}}}, b: {{group: all, run: y}}}}"
    fleet.apply(f"stack: s\nnodes: {{n1: {{}}}}\nsteps: {steps}", arrive=False)
    fleet.happen(e.NodeOnline("n1", "session", "life"))
    assert fleet.why("a", "n1").chain[0].reason.startswith("upgrade the agent of n1")
    assert fleet.why("b", "n1").state == "running"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("0 2 * * *", "0 25 * * *", 11, "bad hour"),
        ("0 2 * * *", "0 0 2 * * *", 11, "five fields"),
        ("0 2 * * *", "0 2 30 2 *", 11, "day-of-month"),
        ("for: 1m", "for: soon", 12, "duration"),
        ("for: 1m", "for: 0s", 12, "above zero"),
        ("for: 1m", "for: 9000h", 12, "366 days"),
        ("    for: 1m\n", "", 10, "'for' is missing"),
        ("${{ node.vars.tz }}", "Europe/Berlim", 13, "did you mean 'Europe/Berlin'"),
        ("${{ node.vars.tz }}", "localtime", 13, "unknown time zone"),
        ("node.vars.tz", "secrets.tz", 13, "only `vars` and `node`"),
        ("node.vars.tz", "node.vars.zone", 13, "on b1"),
        ("Asia/Tokyo", "Tokio", 13, "on t1: unknown time zone"),
    ],
)
def test_a_bad_window_is_refused_with_its_line(tmp_path, old, new, line, words):
    (path := tmp_path / "stack.yaml").write_text(STACK.replace(old, new))
    with pytest.raises(reconvene.InputError, match=words) as refusal:
        reconvene.validate(reconvene.load(path))
    assert refusal.value.line == line


def test_on_real_processes(make_fleet):
    """The window has just opened in Tokyo, and opens in India three and a half hours later."""
    opening = datetime.now(UTC) + timedelta(hours=9)
    stack = STACK.replace("0 2 *", f"{opening.minute} {opening.hour} *").replace("1m", "1h")
    fleet = make_fleet()
    (path := fleet.folder / "windows.yaml").write_text(stack.replace("Europe/Berlin", "Asia/Kolkata"))
    opens = f"opens at {opening:%a %Y-%m-%d %H:%M} Asia/Kolkata"
    assert opens in " ".join(fleet.cli("plan", path).stdout.split())
    fleet.api.apply(reconvene.load(path))
    fleet.start_controller()
    for node in NODES:
        fleet.start_agent(node)
    fleet.until(lambda: fleet.task("s", "app", "t1").state == "done" and fleet.status("s").state == "blocked")
    assert fleet.marks("app") == ["t1"]
    assert opens in fleet.api.why("s", "app", "b1").tasks[0].chain[0].reason
    assert fleet.events("format_raised")
    assert fleet.cli("apply", path, "--now", "--wait").returncode == 0
    assert sorted(fleet.marks("app")) == list(NODES)
