"""A standby controller takes over on PostgreSQL."""

import tempfile

import anyio

from bench.results import Figure
from bench.rig import rig
from bench.rows.durable import killed_halfway
from tests.support.postgres import Postgres

STANDBY_START_SECONDS = 3.0


async def failover(nodes=200, steps=5, repeats=3):
    """PostgreSQL: kill -9 of the active controller halfway through the durable steps."""
    seconds = []
    with (
        tempfile.TemporaryDirectory(prefix="reconvene-bench-") as folder,
        Postgres(folder, fsync="on") as server,
    ):
        async with rig(nodes, store=server.new_database()) as fleet:
            await fleet.start_controller()
            await fleet.start_swarm()
            rates = [nodes * steps / await fleet.roll_out_calls(steps) for _ in range(repeats)]
            for _ in range(repeats):
                active = fleet.controller
                await fleet.start_controller()
                standby, fleet.controller = fleet.controller, active
                await anyio.sleep(STANDBY_START_SECONDS)
                seconds.append(await killed_halfway(fleet, steps, successor=standby))
    yield Figure("durable steps on PostgreSQL", rates, "steps/s")
    yield Figure("the standby's first task runs", seconds, "s", at_most=5)
