"""Whether a long log slows `status`, the controller's start, `history` and `diff`."""

import json
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from bench.results import Figure, expect, ratio
from bench.rig import STACK, calls, kill, rig
from reconvene.adapters.sources import SystemSources
from reconvene.adapters.store import open_store
from reconvene.domain import events as e
from reconvene.domain.work import Result
from reconvene.projections.planner.survey import Cache, survey
from reconvene.reconciler.commands.apply import apply
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.plan import plan
from tests.support.postgres import Postgres


async def roll_out(ledger):
    """Finish the newest revision with the real planner, and results made up here."""
    sources, cache = SystemSources(), Cache()

    def advance(state):
        closed = [
            e.AttemptClosed(it.stack, it.step, it.node, it.attempt, Result("succeeded"))
            for it in (each.issued for each in state.open_attempts())
        ]
        if closed:
            return closed
        surveyed = survey(state, cache)
        return plan(state, surveyed, sources.new_id, lambda node: True) or [
            each.event for each in surveyed.timers
        ]

    while await ledger.commit(advance):
        await ledger.keep_snapshot()


@asynccontextmanager
async def as_controller(fleet, url=None):
    """A ledger, with every node online."""
    sources = SystemSources()
    async with open_store(url or fleet.folder / "home" / "log.db") as store:
        ledger = Ledger(store, sources, e.CONTROLLER)
        online = [e.NodeOnline(node, sources.new_id(), sources.new_id()) for node in fleet.nodes]
        await ledger.command(lambda _: [e.ControllerStarted(sources.new_id()), *online])
        yield ledger


async def write_history(fleet, steps, events, url=None):
    """Roll out revisions until the log is that long."""
    async with as_controller(fleet, url) as ledger:
        while True:
            await ledger.command(lambda state: apply(state, calls(fleet.nodes, steps, fleet.new_round())))
            await roll_out(ledger)
            if ledger.state.position >= events:
                return ledger.state.position


async def _times(nodes, steps, events, repeats):
    status, start = [], []
    async with rig(nodes) as fleet:
        length = position = await write_history(fleet, steps, events)
        for _ in range(repeats):
            seconds, printed = await fleet.command("status", "--json")
            stack = json.loads(printed)["stacks"][STACK]
            expect(
                (stack["state"], len(stack["tasks"])) == ("converged", nodes * steps), "the status is wrong"
            )
            status.append(seconds)
        for _ in range(repeats):
            began = time.time()
            await fleet.start_controller()
            started = await fleet.first("controller_started", position)
            await kill(fleet.controller)
            start.append(started.time - began)
            position = started.position
    return Figure(f"status, {length:,} events", status, "s"), Figure(f"start, {length:,} events", start, "s")


async def history(nodes=1_000, steps=5, events=1_000_000, repeats=5):
    """A log of 1,000,000 events against a short one, each of 1,000 nodes with 5 steps done."""
    short, long = await _times(nodes, steps, 0, repeats), await _times(nodes, steps, events, repeats)
    for what, few, many in zip(("status", "start"), short, long, strict=True):
        yield few
        yield many
        yield ratio(f"long / short: {what}", many, few, at_most=2)


async def _looks_back(nodes, steps, events, repeats, url):
    figures = []
    async with rig(nodes, store=url) as fleet:
        length = await write_history(fleet, steps, events, url)
        for words, is_right in (
            (["history", STACK], lambda told: told[-1]["outcome"] == "converged"),
            (["diff", STACK, "1", "2"], lambda told: len(told["steps"]) == steps),
        ):
            runs = [await fleet.command(*words, "--json") for _ in range(repeats)]
            expect(all(is_right(json.loads(printed)) for _, printed in runs), f"the {words[0]} is wrong")
            name = f"{words[0]}, {'PostgreSQL' if url else 'SQLite'}, {length:,} events"
            figures.append(Figure(name, [seconds for seconds, _ in runs], "s"))
    return figures


async def revisions(nodes=1_000, steps=5, events=1_000_000, repeats=5):
    """`history` and `diff` on a log of 1,000,000 events against a short one, in each database."""
    with (
        tempfile.TemporaryDirectory(prefix="reconvene-bench-") as folder,
        Postgres(Path(folder) / "db") as server,
    ):
        for database, new_url in (("SQLite", lambda: None), ("PostgreSQL", server.new_database)):
            short, long = [await _looks_back(nodes, steps, each, repeats, new_url()) for each in (0, events)]
            for what, few, many in zip(("history", "diff"), short, long, strict=True):
                yield few
                yield many
                yield ratio(f"long / short: {what}, {database}", many, few, at_most=2)
