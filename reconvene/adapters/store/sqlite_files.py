"""The files beside a SQLite log: its locks, and its notes, which thus never compete with an append."""

import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

import anyio

from reconvene.adapters.store.rows import note_checksum

BUSY_SECONDS = 5.0
"""How long SQLite waits for a lock of its own."""
_TURN_POLL_SECONDS = 0.001
_LEADER_POLL_SECONDS = 0.05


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
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            share_owner(self._path, self._log)
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            if anyio.current_time() >= deadline:
                return False
            await anyio.sleep(pause)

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
    lock = Lock(log, "leader")
    try:
        await lock.acquire(float("inf"), _LEADER_POLL_SECONDS)
        yield
    finally:
        lock.close()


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
