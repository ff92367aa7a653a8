"""Benchmarks of one process: the agent's memory, and the speed of the simulator."""

import time

import anyio

import reconvene
from bench.results import Figure, expect
from bench.rig import ROOT, memory_mib, rig
from bench.rows.shell import our_rate
from reconvene.adapters.workers import cores
from reconvene.replay import replay_stack


async def agent(nodes=3):
    """The resident memory of an idle `reconvene agent` that has run five scripts."""
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        agents = await fleet.start_agents()
        await our_rate(fleet, 5, sync=False)
        yield Figure("agent", [memory_mib(each, "VmRSS") for each in agents], "MiB", at_most=40)


async def replay(cuts=None, repeats=3):
    """Every simulated power cut of examples/web, on all cores as the command does, and on one."""

    def rate(seed, jobs):
        began, stack = time.monotonic(), reconvene.load(ROOT / "examples" / "web" / "stack.yaml")
        report = replay_stack(stack, cuts=cuts, seed=seed, jobs=jobs)
        expect(report.ok and report.cuts, str(report))
        return report.cuts / (time.monotonic() - began)

    for name, jobs, target in (("all cores", cores(), 100), ("one core", 1, None)):
        rates = [await anyio.to_thread.run_sync(rate, seed, jobs) for seed in range(repeats)]
        yield Figure(f"replay, {name}", rates, "cuts/s", at_least=target)
