"""The shell that stands between the agent and a script or a service, and the files that it keeps.

In a run's folder:

    record     one fact a line; locked from before the wrapper is spawned until it has ended
    output.N   what was printed, from byte N on; only the last two are kept
    script     the text to run
    outputs    `$RECONVENE_OUTPUTS`

`began` is written before the command starts, by the process that becomes it, while that still shares the
lock. So an unlocked record without `began` proves that the command never started and never will.
A fact that a full disk refuses is held, with the lock, until there is room. What a short write left of it
is then closed with `?`.

Output goes through a pipe to a pump, which bounds it on disk with or without an agent, and drains it for as
long as any background child keeps it open. The pump waits at a gate, which opens when the agent sees the
first byte or dies. A silent script therefore costs no third program.
"""

import asyncio
import fcntl
import os
import select
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from shutil import which
from typing import NamedTuple

from reconvene.adapters.host.disk import descriptor, write_all
from reconvene.adapters.host.processes import Process, await_exit
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import KIB, MIB

SEGMENT_BYTES = 1 * MIB
"""A new output file is begun past this size, which one round of the pump overshoots by 4 MiB at most."""
RECORD_BYTES = 16 * KIB
FOLDER_FD = 7
"""Where a command finds its run's folder open, if it was asked for."""

# Arguments: the run's folder, the work folder, the agent's PATH, "sync" or "", then the command.
# Descriptors: 1 and 3 are the ends of the output pipe, 4 is the gate, 5 is the record, and 6 is a pipe
# that only the wrapper keeps, so that the agent sees it end.
# If the disk refuses output, it is dropped, so that the command is never blocked.
# Variables set on the way to the command have our prefix, since any other could be in its environment.
_WRAPPER = f"""
(
  trap '' HUP INT TERM
  exec <&3 >&2 3<&- 5>&- 6>&-
  cd "$1" || exec cat
  read -r _ <&4 && exit
  umask 077
  export PATH="$3" LC_ALL=C
  old= at=0
  while [ -e record ] && true >>output.$at; do
    if ! reads=$(dd bs=65536 count=64 2>&1 >>output.$at); then
      [ "$(dd bs=65536 count=1 | wc -c)" -gt 0 ] && continue
      exit
    fi
    reads=${{reads%% records in*}}
    [ $((${{reads##*[!0-9+]}})) -lt 64 ] && exit
    size=$(wc -c <output.$at)
    if [ "$size" -ge {SEGMENT_BYTES} ]; then
      rm -f "output.$old"
      old=$at at=$((at + size))
    fi
  done
  exec cat
) &
exec 3<&- 4<&-
RECONVENE_RUN=$1 RECONVENE_PATH=$3
note() {{
  until printf "$2%s\\n" "$1" >&5 2>/dev/null; do
    [ -e "$RECONVENE_RUN/record" ] || exit
    PATH=$RECONVENE_PATH sleep 1
    set -- "$1" '?\\n'
  done
}}
note "pump $!"
trap 'RECONVENE_CUT=1' HUP INT TERM
(
  exec 2>&1
  cd "$2" && shift 4 && read -r RECONVENE_STAT </proc/self/stat && note "began $RECONVENE_STAT" &&
    exec "$@" 5>&- 6>&-
)
code=$?
trap '' HUP INT TERM
exec >&2
[ "$code" != 0 ] && [ "$RECONVENE_CUT" = 1 ] && exit
[ -z "$4" ] || PATH="$3" sync || code=$?
note "exit $code"
"""
"""A command that fails after the wrapper itself was signalled was cut short by a shutdown: it has no exit."""

_RESET_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGPIPE,
    signal.SIGTERM,
    signal.SIGXFSZ,
)


class Record(NamedTuple):
    """What is known of a run. `mark` is in the environment of all that descend from it."""

    locked: bool = False
    boot: str = ""
    mark: str = ""
    pump: int = 0
    command: Process | None = None
    code: int | None = None

    def marks(self, process: Process) -> bool:
        return process.variable(b"RECONVENE_MARK") == self.mark.encode()


def read_record(folder: str) -> Record:
    try:
        with descriptor(f"{folder}/record", os.O_RDONLY) as fd:
            # The lock is tried first: if it is free, what is read afterwards is final.
            try:
                fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
                locked = False
            except BlockingIOError:
                locked = True
            lines = os.read(fd, RECORD_BYTES).split(b"\n")[:-1]
    except (FileNotFoundError, NotADirectoryError):
        return Record()
    facts = dict(line.partition(b" ")[::2] for line in lines if not line.endswith(b"?"))
    try:
        return Record(
            locked,
            facts[b"boot"].decode(),
            facts[b"mark"].decode(),
            int(facts.get(b"pump", 0)),
            Process.parse(facts[b"began"]) if b"began" in facts else None,
            int(facts[b"exit"]) if b"exit" in facts else None,
        )
    except (KeyError, ValueError, IndexError):  # torn by a power cut
        return Record(locked)


def read_output(folder: str, size: int) -> tuple[int, bytes]:
    """How many bytes were printed, and the last `size` of those that are kept."""
    while True:
        try:
            names = os.listdir(folder)
        except FileNotFoundError:
            return 0, b""
        total, tail = 0, b""
        with suppress(FileNotFoundError):  # the pump moved on: look again
            for start in sorted((int(n[7:]) for n in names if n.startswith("output.")), reverse=True):
                with Path(f"{folder}/output.{start}").open("rb") as file:
                    length = file.seek(0, os.SEEK_END)
                    total = max(total, start + length)
                    wanted = min(length, size - len(tail))
                    tail = os.pread(file.fileno(), wanted, length - wanted) + tail
            return total, tail


class Wrapper:
    """A wrapper that this process has spawned, and so must reap."""

    def __init__(self, pid: int, output: int, gate: int, life: int) -> None:
        self.pid = pid
        self.silent = False
        """Whether the output is known to have ended with nothing in it."""
        self._reaped = False
        self._pipes: tuple[int, int] | None = output, gate
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(output, self.release_pump)
        self._life: int | None = life
        self._ending = asyncio.Event()
        self._loop.add_reader(life, self._stop_watching)

    def _stop_watching(self) -> None:
        if self._life is not None:
            self._loop.remove_reader(self._life)
            os.close(self._life)
            self._life = None
            self._ending.set()

    async def wait(self) -> None:
        await self._ending.wait()
        await await_exit(self.is_alive)

    def detach(self) -> None:
        self.release_pump()
        self._stop_watching()
        self.is_alive()

    def is_alive(self) -> bool:
        if not self._reaped:
            try:
                self._reaped = os.waitpid(self.pid, os.WNOHANG)[0] != 0
            except ChildProcessError:
                self._reaped = True
        return not self._reaped

    def release_pump(self) -> None:
        """Set the pump going, or dismiss it if there will never be anything to pump."""
        if self._pipes is None:
            return
        (output, gate), self._pipes = self._pipes, None
        self._loop.remove_reader(output)
        poll = select.poll()
        poll.register(output, select.POLLIN)
        self.silent = poll.poll(0) == [(output, select.POLLHUP)]
        if self.silent:
            with suppress(BrokenPipeError):
                os.write(gate, b"\n")
        os.close(gate)
        os.close(output)


def spawn(
    folder: str,
    work: str,
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    boot: str,
    sync: bool,
    uid: int | None,
    pass_folder: bool,
) -> Wrapper:
    """Start `command` under a wrapper in a session of its own. `uid` may reopen its standard output."""
    mark = os.urandom(12).hex()
    path = (os.environ.get("PATH", "") + ":/usr/bin:/bin").lstrip(":")
    with ExitStack() as theirs, ExitStack() as ours:

        def held(fd: int, by: ExitStack) -> int:
            if fd <= FOLDER_FD:  # it could be overwritten in the child before it was copied
                theirs.callback(os.close, fd)
                fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FOLDER_FD + 1)
            by.callback(os.close, fd)
            return fd

        record = held(os.open(f"{folder}/record", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), theirs)
        fcntl.flock(record, fcntl.LOCK_EX)
        write_all(record, f"boot {boot}\nmark {mark}\n".encode())
        output, printing = map(held, os.pipe(), (ours, theirs))
        waiting, gate = map(held, os.pipe(), (theirs, ours))
        life, living = map(held, os.pipe(), (ours, theirs))
        if uid is not None:
            os.fchown(printing, uid, -1)
        descriptors = {1: printing, 3: output, 4: waiting, 5: record, 6: living}
        if pass_folder:
            descriptors[FOLDER_FD] = held(os.open(folder, os.O_PATH), theirs)
        pid = _spawn_in_new_session(
            ["/bin/sh", "-c", _WRAPPER, "reconvene", folder, work, path, "sync" * sync, *command],
            {**env, "RECONVENE_MARK": mark},
            descriptors,
            path,
        )
        ours.pop_all()
    return Wrapper(pid, output, gate, life)


def _spawn_in_new_session(
    command: list[str], env: Mapping[str, str], descriptors: Mapping[int, int], path: str
) -> int:
    """Not through `subprocess`, which passes ignored signals on."""
    start = partial(
        os.posix_spawn,
        file_actions=[
            *((os.POSIX_SPAWN_DUP2, fd, number) for number, fd in descriptors.items()),
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
        ],
        setsigmask=(),
        setsigdef=_RESET_SIGNALS,
    )
    with suppress(NotImplementedError):  # a Python that was built for an old C library needs one more program
        return start(command[0], command, env, setsid=True)
    if (setsid := which("setsid", path=path)) is None:
        raise ActionError("cannot start the command: setsid (util-linux or BusyBox) is not installed")
    return start(setsid, ["setsid", *command], env)
