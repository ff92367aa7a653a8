"""The floor: `sh -c` for each node folder and step, with nothing recorded. Arguments: steps, parallelism."""

import asyncio
import os
import sys
import time


async def main(steps, parallel):
    nodes, slots = os.listdir(), asyncio.Semaphore(parallel)

    async def append(node, step):
        async with slots:
            await (await asyncio.create_subprocess_shell(f"echo {step} >> {node}/lines")).wait()

    began = time.monotonic()
    for step in range(steps):
        await asyncio.gather(*(append(node, step) for node in nodes))
    print(time.monotonic() - began)


asyncio.run(main(*map(int, sys.argv[1:])))
