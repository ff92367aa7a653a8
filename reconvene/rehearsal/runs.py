"""One rollout on real local processes, in a fresh home, with at most one cut."""

import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import anyio

from reconvene.adapters.host.wrapper import read_record
from reconvene.adapters.local.children import Children
from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.api import fleet as fleets
from reconvene.api.local_agents import local_agents
from reconvene.domain import events as e
from reconvene.domain.errors import Error, RejectedError
from reconvene.domain.views import StackStatus
from reconvene.reconciler.tasks import plain_errors
from reconvene.rehearsal.folders import Contents, contents
from reconvene.rehearsal.traps import Script, Traps

POLL_SECONDS = 0.02
STILLNESS_SECONDS = 15.0
"""How long a cut at a trap waits for other scripts to finish, so that only the chosen one is repeated."""
SIGNAL_SECONDS = 3.0
"""How long a stack's own scripts get to send a signal before one is sent for them."""
STAND_IN = "stand-in"


class Cut(NamedTuple):
    """`delay` counts seconds into the script for `during`, and attempts' events for `anywhere`."""

    point: Literal["before", "after", "during", "anywhere"]
    script: Script | None = None
    delay: float = 0

    def __str__(self) -> str:
        if self.script is None:
            return f"after {self.delay:.0f} starts and ends of attempts"
        which = f"action {self.script.action} of step {self.script.step}"
        if self.point == "during":
            return f"{self.delay:.2f}s into {which}"
        return f"once {which} had done its work, before its exit was recorded"


class Outcome(NamedTuple):
    status: StackStatus
    contents: Contents
    starts: Counter[tuple[Script, str]]
    durations: dict[Script, float]
    moments: int
    """Starts and ends of attempts."""
    seconds: float
    timed_out: bool


class Rehearsal:
    """Every run has the same paths, since a script may write them into a file."""

    def __init__(self, traps: Traps, folder: Path, allow_host: bool) -> None:
        self._traps, self._stack, self._allow_host = traps, traps.stack, allow_host
        self._home, self._nodes = folder / "home", folder / "nodes"

    async def run(self, cut: Cut | None, timeout: float) -> Outcome:
        self._traps.reset()
        if cut and cut.script and cut.point != "during":
            self._traps.close(cut.point, cut.script)
        began, name = anyio.current_time(), self._stack.name
        async with fleets.open(self._home, create=True) as fleet:
            await fleet.apply(self._stack)
            await fleet.pause(name)
            with anyio.move_on_after(timeout) as patience:
                async with self._running(fleet) as children:
                    await self._begin(fleet)
                    if was_cut := await self._until_cut(fleet, cut):
                        children.kill()
                if was_cut:
                    self._traps.open()
                    async with self._running(fleet):
                        await self._finish(fleet)
            status, moments = (await fleet.status(name)).stacks[name], await _moments(fleet, None)
        seconds, traps = anyio.current_time() - began, self._traps
        found = await anyio.to_thread.run_sync(contents, self._nodes)
        for folder in (self._home, self._nodes):
            await anyio.to_thread.run_sync(_remove, folder)
        return Outcome(
            status, found, traps.starts(), traps.durations(), moments, seconds, patience.cancelled_caught
        )

    @asynccontextmanager
    async def _running(self, fleet: fleets.Fleet) -> AsyncIterator[Children]:
        children, log = Children(), self._home / "controller.log"

        async def control(broker: str) -> None:
            arguments = ["controller", f"--home={self._home}", f"--broker={broker}", "--log-level=error"]
            async with children.spawn(arguments, log) as process:
                await process.wait()
            if not children.killed:
                raise Error(f"the controller stopped: {log.read_text(errors='replace').strip()}")

        async with (
            plain_errors(),
            embedded_broker() as broker,
            local_agents(fleet, children, self._nodes, broker, allow_host=self._allow_host),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(control, broker)
            yield children
            tasks.cancel_scope.cancel()

    async def _begin(self, fleet: fleets.Fleet) -> None:
        """With every node online first, a `once` step lands on the same node in each run."""
        while not all(node.online for node in (await fleet.nodes()).values()):
            await anyio.sleep(POLL_SECONDS)
        await fleet.resume(self._stack.name)

    async def _until_cut(self, fleet: fleets.Fleet, cut: Cut | None) -> bool:
        """Whether the moment for the cut came before the rollout's end."""
        async with anyio.create_task_group() as tasks:

            async def finish() -> None:
                await self._finish(fleet)
                tasks.cancel_scope.cancel()

            tasks.start_soon(finish)
            await (self._reach(fleet, cut) if cut else anyio.sleep_forever())
            tasks.cancel_scope.cancel()
            return True
        return False

    async def _reach(self, fleet: fleets.Fleet, cut: Cut) -> None:
        if cut.point == "anywhere":
            await _moments(fleet, int(cut.delay))
        elif cut.point == "during":
            while all(script != cut.script for script, _ in self._traps.starts()):
                await anyio.sleep(POLL_SECONDS)
            await anyio.sleep(cut.delay)
        else:
            while not self._traps.parked():
                await anyio.sleep(POLL_SECONDS)
            with anyio.move_on_after(STILLNESS_SECONDS):
                while self._traps.parked() < sum(
                    read_record(str(run)).locked for run in self._nodes.glob("*/scripts/*")
                ):
                    await anyio.sleep(POLL_SECONDS)

    async def _finish(self, fleet: fleets.Fleet) -> None:
        """Stand in for the operator, until the stack is in a final state or has a held task."""
        name, waiting = self._stack.name, dict[str, float]()
        while not (status := (await fleet.status(name)).stacks[name]).is_final:
            if any(task.state == "held" for task in status.tasks):
                return
            for task in status.tasks:
                with suppress(RejectedError):
                    match (task.remedy or "").split():
                        case ["reconvene", "approve", _, step]:
                            await fleet.approve(name, step)
                        case ["reconvene", "secret", "set", secret]:
                            await fleet.set_secret(secret, f"{STAND_IN}-secret-{secret}")
                        case ["reconvene", "signal", attempt]:
                            if (
                                anyio.current_time()
                                > waiting.setdefault(attempt, anyio.current_time()) + SIGNAL_SECONDS
                            ):
                                del waiting[attempt]
                                outputs = dict.fromkeys(self._stack.steps[task.step].outputs, STAND_IN)
                                await fleet.signal(attempt, outputs=outputs)
            await anyio.sleep(5 * POLL_SECONDS)


async def _moments(fleet: fleets.Fleet, awaited: int | None) -> int:
    """Count the starts and ends of attempts: all so far, or until there are `awaited`."""
    count = 0
    async for event in fleet.events(follow=awaited is not None):
        count += isinstance(event, e.AttemptIssued | e.AttemptClosed)
        if count == awaited:
            break
    return count


def _remove(folder: Path) -> None:
    """A script may have left folders that their owner cannot write to."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                path.chmod(0o700)
    if folder.exists():
        shutil.rmtree(folder)
