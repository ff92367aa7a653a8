"""The kernel's process table: who is alive, who descends from whom, and ending them."""

import os
import signal
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import anyio

POLL_SECONDS = 0.02
KILL_WAIT_SECONDS = 5.0
"""A process that outlasts SIGKILL for this long is stuck in the kernel, or belongs to another account."""


class Process(NamedTuple):
    """A line of /proc/PID/stat. Within one boot, `identity` is never that of another process."""

    pid: int
    name: bytes
    state: bytes
    parent: int
    session: int
    threads: int
    started: int

    @classmethod
    def parse(cls, line: bytes) -> "Process":
        head, _, rest = line.rpartition(b") ")
        pid, _, name = head.partition(b" (")
        fields = rest.split()
        return cls(int(pid), name, fields[0], *(int(fields[index]) for index in (1, 3, 17, 19)))

    @property
    def identity(self) -> tuple[int, int]:
        return self.pid, self.started

    def is_alive(self) -> bool:
        now = look_up(self.pid)
        return now is not None and now.identity == self.identity

    def variable(self, name: bytes) -> bytes | None:
        entries = (entry.partition(b"=") for entry in _read(self.pid, "environ").split(b"\0"))
        return next((value for key, _, value in entries if key == name), None)

    def is_in_control_group(self, name: bytes) -> bool:
        return any(name in line.split(b"/") for line in _read(self.pid, "cgroup").splitlines())


class Ending(NamedTuple):
    gone: bool = True
    killed: tuple[Process, ...] = ()
    """Those that were still there when their time was up."""


def exit_in_words(code: int | None) -> str:
    if code is None:
        return "exited with no status, as when its whole process group is killed"
    with suppress(ValueError):
        return f"exited with code {code} ({signal.Signals(code - 128).name})"
    return f"exited with code {code}"


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def look_up(pid: int) -> Process | None:
    """The living process with this id. A zombie counts only while some of its threads go on."""
    if not (line := _read(pid, "stat")):
        return None
    process = Process.parse(line)
    return None if process.state in b"ZX" and process.threads <= 1 else process


def table() -> list[Process]:
    """Every living process but this one, which a script may have started."""
    pids = {int(name) for name in os.listdir("/proc") if name.isdigit()} - {os.getpid()}
    return [process for pid in sorted(pids) if (process := look_up(pid))]


def with_descendants(roots: Iterable[Process], everyone: Iterable[Process]) -> list[Process]:
    children = defaultdict(list)
    for process in everyone:
        children[process.parent].append(process)
    family = list(roots)
    for process in family:
        family += children.pop(process.pid, ())
    return list(dict.fromkeys(family))


def send(pid: int, *signals: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        for each in signals:
            os.kill(pid, each)


async def await_exit(is_alive: Callable[[], bool]) -> None:
    """Wait until `is_alive` turns false, looking often at first."""
    pause = POLL_SECONDS / 20
    while is_alive():
        await anyio.sleep(pause)
        pause = min(1.5 * pause, 10 * POLL_SECONDS)


async def end(select: Callable[[list[Process]], Iterable[Process]], grace: float) -> Ending:
    """End the processes that `select` picks, and their descendants.

    SIGTERM is sent once, so the programs that a clean-up handler runs get the rest of `grace` seconds.
    """
    known: set[tuple[int, int]] = set()
    killed: dict[int, Process] = {}
    deadline = anyio.current_time() + grace
    pause = POLL_SECONDS / 4
    while True:
        everyone = table()
        family = with_descendants(
            [*select(everyone), *(p for p in everyone if p.identity in known)], everyone
        )
        overdue = anyio.current_time() - deadline
        if not family or overdue > KILL_WAIT_SECONDS:
            return Ending(not family, tuple(killed.values()))
        for process in family:
            if overdue >= 0:
                send(process.pid, signal.SIGKILL)
                killed[process.pid] = process
            elif not known:
                send(process.pid, signal.SIGTERM, signal.SIGCONT)
        known.update(process.identity for process in family)
        await anyio.sleep(pause)
        pause = min(2 * pause, 10 * POLL_SECONDS)
