"""What an agent remembers, and its one way of making that durable.

The JSON of these records is the journal's format: fields may be added, never changed.
"""

import logging
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Literal, TypeVar

import anyio
import msgspec
from msgspec.structs import replace

from reconvene.domain.errors import StoreError
from reconvene.domain.messages import Order
from reconvene.domain.spec import Service, Value
from reconvene.domain.work import Kept, Result, Signal
from reconvene.reconciler.pacing import back_off
from reconvene.reconciler.ports import Journal, Sources

T = TypeVar("T")
log = logging.getLogger("reconvene")


class Identity(Value, frozen=True):
    incarnation: str
    key: bytes
    """Seals the secrets in this journal, so that they outlast a new token and never lie in it as text."""
    damaged: str = ""
    position: int = 0
    mark: str = ""


class Cursor(Value, frozen=True):
    """How far an attempt has got. All actions before `index` have finished."""

    index: int = 0
    phase: Literal["pending", "started", "launched"] = "pending"
    """`launched` is for a service that was started or reloaded, and is yet to be ready."""
    boot: str = ""
    remaining: float | None = None
    resumes: int = 0
    outputs: dict[str, str] = {}
    output: str = ""
    end: int = 0
    signals: tuple[Signal, ...] = ()
    position: int = 0
    result: Result | None = None
    deadline: float | None = None
    """When `remaining` runs out, on the monotonic clock of `boot`."""
    killed: str = ""
    """What the attempt had to kill, in words."""


class Installed(Value, frozen=True):
    """A task's last attempt, with the stamps of the files that it wrote."""

    kept: Kept
    secrets: dict[str, str] = {}
    files: dict[str, str] = {}


class Supervised(Value, frozen=True):
    """A service that is to be kept running."""

    service: Service
    task: str
    env: dict[str, str]
    user: str | None = None
    secrets: dict[str, str] = {}
    position: int = 0
    boot: str = ""
    released: bool = False
    """It is yet to be stopped, and is never to be started again."""
    exits: int = 0
    """How often it has exited by itself since `attempt` started it. A boot is no exit."""
    down: bool = False
    """Its last exit has been counted, and it has not run since."""
    cause: str = ""
    """How it last ended or failed to start, with its last words, masked."""
    output: str = ""
    """The end of what it printed before its last exit, masked."""
    masked: tuple[str, ...] = ()
    """The secrets that this node has had while it ran, oldest first. Its output may hold any of them."""

    @property
    def attempt(self) -> str:
        return self.env.get("RECONVENE_ATTEMPT", "")


class Table(dict[str, T]):
    """Records of one kind. `put` and `drop` take effect here at once, and on disk at the next `flush`."""

    def __init__(
        self, kind: str, loaded: dict[str, bytes], type: type[T], staged: dict[str, bytes | None]
    ) -> None:
        self._prefix, self._staged = f"{kind}/", staged
        for name, data in sorted(loaded.items()):
            if name.startswith(self._prefix):
                self[name.removeprefix(self._prefix)] = msgspec.json.decode(data, type=type)

    def put(self, name: str, record: T) -> None:
        self[name] = record
        self._staged[self._prefix + name] = msgspec.json.encode(record)

    def drop(self, name: str) -> None:
        if self.pop(name, None) is not None:
            self._staged[self._prefix + name] = None


class Records:
    identity: Identity
    orders: Table[Order]
    cursors: Table[Cursor]
    tasks: Table[Installed]
    services: Table[Supervised]
    around_secrets: Table[dict[str, str]]
    """Those that each step's `enter` or `leave` last had here. They are kept only to be masked."""

    def __init__(self, journal: Journal, sources: Sources, troubled: Callable[[], None]) -> None:
        self._journal, self._sources, self._troubled = journal, sources, troubled
        self._staged: dict[str, bytes | None] = {}
        self._lock = anyio.Lock(fast_acquire=True)
        self._troubles: dict[object, str] = {}

    @property
    def trouble(self) -> str:
        return next(iter(self._troubles.values()), "")

    async def load(self) -> None:
        loaded, damaged = await self.retry_on_disk_error(self._journal.load)
        try:
            self.orders = Table("order", loaded, Order, self._staged)
            self.cursors = Table("cursor", loaded, Cursor, self._staged)
            self.tasks = Table("task", loaded, Installed, self._staged)
            self.services = Table("service", loaded, Supervised, self._staged)
            self.around_secrets = Table("around", loaded, dict[str, str], self._staged)
            if loaded:
                self.identity = msgspec.json.decode(loaded.get("identity", b""), type=Identity)
                return
        except msgspec.DecodeError as error:
            await self.set_aside(f"a record cannot be read: {error}")
            await self.load()
            return
        if damaged:
            log.error("the journal was set aside (%s); this node is deployed afresh", damaged)
        key = sha256("".join(self._sources.new_id() for _ in range(4)).encode()).digest()
        self.identity = Identity(self._sources.new_id(), key, damaged)
        self.follow(0, "")
        await self.flush()

    async def set_aside(self, why: str) -> None:
        await self.retry_on_disk_error(lambda: self._journal.set_aside(why))

    def follow(self, position: int, mark: str) -> None:
        """Every later write carries this position, so the journal never holds work from beyond its own."""
        self.identity = replace(self.identity, position=position, mark=mark)
        self._staged["identity"] = msgspec.json.encode(self.identity)

    async def flush(self) -> None:
        """Return once all that is staged is durable, however long the disk refuses."""
        async with self._lock:
            if self._staged:
                await self.retry_on_disk_error(self._write)

    async def _write(self) -> None:
        changes = dict(self._staged)
        await self._journal.write(changes)
        for name, data in changes.items():
            if self._staged[name] is data:
                del self._staged[name]

    async def retry_on_disk_error(self, job: Callable[[], Awaitable[T]]) -> T:
        """Do `job` when the disk allows it, and until then let the controller know why not."""
        tries = 0
        try:
            while True:
                try:
                    return await job()
                except StoreError as error:
                    if self._troubles.get(job) != str(error):
                        log.error("%s; nothing is run until that is mended", error)
                        self._troubles[job] = str(error)
                        self._troubled()
                await anyio.sleep(back_off(tries, 0.1, 2.0, self._sources.random()))
                tries += 1
        finally:
            if self._troubles.pop(job, None):
                self._troubled()
