"""A simulated machine: what it holds, and what of that outlives an agent, a reboot and a power cut."""

from asyncio import TimerHandle
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256
from math import inf

from reconvene.domain.facts import Facts
from reconvene.domain.spec import File, Service
from reconvene.domain.work import Signal
from reconvene.reconciler.ports import Context, Exit
from reconvene.replay.world.blobs import BlobFolder
from reconvene.replay.world.process import Bell, Fate, Process
from reconvene.replay.world.store import JournalFile

START_SECONDS = 0.001
"""Even the quickest restart leaves a gap."""


class Disk:
    """Contents by name. A write is seen at once, and survives a power cut only once it is flushed."""

    def __init__(self) -> None:
        self.seen: dict[str, str] = {}
        self.durable: dict[str, str] = {}

    def write(self, name: str, content: str, sync: bool) -> None:
        self.seen[name] = content
        if sync:
            self.durable[name] = content

    def flush(self) -> None:
        self.durable = dict(self.seen)

    def lose_power(self) -> None:
        self.seen = dict(self.durable)


@dataclass
class Script:
    """One run of a script. It is running while it has a `timer` or hangs."""

    name: str
    text: str
    context: Context
    running: bool = True
    exit: Exit | None = None
    timer: TimerHandle | None = None
    ended: Bell = field(default_factory=Bell)

    def end(self, exit: Exit | None) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self.running, self.exit = False, exit
        self.ended.ring()


@dataclass
class Daemon:
    """One run of a service."""

    context: Context
    since: float
    until: float = inf
    """When it will exit by itself."""
    ready: float = 0.0
    """From when it serves."""
    loaded: dict[str, str] | None = None
    """What the disk held when it was last started or reloaded, if that is known."""


class Box:
    """One installation of a node. Re-imaging the node makes a new `Box`."""

    def __init__(self, name: str, fate: Fate) -> None:
        self.name = name
        self.fate = fate
        address = "10.{}.{}.{}".format(*sha256(name.encode()).digest())
        self.facts = Facts(name, "x86_64", "debian", "12", (address,), 2, 4096)
        self.powered = True
        self.boots = 0
        self.was_cut = False
        """Its power has been cut, and is not back."""
        self.due_back: set[str] = set()
        """The services that a cut took down, and that have neither come back nor been given up."""
        self.disk = Disk()
        self.content = BlobFolder()
        self.journal = JournalFile()
        self.scripts: dict[str, Script] = {}
        self.daemons: dict[str, Daemon] = {}
        self.unrecorded: set[str] = set()
        """The services whose last run ended with no exit status."""
        self.lifetime: Callable[[Service, Context], float] = lambda service, context: inf
        """How many seconds a service runs, after each start, before it exits by itself."""
        self.warm_up: Callable[[Service, Context], float] = lambda service, context: 0.0
        """How many seconds a service with a probe needs, after each start, before that passes."""
        self.start_up = START_SECONDS
        """How many seconds any service needs after each start."""
        self.shutdown: Callable[[Service], float] = lambda service: 0.0
        """How many seconds a service needs in order to stop."""
        self.mail: dict[str, Signal] = {}
        self.answers: dict[str, str | None] = {}
        self.mail_came = Bell()
        self.agent: Process | None = None

    def kill_agent(self) -> None:
        if self.agent is not None:
            self.agent.kill()
            self.agent = None

    def serving(self, now: float) -> set[str]:
        return {name for name, daemon in self.daemons.items() if daemon.ready <= now}

    def load(self, name: str) -> None:
        """The service reads its files, if it is running."""
        if daemon := self.daemons.get(name):
            daemon.loaded = dict(self.disk.seen)

    def end_service(self, name: str) -> None:
        self.daemons.pop(name, None)
        self.due_back.discard(name)
        self.fate.on_change(self.name)

    def kill_services(self) -> None:
        """With whatever would have recorded their exits, as when the agent's whole session is killed."""
        self.unrecorded.update(self.daemons)
        for name in list(self.daemons):
            self.end_service(name)

    def put_file(self, file: File, data: bytes | None, sync: bool) -> str:
        """Returns its stamp."""
        stamp = sha256(repr((data, file.sha256, file.mode, file.owner)).encode()).hexdigest()[:16]
        self.disk.write(f"file:{file.path}", stamp, sync)
        self.disk.write(f"text:{file.path}", (data or b"").decode(errors="replace"), sync)
        self.fate.on_change(self.name)
        return stamp

    def lose_power(self) -> None:
        """Records of scripts are never synced, so each may be kept, lose its exit status, or vanish."""
        self.kill_agent()
        self.powered = False
        self.boots += 1
        self.disk.lose_power()
        self.journal.lose_power()
        self.content.lose_power(self.fate.random)
        self.daemons.clear()
        for script in list(self.scripts.values()):
            luck = self.fate.random.randrange(3)
            script.end(script.exit if luck == 0 else None)
            if luck == 2:
                del self.scripts[script.name]
        self.fate.on_change(self.name)

    def post(self, signal: Signal) -> None:
        self.mail[signal.id] = signal
        self.mail_came.ring()
