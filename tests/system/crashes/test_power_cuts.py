"""Power cuts of a real controller and agent, on a real ext4 file system.

`kill -9` leaves the page cache, and so proves nothing of durability. Here both processes keep their files on
a loop device, whose image holds only what has reached the disk. A copy of it is what a power cut would leave.
"""

import json
import os
import random
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil
import pytest

import reconvene
from reconvene.adapters.journal import open_journal
from tests.support.disks import Disk, mounted

CUTS = 50
CUTS_PER_RECOVERY = 10
STACK = """
stack: shop
nodes: {a: {}}
vars: {revision: 0}
steps:
  script:
    group: all
    sync: SYNC
    env: {NAME: "script-${{ vars.revision }}"}
    run: mark "$NAME"; printf %s "$NAME" > "$NAME"
  file:
    group: all
    sync: SYNC
    after: [script]
    file: {path: "file-${{ vars.revision }}", content: "file-${{ vars.revision }}"}
  both:
    group: all
    sync: SYNC
    after: [file]
    env: {NAME: "both-${{ vars.revision }}"}
    do:
      - file: {path: draft, content: "both-${{ vars.revision }}"}
      - run: mark "$NAME"; cp draft "$NAME"
"""
LOG_UNSYNCED = "import reconvene.adapters.store.sqlite_writer as writer; writer.SYNCHRONOUS = 'OFF'"
JOURNAL_UNSYNCED = "import reconvene.adapters.journal as journal; journal.SYNCHRONOUS = 'OFF'"


@pytest.fixture
def disk(tmp_path):
    # The images lie in memory, so that copying them gives the scripts' `sync` nothing to do.
    with mounted("images", tmp_path, "-t", "tmpfs", "-o", "size=128m") as folder, ExitStack() as mounts:
        yield Disk(folder, mounts)


class Rollouts:
    """One revision after another, each of which writes a file for each step."""

    def __init__(self, fleet, disk, sync="true", controller=None, agent=None):
        self._fleet, self._disk, self._stack = fleet, disk, STACK.replace("SYNC", sync)
        self._revision, self._random = 0, random.Random(0)
        self.acknowledged, self._frozen_children = [], []
        self._apply_next()
        fleet.start_controller(prelude=controller)
        fleet.start_agent("a", prelude=agent)
        fleet.wait("shop")
        os.sync()

    def _apply_next(self):
        self._revision += 1
        self._fleet.apply(self._stack, {"revision": self._revision})

    def _advance(self):
        """Return just after the log has moved, or a few milliseconds into whatever comes next."""
        if self._fleet.status("shop").state == "converged":
            self._apply_next()
        deadline = time.monotonic() + 90
        while not (events := self._fleet.api.events(after=len(self.acknowledged))):
            assert time.monotonic() < deadline, "the rollout has stalled"
            time.sleep(0.001)
        time.sleep(self._random.choice([0, self._random.uniform(0, 0.02)]))
        self.acknowledged += events + self._fleet.api.events(after=events[-1].position)

    @contextmanager
    def cut(self):
        """Gives the disk's image, with everything that writes to it stopped for the length of the block."""
        self._advance()
        stopped = [psutil.Process(each.pid) for each in (self._fleet.controller, self._fleet.agents["a"])]
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                stopped += process.children()
        self._frozen_children = stopped[2:]
        try:
            yield self._disk.cut()
        finally:
            for process in stopped:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def losses(self, image):
        with self._disk.examine(image) as root:
            log, tasks = self._fleet.portal.call(read_back, root)
            yield from losses(self.acknowledged, log, tasks, root / "nodes/a/work")

    def recover_from(self, image):
        # Stopping a run waits for its wrapper to name the script, which a frozen one never would.
        for process in self._frozen_children:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._fleet.kill_everything()
        self._fleet.close_api()
        self._disk.go_back_to(image)
        self._fleet.reopen()
        self._fleet.start_controller()
        self._fleet.boot("a")


async def read_back(root):
    async with reconvene.open(root / "home") as fleet, open_journal(root / "nodes/a/journal.db") as journal:
        records, _ = await journal.load()
        tasks = [json.loads(data)["kept"] for name, data in records.items() if name.startswith("task/")]
        return [event async for event in fleet.events()], {kept["step"]: kept for kept in tasks}


def files_of(events):
    """The name of the file that each attempt writes, which is also its content."""
    return {each.attempt: f"{each.step}-{each.revision}" for each in events if each.kind == "attempt_issued"}


def successes(events):
    return [each for each in events if each.kind == "attempt_closed" and each.result.outcome == "succeeded"]


def losses(acknowledged, log, tasks, work):
    if log[: len(acknowledged)] != acknowledged:
        yield "an acknowledged event"
    events = max(log, acknowledged, key=len)
    journalled = {kept["attempt"] for kept in tasks.values() if kept["result"]["outcome"] == "succeeded"}
    for closed in successes(events):
        if (
            closed.attempt not in journalled
            and tasks.get(closed.step, {}).get("position", 0) < closed.position
        ):
            yield "a journalled result"
    done = journalled | {closed.attempt for closed in successes(events)}
    for attempt, name in files_of(events).items():
        if attempt in done and not ((work / name).exists() and (work / name).read_text() == name):
            yield "the file of a task that is done"


def test_fifty_cuts_lose_nothing_and_the_rollout_carries_on_from_them(disk, make_fleet):
    fleet = make_fleet(data=disk.path)
    rollouts, runs_when_done = Rollouts(fleet, disk), {}
    for number in range(1, CUTS + 1):
        with rollouts.cut() as image:
            assert list(rollouts.losses(image)) == [], f"cut {number}"
            names = files_of(rollouts.acknowledged)
            for closed in successes(rollouts.acknowledged):
                runs_when_done.setdefault(names[closed.attempt], fleet.marks(names[closed.attempt]))
            if number % CUTS_PER_RECOVERY == 0:
                rollouts.recover_from(image)

    fleet.wait("shop")
    assert {result.outcome for result in fleet.results()} == {"succeeded"}
    assert {name: fleet.marks(name) for name in runs_when_done} == runs_when_done
    assert all((fleet.work("a") / name).read_text() == name for name in files_of(fleet.events()).values())
    assert len({event.incarnation for event in fleet.events("node_online")}) == 1
    assert fleet.api.verify().problems == ()


@pytest.mark.parametrize(
    ("unsynced", "lost"),
    [
        ({"controller": LOG_UNSYNCED}, "an acknowledged event"),
        ({"agent": JOURNAL_UNSYNCED}, "a journalled result"),
        ({"sync": "false"}, "the file of a task that is done"),
    ],
    ids=["log", "journal", "step"],
)
def test_the_same_cuts_lose_something_once_syncing_is_turned_off(disk, make_fleet, unsynced, lost):
    rollouts = Rollouts(make_fleet(data=disk.path), disk, **unsynced)
    # A `sync` by any process saves this disk too. That can hide the loss at one cut, but not at all of them.
    for _ in range(10 * CUTS):
        with rollouts.cut() as image:
            if lost in list(rollouts.losses(image)):
                return
    pytest.fail(f"no cut lost {lost}")
