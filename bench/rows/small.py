"""Benchmarks of one process: the agent's memory, and the speed of the simulator."""

import time

import anyio

import reconvene
from bench.results import Figure, expect
from bench.rig import ROOT, memory_mib, rig
from bench.rows.shell import our_rate
from reconvene.replay import replay_stack


async def agent(nodes=3):
    """The resident memory of an idle `reconvene agent` that has run five scripts."""
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        agents = await fleet.start_agents()
        await our_rate(fleet, 5, sync=False)
        yield Figure("agent", [memory_mib(each, "VmRSS") for each in agents], "MiB", at_most=40)


async def replay(cuts=500, repeats=3):
    """Simulated power cuts of examples/web."""

    def rate(seed):
        began = time.monotonic()
        report = replay_stack(reconvene.load(ROOT / "examples" / "web" / "stack.yaml"), cuts=cuts, seed=seed)
        expect(report.ok and report.cuts, str(report))
        return report.cuts / (time.monotonic() - began)

    rates = [await anyio.to_thread.run_sync(rate, seed) for seed in range(repeats)]
    yield Figure("replay", rates, "cuts/s", at_least=100)
