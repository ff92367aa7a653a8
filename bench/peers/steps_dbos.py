"""No-op DBOS steps on SQLite. Arguments: workflows, steps in each, threads, journal mode.

With no threads, the workflows are async and all run at once. Each step appends its name and the time to the
file `calls`, unsynced. Started again in the same folder, it finishes what was cut short.
"""

import asyncio
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS, SetWorkflowID

workflows, steps, threads = map(int, sys.argv[1:4])
with closing(sqlite3.connect("dbos.sqlite")) as database:
    database.execute(f"PRAGMA journal_mode = {sys.argv[4]}")
calls = os.open("calls", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
DBOS(
    config={
        "name": "bench",
        "system_database_url": "sqlite:///dbos.sqlite",
        "enable_otlp": False,
        "log_level": "ERROR",
    }
)


def note(workflow, step):
    if workflow >= 0:
        os.write(calls, f"{workflow}/{step} {time.time()}\n".encode())


@DBOS.step()
def plain_step(workflow, step):
    note(workflow, step)


@DBOS.step()
async def async_step(workflow, step):
    note(workflow, step)


@DBOS.workflow()
def plain_workflow(workflow):
    for step in range(steps if workflow >= 0 else 5):
        plain_step(workflow, step)


@DBOS.workflow()
async def async_workflow(workflow):
    for step in range(steps if workflow >= 0 else 5):
        await async_step(workflow, step)


def run_plain(workflow):
    with SetWorkflowID(f"w{workflow}"):
        plain_workflow(workflow)


async def run_async(workflow):
    with SetWorkflowID(f"w{workflow}"):
        await async_workflow(workflow)


async def run(numbers):
    if threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run_plain, numbers))
    else:
        await asyncio.gather(*map(run_async, numbers))


async def main():
    if not os.fstat(calls).st_size:
        await run([-1])  # to warm up
    began = time.monotonic()
    await run(range(workflows))
    print(time.monotonic() - began, flush=True)
    os._exit(0)  # its shutdown waits for threads that poll


DBOS.launch()
asyncio.run(main())
