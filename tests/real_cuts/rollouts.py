"""Power cuts of a real controller and agent, on a real ext4 file system.

`kill -9` leaves the page cache, and so proves nothing of durability. Here both processes keep their files on
a loop device, whose image holds only what has reached the disk. A copy of it is what a power cut would leave.
"""

import os
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

import psutil

from tests.real_cuts import checks, revisions
from tests.support import waiting

DISK_SIZE = "24M"
CUTS_PER_RECOVERY = 10
_TRAPS = Path(__file__).with_name("traps.py").read_text()


class Rollouts:
    """One revision after another. `controller` and `agent` are Python that those processes run first."""

    def __init__(self, fleet, disk, seed=0, sync="true", controller="", agent=""):
        self._fleet, self._disk, self._stack = fleet, disk, revisions.STACK.replace("SYNC", sync)
        self._revision, self._random, self._armed = 0, Random(seed), fleet.folder / "armed"
        self._acknowledged, self._frozen_children, self._runs_when_done = [], [], {}
        self.cuts, self.recoveries = Counter(), Counter()
        """By phase."""
        self._apply_next()
        fleet.start_controller(prelude=controller)
        fleet.start_agent("a", prelude=self._traps() + agent)
        fleet.wait("shop")
        os.sync()
        self._armed.touch()

    def _traps(self):
        seed = self._random.getrandbits(32)
        return f"{_TRAPS}\nlay({str(self._armed)!r}, {seed})\n"

    def _apply_next(self):
        self._revision += 1
        revisions.write_sources(self._fleet.folder, self._revision)
        self._fleet.apply(self._stack, {"revision": self._revision})

    def _news(self):
        news = self._fleet.api.events(after=len(self._acknowledged))
        self._acknowledged += news
        return news

    def _advance(self, agent):
        """Return at a trap, just after the log has moved, or a few milliseconds into whatever comes next."""
        if self._fleet.status("shop").state == "converged":
            self._apply_next()
        deadline = time.monotonic() + 90
        while agent.status() != psutil.STATUS_STOPPED and not self._news():
            assert time.monotonic() < deadline, "the rollout has stalled"
            time.sleep(0.001)
        time.sleep(self._random.choice([0, self._random.uniform(0, 0.02)]))
        self._news()

    @contextmanager
    def _stopped(self):
        stopped = [psutil.Process(each.pid) for each in (self._fleet.controller, self._fleet.agents["a"])]
        self._advance(stopped[1])
        try:
            for process in stopped:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    # A parent in `vfork` stops only once its child has got to `exec`, so the children come later.
                    if process in stopped[:2]:
                        waiting.until(lambda process=process: process.status() == psutil.STATUS_STOPPED)
                    stopped += process.children()
            self._frozen_children = stopped[2:]
            yield
        finally:
            for process in stopped:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def cut(self, recover=False):
        """Returns what a cut would lose. With `recover`, the fleet goes on from what it would leave."""
        with self._stopped():
            phase = checks.phase(self._acknowledged, self._fleet.agent_dir("a"))
            self.cuts[phase] += 1
            if self._random.random() < 0.5:
                self._disk.commit_names()
            with self._disk.examine(image := self._disk.cut()) as root:
                log, tasks = self._fleet.portal.call(checks.read_back, root)
                lost = list(checks.losses(self._acknowledged, log, tasks, root / "nodes/a"))
            self._note_runs()
            if recover and not lost:
                self.recoveries[phase] += 1
                self._recover_from(image)
        return lost

    def _note_runs(self):
        issued = checks.issued(self._acknowledged)
        for closed in checks.successes(self._acknowledged):
            name = f"{closed.step}-{issued[closed.attempt].revision}"
            self._runs_when_done.setdefault(name, self._fleet.marks(name))

    def _recover_from(self, image):
        # Stopping a run waits for its wrapper to name the script, which a frozen one never would.
        for process in self._frozen_children:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._fleet.kill_everything()
        self._fleet.close_api()
        self._disk.go_back_to(image)
        self._fleet.reopen()
        self._fleet.start_controller()
        self._fleet.boot("a", prelude=self._traps())

    def go_through(self, cuts):
        """No cut may lose anything, and then the rollout must converge with nothing run again."""
        for number in range(1, cuts + 1):
            lost = self.cut(recover=number % CUTS_PER_RECOVERY == 0)
            assert not lost, f"cut {number} lost {lost}"
        fleet = self._fleet
        self._armed.unlink()
        fleet.until(lambda: fleet.agents["a"].thaw() or fleet.status("shop").state == "converged")
        attempts = checks.issued(fleet.events())
        assert {each.revision for each in attempts.values()} == set(range(1, self._revision + 1))
        assert len(attempts) == 5 * self._revision, "a task was issued again, or left out"
        assert not (lost := list(checks.losses_of_work(attempts.values(), attempts, fleet.work("a")))), lost
        assert {result.outcome for result in fleet.results()} == {"succeeded"}
        assert {name: fleet.marks(name) for name in self._runs_when_done} == self._runs_when_done
        assert len({event.incarnation for event in fleet.events("node_online")}) == 1
        assert fleet.api.verify().problems == ()
