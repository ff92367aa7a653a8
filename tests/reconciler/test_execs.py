"""Ad-hoc commands in the simulator, whose invariants fail one that starts twice or late."""

from functools import partial
from math import inf

import pytest

from reconvene import InputError
from reconvene.reconciler import execs
from reconvene.replay import BROKER, CONTROLLER, Act, Simulation, replay_log, sweep
from tests.support.soak import SOAK


def gather(sim, nodes="ab"):
    for node in nodes:
        sim.add_node(node)
    sim.until(lambda: len(sim.rig.sessions) == len(nodes) and sim.operator.knows_who_is_online)


def states(sim, id):
    return {node: answer.state for node, answer in sim.answers(id).items()}


@pytest.fixture
def sim():
    with Simulation() as sim:
        gather(sim)
        yield sim


def test_no_cut_makes_a_command_run_twice_or_late():
    seen = set()

    def story(sim):
        gather(sim)
        id = sim.exec("all", "true", batch=1)
        answers = states(sim, id)
        started = dict(sim.rig.execs.starts)
        sim.run(15)
        assert sorted(answers) == ["a", "b"]
        assert sim.rig.execs.starts == started
        for node, state in answers.items():
            assert started.get((id, node), 0) in {"done": [1], "unreached": [0]}.get(state, [0, 1])
        seen.update(answers.values())

    report = sweep(story, cuts=None if SOAK else 40)
    assert report.ok, report
    assert seen >= {"done", "unknown"}


def test_it_leaves_nothing_in_the_state_or_the_journal(sim):
    sim.run(10)
    before = set(sim.rig.boxes["a"].journal.records)
    answers = sim.answers(sim.exec("all", "false", act=Act(code=3)))
    sim.run(10)
    assert [(each.state, each.exit_code) for each in answers.values()] == [("failed", 3)] * 2
    assert set(sim.rig.boxes["a"].journal.records) == before
    assert not (sim.rig.state.execs or sim.rig.state.stacks or sim.rig.boxes["a"].scripts)


def test_an_offline_or_locked_node_is_unreached(sim):
    sim.power_off("a")
    sim.lock("b")
    sim.run(10)
    assert states(sim, sim.exec("all", "true")) == {"a": "unreached", "b": "unreached"}


def test_an_order_that_arrives_late_starts_nothing(sim):
    sim.partition("a")
    id = sim.exec("a", "true")
    assert states(sim, id) == {"a": "unknown"}
    sim.heal()
    sim.rig.later(
        0, sim.rig.broker.deliver, *next(each for each in sim.rig.wire.sent if id.encode() in each[1])
    )
    sim.run(20)
    assert not sim.rig.execs.starts
    assert not [event for event in sim.events if event.kind == "result_rejected"]


def test_a_controller_that_comes_later_sends_nothing(sim):
    sim.power_off(CONTROLLER)
    id = sim.exec("all", "true")
    sim.run(60)
    sim.heal()
    assert set(states(sim, id).values()) == {"unreached"}


def test_a_broker_that_stays_away_leaves_no_command_waiting(sim):
    id = sim.exec("all", "sleep", batch=1, act=Act(seconds=inf))
    sim.run(1)
    sim.power_off(BROKER)
    assert states(sim, id) == {"a": "unknown", "b": "unreached"}


def test_a_power_cut_is_unknown_and_an_agents_restart_is_not(sim):
    id = sim.exec("all", "sleep", act=Act(seconds=30))
    sim.run(2)
    sim.power_off("a")
    sim.kill_agent("b")
    sim.heal()
    assert states(sim, id) == {"a": "unknown", "b": "done"}


def test_a_cancel_stops_what_runs_and_sends_no_more(sim):
    id = sim.exec("all", "sleep", batch=1, act=Act(seconds=inf))
    sim.run(1)
    sim.command(partial(execs.cancel, id=id))
    assert states(sim, id) == {"a": "failed", "b": "unreached"}


def test_a_log_that_holds_commands_replays(sim):
    sim.answers(sim.exec("all", "true", batch=1))
    report = replay_log(sim.events)
    assert report.ok, report


@pytest.mark.parametrize(
    ("command", "options"),
    [((), {}), (("a\0",), {}), (("x" * 70_000,), {}), (("ls",), {"batch": 0}), (("ls",), {"timeout": 0})],
)
def test_bad_input_is_refused(sim, command, options):
    with pytest.raises(InputError):
        sim.exec("all", *command, **options)
