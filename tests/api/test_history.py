from datetime import UTC, datetime

import pytest

import reconvene
from reconvene.adapters.store import open_store
from reconvene.adapters.store.log import Log
from reconvene.domain import events as e
from reconvene.domain.work import Result
from reconvene.reconciler.commands.apply import rollback
from reconvene.reconciler.ledger import stamped
from tests.support.tabletop import converged, read, web

APP = web(1, 'app: {group: web, file: {path: f, content: "${{ vars.v }}"}}')


@pytest.fixture(params=["sqlite", "postgres"])
async def both(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    async with (
        reconvene.open(tmp_path, create=True, store=url) as fleet,
        open_store(url or tmp_path / "log.db") as store,
    ):
        yield fleet, store


async def pad(fleet, store, count, time):
    position = (await fleet.status()).position
    await store.append(stamped([e.WindowsMoved()] * count, position, time))
    return position + count


async def test_history_diff_and_rollback_do_not_scan_the_log(both, monkeypatch):
    fleet, store = both
    for version in "abc":
        await fleet.apply(read(APP, v=version * 2000))
        await pad(fleet, store, 300, 1.0)
    await fleet.status()
    counts, real = [], Log.read

    async def counting(*arguments):
        counts.append(len(events := await real(*arguments)))
        return events

    monkeypatch.setattr(Log, "read", counting)
    assert len(await fleet.history("s")) == 3
    assert (await fleet.diff("s", 1, 3)).vars["v"].old == "a" * 2000
    assert (await fleet.rollback("s", to=1)).revision == 4
    assert 0 < sum(counts) < 30


@pytest.mark.parametrize("both", ["sqlite"], indirect=True)
async def test_times_are_found_though_the_clock_went_back(both):
    fleet, store = both
    start = datetime.now(UTC).timestamp() // 1 + 1000

    def at(seconds):
        return datetime.fromtimestamp(start + seconds, UTC)

    async def positions(**limits):
        return [each.position async for each in fleet.events(**limits)]

    early = await pad(fleet, store, 9_998, start + 10)
    late = await pad(fleet, store, 2, start + 30)
    back = await pad(fleet, store, 1, start + 20)
    end = await pad(fleet, store, 1, start + 40)
    assert await positions(since=at(25)) == [late - 1, late, end]
    assert await positions(since=at(20), until=at(25)) == [back]
    assert await positions(after=at(30)) == [end]
    assert await positions(since=back, until=end, follow=True) == [back, end]
    assert [(await fleet.status(at=at(each))).position for each in (25, 30, 50)] == [early, back, end]


def test_a_replaced_revision_keeps_its_outcome():
    fleet = converged(APP)
    for version in (2, 3):
        fleet.apply(APP, v=version)
        fleet.fail("app", "n1")
    fleet.do(rollback, "s")
    outcomes = [each.outcome for each in fleet.state.stacks["s"].index.values()]
    assert outcomes == ["converged", "failed", "rolled_back", None]


def test_an_apply_stores_again_a_text_that_its_own_milestone_drops():
    first = "a" * 2000
    fleet = converged(APP, v=first)
    fleet.apply(APP, v=2)
    fleet.settle()
    fleet.apply(APP, v=3)
    closed = [each.issued for each in fleet.state.open_attempts()]
    fleet.append(
        [e.AttemptClosed(it.stack, it.step, it.node, it.attempt, Result("succeeded")) for it in closed]
    )
    fleet.apply(APP, v=first)
    assert first in fleet.state.values.values()


async def test_a_default_that_is_spelled_out_is_no_change(tmp_path):
    def stack(more="", v=1):
        return read(web(1, f"app: {{group: web, run: echo{more}}}\nother: {{group: web, run: echo {v}}}"))

    spelled = ", timeout: 1h, check_every: 60s, rollout: {}"
    async with reconvene.open(tmp_path, create=True) as fleet:
        await fleet.apply(stack())
        assert (await fleet.apply(stack(spelled))).revision == 1
        await fleet.apply(stack(spelled, v=2))
        assert list((await fleet.diff("s", 1, 2)).steps) == ["other"]
