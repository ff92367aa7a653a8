"""Each test breaks the production code or a port in one way, and names the invariant that must notice."""

import shlex

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Node, Run, Stack, Step
from reconvene.projections.fold import fold
from reconvene.projections.planner import barriers, budgets, engine, guards, requests, rollouts, steps
from reconvene.projections.render import cache
from reconvene.reconciler import ledger, reports
from reconvene.reconciler.agent import actions, clusters, reporter
from reconvene.reconciler.agent.loop import Session
from reconvene.reconciler.controller import exchange
from reconvene.replay import Act, InvariantError, Simulation, replay_chaos, replay_stack
from reconvene.replay.world import store

SMALL = Stack("small", {"a": Step(group="all", do=(Run("a"), Run("b")))}, {"n": Node()})


def caught(report):
    return {violation.invariant for violation in report.violations}


def broken_by(story):
    with Simulation() as sim, pytest.raises(InvariantError) as raised:
        story(sim)
        sim.settle()
    return raised.value.invariant


def test_sending_before_the_commit_breaks_invariant_2(monkeypatch):
    append, behind = ledger.Ledger._append, []

    async def write_behind(self, events, *more):
        if not any(isinstance(event, e.AttemptIssued) for event in events):
            return await append(self, events, *more)
        events = ledger.stamped(events, self.state.position, 0.0, e.CONTROLLER)
        behind.append(events)
        for event in events:
            fold(self.state, event)
        return events

    monkeypatch.setattr(ledger.Ledger, "_append", write_behind)
    assert caught(replay_stack(SMALL, cuts=1)) == {2} and behind


def test_an_unsynced_journal_breaks_invariant_4_or_1(monkeypatch):
    def keep_only_the_identity(self):
        self.records = {name: record for name, record in self.records.items() if name == "identity"}

    monkeypatch.setattr(store.JournalFile, "lose_power", keep_only_the_identity)
    found = caught(replay_stack(SMALL))
    assert 4 in found and found <= {1, 4}


def test_an_unsynced_log_breaks_invariant_1(monkeypatch):
    monkeypatch.setattr(store.SimLog, "lose_power", lambda self: self.events.pop())

    def story(sim):
        sim.apply(SMALL)
        sim.power_off("the controller")
        sim.run(1)

    assert broken_by(story) == 1


def test_success_before_the_flush_breaks_invariant_5(monkeypatch):
    init = actions.Actions.__init__

    def never_sync(self, *arguments):
        init(self, *arguments)
        self._work = replace(self._work, sync=False)

    monkeypatch.setattr(actions.Actions, "__init__", never_sync)
    assert caught(replay_stack(SMALL, cuts=1)) == {5}


def test_counting_a_result_for_another_attempt_breaks_invariant_6(monkeypatch):
    news = reports._news

    def unfenced(state, node, report):
        for current in state.open_on(node):
            renamed = tuple(replace(each, attempt=current.issued.attempt) for each in report.attempts[:1])
            report = replace(report, attempts=renamed)
        return news(state, node, report)

    def story(sim):
        sim.behave("a", Act(seconds=100))
        sim.apply(SMALL)
        sim.until(lambda: sim.runs("small", "a"))
        sim.partition("n")
        sim.run(45)
        sim.resolve("small", "a", "n", done=False)
        sim.heal()

    monkeypatch.setattr(reports, "_news", unfenced)
    assert broken_by(story) == 6


def test_taking_a_repeated_order_for_a_new_one_breaks_invariant_4(monkeypatch):
    take = Session._take_orders

    def forgetful(self, assignment):
        for name in [name for name, attempt in self._attempts.items() if attempt.result]:
            del self._attempts[name]
            self.records.cursors.drop(name)
        take(self, assignment)

    def story(sim):
        sim.apply(SMALL)
        sim.until(lambda: sim.runs("small", "a"))
        order = next(sent for sent in sim.rig.wire.sent if b'"orders"' in sent[1])
        sim.until(lambda: sim.rig.wire.results)
        sim.rig.later(0, sim.rig.broker.deliver, *order)

    monkeypatch.setattr(Session, "_take_orders", forgetful)
    assert broken_by(story) == 4


def test_an_exceeded_batch_breaks_invariant_3_and_prints_the_command_that_repeats_it(monkeypatch, stacks):
    monkeypatch.setattr(steps.PlannedStep, "batch", 2)
    (violation,) = replay_chaos(stacks["web"], runs=1, seed=3).violations
    assert violation.invariant == 3 and "beyond a batch of 1" in violation.text
    assert shlex.split(violation.command)[3:] == [
        stacks["web"].origin.file,
        *["--chaos", "--cuts", "1", "--seed", "3"],
    ]
    assert violation.events[-1]["kind"] == "attempt_issued" and violation.command in str(violation)


def test_ignoring_after_breaks_invariant_3(monkeypatch, stacks):
    monkeypatch.setattr(barriers.Barriers, "_blocker", lambda *_: None)
    assert caught(replay_stack(stacks["web"], cuts=1)) == {3}


def test_a_forgotten_resend_breaks_invariant_10(monkeypatch):
    async def only_once(self, report, unanswered):
        while True:
            await self._alarm.wait()
            whole = report()
            said = self.__dict__.setdefault("said", set())
            new = tuple(each for each in whole.attempts if not each.result or each.attempt not in said)
            said.update(each.attempt for each in new if each.result)
            await self.send(replace(whole, attempts=new))
            self._alarm.ring(self.heartbeat)

    def story(sim):
        sim.apply(SMALL)
        sim.until(lambda: sim.runs("small", "a"))
        sim.partition("n")
        sim.run(1)
        sim.heal()

    monkeypatch.setattr(reporter.Reporter, "keep_reporting", only_once)
    assignment = exchange.Exchange._assignment
    monkeypatch.setattr(exchange.Exchange, "_assignment", lambda *each: replace(assignment(*each), heard=0))
    assert broken_by(story) == 10


def test_a_stale_cache_breaks_invariant_9(monkeypatch, stacks):
    monkeypatch.setattr(cache, "stamp", lambda state, program, *_: [program])
    assert caught(replay_stack(stacks["web"], cuts=1)) == {9}


def test_ignoring_a_pause_breaks_invariant_7(monkeypatch):
    def story(sim):
        sim.power_off("n")
        sim.apply(SMALL)
        sim.pause("small")
        sim.heal()

    for module in (budgets, engine):
        monkeypatch.setattr(module, "stopped", lambda *_: None)
    assert broken_by(story) == 7


def test_restarting_a_member_that_cannot_be_spared_breaks_invariant_8(monkeypatch, stacks):
    def story(sim):
        sim.apply(stacks["cluster"])
        sim.settle()
        sim.power_off("m-3")
        sim.run(15)
        sim.apply(stacks["cluster"], vars={"version": 2})

    for module in (guards, clusters):
        monkeypatch.setattr(module, "may_disrupt", lambda *_: True)
    assert broken_by(story) == 8


def test_touching_a_service_that_its_owner_runs_breaks_invariant_8(monkeypatch, stacks):
    def story(sim):
        sim.apply(stacks["shop"])
        sim.settle()
        sim.apply(stacks["shop"], vars={"tuning": 2})

    monkeypatch.setattr(requests, "lending", lambda *_: ())
    assert broken_by(story) == 8


def test_skipping_an_approval_breaks_invariant_3(monkeypatch, stacks):
    monkeypatch.setattr(rollouts.Rollouts, "unapproved", lambda *_: None)
    assert caught(replay_stack(stacks["shop"], cuts=1)) == {3}
