"""What a user asks for: a stack, its steps and their actions. Durations are seconds."""

from typing import Any, Literal

from msgspec import Struct, field

from reconvene.domain.content import Attached, Blob
from reconvene.domain.errors import InputError, Where

Amount = int | str
"""A count of nodes, or a share of them such as `"10%"`."""


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """An immutable record. Defaults are left out of its JSON, so adding a field changes no fingerprint."""


class Run(Value, tag="run", tag_field="action", frozen=True):
    """Runs shell text with `sh -e`, or with its own `#!` line. The text is never templated."""

    script: str


class File(Value, tag="file", tag_field="action", frozen=True):
    """Writes a file atomically from one of `content` (a template), `base64` or `blob` (verbatim) or `url`."""

    path: str
    content: str | None = None
    base64: str | None = None
    url: str | None = None
    sha256: str | None = None
    mode: int | None = None
    owner: str | None = None
    validate: str | None = None
    """A script that must accept the new content, at `$RECONVENE_FILE`, before it is put in place."""
    syntax: Literal["ansible"] | None = None
    """How `content` is read. The three fields below go with `ansible`."""
    template_name: str | None = None
    """What errors call `content`."""
    includes: dict[str, str] = {}
    """The templates that it includes, imports or extends, by the names that it uses."""
    vars: dict[str, Any] = {}
    """Variables of this file alone, which win over all others."""
    blob: Blob | None = None
    """Stored content, which a stack file's `source` gives."""
    base64_sha256: str | None = None
    """Goes with `blob`: the hash of its base64, by which fingerprints and older agents know it."""

    def __hash__(self) -> int:
        return hash((self.path, self.content, self.base64, self.url, self.blob))


class Tree(Value, tag="tree", tag_field="action", frozen=True):
    """Builds a release beside `path`, then switches the link `path` to it. `keep` earlier releases stay.

    It comes from `source`, a folder or an archive on this machine, or from the archive at `url`.
    """

    path: str
    source: str | None = None
    url: str | None = None
    sha256: str | None = None
    keep: int = 3
    manifest: Blob | None = None
    """The list of its entries, which takes the place of `source` once that has been read."""

    @property
    def digest(self) -> str:
        """The hash that names its content."""
        return self.manifest.sha256 if self.manifest else (self.sha256 or "").lower()


class Ready(Value, kw_only=True, frozen=True):
    """How to tell that a service has started: one of `tcp`, `http` or `run`, which must hold for `stable`.

    With `stable` alone, the service only has to keep running for that long.
    """

    tcp: str | None = None
    http: str | None = None
    run: str | None = None
    timeout: float = 60.0
    stable: float = 0.0


STOP_SIGNALS = ("TERM", "INT", "QUIT", "HUP", "USR1", "USR2", "WINCH", "ABRT", "ALRM", "PWR", "KILL")
RELOAD_SIGNALS = tuple(name for name in STOP_SIGNALS if name != "KILL")


def signal_name(written: str) -> str:
    """In capitals, without `SIG`."""
    return written.upper().removeprefix("SIG")


class Stop(Value, frozen=True):
    """How to stop a command: `signal` goes to its main process, which has `timeout` to exit."""

    signal: str = "TERM"
    timeout: float = 10.0


class Reload(Value, kw_only=True, frozen=True):
    """How a running service takes up a change: by a `signal` to its main process, or by the script `run`."""

    signal: str | None = None
    run: str | None = None


class Service(Value, tag="service", tag_field="action", frozen=True):
    """Starts or restarts a process or a systemd unit, and keeps it running.

    A `command` is a list of arguments, or shell text, which like any script is never templated.
    """

    name: str
    command: tuple[str, ...] | str | None = None
    unit: str | None = None
    ready: Ready | None = None
    stop: Stop | None = None
    reload: Reload | bool = False
    """`True` is a unit's own way to reload."""


class WaitForSignal(Value, tag="wait", tag_field="action", frozen=True):
    """Waits for a signal that names this attempt."""


class Reboot(Value, tag="reboot", tag_field="action", frozen=True):
    """Reboots the node, and succeeds once its boot id has changed."""


class Call(Value, tag="call", tag_field="action", frozen=True):
    """Awaits a function registered on the agent. `arguments` is `with` in a stack file."""

    handler: str
    arguments: dict[str, Any] = {}


Action = Run | File | Tree | Service | WaitForSignal | Reboot | Call


class Window(Value, kw_only=True, frozen=True):
    """When attempts may start: for `duration` from each time that `cron` names. It is `for` in a stack file."""

    cron: str
    duration: float = field(name="for")
    timezone: str = "UTC"


class Rollout(Value, kw_only=True, frozen=True):
    """How fast a step moves through its nodes. What is `None` comes from the stack's `rollout`."""

    batch: Amount | None = None
    tolerate: Amount | None = None
    offline: Literal["wait", "defer"] | None = None
    canary: Amount | tuple[str, ...] | None = None
    soak: float | None = None
    by: str | None = None
    window: Window | None = None


class Around(Value, kw_only=True, frozen=True):
    """Scripts to run before and after each attempt of a step: on every node of `group`, or on the node itself."""

    enter: str | None = None
    leave: str | None = None
    group: str | None = None
    env: dict[str, str] = {}


class Step(Value, kw_only=True, frozen=True):
    """Actions to run, in order, on each node of some groups."""

    group: tuple[str, ...] | str
    do: tuple[Action, ...]
    after: tuple[str, ...] = ()
    watch: tuple[str, ...] = ()
    once: bool = False
    when: str | None = None
    key: str | None = None
    env: dict[str, str] = {}
    user: str | None = None
    outputs: tuple[str, ...] = ()
    timeout: float = 3600.0
    retries: int = 0
    repeatable: bool = True
    sync: bool = True
    check: str | Call | None = None
    check_every: float = 60.0
    undo: str | Call | None = None
    owns: tuple[str, ...] = ()
    touches: tuple[str, ...] = ()
    approve: Literal["before", "after_canary"] | None = None
    rollout: Rollout = Rollout()
    was: tuple[str, ...] = ()
    around: Around | None = None
    secret_outputs: tuple[str, ...] = ()
    replace_on: str | None = None

    @property
    def all_outputs(self) -> tuple[str, ...]:
        return (
            tuple(dict.fromkeys((*self.outputs, *self.secret_outputs)))
            if self.secret_outputs
            else self.outputs
        )

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.group,) if isinstance(self.group, str) else tuple(self.group)


class Tls(Value, kw_only=True, frozen=True):
    """Paths, on the node, of the files that a quorum driver connects with."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None


class Quorum(Value, kw_only=True, frozen=True):
    """Makes a group a cluster whose majority must survive every change."""

    driver: str
    step: str
    client_url: str
    peer_url: str
    tls: Tls | None = None
    adopt: bool = False


class Group(Value, kw_only=True, frozen=True):
    """Declares a group, which may be empty, and its settings."""

    settle: float = 1.0
    ready_after: str | None = None
    lost_after: float | None = None
    max_disrupted: Amount | None = None
    quorum: Quorum | None = None
    min_available: Amount | None = None


class Node(Value, kw_only=True, frozen=True):
    """A machine. `locked` applies only when it is first added."""

    groups: tuple[str, ...] = ()
    vars: dict[str, Any] = {}
    locked: bool = False


class Source(Struct, frozen=True):
    """A file that steps were written in and, for a recipe, where it was used: the nearest use first."""

    file: str
    uses: tuple[str, ...] = ()

    def using(self, step: str, line: int) -> "Source":
        return Source(self.file, (f"step {step} at {self.file}:{line}", *self.uses))

    def blame(self, error: InputError, line: int | None) -> None:
        error.file, error.line = self.file, line
        if self.uses:
            error.cause += f" (used by {', in '.join(self.uses)})"


class Origin:
    """Where a stack's parts stand in its file, so that an error found later can name the line."""

    def __init__(self, file: str, lines: dict[Where, int]) -> None:
        self.file = file
        self.lines = lines
        self.sources: dict[Where, Source] = {}
        """For the steps that loops and recipes made, and the keys that those took from elsewhere."""
        self.empty_inventory = False
        """It names an inventory that has no hosts, which is more likely a mishap than an empty fleet."""
        self.added: dict[str, Origin] = {}
        """The variables that the stack file does not declare, each with the vars file that brought it."""
        self.attached: dict[str, str] = {}
        """The path of each template and script, by its text."""
        self.silenced: set[tuple[str, int]] = set()
        """The files and lines that ask for no warnings."""

    def locate(self, error: InputError) -> None:
        """Give `error` the file, and the line of the nearest known part around `error.where`."""
        if error.file is None and error.where:
            around = [error.where[:length] for length in range(len(error.where), 0, -1)]
            source = next(
                (self.sources[where] for where in around if where in self.sources), Source(self.file)
            )
            source.blame(error, next((self.lines[where] for where in around if where in self.lines), None))

    def __eq__(self, other: object) -> bool:
        """Where a stack was read from is no part of what it says."""
        return other is None or isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"Origin({self.file!r})"


class Stack(Value, frozen=True):
    """A named set of steps, with the nodes and groups that it brings to the fleet."""

    name: str
    steps: dict[str, Step] = {}
    nodes: dict[str, Node] = {}
    groups: dict[str, Group] = {}
    vars: dict[str, Any] = {}
    rollout: Rollout = Rollout()
    on_failure: Literal["halt", "rollback"] = "halt"
    origin: Origin | None = None
    attached: Attached | None = None


def count_of(amount: Amount, total: int) -> int:
    """How many of `total` nodes an amount means. A share is rounded down."""
    return amount if isinstance(amount, int) else int(float(amount.removesuffix("%")) * total / 100 + 1e-9)
