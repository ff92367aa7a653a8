"""What the controller and the agent need from outside. Real and simulated adapters keep the same contracts.

Monotonic time is the event loop's own, and so needs no port.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from reconvene.domain.events import Event
from reconvene.domain.quorum import Change, Cluster, Observation
from reconvene.domain.spec import File, Ready, Service, Value
from reconvene.domain.work import Signal


class Sources(Protocol):
    """Everything that differs from one run to the next."""

    def now(self) -> float:
        """Seconds since 1970. Only ever recorded, never used to decide."""

    def new_id(self) -> str:
        """Text that is never given out twice, and is safe in a file name or a command line."""

    def random(self) -> float:
        """A number from 0 up to 1."""


class Cipher(Protocol):
    """Authenticated encryption under a 32-byte key."""

    def seal(self, key: bytes, text: str) -> str: ...

    def unseal(self, key: bytes, sealed: str) -> str:
        """Raises `FormatError` if `sealed` was not made with `key`."""


class Store(Protocol):
    """The event log. Any method may raise `StoreError`; a later call may then succeed."""

    async def read(self, after: int, limit: int) -> Sequence[Event]:
        """Up to `limit` events from position `after + 1`, and fewer only at the end of the log.

        Raises `FormatError`, naming the position, at a gap or a damaged event.
        """

    async def append(self, events: Sequence[Event]) -> None:
        """Durably add all of `events`, which carry the next positions, or none.

        Raises `ConflictError` only if another writer's event holds the first position, or if the log is
        shorter than that position implies.
        """

    async def moved(self, past: int) -> None:
        """Return soon after the log has grown beyond `past`. Never raises `StoreError`: it keeps looking."""

    def turn(self) -> AbstractAsyncContextManager[object]:
        """Hold the writers' turn. The wait is bounded, and the block is entered even if it runs out."""

    def lead(self) -> AbstractAsyncContextManager[object]:
        """Wait, without limit, for the controller's lock, which dies with its process."""

    async def has_leader(self) -> bool: ...

    async def put_notes(self, notes: Mapping[str, bytes]) -> None:
        """Keep things that are not events, by name: a snapshot, live output. A crash may lose them."""

    async def get_note(self, name: str) -> bytes | None:
        """A note whole, or `None` if it is missing or damaged."""


class Connection(Protocol):
    """One stay at the broker. Both methods raise `LinkError` once it has broken."""

    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Send each (topic, payload) at most once."""

    async def receive(self) -> Sequence[tuple[str, bytes]]:
        """Wait for a message, and return all that have arrived."""


class Transport(Protocol):
    def connect(self, subscription: str) -> AbstractAsyncContextManager[Connection]:
        """Connect and subscribe, or raise `LinkError`. The filter's last level may be `+`."""


class Journal(Protocol):
    """An agent's durable records, by name. `load` and `write` raise `StoreError` when the disk refuses."""

    async def load(self) -> tuple[dict[str, bytes], str]:
        """Every record, and what was wrong if a damaged or empty journal had to be set aside.

        The damage is reported by every `load` until something is written. Raises `FormatError` for the
        journal of a newer release.
        """

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """Durably set or delete all of these records, or none."""

    async def set_aside(self, why: str) -> None:
        """Keep the journal under another name and begin an empty one, whose `load` reports `why`."""


class Context(Value, frozen=True):
    """The environment, secrets filled in, and the account for a script or a service."""

    env: dict[str, str]
    user: str | None = None
    sync: bool = False
    """Flush every disk before an exit status is recorded, so that a status implies its effects."""


class Exit(Value, frozen=True):
    """How a script ended: its code (128 + N after signal N) and what it wrote to `$RECONVENE_OUTPUTS`."""

    code: int
    outputs: bytes = b""
    """Cut off after `OUTPUTS_BYTES + 1`."""


class Scripts(Protocol):
    """Scripts that outlive the agent. `run` names one, and is safe as a file name."""

    async def start(self, run: str, script: str, context: Context) -> None:
        """Start it in the work folder, replacing any ended run of that name. Raises `ActionError`."""

    async def find(self, run: str) -> Literal["absent", "present"]:
        """Within one boot, `absent` proves that it never began and never will."""

    async def wait(self, run: str) -> Exit | None:
        """Its exit, or `None` if it is gone without one. Cancelling the wait leaves it running."""

    async def stop(self, run: str) -> None:
        """End it and all its descendants, by force after a few seconds."""

    async def tail(self, run: str, size: int) -> tuple[int, bytes]:
        """How many bytes it has printed, and the last `size` of them."""

    async def forget(self, run: str) -> None:
        """Delete what is kept about an ended run."""

    async def runs(self) -> Sequence[str]:
        """Every run that has not been forgotten."""


class Files(Protocol):
    """Relative paths start from the work folder. A stamp changes with content, mode or owner."""

    async def write(self, file: File, data: bytes | None, sync: bool) -> str:
        """Atomically put `data`, or else the verified download of `file.url`, at `file.path`.

        Returns the stamp. Raises `ActionError`.
        """

    async def stamp(self, path: str) -> str | None:
        """`None` if the file is missing."""


class Services(Protocol):
    """Long-running processes and systemd units, which outlive the agent but not a boot."""

    async def start(self, service: Service, context: Context) -> None:
        """Start it, after stopping whatever runs under its name. Raises `ActionError`."""

    async def stop(self, service: Service) -> None:
        """Does nothing if it is not running. Raises `ActionError`."""

    async def is_running(self, service: Service) -> bool: ...

    async def is_ready(self, ready: Ready, context: Context) -> bool:
        """Probe once, briefly."""

    async def tail(self, service: Service, size: int) -> bytes:
        """The end of what it printed."""


class Machine(Protocol):
    def boot_id(self) -> str: ...

    async def reboot(self) -> None:
        """Ask for a reboot. Raises `ActionError`."""

    async def flush(self) -> None:
        """Put everything written so far on disk."""


class Mailbox(Protocol):
    """Signals left for the agent by programs on its own machine."""

    async def collect(self) -> Sequence[Signal]:
        """Wait for signals not yet collected by this process. One stays, across restarts, until answered."""

    async def answer(self, signal: Signal, rejection: str | None) -> None: ...


class QuorumDriver(Protocol):
    """Reads and changes the membership of one kind of cluster, from a member's node."""

    async def observe(self, cluster: Cluster) -> Observation:
        """Read the real member list and each member's health, within seconds, whichever endpoints are dead.

        An unchanged cluster must give an equal observation.
        """

    async def apply(self, cluster: Cluster, change: Change) -> None:
        """Try the change once. After any exception the cluster is observed again, and the change retried."""


class Host(Value, frozen=True):
    """The machine that an agent works on. Whatever starts or writes raises `StoreError` while the disk is full."""

    scripts: Scripts
    files: Files
    services: Services
    machine: Machine
    mailbox: Mailbox
