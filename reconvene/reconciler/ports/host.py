"""The machine that an agent works on."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, Protocol

from reconvene.domain.content import Blob
from reconvene.domain.facts import Facts
from reconvene.domain.spec import File, Service, Tree, Value
from reconvene.domain.work import Signal
from reconvene.reconciler.ports.blobs import Blobs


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


Vet = Callable[[str], Awaitable[None]]
"""Is given the full path of a file with the new content, and raises to refuse it."""


class Files(Protocol):
    """Relative paths start from the work folder. A stamp changes with content, mode or owner."""

    async def write(self, file: File, data: bytes | None, sync: bool, vet: Vet | None = None) -> str:
        """Put `data`, or else `file.blob` or the verified download of `file.url`, at `file.path`.

        It is atomic, if a rename can be. Returns the stamp. Raises `ActionError`.
        """

    async def stamp(self, path: str) -> str | None:
        """`None` if the file is missing."""


TREE_STAMP = "tree "
"""Begins the stamp of a tree, and of no file."""


class Trees(Protocol):
    """Links that each name one whole release. All that these write is on disk when they return.

    `manifests` and `stamp` only look. The others raise `ActionError`, as when `path` is a real file or folder.
    """

    async def find(self, tree: Tree) -> str | None:
        """The name of a kept release that still has exactly this tree's entries."""

    async def manifests(self, tree: Tree) -> Sequence[Blob]:
        """Of the kept releases at its `path` that came from a `source`, the one in use first."""

    async def build(self, tree: Tree) -> str:
        """Make a new release, from the node's content or from the verified download, and return its name."""

    async def switch(self, tree: Tree, release: str) -> str:
        """Point the link at the release, in one move. Returns the stamp."""

    async def clear(self, tree: Tree) -> None:
        """Remove what is half built, and all releases but the one in use and the `keep` before it."""

    async def stamp(self, path: str) -> str | None:
        """It changes with the link. `None` if that, or what it names, is missing."""


class ServiceState(Value, frozen=True):
    """`changing` is a unit that systemd is starting or stopping. `stopped` is no fault of the service's."""

    phase: Literal["running", "changing", "exited", "stopped", "unknown"]
    words: str = ""
    """Unless it is running: the rest of a sentence that begins with its name."""
    restarts: int = 0
    """How often systemd has started it again by itself."""
    total: int = 0
    tail: bytes = b""
    """Once it has exited: the last of the `total` bytes that it printed."""
    no_status: bool = False
    """What would have recorded its exit status died with it."""
    attempt: str = ""
    """While it is alive: the `RECONVENE_ATTEMPT` with which it was started, if that is known."""

    @property
    def is_alive(self) -> bool:
        return self.phase in ("running", "changing")


class NotReady(Value, frozen=True):
    """`words` end a sentence that begins "the probe". `tail` is the last of the `total` bytes that it was told."""

    words: str
    total: int = 0
    tail: bytes = b""


class Services(Protocol):
    """Long-running processes and systemd units, which outlive the agent but not a boot.

    `start` and `stop` return a sentence if something had to be killed, and otherwise nothing.
    """

    async def start(self, service: Service, context: Context, *, afresh: bool = False) -> str:
        """Start it, after stopping whatever runs under its name. Raises `ActionError`.

        With `afresh`, what was printed under that name is dropped.
        """

    async def stop(self, service: Service) -> str:
        """Does nothing if it is not running. Raises `ActionError`."""

    async def reload(self, service: Service, context: Context) -> None:
        """Send its main process the signal of its `reload`, or else reload its unit. Raises `ActionError`."""

    async def state(self, service: Service) -> ServiceState: ...

    async def watch(self, service: Service) -> None:
        """Return when it may have ended."""

    async def probe(self, service: Service, context: Context) -> NotReady | None:
        """Ask once, briefly, whether it is ready. Raises `ActionError`."""

    async def tail(self, service: Service, size: int) -> bytes:
        """The end of what it printed, in this run and earlier ones."""


class Machine(Protocol):
    def boot_id(self) -> str: ...

    def facts(self) -> Facts: ...

    async def reboot(self) -> None:
        """Ask for a reboot. Raises `ActionError`."""

    async def flush(self) -> None:
        """Put everything written so far on disk."""


class Mailbox(Protocol):
    """Signals left for the agent by programs on its own machine."""

    async def collect(self) -> Sequence[Signal]:
        """Wait for signals not yet collected by this process. One stays, across restarts, until answered."""

    async def answer(self, signal: Signal, rejection: str | None) -> None: ...


class Host(Value, frozen=True):
    """The machine that an agent works on. Whatever starts or writes raises `StoreError` while the disk is full."""

    scripts: Scripts
    files: Files
    services: Services
    machine: Machine
    mailbox: Mailbox
    content: Blobs
    trees: Trees
