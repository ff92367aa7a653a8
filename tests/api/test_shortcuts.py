"""A command that reads a note and the events since does and prints what it would with the whole state."""

import time
from collections import Counter
from random import Random
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace

import reconvene
from reconvene.adapters.home import Home
from reconvene.cli.display.status import fleet_lines
from reconvene.domain import events as e
from reconvene.domain.messages import Arrival
from reconvene.domain.values import canonical
from reconvene.domain.wire import fleet_id
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.views.groups import stack_summary
from reconvene.reconciler.ledger import Ledger, stamped
from reconvene.reconciler.notes import ARRIVALS, OUTLINE, SUMMARY
from reconvene.reconciler.shortcuts import keeper, keeping, summary
from reconvene.replay import CONTROLLER, Simulation
from reconvene.replay.world.store import SimLog, SimStore
from tests.edits.seeds import play
from tests.edits.sequence import FIRST_WITH_TIMING, Sequence
from tests.support.soak import SOAK
from tests.support.tabletop import Tabletop, read, web

APP = web(3, "app: {group: web, run: x, rollout: {batch: 2}}")
GATED = web(3, "app: {group: web, run: x, approve: before}")


@pytest.fixture(autouse=True)
def every_fleet_is_large(monkeypatch):
    monkeypatch.setattr(keeping, "FEWEST_NODES", 1)
    monkeypatch.setattr(summary, "LOOK_SECONDS", 0)


@pytest.fixture
def clock(monkeypatch):
    """That of readers and of the controller."""
    clock = SimpleNamespace(at=1000.0, time=lambda: clock.at, now=lambda: clock.at)
    clock.strftime, clock.gmtime = time.strftime, time.gmtime
    monkeypatch.setattr("reconvene.api.reader.time", clock)
    return clock


@pytest.fixture
def opened(tmp_path, clock):
    """A new process's fleet on a log in memory."""
    (home := Home(tmp_path / "home")).create()

    def opened(log):
        store = SimStore(log)
        return reconvene.Fleet(home, store, Ledger(store, clock, "ada"), fleet_id(home.key()))

    return opened


@pytest.fixture
def noted(clock):
    """A log with the notes that a controller kept at some position."""

    def noted(events, position, *, led=False):
        log, ledger = SimLog(events), Ledger(None, clock, e.CONTROLLER)
        ledger.state = fold_all(events[:position])
        log.notes = keeper.Keeper(ledger, clock).due([])
        log.lead.holder = "a controller" if led else None
        return log

    return noted


def took_the_short_way(fleet):
    return not fleet._ledger.state.position


async def outcome(call):
    try:
        return await call
    except reconvene.Error as error:
        return type(error), str(error)


def commands_for(events, random):
    revision = random.choice([each for each in events if isinstance(each, e.RevisionApplied)])
    stack, id = revision.stack, random.choice([None, "first", "second"])
    step = random.choice([*revision.steps, "nonesuch"])
    return [
        lambda fleet: fleet.pause(stack, request_id=id),
        lambda fleet: fleet.resume(stack),
        lambda fleet: fleet.retry(stack),
        lambda fleet: fleet.approve(stack, step),
        lambda fleet: fleet.cancel(stack, request_id=id),
        lambda fleet: fleet.cancel(stack),
        lambda fleet: fleet.cancel(stack, force=True),
    ]


@pytest.mark.parametrize(
    "seed", [*range(60 if SOAK else 2), *range(FIRST_WITH_TIMING, FIRST_WITH_TIMING + 2)]
)
def test_both_ways_agree_on_generated_histories(seed, opened, noted, clock):
    sequence, random, ways = Sequence(Random(seed).choice, seed), Random(seed), Counter()
    try:
        play(sequence, True)
        history = list(sequence.sim.rig.log.events)
    finally:
        sequence.close()
    commits = sorted({event.cause for event in history if event.cause})
    first = next(each.position for each in history if isinstance(each, e.RevisionApplied))
    commits = [each for each in commits if each >= first]

    async def compare(start, end):
        events, clock.at = history[:end], history[end - 1].time
        short, whole = noted(events, start), SimLog(events)
        status = await opened(whole).status()
        exact = await opened(SimLog(events)).summary()
        assert exact.stacks == {name: stack_summary(each) for name, each in status.stacks.items()}
        assert exact.nodes.online == sum(node.online for node in status.nodes.values())
        for log in (noted(events, start), noted(events, end)):
            fleet = opened(log)
            assert list(fleet_lines(await fleet.summary())) == list(fleet_lines(exact))
        ways["summary"] += took_the_short_way(fleet)
        lagging = await opened(noted(events, start, led=True)).summary()
        assert lagging.position in (start, end)
        assert all(each.actor == e.CONTROLLER for each in events[lagging.position :])
        for name, stack in status.stacks.items():
            assert lagging.stacks[name].state == stack.state or not stack.is_final
        for command in random.choices(commands_for(events, random), k=4):
            whole.notes.clear()
            fleet = opened(short)
            assert await outcome(command(fleet)) == await outcome(command(opened(whole)))
            assert short.events[end:] == whole.events[end:]
            ways["command"] += took_the_short_way(fleet)

    for _ in range(15):
        at = random.randrange(len(commits))
        anyio.run(compare, commits[max(0, at - random.choice([0, 1, 2, 5, 20]))], commits[at])
    assert ways["summary"] >= 10 and ways["command"] >= 25, ways


@pytest.fixture
def table():
    table = Tabletop()
    table.apply(APP)
    return table


async def test_a_busy_controllers_summary_lags_on_progress_but_not_on_the_end(table, opened, noted, clock):
    start = len(table.log)
    table.finish("app", "n1")
    assert (await opened(noted(table.log, start, led=True)).summary()).position == start
    dead = await opened(noted(table.log, start)).summary()
    assert (dead.position, dead.controller) == (len(table.log), False)
    old = noted(table.log, start, led=True)
    clock.at += 3600
    assert (await opened(old).summary()).position == len(table.log)
    table.settle()
    unmarked = [each for each in table.log if not isinstance(each, e.RevisionConverged)]
    assert (await opened(noted(unmarked, start, led=True)).summary()).stacks["s"].state == "converged"


async def test_status_misses_no_command_and_leaves_a_note_for_the_next(table, opened, noted):
    log = noted(table.log, len(table.log), led=True)
    await opened(log).pause("s")
    for is_short in (False, True):
        fleet = opened(log)
        assert (await fleet.summary()).stacks["s"].state == "paused"
        assert took_the_short_way(fleet) == is_short


async def test_a_cancel_straight_after_an_apply_needs_no_controller_to_be_short(opened):
    log = SimLog(Tabletop().log)
    await opened(log).apply(read(GATED))
    await (fleet := opened(log)).approve("s", "app")
    await fleet.cancel("s")
    assert took_the_short_way(fleet)
    assert [each.kind for each in log.events[-2:]] == ["step_approved", "stack_cancelled"]


async def test_a_retry_still_tells_how_the_stack_had_ended(table, opened, noted):
    start = len(table.log)
    table.append([e.NoticesChosen(("failed",))], e.CONTROLLER)
    table.fail("app", "n1")
    table.fail("app", "n2")
    await opened(log := noted(table.log, start)).retry("s")
    assert [each.kind for each in log.events[-2:]] == ["notice_raised", "stack_retried"]


@pytest.mark.parametrize("event", [e.NodeRemoved("n1"), e.NodeOnline("n1", "session", "second", "", "")])
async def test_an_attempt_that_an_earlier_release_ended_without_a_closure_is_not_open(
    table, opened, noted, event
):
    events = [*table.log, *stamped([event], len(table.log))]
    assert [each.node for each in await opened(noted(events, len(table.log))).cancel("s")] == ["n2"]


async def test_content_on_its_way_is_shown_though_no_event_tells_of_it(table, opened, noted):
    log = noted(table.log, len(table.log))
    log.notes[ARRIVALS] = canonical([Arrival(table.attempt("app", "n2").issued.attempt, 1000, 9000)])
    (group,) = (await opened(log).summary()).stacks["s"].receiving.first
    assert (group.nodes.first, group.task.reason) == (("n2",), "receiving content: 1 of 9 kB")


async def test_a_window_that_has_opened_since_the_note_is_not_shown_closed(opened, noted, clock):
    table = Tabletop()
    table.apply(web(1, 'app: {group: web, run: x, rollout: {window: {cron: "0 2 * * *", for: 1h}}}'))
    log = noted(table.log, len(table.log))
    fleet = opened(log)
    assert (await fleet.summary()).stacks["s"].state == "blocked"
    assert took_the_short_way(fleet)
    for clock.at, state in ((2.5 * 3600, "converging"), (3.5 * 3600, "blocked")):
        assert (await opened(log).summary()).stacks["s"].state == state


async def test_notes_of_another_history_or_damaged_ones_are_passed_over(table, opened, noted):
    paused = [*table.log, *stamped([e.StackPaused("s")], len(table.log), 5.0)]
    other = [*table.log, *stamped([e.StackRetried("s")], len(table.log), 6.0)]
    notes = noted(paused, len(paused)).notes
    for wrong in (notes, {name: note[:-9] for name, note in notes.items()}):
        (log := SimLog(other)).notes = dict(wrong)
        assert (await opened(log).summary()).stacks["s"].state == "converging"
        log.notes = dict(wrong)
        await opened(log).pause("s")
        assert log.events[-1].kind == "stack_paused"


async def test_a_fleet_that_has_only_read_notes_still_finds_the_log_replaced(table, opened, noted):
    fleet = opened(log := noted(table.log, len(table.log)))
    await fleet.pause("s")
    assert took_the_short_way(fleet)
    log.events[-1] = replace(log.events[-1], time=7.0)
    with pytest.raises(reconvene.HistoryChangedError):
        await fleet.cancel("s")
    assert (await fleet.summary()).loss


def test_the_controller_keeps_both_notes(opened):
    with Simulation() as sim:
        sim.apply(read(APP))
        sim.wait("s")
        sim.run(2)
        (log := SimLog(sim.rig.log.events)).notes = dict(sim.rig.log.notes)
    fleet = opened(log)
    assert anyio.run(fleet.summary).stacks["s"].state == "converged"
    anyio.run(fleet.pause, "s")
    assert took_the_short_way(fleet)


def test_a_new_controller_takes_back_the_progress_that_the_last_one_noted(opened):
    with Simulation() as sim:
        sim.hang("app")
        sim.apply(read(APP))
        sim.until(lambda: sim.runs("s", "app") == 2)
        sim.power_off(CONTROLLER)
        attempt = next(sim.rig.state.open_attempts()).issued.attempt
        sim.rig.log.notes[ARRIVALS] = canonical([Arrival(attempt, 1000, 9000)])
        sim.power_on(CONTROLLER)
        sim.run(5)
        (log := SimLog(sim.rig.log.events)).notes = dict(sim.rig.log.notes)
    fleet = opened(log)
    assert not anyio.run(fleet.summary).stacks["s"].receiving.first
    assert took_the_short_way(fleet)
    assert not any(
        task.reason for task in anyio.run(fleet.status).stacks["s"].tasks if task.state == "running"
    )


def test_keeping_notes_takes_a_twentieth_of_the_time_however_often_they_are_urgent(table, clock, monkeypatch):
    ledger, made, cost = Ledger(None, clock, e.CONTROLLER), Counter(), 0.2
    ledger.state, kept = table.state, keeper.Keeper(ledger, clock)

    def slowly(*_):
        clock.at += cost
        return b""

    monkeypatch.setattr(keeper, "monotonic", clock.time)
    monkeypatch.setattr(keeper, "outline_note", slowly)
    monkeypatch.setattr(summary, "fleet_summary", lambda *_: SimpleNamespace(stacks=slowly() or {}))
    monkeypatch.setattr(keeper, "encoded", repr)
    monkeypatch.setattr(keeper, "survey", lambda *_, once=table.surveyed: once)
    began = clock.at
    for tick in range(2000):
        fold(table.state, *stamped([(e.StackPaused, e.StackResumed)[tick % 2]("s")], table.state.position))
        clock.at += 0.5
        made.update(kept.due([]).keys())
    assert made[SUMMARY] > made[OUTLINE] > 0
    assert 0.04 < made.total() * cost / (clock.at - began) < 0.055
