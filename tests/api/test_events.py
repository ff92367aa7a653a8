"""`reconvene.events` and `subscribe`, held to docs/events.md."""

import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import aclosing, closing
from pathlib import Path
from typing import get_type_hints

import anyio
import pytest

import reconvene
from reconvene import events
from reconvene.adapters.store import open_store
from reconvene.domain.events import KINDS
from reconvene.domain.spec import Value
from reconvene.domain.work import Result
from reconvene.reconciler.ledger import stamped
from tests.support import waiting
from tests.support.processes import Process
from tests.support.soak import SOAK

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/events.md").read_text()
PROGRAM = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]


class Foretold(Value, tag="foretold", tag_field="kind", frozen=True):
    """As a later release might write it."""

    position: int
    time: float
    omen: str
    kind = "foretold"


@pytest.fixture
async def fleet(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as opened:
        yield opened


async def rest(fleet, checkpoint=None):
    return [each async for each in fleet.subscribe(checkpoint, follow=False)]


def test_every_kind_is_exported_and_has_the_fields_that_the_manual_promises():
    rows = re.findall(r"^\| (`.*?) \|(.*?)\|", PAGE.partition("| Class |")[2], re.MULTILINE)
    promised = {name: re.findall(r"[\w.]+", row[1]) for row in rows for name in re.findall(r"\w+", row[0])}
    assert set(promised) == {each.__name__ for each in KINDS.values()}
    assert set(events.__all__) == {*promised, "Event", "UnknownEvent"}
    for name, fields in promised.items():
        for field in ("position", "time", "actor", "cause", *fields):
            shape = getattr(events, name)
            for part in field.split("."):
                shape = get_type_hints(shape)[part]


async def test_a_subscription_goes_on_from_any_checkpoint_and_follows(fleet):
    await fleet.add_node("a")
    seen = await rest(fleet)
    assert [type(event) for event, _ in seen] == [events.FleetCreated, events.NodeAdded]
    assert [event for event, _ in seen] == [event async for event in fleet.events()]
    assert await rest(fleet, seen[0][1]) == seen[1:]
    async with aclosing(fleet.subscribe(seen[-1][1])) as following, anyio.create_task_group() as tasks:
        tasks.start_soon(fleet.lock_node, "a")
        event, _ = await anext(following)
    assert isinstance(event, events.NodeLocked) and event.node == "a"


@pytest.mark.parametrize("bad", ["", "7", 7, "0@1.0", "-1@1.0", "a@b"])
async def test_what_is_not_a_checkpoint_is_refused(fleet, bad):
    with pytest.raises(reconvene.InputError, match="is not a checkpoint"):
        await rest(fleet, bad)


async def test_a_checkpoint_of_a_replaced_history_is_refused_however_long_the_new_one_is(tmp_path):
    async with reconvene.open(tmp_path / "home", create=True) as fleet:
        await fleet.backup(tmp_path / "backup")
        for name in "abc":
            await fleet.add_node(name)
        (_, kept), *_, (_, lost) = await rest(fleet)
    await reconvene.restore(tmp_path / "backup", tmp_path / "home")
    async with reconvene.open(tmp_path / "home") as fleet:
        for name in "abcde":
            with pytest.raises(reconvene.HistoryChangedError):
                await anext(fleet.subscribe(lost))
            await fleet.add_node(name)
        assert isinstance((await rest(fleet, kept))[0][0], events.LogRestored)


async def test_a_kind_of_a_later_release_breaks_no_consumer(fleet, tmp_path):
    async with open_store(tmp_path / "home/log.db") as store:
        await store.append([Foretold(2, 5.0, "rain"), *stamped([events.NodeAdded("a")], 2, 6.0)])
    _, (later, checkpoint), last = await rest(fleet)
    assert isinstance(later, events.UnknownEvent)
    assert (later.kind, later.position, later.to_dict()["omen"]) == ("foretold", 2, "rain")
    assert await rest(fleet, checkpoint) == [last]
    assert [event.kind async for event in fleet.events(after=1)] == ["foretold", "node_added"]
    with pytest.raises(reconvene.FormatError, match="newer release"):
        await fleet.status()


def test_the_manual_s_projection_passes_mypy(tmp_path):
    (program := tmp_path / "failures.py").write_text(PROGRAM)
    if (ROOT / ".mypy_cache").exists():
        shutil.copytree(ROOT / ".mypy_cache", tmp_path / "cache")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path / "cache", program]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.timeout(1200)
async def test_the_manual_s_projection_counts_exactly_once_wherever_it_is_killed(fleet, tmp_path):
    (tmp_path / "failures.py").write_text(PROGRAM)
    argv = [sys.executable, "failures.py", "home", "own.db"]
    consumer, chance = Process(argv, tmp_path / "consumer.log", None), random.Random(0)
    failed, end = Counter(), 1

    def query(sql):
        assert "Traceback" not in consumer.output(), consumer.output()
        try:
            with closing(sqlite3.connect(f"file:{tmp_path}/own.db?mode=ro", uri=True)) as database:
                return dict(database.execute(sql))
        except sqlite3.OperationalError:
            return {}

    def reached():
        return query("SELECT * FROM tracking").get("reconvene", 0)

    try:
        for _ in range(100 if SOAK else 3):
            before = reached()
            nodes = chance.choices("abc", k=before + 500 - end)
            closed = [events.AttemptClosed("s", "x", node, "1", Result("failed")) for node in nodes]
            async with open_store(tmp_path / "home/log.db") as store:
                await store.append(stamped(closed, end, time.time()))
            failed, end = failed + Counter(nodes), end + len(nodes)
            consumer.start()
            waiting.until(lambda before=before: reached() > before)
            await anyio.sleep(chance.uniform(0, 0.02))
            consumer.kill()
        consumer.start()
        waiting.until(lambda: reached() == end)
    finally:
        consumer.kill()
    assert query("SELECT * FROM failures") == failed


@pytest.mark.parametrize("message", ["Fix the checkout", "é" * 10_000], ids=["short", "longest"])
async def test_an_event_has_its_revisions_message_as_it_was_written(fleet, message):
    steps = {"app": reconvene.Step(group="all", do=(reconvene.Run("true"),))}
    await fleet.apply(reconvene.Stack("s", nodes={"n": reconvene.Node()}, steps=steps), message=message)
    await fleet.delete("s", message=message)
    await fleet.rollback("s", to=1, message=message)
    applied = [event for event, _ in await rest(fleet) if isinstance(event, events.RevisionApplied)]
    assert [event.message for event in applied] == [message] * 3
    assert [each.message for each in await fleet.history("s")] == [message] * 3


async def test_a_position_beyond_the_log_is_named_as_it_was_given(fleet):
    assert [event async for event in fleet.events(since=2)] == []
    for bound in ("after", "since"):
        with pytest.raises(reconvene.InputError, match=r"ends at position 1, before 9$"):
            await anext(fleet.events(**{bound: 9}))
