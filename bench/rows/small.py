"""Benchmarks of one process: the agent's memory, and the speed of the simulator."""

import sys
import tempfile
from pathlib import Path
from statistics import median

import anyio

from bench.results import Figure, expect
from bench.rig import ROOT, memory_mib, rig
from bench.rows.shell import our_rate
from tests.support.released import Release


async def agent(nodes=3):
    """The resident memory of an idle `reconvene agent` that has run five scripts."""
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        agents = await fleet.start_agents()
        await our_rate(fleet, 5, sync=False)
        yield Figure("agent", [memory_mib(each, "VmRSS") for each in agents], "MiB", at_most=40)


async def replay(cuts=400, repeats=3):
    """Simulated power cuts of examples/web on one core, in turn with 0.1.0."""
    program = f"""
import time, reconvene, reconvene.testing
stack, began = reconvene.load({str(ROOT / "examples" / "web" / "stack.yaml")!r}), time.monotonic()
report = reconvene.testing.replay_stack(stack, cuts={cuts})
print(report.ok * report.cuts / (time.monotonic() - began))
"""
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        release = Release(Path(folder))
        for _ in range(repeats):
            ours.append(float((await anyio.run_process([sys.executable, "-c", program], cwd=ROOT)).stdout))
            theirs.append(float(release.python("-c", program)))
    expect(all(ours) and all(theirs), "a cut broke an invariant")
    yield Figure("replay, 0.1.0", theirs, "cuts/s")
    yield Figure("replay", ours, "cuts/s", at_least=2 * median(theirs))
