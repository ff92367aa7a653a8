"""Commands that outlive the agent, each with a folder of its own. Scripts and services are both runs."""

import os
import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from shutil import rmtree, which
from typing import Literal

import anyio

from reconvene.adapters.host import accounts, processes
from reconvene.adapters.host.disk import as_action_error, descriptor, write_all
from reconvene.adapters.host.layout import Layout
from reconvene.adapters.host.machine import boot_id
from reconvene.adapters.host.processes import KILL_WAIT_SECONDS, POLL_SECONDS, Ending, Process
from reconvene.adapters.host.wrapper import FOLDER_FD, Record, Wrapper, read_output, read_record, spawn
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import OUTPUTS_BYTES
from reconvene.reconciler.ports import Context, Exit

SCRIPT_GRACE_SECONDS = 2.0
"""From SIGTERM to SIGKILL."""
BEGIN_SECONDS = 1.0
"""A stop waits this long for a wrapper to start its command, before it takes the wrapper for frozen."""
DRAIN_SECONDS = 0.2
DRAIN_ROUNDS = 15
"""The pump gets this many times `DRAIN_SECONDS` to catch up with a background child that never pauses."""


def interpreter(script: str) -> list[str]:
    """Reads `#!` as the kernel would, so that the folder may be on a `noexec` mount."""
    words = script.partition("\n")[0][2:].strip().split(maxsplit=1) if script.startswith("#!") else []
    return words or ["/bin/sh", "-e"]


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _create(path: str, data: bytes, uid: int | None) -> None:
    with descriptor(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700 if data else 0o600) as fd:
        write_all(fd, data)
        if uid is not None:
            os.fchown(fd, uid, -1)


def _members(record: Record, everyone: list[Process]) -> list[Process]:
    if (command := record.command) is None:
        return [p for p in everyone if record.marks(p)]
    session = [p for p in everyone if p.session == command.session]
    marked = [
        p
        for p in everyone
        if p.identity == command.identity
        or ((p.started >= command.started or p in session) and record.marks(p))
    ]
    # Once a session has emptied, its id may be a stranger's; one known member vouches for it.
    return marked + session if any(p in session for p in marked) else marked


class Runs:
    """The `Scripts` port, over the runs kept in `folder`."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self._layout = layout
        self._folder = folder
        self._env = accounts.own_environment()
        self._wrappers: dict[str, Wrapper] = {}

    def _at(self, run: str) -> str:
        return f"{self._folder}/{run}"

    async def start(self, run: str, script: str | Sequence[str], context: Context) -> None:
        """Start shell text, or a program with its arguments."""
        with as_action_error("start the command"):
            if run in self._wrappers or os.access(self._at(run), os.F_OK):
                if self.is_running(run):
                    raise ActionError("cannot start the command: its last run has not ended")
                self._discard(run)
            try:
                self._wrappers[run] = self._launch(self._at(run), script, context)
            except BaseException:
                self._discard(run)
                raise

    def _launch(self, folder: str, script: str | Sequence[str], context: Context) -> Wrapper:
        account = accounts.find_account(context.user) if context.user else None
        env = dict(self._env)
        if account:
            env.update(accounts.usual_environment(account))
        env.update(context.env, RECONVENE_AGENT_DIR=str(self._layout.root))
        if not (os.path.isdir(self._folder) and os.path.isdir(self._layout.work)):
            self._layout.create()
        os.mkdir(folder, 0o700)
        uid, prefix, seen_as = None, [], folder
        if account and account.pw_uid != os.geteuid():
            uid, prefix = account.pw_uid, accounts.become(account)
            self._layout.admit(account)
            accounts.let_through(Path(folder))
            if not accounts.can_reach(Path(folder), account):  # what lies above is not ours to open up
                seen_as = f"/proc/self/fd/{FOLDER_FD}"
        if isinstance(script, str):
            _create(f"{folder}/script", script.encode(), uid)
            command = [*interpreter(script), f"{seen_as}/script"]
        else:
            command = list(script)
            self._check_program(command, env)
        _create(f"{folder}/outputs", b"", uid)
        env["RECONVENE_OUTPUTS"] = f"{seen_as}/outputs"
        return spawn(
            folder,
            str(self._layout.work),
            prefix + command,
            env,
            boot=boot_id(),
            sync=context.sync,
            uid=uid,
            pass_folder=seen_as != folder,
        )

    def _check_program(self, command: Sequence[str], env: dict[str, str]) -> None:
        program = command[0] if command else ""
        work = self._layout.work
        path = os.pathsep.join(str(work / each) for each in os.get_exec_path(env))
        name = work / program if "/" in program else program
        if not (found := which(name, path=path)):
            why = "there is no such executable program"
            if which(name, os.F_OK, path):
                why = "it is not executable; check its mode, and that its disk is not mounted noexec"
            raise ActionError(f"cannot start {program!r}: {why}")
        with suppress(OSError), open(found, "rb", opener=_without_waiting) as file:
            named = re.match(rb"#![ \t]*(/[^ \t\n\0]*)[ \t\n]", file.read(256) or b"")
            if named and not os.path.exists(named[1]):
                raise ActionError(
                    f"cannot start {program!r}: its #! line names {os.fsdecode(named[1])!r}, which is missing"
                )

    async def find(self, run: str) -> Literal["absent", "present"]:
        record = read_record(self._at(run))
        return "present" if record.locked or record.command else "absent"

    def is_running(self, run: str) -> bool:
        if (wrapper := self._wrappers.get(run)) and wrapper.is_alive():
            return True
        record = read_record(self._at(run))
        return record.code is None and (record.locked or self._survivor(record) is not None)

    @staticmethod
    def _survivor(record: Record) -> Process | None:
        """The command, if it lives. That says nothing of its wrapper."""
        command = record.command
        return command if command and record.boot == boot_id() and command.is_alive() else None

    async def _begun(self, run: str) -> Record:
        """The record, once it names the command's process or never will."""
        while (record := read_record(self._at(run))).locked and record.command is None:
            await anyio.sleep(POLL_SECONDS)
        return record

    def code(self, run: str) -> int | None:
        return read_record(self._at(run)).code

    async def await_end(self, run: str) -> None:
        if wrapper := self._wrappers.get(run):
            await wrapper.wait()
        await processes.await_exit(lambda: self.is_running(run))

    async def wait(self, run: str) -> Exit | None:
        folder = self._at(run)
        if wrapper := self._wrappers.get(run):
            await wrapper.wait()
        record = await self._begun(run)
        if record.code is None and record.locked and record.command:
            await processes.await_exit(lambda: read_record(folder).locked)
            record = read_record(folder)
        if record.code is None and (survivor := self._survivor(record)):
            await processes.await_exit(survivor.is_alive)
        if wrapper:
            wrapper.release_pump()
        if not (wrapper and wrapper.silent):
            await self._drained(record)
        return None if record.code is None else Exit(record.code, self._outputs(folder))

    @staticmethod
    async def _drained(record: Record) -> None:
        """Wait until all that the command printed is in its files."""
        pump = processes.look_up(record.pump) if record.boot == boot_id() else None
        if not (pump and record.command and pump.session == record.command.session):
            return
        for _ in range(DRAIN_ROUNDS):
            with anyio.move_on_after(DRAIN_SECONDS):
                await processes.await_exit(pump.is_alive)
                return
            # A background child holds the pipe open. `dd` sleeps interruptibly only when that is empty.
            if any((p.parent, p.name, p.state) == (pump.pid, b"dd", b"S") for p in processes.table()):
                return

    @staticmethod
    def _outputs(folder: str) -> bytes:
        try:
            with descriptor(f"{folder}/outputs", os.O_RDONLY | os.O_NONBLOCK) as fd:
                return os.read(fd, OUTPUTS_BYTES + 1)
        except OSError:  # the script removed or replaced it
            return b""

    def members(self, run: str, everyone: list[Process]) -> list[Process]:
        return processes.with_descendants(_members(read_record(self._at(run)), everyone), everyone)

    async def send(self, run: str, which: signal.Signals) -> None:
        """Signal the command alone."""
        if (command := self._survivor(await self._begun(run))) is None:
            raise ActionError("it is not running")
        with as_action_error(f"send it {which.name}"):
            os.kill(command.pid, which)

    async def stop(self, run: str) -> None:
        await self.end(run, SCRIPT_GRACE_SECONDS)

    async def end(self, run: str, grace: float, first: signal.Signals | None = None) -> Ending:
        """Stop the run, which then has no exit unless it had one already.

        All of it gets SIGTERM, or else the command alone gets `first`, and the rest SIGTERM once that has
        exited. Whatever is left after `grace` seconds is killed.
        """
        with anyio.move_on_after(BEGIN_SECONDS):
            await self._begun(run)
        record = read_record(self._at(run))
        if record.boot != boot_id() or not (record.command or record.locked):
            return Ending()
        family: set[tuple[int, int]] = set()
        if (command := record.command) is None:
            grace = 0
        else:
            leader = processes.look_up(command.session) if record.locked else None
            if leader and record.marks(leader):
                processes.send(leader.pid, signal.SIGKILL)
            if first and command.is_alive():
                # Noted now, since a child that has left the session is known only by its parent.
                family = {p.identity for p in self.members(run, processes.table())}
                processes.send(command.pid, first, signal.SIGCONT)
                with anyio.move_on_after(grace) as waiting:
                    await processes.await_exit(command.is_alive)
                left = max(waiting.deadline - anyio.current_time(), SCRIPT_GRACE_SECONDS)
                grace = 0 if command.is_alive() else left
        ending = await processes.end(
            lambda everyone: _members(record, everyone) + [p for p in everyone if p.identity in family], grace
        )
        if ending.gone and (wrapper := self._wrappers.get(run)):
            with anyio.move_on_after(KILL_WAIT_SECONDS):
                await wrapper.wait()
        # The wrapper, the pump and the pump's programs are not the run's own.
        killed = [p for p in ending.killed if command and p.pid != command.session]
        return Ending(ending.gone, tuple(p for p in killed if record.pump not in (p.pid, p.parent)))

    async def tail(self, run: str, size: int) -> tuple[int, bytes]:
        wrapper = self._wrappers.get(run)
        return (0, b"") if wrapper and wrapper.silent else read_output(self._at(run), size)

    async def forget(self, run: str) -> None:
        with suppress(OSError):  # what a refusing disk keeps is still listed by `runs`
            self._discard(run)

    def _discard(self, run: str) -> None:
        if wrapper := self._wrappers.pop(run, None):
            wrapper.detach()
        # The record goes first: a crash then leaves no exit without its outputs, and the pump adds no file.
        folder = self._at(run)
        with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
            os.unlink(f"{folder}/record")
        try:
            os.unlink(f"{folder}/outputs")
            os.unlink(f"{folder}/script")
            os.rmdir(folder)
        except OSError:  # it holds more or less than a silent script leaves
            rmtree(folder, ignore_errors=True)

    async def runs(self) -> Sequence[str]:
        try:
            return sorted(os.listdir(self._folder))
        except FileNotFoundError:
            return []

    def detach(self) -> None:
        """Leave every run to itself, as the agent's death would."""
        while self._wrappers:
            _, wrapper = self._wrappers.popitem()
            wrapper.detach()
