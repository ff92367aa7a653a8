"""A fleet of real processes on loopback: Mosquitto, a controller and agents."""

import asyncio
import json
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

import anyio
import psutil

import reconvene
from bench.results import expect
from tests.support.mosquitto import Mosquitto

ROOT = Path(__file__).parent.parent
RECONVENE = Path(sys.executable).with_name("reconvene")
STACK = "bench"
PATIENCE_SECONDS = 300
BROKER_CONFIG = "max_queued_messages 100000"
"""As in deploy/mosquitto."""


class Calls(NamedTuple):
    """What a swarm's handler saw of one round."""

    count: int
    repeats: int
    times: list[float]


def node_names(count):
    return [f"node-{number:05}" for number in range(count)]


def chain(nodes, steps, action, **settings):
    """A stack in which each step waits until every node has done the one before. `action` takes a step's number."""
    return reconvene.Stack(
        STACK,
        {
            f"s{n}": reconvene.Step(
                group="all", do=(action(n),), after=(f"s{n - 1}",) if n else (), **settings
            )
            for n in range(steps)
        },
        dict.fromkeys(nodes, reconvene.Node()),
    )


def calls(nodes, steps, round, *, sync=False, batch=None):
    """A chain of `call` steps, all of which run again in each new round."""
    action = reconvene.Call("count", {"round": round})
    return chain(nodes, steps, lambda _: action, sync=sync, rollout=reconvene.Rollout(batch=batch))


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def memory_mib(process, field):
    """`VmRSS` is what is resident now, and `VmHWM` the most that ever was."""
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


async def kill(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


class Rig:
    def __init__(self, folder, broker, fleet, nodes, store, exits):
        self.folder, self.broker, self.fleet, self.nodes = folder, broker, fleet, nodes
        self.options = ["--home", folder / "home", *(["--store", store] if store else [])]
        self.controller = self.swarm = None
        self._exits = exits
        self._rounds = 0
        self.patience = max(PATIENCE_SECONDS, len(nodes) / 50)

    async def spawn(self, *command, **pipes):
        with (self.folder / "processes.log").open("ab") as log:
            pipes = {"stdin": DEVNULL, "stdout": log, "stderr": log, **pipes}
            process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, limit=2**26, **pipes)
        self._exits.push_async_callback(kill, process)
        return process

    async def command(self, *words):
        """Run a command of the CLI. Returns the seconds until it exited, and what it printed."""
        began = time.monotonic()
        process = await self.spawn(RECONVENE, *words, *self.options, stdout=PIPE)
        printed, _ = await process.communicate()
        expect(process.returncode == 0, f"`reconvene {words[0]}` exited with {process.returncode}")
        return time.monotonic() - began, printed.decode()

    async def start_controller(self):
        self.controller = await self.spawn(
            RECONVENE, "controller", "--broker", self.broker.url, *self.options
        )

    async def start_swarm(self, *, on_disk=False, shared=False):
        tokens = self.folder / "tokens.json"
        tokens.write_text(json.dumps(await self.fleet.tokens()))
        arguments = [self.broker.url, tokens, *([self.folder / "nodes"] if on_disk else [])]
        arguments += ["--shared"] if shared else []
        self.swarm = await self.spawn(
            sys.executable, "-m", "bench.swarm", *arguments, stdin=PIPE, stdout=PIPE
        )
        await self.until_online()

    async def start_agents(self, broker=None):
        """A process for each node. `broker` is the URL of a relay, if they are behind one."""
        agents = []
        for name, token in (await self.fleet.tokens()).items():
            (file := self.folder / f"{name}.token").write_text(token)
            options = [
                "--broker",
                broker or self.broker.url,
                "--dir",
                self.folder / "nodes" / name,
                "--token-file",
                file,
            ]
            agents.append(await self.spawn(RECONVENE, "agent", name, *options))
        await self.until_online()
        return agents

    async def until_online(self):
        with anyio.fail_after(self.patience):
            while not all(node.online for node in (await self.fleet.nodes()).values()):
                await anyio.sleep(0.1 + len(self.nodes) / 10_000)

    def new_round(self):
        self._rounds += 1
        return self._rounds

    async def called(self, round, at_least=0):
        self.swarm.stdin.write(json.dumps([round, at_least]).encode() + b"\n")
        with anyio.fail_after(self.patience):
            return Calls(*json.loads(await self.swarm.stdout.readline()))

    async def first(self, kind, after):
        """The first event of this kind past a position, whenever it comes."""
        with anyio.fail_after(self.patience):
            async with aclosing(self.fleet.events(after=after, follow=True, kind=kind)) as events:
                return await anext(events)

    async def kinds(self, after):
        return Counter([event.kind async for event in self.fleet.events(after=after)])

    async def converge(self, applied):
        """Wait for the revision, check that each of its tasks is done, and say when the controller knew it."""
        status = await self.fleet.wait(STACK, revision=applied.revision, timeout=self.patience)
        expect(status.state == "converged", f"the stack is {status.state}: {status.reason}")
        done = sum(task.state == "done" for task in status.tasks)
        expect(done == len(self.nodes) * len(status.steps), f"only {done} tasks are done")
        return (await self.first("revision_converged", applied.position)).time

    async def roll_out(self, stack):
        """Seconds from the call of `apply` until the last result was in the log."""
        began = time.time()
        return await self.converge(await self.fleet.apply(stack)) - began

    async def roll_out_calls(self, steps, **settings):
        round = self.new_round()
        seconds = await self.roll_out(calls(self.nodes, steps, round, **settings))
        await self.expect_each_once(round, steps)
        return seconds

    async def expect_each_once(self, round, steps):
        ran, tasks = await self.called(round), steps * len(self.nodes)
        expect(
            (ran.count, ran.repeats) == (tasks, 0),
            f"{tasks} tasks made {ran.count} calls, {ran.repeats} repeated",
        )


@asynccontextmanager
async def rig(nodes, *, store=None):
    """A broker, and a fleet that has this many nodes and an empty stack. All is gone after the block."""
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="reconvene-bench-")))
        broker = exits.enter_context(Mosquitto(folder / "broker", config=BROKER_CONFIG))
        fleet = await exits.enter_async_context(reconvene.open(folder / "home", create=True, store=store))
        made = Rig(folder, broker, fleet, node_names(nodes), store, exits)
        await fleet.apply(chain(made.nodes, 0, None))
        try:
            yield made
        except Exception as error:
            if (log := folder / "processes.log").exists():
                error.add_note(f"The processes last printed:\n{log.read_text(errors='replace')[-2_000:]}")
            raise
