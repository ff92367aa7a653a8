import subprocess
import sys

import pytest

_PRELUDE = """
import asyncio, pathlib, sys
from reconvene.adapters.store import open_store
from reconvene.domain.events import NodeLocked

async def ready():
    print("ready", flush=True)
    await asyncio.to_thread(sys.stdin.read)

async def main():
    location = sys.argv[1] if "://" in sys.argv[1] else pathlib.Path(sys.argv[1])
    async with open_store(location, create=True) as store:
        {}

asyncio.run(main())
"""


@pytest.fixture
def elsewhere():
    """Runs a line in another process, with `store` open. Returns once that has awaited `ready()`."""
    processes = []

    def run(location, line):
        command = [sys.executable, "-c", _PRELUDE.format(line), str(location)]
        processes.append(process := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert process.stdout.readline() == b"ready\n"
        return process

    yield run
    for process in processes:
        with process:
            process.kill()
