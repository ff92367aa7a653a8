import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from msgspec.structs import replace

from reconvene.adapters import workers
from reconvene.domain import events as e
from reconvene.domain.errors import FormatError, InputError
from reconvene.domain.spec import Node, Rollout, Run, Stack, Step
from reconvene.replay import Simulation, replay_chaos, replay_log, replay_stack, sweep
from reconvene.replay.cuts import sample
from reconvene.testing import assert_recovers
from tests.support.soak import SOAK, SOAK_CUTS

ONE = Stack("one", {"migrate": Step(group="all", do=(Run("a"), Run("b")), repeatable=False)}, {"n": Node()})


def history(story):
    with Simulation() as sim:
        story(sim)
        sim.settle()
        return sim.events


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ["web", "shop", "cluster", "batch"])
def test_a_rollout_survives_power_cuts(stacks, name):
    report = replay_stack(stacks[name], cuts=None if SOAK else 30 if name == "web" else 10)
    print(report)
    assert report.ok and not report.unconverged, str(report)
    assert report.exhaustive == SOAK
    assert set(report.held) <= {"shop/schema", "batch/firmware"}


def test_an_exhaustive_sweep_names_the_step_that_would_be_held():
    seen = []
    report = replay_stack(ONE, progress=lambda done, total: seen.append((done, total)))
    assert report.ok and report.exhaustive, str(report)
    assert 0 < report.resumed < report.cuts
    assert report.held == {"one/migrate": report.cuts - report.resumed}
    assert seen == [(done, report.cuts) for done in range(1, report.cuts + 1)]


@pytest.mark.parametrize("total", [0, 1, 2, 12, 1010])
def test_a_sample_repeats_no_cut_and_gives_each_a_seed_of_its_own(total):
    chosen = sample(range(total), None, 7)
    assert sorted(number for number, _ in chosen) == list(range(total))
    assert all(sample(range(total), 1, seed) == [(number, seed)] for number, seed in chosen)


def test_several_processes_report_what_one_does(monkeypatch):
    monkeypatch.setattr(workers, "ITEMS_PER_WORKER", 2)
    events = history(lambda sim: sim.apply(ONE))
    for replay in (
        partial(replay_stack, ONE, cuts=30),
        partial(replay_chaos, ONE, runs=4),
        partial(replay_log, events),
    ):
        assert replay(jobs=2) == replay(jobs=1)


def test_a_broken_expectation_of_a_story_is_reported_with_the_call_that_repeats_it():
    def story(sim):
        sim.apply(ONE)
        sim.wait("one")
        assert sim.runs("one", "migrate") == 1

    first = sweep(story).violations[0]
    assert first.invariant == 0 and "sim.runs" in first.text
    assert eval(first.command).violations == (first,)


def test_a_stack_that_would_be_refused_is_refused():
    with pytest.raises(InputError, match="unknown group"):
        replay_stack(replace(ONE, steps={"a": Step(group="nowhere", do=(Run("a"),))}))


async def test_a_replay_gives_the_same_report_on_a_worker_thread_and_under_a_running_loop():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(replay_stack, ONE, cuts=10).result() == replay_stack(ONE, cuts=10)


@pytest.mark.parametrize("name", ["web", "shop", "cluster", "batch"])
def test_a_recorded_history_resumes_from_any_commit(stacks, name):
    def story(sim):
        sim.apply(stacks[name])
        sim.settle()
        sim.remove_node(sorted(stacks[name].nodes)[-1])
        sim.settle()
        sim.delete(name)

    report = replay_log(history(story), cuts=None if name == "web" else SOAK_CUTS if SOAK else 20)
    assert report.ok and report.cuts >= 20, str(report)


def test_attempts_in_a_replayed_history_end_as_they_did(monkeypatch):
    def story(sim):
        sim.fail("migrate")
        sim.apply(ONE)

    events, ends, settle = history(story), [], Simulation.settle
    monkeypatch.setattr(Simulation, "settle", lambda sim: ends.append(settle(sim).get("one")))
    report = replay_log(events)
    assert report.ok and report.held == {"one/migrate": 1}
    assert ends.count("failed") == len([end for end in ends if end]) - 1, "only the resolved rerun succeeds"


def test_a_history_with_a_gap_is_refused():
    events = history(lambda sim: sim.apply(ONE))
    with pytest.raises(FormatError, match="jumps"):
        replay_log(events[:2] + events[3:])


def test_a_violation_in_a_history_names_its_file(monkeypatch):
    events = history(lambda sim: sim.apply(ONE))
    monkeypatch.setattr("reconvene.reconciler.controller.loop.plan", lambda *_: [])
    violation = replay_log(events, file="my log.db").violations[0]
    words = shlex.split(violation.command)
    assert words[:6] == ["reconvene", "replay", "my log.db", "--cuts", "1", "--seed"]
    assert replay_log(events, cuts=1, seed=int(words[6]), file="my log.db").violations == (violation,)


def test_assert_recovers_fails_on_a_held_step_unless_it_is_expected(tmp_path):
    file = tmp_path / "stack.yaml"
    file.write_text("stack: s\nnodes: {n: {}}\nsteps: {migrate: {group: all, repeatable: false, run: x}}\n")
    with pytest.raises(AssertionError, match="s/migrate held"):
        assert_recovers(file, cuts=60)
    assert assert_recovers(file, cuts=60, chaos_runs=2, may_hold=["migrate"]).held


def test_assert_recovers_fails_on_a_stack_that_never_converges():
    steps = {
        "a": Step(group="all", do=(Run("a"),), outputs=("x",), once=True),
        "b": Step(group="all", do=(Run("b"),), env={"X": "${{ 1 // (steps.a.outputs.x | int) }}"}),
    }
    with pytest.raises(AssertionError, match="Even with no cut, stack one ends blocked"):
        assert_recovers(replace(ONE, steps=steps), cuts=1)


def test_a_story_runs_on_three_hundred_nodes_with_twenty_dark():
    names = [f"n{number:03}" for number in range(300)]
    step = Step(group="all", do=(Run("a"),), rollout=Rollout(batch="25%", offline="defer"))
    with Simulation() as sim:
        sim.power_off(*names[:20])
        sim.apply(Stack("edge", {"a": step}, dict.fromkeys(names, Node())))
        assert sim.wait("edge").deferred == tuple(names[:20])
        assert sim.runs("edge", "a") == 280
        sim.heal()
        sim.settle()
        assert sim.runs("edge", "a") == 300 == sum(isinstance(x, e.AttemptIssued) for x in sim.events)
