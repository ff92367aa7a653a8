"""The files beside a SQLite log: its locks, and its notes, which thus never compete with an append."""

import asyncio
import fcntl
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import anyio

from reconvene.adapters.store.rows import note_checksum

BUSY_SECONDS = 5.0
"""How long SQLite waits for a lock of its own."""
_TURN_POLL_SECONDS = 0.001
_LEADER_POLL_SECONDS = 0.05
_PULSE_SECONDS = 2.0
SILENT_SECONDS = 10.0
"""A leader that has shown no life for this long is said not to answer."""


def beside(log: Path, ending: str) -> Path:
    return log.with_name(f"{log.name}-{ending}")


def uri(log: Path, options: str) -> str:
    return f"file:{quote(os.fsencode(log))}?{options}"


def share_owner(made: Path, log: Path) -> None:
    """A command run as root must not leave files that lock the log's owner out."""
    if os.geteuid() == 0:
        with suppress(OSError):
            owner = (log if log.exists() else log.parent).stat()
            os.chown(made, owner.st_uid, owner.st_gid, follow_symlinks=False)


class Lock:
    """An exclusive `flock`. It is polled, since a blocked call could be neither bounded nor cancelled."""

    def __init__(self, log: Path, name: str) -> None:
        self._log = log
        self._path = beside(log, name)
        self._descriptor: int | None = None

    async def acquire(self, deadline: float, pause: float) -> bool:
        while not self._try():
            if anyio.current_time() >= deadline:
                return False
            await anyio.sleep(pause)
        return True

    @contextmanager
    def held(self, seconds: float) -> Iterator[None]:
        """For a thread: this blocks, and raises `TimeoutError` after `seconds`."""
        deadline = time.monotonic() + seconds
        while not self._try():
            if time.monotonic() >= deadline:
                raise TimeoutError("it is locked by another writer, which may be frozen")
            time.sleep(_TURN_POLL_SECONDS)
        try:
            yield
        finally:
            self.release()

    def resize(self, size: int) -> None:
        """Set the file's length and its time, which needs no room on the disk."""
        if self._descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self._descriptor, size)
                os.utime(self._descriptor)

    def _try(self) -> bool:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            share_owner(self._path, self._log)
        with suppress(BlockingIOError):
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def close(self) -> None:
        self.release()  # closing alone would leave it with a child that has forked but not yet exec'd
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class Turn:
    """Whoever is next holds `queue`, so a writer that has just had its turn cannot take another first."""

    def __init__(self, log: Path) -> None:
        self._queue = Lock(log, "queue")
        self._turn = Lock(log, "turn")

    async def take(self, seconds: float) -> bool:
        deadline = anyio.current_time() + seconds
        try:
            is_next = await self._queue.acquire(deadline, _TURN_POLL_SECONDS)
            return is_next and await self._turn.acquire(deadline, _TURN_POLL_SECONDS)
        finally:
            self._queue.release()

    def end(self) -> None:
        self._turn.release()

    def close(self) -> None:
        self._queue.close()
        self._turn.close()


@asynccontextmanager
async def leading(log: Path) -> AsyncIterator[None]:
    """The leader keeps touching its lock. A length of 1 tells it from an older release, which does not."""
    lock = Lock(log, "leader")

    async def pulse() -> None:
        while True:
            lock.resize(1)
            await asyncio.sleep(_PULSE_SECONDS)

    with closing(lock):
        await lock.acquire(float("inf"), _LEADER_POLL_SECONDS)
        pulsing = asyncio.create_task(pulse())
        try:
            yield
        finally:
            pulsing.cancel()
            lock.resize(0)


def leader_silence(log: Path) -> float | None:
    if not has_leader(log):
        return None
    lock = beside(log, "leader").stat()
    silence = time.time() - lock.st_mtime
    return silence if lock.st_size and silence >= SILENT_SECONDS else None


def has_leader(log: Path) -> bool:
    """A controller that starts during this look finds the lock taken, and has it at its next poll."""
    try:
        with beside(log, "leader").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class Notes:
    """One file to a note, never synced. Every call blocks."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._folder = beside(log, "notes")

    def put(self, notes: Mapping[str, bytes]) -> None:
        with suppress(FileExistsError):
            self._folder.mkdir(0o700)
            share_owner(self._folder, self._log)
        for name, data in notes.items():
            descriptor, draft = tempfile.mkstemp(".new", dir=self._folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(note_checksum(data))
                    file.write(data)
                share_owner(Path(draft), self._log)
                os.replace(draft, self._file(name))
            except OSError:
                Path(draft).unlink(missing_ok=True)
                raise

    def get(self, name: str) -> bytes | None:
        try:
            with self._file(name).open("rb", buffering=0) as file:
                checksum, data = file.read(4), file.readall()
        except OSError:
            return None
        return data if checksum == note_checksum(data) else None

    def sweep(self) -> None:
        """Delete the drafts of writers that were killed."""
        with suppress(OSError):
            for draft in self._folder.glob("*.new"):
                draft.unlink()

    def _file(self, name: str) -> Path:
        return self._folder / sha256(name.encode()).hexdigest()[:32]
