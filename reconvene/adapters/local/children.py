"""`reconvene` commands as child processes of this one."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process

STOP_SECONDS = 5.0
"""From SIGTERM to SIGKILL."""


class Children:
    """The `reconvene` processes that this one has started."""

    def __init__(self) -> None:
        self.living: set[Process] = set()
        self.killed = False

    @asynccontextmanager
    async def spawn(self, arguments: Sequence[str], output: Path) -> AsyncIterator[Process]:
        """Run a `reconvene` command for as long as the block, or this process, lasts.

        The child stops when its standard input closes, which the kernel sees to even after a SIGKILL.
        """
        # -P keeps the files of the current folder from shadowing modules.
        command = [sys.executable, "-P", "-m", "reconvene", *arguments, "--lifeline"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
        with (
            anyio.CancelScope(shield=True),
            open(output, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file,
        ):
            process = await anyio.open_process(
                command, stdin=subprocess.PIPE, stdout=file, stderr=file, env=env, start_new_session=True
            )
        self.living.add(process)
        try:
            yield process
        finally:
            with anyio.CancelScope(shield=True):
                _send(process, signal.SIGKILL if self.killed else signal.SIGTERM)
                with anyio.move_on_after(STOP_SECONDS):
                    await process.wait()
                _send(process, signal.SIGKILL)
                await process.aclose()
            self.living.discard(process)

    def kill(self) -> None:
        """SIGKILL all at once, and whatever they started as soon as the block of `local_agents` ends."""
        self.killed = True
        for process in self.living:
            _send(process, signal.SIGKILL)


def _send(process: Process, number: signal.Signals) -> None:
    # Not `Process.send_signal`, which can reap the child behind asyncio's back.
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
