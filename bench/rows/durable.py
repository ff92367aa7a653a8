"""No-op steps whose every result is made durable: their rate, their latency, and a kill halfway."""

import os
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import anyio

from bench import peers
from bench.results import Figure, expect, ratio
from bench.rig import PATIENCE_SECONDS, calls, kill, rig
from reconvene.adapters.journal import open_journal


class Dbos(NamedTuple):
    """One way of running steps on DBOS. With no threads, the workflows are async."""

    workflows: int
    steps: int
    threads: int
    journal: str

    def __str__(self):
        way = f"threads={self.threads}" if self.threads else "async"
        return f"DBOS, {self.workflows} x {self.steps} steps, {way}, {self.journal}"

    async def seconds(self):
        with tempfile.TemporaryDirectory(prefix="reconvene-bench-") as folder:
            seconds = await peers.seconds("steps_dbos.py", folder, *self)
            expect(self._repeats(folder) == 0, f"{self} repeated a step")
        return seconds

    async def killed_halfway(self):
        """Seconds from the kill until the next step ran, and how many steps ran twice."""
        with tempfile.TemporaryDirectory(prefix="reconvene-bench-") as folder:
            Path(folder, "calls").touch()
            async with peers.started("steps_dbos.py", folder, *self):
                with anyio.fail_after(PATIENCE_SECONDS):
                    while len(_dbos_calls(folder)) < self.workflows * self.steps // 2:
                        await anyio.sleep(0.02)
                killed = time.time()
            before = len(_dbos_calls(folder))
            await peers.seconds("steps_dbos.py", folder, *self)
            return float(_dbos_calls(folder)[before].split()[1]) - killed, self._repeats(folder)

    def _repeats(self, folder):
        ran = [line.split()[0] for line in _dbos_calls(folder)]
        expect(len(set(ran)) == self.workflows * self.steps, f"{self} left steps out")
        return len(ran) - len(set(ran))


def _dbos_calls(folder):
    return Path(folder, "calls").read_text().splitlines()


async def _fastest(ways):
    trials = {way: await way.seconds() for way in ways}
    return min(trials, key=trials.get)


async def our_seconds(nodes, steps, repeats, *, on_disk, sync=False):
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        await fleet.start_swarm(on_disk=on_disk)
        return [await fleet.roll_out_calls(steps, sync=sync) for _ in range(repeats)]


async def _journals_alone(nodes, steps, repeats):
    """The floor: each step's two synced writes, with no agent, controller or broker."""

    async def step(journal, number):
        for _ in range(2):
            await journal.write({name: os.urandom(250) for name in ("order", "cursor", f"task/{number}")})

    async def seconds(journals):
        began = time.monotonic()
        for number in range(steps):
            async with anyio.create_task_group() as tasks:
                for journal in journals:
                    tasks.start_soon(step, journal, number)
        return time.monotonic() - began

    async with AsyncExitStack() as exits:
        folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="reconvene-bench-"))
        journals = [await exits.enter_async_context(open_journal(f"{folder}/{n}")) for n in range(nodes)]
        for journal in journals:
            await journal.write({"identity": b"made"})
        return [await seconds(journals) for _ in range(repeats)]


async def durable(nodes=200, steps=5, repeats=5):
    """Durable steps: 200 nodes x 5 no-op calls, against DBOS on SQLite."""
    tasks = nodes * steps

    def rate(name, seconds):
        return Figure(name, [tasks / each for each in seconds], "steps/s")

    yield (
        ours := rate("Reconvene, journals on disk", await our_seconds(nodes, steps, repeats, on_disk=True))
    )
    yield rate("Reconvene, journals in memory", await our_seconds(nodes, steps, repeats, on_disk=False))
    yield rate("the journals' two writes alone", await _journals_alone(nodes, steps, 3))
    ways = [Dbos(nodes, steps, threads, "WAL") for threads in (0, 1, 2, 8)]
    best = await _fastest([*ways, Dbos(nodes, steps, 1, "DELETE")])
    yield (theirs := rate(str(best), [await best.seconds() for _ in range(repeats)]))
    yield ratio("Reconvene, journals on disk / DBOS", ours, theirs, at_least=4)
    single = Dbos(1, tasks, 1, "WAL")
    yield rate(str(single), [await single.seconds() for _ in range(3)])


async def latency(steps=50, repeats=7):
    """Latency: one node, 50 steps in a row, with log and journal synced."""

    def each_step(name, seconds):
        return Figure(name, [1000 * each / steps for each in seconds], "ms/step")

    yield (
        synced := each_step(
            "Reconvene, sync on", await our_seconds(1, steps, repeats, on_disk=True, sync=True)
        )
    )
    yield (unsynced := each_step("Reconvene, sync off", await our_seconds(1, steps, repeats, on_disk=True)))
    way = Dbos(1, steps, 1, "WAL")
    yield (theirs := each_step(f"{way}, in process", [await way.seconds() for _ in range(3)]))
    yield ratio("Reconvene, sync on / DBOS", synced, theirs, at_most=2.5)
    yield ratio("Reconvene, sync off / DBOS", unsynced, theirs)  # DBOS does not flush what a step has done


async def killed_halfway(fleet, steps, *, successor=None):
    """Seconds from a kill of the controller until a task ran that the next one issued. Checks that none reran.

    The next is started at once, unless `successor` is standing by.
    """
    round = fleet.new_round()
    applied = await fleet.fleet.apply(calls(fleet.nodes, steps, round))
    await fleet.called(round, len(fleet.nodes) * steps // 2)
    killed = time.time()
    await kill(fleet.controller)
    if successor:
        fleet.controller = successor
    else:
        await fleet.start_controller()
    await fleet.converge(applied)
    await fleet.expect_each_once(round, steps)
    started = await fleet.first("controller_started", applied.position)
    issued = [e.time async for e in fleet.fleet.events(after=started.position, kind="attempt_issued")]
    expect(issued, "the rollout was over before the kill")
    return min(ran for ran in (await fleet.called(round)).times if ran >= issued[0]) - killed


async def crash(nodes=200, steps=5, repeats=3):
    """kill -9 halfway through the durable steps, against DBOS."""
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        await fleet.start_swarm()
        ours = Figure("Reconvene resumes", [await killed_halfway(fleet, steps) for _ in range(repeats)], "s")
    yield ours
    for way in (Dbos(nodes, steps, 1, "WAL"), Dbos(nodes, steps, 0, "WAL")):
        seconds, reruns = zip(*[await way.killed_halfway() for _ in range(repeats)], strict=True)
        yield (theirs := Figure(f"{way} resumes", seconds, "s"))
        yield Figure(f"{way} reruns", reruns, "steps")
        yield ratio(f"Reconvene / {way}", ours, theirs, at_most=1)
