"""Each bug does no harm until the power fails, and the ordinary runs must find it."""

import pytest

from reconvene.domain.events import AttemptClosed
from reconvene.reconciler.agent.attempt import Attempt
from reconvene.replay.world.box import Disk
from reconvene.replay.world.store import SimLog
from tests.cuts.story import try_run
from tests.edits.sequence import FIRST_WITH_TIMING

RUNS_SEARCHED = 50


def a_commit_is_acknowledged_before_it_is_on_disk(patch):
    def lose_the_last_result(log):
        if isinstance(log.events[-1], AttemptClosed):
            del log.events[log.events[-1].cause :]

    patch.setattr(SimLog, "lose_power", lose_the_last_result)


def the_start_of_an_action_is_not_journalled(patch):
    save = Attempt._save

    async def skip_starts(attempt, **changes):
        if changes.get("phase") == "started":
            return attempt._advance(**changes)
        return await save(attempt, **changes)

    patch.setattr(Attempt, "_save", skip_starts)


def a_result_is_reported_before_it_is_journalled(patch):
    finish = Attempt._finish

    async def hastily(attempt, result):
        attempt.result = result
        attempt._agent.reporter.news()
        await finish(attempt, result)

    patch.setattr(Attempt, "_finish", hastily)


def a_release_is_not_flushed(patch):
    def flush_the_rest(disk):
        disk.durable = {name: text for name, text in disk.seen.items() if not name.startswith("release:")}

    patch.setattr(Disk, "flush", flush_the_rest)


@pytest.mark.parametrize(
    ("plant", "first", "invariants"),
    [
        (a_commit_is_acknowledged_before_it_is_on_disk, 0, {1}),
        (the_start_of_an_action_is_not_journalled, 0, {4, 5}),
        (a_result_is_reported_before_it_is_journalled, 0, {1}),
        (a_release_is_not_flushed, 0, {1}),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, first, invariants):
    """`first` only saves time."""
    plant(monkeypatch)
    runs = (try_run(FIRST_WITH_TIMING + first + number)[0] for number in range(RUNS_SEARCHED))
    found = next(each for each in runs if each.invariant is not None)
    assert found.invariant in invariants, str(found)
    assert try_run(found.seed, cuts=False)[0].invariant is None
