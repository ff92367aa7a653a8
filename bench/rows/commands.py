"""What `status`, `pause` and `cancel` cost as commands, in a large fleet and in a small one."""

from collections import defaultdict

import anyio

from bench.results import Figure, expect, ratio
from bench.rig import STACK, calls, kill, rig

REST_SECONDS = 2


async def _round(fleet, seconds, when, running):
    """Each command is timed once, and must have had its effect."""
    took, printed = await fleet.command("status")
    seconds[f"status, {when}"].append(took)
    expect(f"{len(fleet.nodes):,} nodes" in printed, f"`status` printed {printed!r}")
    expect(("controller running" in printed) == running, f"`status` printed {printed!r}")
    for command, kind in (("pause", "stack_paused"), ("cancel", "stack_cancelled")):
        before = int(printed.split()[-1])
        seconds[f"{command}, {when}"].append((await fleet.command(command, STACK))[0])
        await fleet.first(kind, before)
        if command == "cancel":
            took, after = await fleet.command("status")
            seconds[f"status after a cancel, {when}"].append(took)
            expect(f"{STACK} cancelled" in after, f"after a cancel `status` printed {after!r}")
        await fleet.command("resume", STACK)


async def _seconds(nodes, steps, repeats):
    seconds = defaultdict(list)
    async with rig(nodes) as fleet:

        async def half_way():
            round = fleet.new_round()
            await fleet.fleet.apply(calls(fleet.nodes, steps, round, batch="5%"))
            await fleet.called(round, nodes // 2)

        await fleet.start_controller()
        await fleet.start_swarm()
        await fleet.roll_out_calls(steps)
        for _ in range(repeats):
            await anyio.sleep(REST_SECONDS)
            await _round(fleet, seconds, "at rest", True)
        for _ in range(repeats):
            await half_way()
            await _round(fleet, seconds, "mid-rollout", True)
        await half_way()
        await kill(fleet.controller)
        seconds["the first status after a kill"].append((await fleet.command("status"))[0])
        for _ in range(repeats):
            await _round(fleet, seconds, "controller killed", False)
            await fleet.command("status")
    return seconds


async def commands(nodes=10_000, few=10, steps=5, repeats=3):
    """`status`, `pause` and `cancel` at 10,000 nodes against ten: at rest, in mid-rollout, with no controller."""
    small, large = await _seconds(few, steps, repeats), await _seconds(nodes, steps, repeats)
    for name in small:
        yield (bottom := Figure(f"{name}: {few:,} nodes", small[name], "s"))
        yield (top := Figure(f"{name}: {nodes:,} nodes", large[name], "s"))
        yield ratio(f"{name}: large / small", top, bottom, at_most=2)
