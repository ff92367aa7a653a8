"""Opens an agent's folder, and ends what runs from it."""

import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import anyio

from reconvene.adapters.host import probes
from reconvene.adapters.host.blobs import LocalBlobs
from reconvene.adapters.host.disk import descriptor
from reconvene.adapters.host.files import LocalFiles
from reconvene.adapters.host.layout import Layout
from reconvene.adapters.host.machine import LinuxMachine
from reconvene.adapters.host.mailbox import LocalMailbox
from reconvene.adapters.host.processes import POLL_SECONDS
from reconvene.adapters.host.runs import Runs
from reconvene.adapters.host.services import LocalServices
from reconvene.adapters.host.trees import LocalTrees
from reconvene.domain.errors import InputError
from reconvene.reconciler.ports import Host

PREDECESSOR_SECONDS = 3.0
"""How long an agent that is still dying may keep its folder from the next."""


def _all_runs(layout: Layout) -> tuple[Runs, Runs, Runs]:
    return (
        Runs(layout, layout.scripts),
        Runs(layout, layout.services),
        Runs(layout, layout.probes),
    )


async def _lock(fd: int, layout: Layout) -> None:
    with anyio.move_on_after(PREDECESSOR_SECONDS):
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await anyio.sleep(POLL_SECONDS)
    raise InputError(f"another agent is running in {layout.root}; each agent needs a folder of its own")


@asynccontextmanager
async def open_host(dir: str | os.PathLike[str]) -> AsyncIterator[Host]:
    """This machine, for the one agent whose folder is `dir`. Scripts and services go on after the block."""
    layout = Layout(dir)
    with ExitStack() as stack:
        try:
            layout.create()
            await _lock(stack.enter_context(descriptor(layout.root, os.O_RDONLY)), layout)
            mailbox = stack.enter_context(closing(LocalMailbox(layout.signals)))
        except OSError as error:
            raise InputError(f"cannot use {layout.root} as an agent's folder: {error.strerror}") from error
        scripts, commands, probing = _all_runs(layout)
        for runs in (scripts, commands, probing):
            stack.callback(runs.detach)
        for run in await probing.runs():
            await probes.discard(run, probing)
        blobs = LocalBlobs(layout.content)
        yield Host(
            scripts,
            LocalFiles(layout.work, blobs),
            LocalServices(layout, commands, probing),
            LinuxMachine(),
            mailbox,
            blobs,
            LocalTrees(layout.work, blobs),
        )


async def stop_everything(dir: str | os.PathLike[str], *, kill: bool = False) -> None:
    """End every script and command service of the agent's folder `dir`; with `kill`, by SIGKILL at once.

    Stop the agent first, or it will start them again. A script ended in this way has no exit status.
    """
    scripts, commands, probing = _all_runs(layout := Layout(dir))
    services = LocalServices(layout, commands, probing)
    async with anyio.create_task_group() as group:
        for runs in (scripts, commands, probing):
            for run in await runs.runs():
                if kill:
                    group.start_soon(runs.end, run, 0)
                else:
                    group.start_soon(services.shut_down if runs is commands else runs.stop, run)
