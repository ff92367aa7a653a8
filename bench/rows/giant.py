"""One controller and 100,000 agents: two revisions, with a restart between them."""

import time

from bench.results import Figure, ratio
from bench.rig import calls, cpu_seconds, kill, memory_mib, rig

MEMORY_MIB = 1536


async def _start(fleet):
    await fleet.start_controller()
    await fleet.start_swarm(shared=True)


async def _roll_out(fleet, steps):
    """The microseconds that a task takes: in the controller's CPU, and on the wall. Then the log's end."""
    round, tasks = fleet.new_round(), len(fleet.nodes) * steps
    before, began = cpu_seconds(fleet.controller), time.time()
    applied = await fleet.fleet.apply(calls(fleet.nodes, steps, round, batch="5%"))
    await fleet.called(round, tasks)
    converged = await fleet.first("revision_converged", applied.position + tasks)
    cpu = cpu_seconds(fleet.controller) - before
    await fleet.expect_each_once(round, steps)
    return 1e6 * cpu / tasks, 1e6 * (converged.time - began) / tasks, converged.position


async def _restart(fleet, position):
    """Seconds from a kill of the controller until the next one leads."""
    await kill(fleet.controller)
    killed = time.time()
    await fleet.start_controller()
    return (await fleet.first("controller_started", position)).time - killed


async def giant(nodes=100_000, few=1_000, steps=5, repeats=3):
    """100,000 nodes against 1,000, with `batch: 5%`. The agent loops share one connection to the broker."""
    async with rig(few) as fleet:
        await _start(fleet)
        costs = [(await _roll_out(fleet, steps))[0] for _ in range(repeats)]
        yield (small := Figure(f"{few:,} nodes: controller CPU", costs, "us/task"))
    async with rig(nodes) as fleet:
        await _start(fleet)
        yield Figure(f"{nodes:,} nodes online: controller", [memory_mib(fleet.controller, "VmHWM")], "MiB")
        for name in ("first revision", "second revision, after the restart"):
            cpu, wall, end = await _roll_out(fleet, steps)
            yield Figure(f"{name}: wall", [wall], "us/task")
            yield (large := Figure(f"{name}: controller CPU", [cpu], "us/task"))
            yield ratio(f"{name}: large / small", large, small, at_most=2)
            peak = memory_mib(fleet.controller, "VmHWM")
            yield Figure(f"{name}: peak memory", [peak], "MiB", at_most=MEMORY_MIB)
            if name == "first revision":
                yield Figure(
                    "from a kill of the controller until the next leads", [await _restart(fleet, end)], "s"
                )
