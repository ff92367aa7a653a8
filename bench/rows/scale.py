"""One controller and 10,000 agents: rollouts, a cancel, a restart of the broker, and idling."""

import time

import anyio

from bench.results import Figure, expect, ratio
from bench.rig import PATIENCE_SECONDS, STACK, calls, cpu_seconds, memory_mib, rig

BATCHES = {"all at once": None, "batch 5%": "5%"}
SMALL_FLEET_SHARE = 10


async def _costs(fleet, steps, batch, repeats):
    """The time that a task takes, on the wall and in the controller's CPU."""
    wall, cpu, tasks = [], [], len(fleet.nodes) * steps
    for _ in range(repeats):
        before = cpu_seconds(fleet.controller)
        wall.append(1e6 * await fleet.roll_out_calls(steps, batch=BATCHES[batch]) / tasks)
        cpu.append(1e6 * (cpu_seconds(fleet.controller) - before) / tasks)
    name = f"{len(fleet.nodes):,} nodes, {batch}"
    return Figure(f"{name}: wall", wall, "us/task"), Figure(f"{name}: controller CPU", cpu, "us/task")


async def _cancels(fleet, steps, repeats):
    """How long `cancel` takes in mid-rollout: from a process that has the fleet open, and as a command."""
    called, commanded = [], []
    for seconds in (called, commanded) * repeats:
        round = fleet.new_round()
        await fleet.fleet.apply(calls(fleet.nodes, steps, round))
        await fleet.called(round, len(fleet.nodes) // 2)
        began = time.time()
        if seconds is called:
            await fleet.fleet.cancel(STACK)
        else:
            await fleet.command("cancel", STACK)
        seconds.append(time.time() - began)
        status = await fleet.fleet.wait(STACK, timeout=PATIENCE_SECONDS)
        expect(status.state == "cancelled", f"after a cancel the stack is {status.state}")
    return Figure("cancel at full load, API", called, "s", at_most=1), Figure(
        "cancel at full load, command", commanded, "s", at_most=1
    )


async def broker_restart(fleet):
    """Seconds from a kill of the broker, in mid-step, until every node has finished that step and one more."""
    round = fleet.new_round()
    applied = await fleet.fleet.apply(calls(fleet.nodes, 2, round))
    await fleet.called(round, len(fleet.nodes) // 2)
    killed = time.time()
    fleet.broker.kill()
    await anyio.to_thread.run_sync(fleet.broker.start)
    seconds = await fleet.converge(applied) - killed
    await fleet.expect_each_once(round, 2)
    kinds = await fleet.kinds(applied.position)
    return (
        Figure("broker restart: all back, and two steps done", [seconds], "s", at_most=60),
        Figure("broker restart: nodes called offline", [kinds["node_offline"]], "nodes", at_most=0),
    )


async def _idling(fleet, seconds):
    await anyio.sleep(seconds / 5)
    position, before = (await fleet.fleet.status()).position, cpu_seconds(fleet.controller)
    await anyio.sleep(seconds)
    share = 100 * (cpu_seconds(fleet.controller) - before) / seconds
    return (
        Figure("idle: controller CPU", [share], "% core", at_most=10),
        Figure("idle: events appended", [(await fleet.kinds(position)).total()], "events", at_most=0),
    )


async def scale(nodes=10_000, steps=5, repeats=3, idle_seconds=50):
    """10,000 lightweight agents against 1,000; cancel, a broker restart and idling at 10,000."""
    async with rig(nodes // SMALL_FLEET_SHARE) as fleet:
        await fleet.start_controller()
        await fleet.start_swarm()
        small = {batch: await _costs(fleet, steps, batch, repeats) for batch in BATCHES}
    async with rig(nodes) as fleet:
        await fleet.start_controller()
        await fleet.start_swarm()
        for batch in BATCHES:
            large = await _costs(fleet, steps, batch, repeats)
            for what, few, many in zip(("wall", "controller CPU"), small[batch], large, strict=True):
                yield few
                yield many
                yield ratio(f"large / small, {batch}: {what}", many, few, at_most=2)
        for figure in await _cancels(fleet, steps, repeats):
            yield figure
        for figure in await broker_restart(fleet):
            yield figure
        for figure in await _idling(fleet, idle_seconds):
            yield figure
        yield Figure("controller's peak memory", [memory_mib(fleet.controller, "VmHWM")], "MiB", at_most=500)
