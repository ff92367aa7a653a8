"""One rollout on real local processes, in a fresh home, with at most one cut."""

import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from reconvene.adapters.host.layout import Layout
from reconvene.adapters.host.wrapper import read_record
from reconvene.adapters.local.children import Children
from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.api import fleet as fleets
from reconvene.api.controller import Controller
from reconvene.api.local_agents import local_agents
from reconvene.domain import events as e
from reconvene.domain.errors import Error, RejectedError, WaitTimeoutError
from reconvene.domain.spec import Run, Stack
from reconvene.domain.views import StackStatus
from reconvene.reconciler.agent.context import Handler
from reconvene.reconciler.tasks import plain_errors
from reconvene.rehearsal.cuts import Cut
from reconvene.rehearsal.folders import Contents, Texts, contents
from reconvene.rehearsal.serving import serving
from reconvene.rehearsal.then import Complaint, run_then
from reconvene.rehearsal.traps import Traps
from reconvene.rehearsal.upgrade import Upgrade
from reconvene.replay.report import Served

POLL_SECONDS = 0.02
STILLNESS_SECONDS = 15.0
"""How long a cut at a trap waits for other scripts to finish, so that only the chosen one is repeated."""
SIGNAL_SECONDS = 3.0
"""How long a stack's own scripts get to send a signal before one is sent for them."""
STAND_IN = "stand-in"
FAILURE_WORDS = "the replay makes this step fail"


class Outcome(NamedTuple):
    """All of it is about the upgrade, and not the version that it starts from."""

    status: StackStatus
    seconds: float
    timed_out: bool
    was_cut: bool = False
    contents: Contents = {}
    starts: Counter[tuple[str, str]] = Counter()
    """How many scripts each step has begun on each node."""
    steps: frozenset[str] = frozenset()
    """Those that were run."""
    moments: int = 0
    """Starts and ends of attempts."""
    services: Mapping[str, Served] = {}
    breach: str = ""
    """How it fell short of `min_up`."""
    complaint: Complaint | None = None
    failure: e.AttemptClosed | None = None
    """The last, which the status no longer shows after a rollback."""

    @property
    def has_converged(self) -> bool:
        return self.status.state == "converged" and self.status.restores is None

    @property
    def held(self) -> list[str]:
        return sorted({task.step for task in self.status.tasks if task.state == "held"})

    def ends_as(self, other: "Outcome") -> bool:
        return not self.timed_out and self._end == other._end

    @property
    def _end(self) -> object:
        """A step that fails by itself does not end as one that was made to."""
        failed = (task for task in self.status.tasks if task.state == "failed")
        how = {(task.step, FAILURE_WORDS in (task.output or "")) for task in failed}
        return self.status.state, self.status.restores, how

    @property
    def ending(self) -> str:
        status = self.status
        if self.timed_out:
            how = f"was still {status.state} after {self.seconds:.0f}s"
        elif status.restores is not None:
            how = f"was rolled back and ended {status.state}"
            if (last := self.failure) and not status.reason:
                how += f", after {last.step} on {last.node}: {last.result.error}"
        else:
            how = f"ended {status.state}"
        return f"the stack {how}" + (f": {status.reason}" if status.reason else "")

    @property
    def output(self) -> str:
        last = self.failure.result.output if self.failure else ""
        return next((task.output for task in self.status.tasks if task.output), last)

    def error(self, when: str) -> Error:
        tail = "".join(f"\n  | {line}" for line in self.output.splitlines()[-20:])
        return (WaitTimeoutError if self.timed_out else RejectedError)(f"{when}, {self.ending}{tail}")


class Rehearsal:
    """Every run has the same paths, since a script may write them into a file."""

    def __init__(self, upgrade: Upgrade, traps: Traps, folder: Path) -> None:
        self._upgrade, self._traps, self._name = upgrade, traps, upgrade.stack.name
        self._old = upgrade.start and traps.wrap(upgrade.start)
        self._new = traps.wrap(upgrade.stack)
        self._home, self._nodes = folder / "home", folder / "home" / "nodes"
        self.texts: Texts = {}

    async def run(self, cut: Cut | None, timeout: float, *, fails: bool = True) -> Outcome:
        """Raises an error if the version to start from does not converge."""
        self._traps.reset()
        handlers = self._upgrade.fresh_handlers()
        handlers = None if handlers is None else self._traps.wrap_handlers(handlers)
        new = _failing(self._new, self._upgrade.fail) if fails and self._upgrade.fail else self._new
        try:
            async with fleets.open(self._home, create=True) as fleet:
                if self._traps.is_shared:
                    self._nodes.mkdir()
                    for folder in (self._home, self._nodes):
                        folder.chmod(0o711)
                outcome = await self._roll_out(fleet, new, handlers, cut, timeout)
            found = await anyio.to_thread.run_sync(contents, self._nodes, self.texts)
            return outcome._replace(contents=found, starts=self._traps.starts())
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(_remove, self._home)

    async def _roll_out(
        self,
        fleet: fleets.Fleet,
        new: Stack,
        handlers: Mapping[str, Handler] | None,
        cut: Cut | None,
        timeout: float,
    ) -> Outcome:
        began = anyio.current_time()
        deadline, cut_at = began + timeout, None

        async def so_far() -> Outcome:
            now = anyio.current_time()
            return Outcome((await fleet.status(self._name)).stacks[self._name], now - began, now >= deadline)

        async def ending(start: int) -> Outcome:
            """Taken while the services still run."""
            outcome = await self._with_history(fleet, await so_far(), start, cut_at)
            if self._upgrade.then is None or outcome.timed_out or outcome.held:
                return outcome
            return outcome._replace(complaint=await run_then(self._upgrade.then, self._home, timeout))

        await fleet.apply(self._old or new, now=True)
        await fleet.pause(self._name)
        async with self._running(fleet, handlers) as children:
            start = 0
            if self._old:
                with anyio.CancelScope(deadline=deadline):
                    await self._begin(fleet)
                    await self._finish(fleet)
                if not (old := await so_far()).has_converged:
                    raise old.error("the version to start from does not converge")
                start = await _position(fleet)
                self._traps.reset()
            if cut and cut.script and cut.point != "during":
                self._traps.close(cut.script, cut.point)
            with anyio.CancelScope(deadline=deadline):
                if self._old:
                    await fleet.apply(
                        new, prune=self._upgrade.prune, allow_outage=self._upgrade.allow_outage, now=True
                    )
                if not self._old or new.nodes.keys() - self._old.nodes.keys():
                    await fleet.pause(self._name)
                    await self._begin(fleet)
                if await self._until_cut(fleet, cut, start):
                    children.kill()
            if not children.killed:
                return await ending(start)
        cut_at = await _position(fleet)
        self._traps.open()
        for marker in self._nodes.glob("*/warm"):
            marker.unlink()
        async with self._running(fleet, handlers):
            with anyio.CancelScope(deadline=deadline):
                await self._warmed(fleet)
                await self._finish(fleet)
            return await ending(start)

    async def _with_history(
        self, fleet: fleets.Fleet, outcome: Outcome, start: int, cut_at: int | None
    ) -> Outcome:
        events = [event async for event in fleet.events()]
        before, fewest, breach = serving(events, start, cut_at, self._upgrade.min_up)
        wanted = dict.fromkeys(self._upgrade.min_up, 0) | before
        for name, count in outcome.status.services.items():
            wanted[name] = max(wanted.get(name, 0), count.wanted)
        issued = [event for event in events[start:] if isinstance(event, e.AttemptIssued)]
        closed = (event for event in reversed(events[start:]) if isinstance(event, e.AttemptClosed))
        return outcome._replace(
            failure=next((event for event in closed if event.result.outcome == "failed"), None),
            was_cut=cut_at is not None,
            steps=frozenset(event.step for event in issued if event.purpose == "run"),
            moments=sum(map(_is_moment, events[start:])),
            services={name: Served(wanted[name], fewest.get(name, 0)) for name in sorted(wanted)},
            breach=breach,
        )

    @asynccontextmanager
    async def _running(
        self, fleet: fleets.Fleet, handlers: Mapping[str, Handler] | None
    ) -> AsyncIterator[Children]:
        children, allow_host = Children(), self._upgrade.allow_host
        async with (
            plain_errors(),
            embedded_broker() as broker,
            local_agents(fleet, children, self._nodes, broker, allow_host=allow_host, handlers=handlers),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(Controller(fleet, broker=broker).run)
            yield children
            tasks.cancel_scope.cancel()

    async def _begin(self, fleet: fleets.Fleet) -> None:
        """With every node online first, a `once` step lands on the same node in each run."""
        while not all(node.online for node in (await fleet.nodes()).values()):
            await anyio.sleep(POLL_SECONDS)
        await fleet.resume(self._name)

    async def _warmed(self, fleet: fleets.Fleet) -> None:
        """Wait until every agent is back, with the services that the cut killed."""
        while not all(Layout(self._nodes / node).warm.exists() for node in await fleet.nodes()):
            await anyio.sleep(POLL_SECONDS)

    async def _until_cut(self, fleet: fleets.Fleet, cut: Cut | None, start: int) -> bool:
        """Whether the moment for the cut came before the rollout's end."""
        async with anyio.create_task_group() as tasks:

            async def finish() -> None:
                await self._finish(fleet)
                tasks.cancel_scope.cancel()

            tasks.start_soon(finish)
            await (self._reach(fleet, cut, start) if cut else anyio.sleep_forever())
            tasks.cancel_scope.cancel()
            return True
        return False

    async def _reach(self, fleet: fleets.Fleet, cut: Cut, start: int) -> None:
        if cut.script is None:
            count = 0
            async for event in fleet.events(after=start, follow=True):
                if (count := count + _is_moment(event)) == cut.delay:
                    break
        elif cut.point == "during":
            while not self._traps.has_begun(cut.script):
                await anyio.sleep(POLL_SECONDS)
            await anyio.sleep(cut.delay)
        else:
            while not self._traps.has_sprung():
                await anyio.sleep(POLL_SECONDS)
            with anyio.move_on_after(STILLNESS_SECONDS):
                while self._traps.parked() < sum(
                    read_record(str(run)).locked for run in self._nodes.glob("*/scripts/*")
                ):
                    await anyio.sleep(POLL_SECONDS)

    async def _outputs(self, fleet: fleets.Fleet, step: str) -> tuple[str, ...]:
        """Those of the revision in force, which may be the old one."""
        status = (await fleet.status(self._name)).stacks[self._name]
        is_old = status.revision == 1 or status.restores is not None
        steps = (self._old if self._old and is_old else self._new).steps
        return steps[step].all_outputs if step in steps else ()

    async def _finish(self, fleet: fleets.Fleet) -> None:
        """Stand in for the operator, until the stack is in a final state or has a held task."""
        name, waiting = self._name, dict[str, float]()
        while not (status := (await fleet.status(name)).stacks[name]).is_final:
            if any(task.state == "held" for task in status.tasks):
                break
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
                                outputs = dict.fromkeys(await self._outputs(fleet, task.step), STAND_IN)
                                await fleet.signal(attempt, outputs=outputs)
            await anyio.sleep(5 * POLL_SECONDS)


def _failing(stack: Stack, name: str) -> Stack:
    """The step does its work first, so that a rollback has something to take back."""
    step, failure = stack.steps[name], Run(f"echo {FAILURE_WORDS} >&2; exit 1")
    return replace(stack, steps=stack.steps | {name: replace(step, do=(*step.do, failure))})


def _is_moment(event: e.Event) -> bool:
    return isinstance(event, e.AttemptIssued | e.AttemptClosed)


async def _position(fleet: fleets.Fleet) -> int:
    return (await fleet._ledger.refresh()).position


def _remove(folder: Path) -> None:
    """A script may have left folders that their owner cannot write to."""
    for parent, folders, _ in os.walk(folder):
        for path in (Path(parent, name) for name in folders):
            if not path.is_symlink():
                path.chmod(0o700)
    if folder.exists():
        shutil.rmtree(folder)
