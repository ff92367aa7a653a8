"""The machine as a whole: its boot, its disks, and the programs that administer it."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from shutil import which
from subprocess import DEVNULL, STDOUT

import anyio

from reconvene.adapters.host.disk import as_action_error
from reconvene.adapters.host.facts import read_facts
from reconvene.domain.errors import ActionError
from reconvene.domain.facts import Facts


@cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def administer(command: Sequence[str]) -> str:
    """Run a program of the system's and return what it printed. Raises `ActionError` if it fails."""
    with as_action_error(f"run {command[0]}"):
        done = await anyio.run_process(command, stdin=DEVNULL, stderr=STDOUT, check=False)
    printed = done.stdout.decode(errors="replace").strip()
    if done.returncode:
        raise ActionError(f"`{' '.join(command)}` exited with {done.returncode}: {printed}")
    return printed


class LinuxMachine:
    def __init__(self) -> None:
        self._flushing = anyio.Lock()
        self._begun = 0
        self._finished = 0

    def boot_id(self) -> str:
        return boot_id()

    def facts(self) -> Facts:
        return read_facts()

    async def reboot(self) -> None:
        await administer(["reboot"] if which("reboot") else ["systemctl", "reboot"])

    async def flush(self) -> None:
        # A flush that is already under way may have passed this caller's writes by.
        needed = self._begun + 1
        async with self._flushing:
            if self._finished < needed:
                self._begun += 1
                await anyio.to_thread.run_sync(os.sync, abandon_on_cancel=True)
                self._finished = self._begun
