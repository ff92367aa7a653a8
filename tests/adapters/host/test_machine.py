import os
import shutil
import threading
import uuid

import anyio
import pytest

from reconvene.adapters.host.machine import LinuxMachine
from reconvene.domain.errors import ActionError
from tests.support.waiting import until_async


def test_the_boot_id_is_the_kernels():
    with open("/proc/sys/kernel/random/boot_id") as file:
        assert uuid.UUID(LinuxMachine().boot_id()) == uuid.UUID(file.read().strip())


async def test_reboot_runs_the_systems_program_and_reports_its_refusal(stand_in, monkeypatch):
    program = stand_in("reboot", "echo not today; exit 1")
    monkeypatch.setenv("PATH", str(program.parent))  # the real one is out of reach
    assert shutil.which("reboot") == str(program)
    with pytest.raises(ActionError, match="`reboot` exited with 1: not today"):
        await LinuxMachine().reboot()


async def test_callers_share_a_flush_but_never_one_that_began_before_they_asked(monkeypatch):
    flushes, release = [], threading.Event()
    monkeypatch.setattr(os, "sync", lambda: (flushes.append(1), release.wait(60)))
    machine = LinuxMachine()
    async with anyio.create_task_group() as group:
        group.start_soon(machine.flush)
        await until_async(lambda: flushes)
        for _ in range(5):
            group.start_soon(machine.flush)
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert len(flushes) == 2
