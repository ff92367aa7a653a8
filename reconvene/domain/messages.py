"""What the controller and the agents say to each other. Any message may be lost, repeated or late.

A field that its reader sends back, or waits or counts by, has its range in its type.
"""

from typing import Annotated, Literal

from msgspec import Meta

from reconvene.domain.facts import Facts
from reconvene.domain.features import FIRST_FEATURES
from reconvene.domain.limits import (
    DEFAULT_PACKET_BYTES,
    NAME_BYTES,
    PARCEL_SPANS,
    REST_SECONDS,
    SMALLEST_PACKET_BYTES,
)
from reconvene.domain.spec import Call, Value
from reconvene.domain.work import Guard, Halt, Kept, Made, Result, Signal, Work

Id = Annotated[str, Meta(max_length=NAME_BYTES)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Heartbeat = Annotated[float, Meta(ge=0, le=REST_SECONDS)]

HEARTBEAT_SECONDS = 2.0
"""In a small fleet. The controller asks a large one for fewer."""

LONGEST_ROUND_TRIP_SECONDS = 10.0

EXEC_STEP = "exec:"
"""Begins the `step` of an ad-hoc command, which no stack's step can."""


class Message(Value, tag_field="type", tag=str.lower, frozen=True):
    pass


# In either direction


class Part(Message, frozen=True):
    """One of `count` pieces of a signed payload that is too large for a packet."""

    id: Id
    index: int
    count: int
    data: bytes


class Difference(Value, frozen=True):
    """The list beside it is version `id`: its items, over those of version `base` that are not `gone`."""

    id: Id
    base: Id = ""
    gone: tuple[str, ...] = ()


# From the controller


class Challenge(Message, frozen=True):
    """Asks for a report that echoes `nonce`, which proves that the report is not a recording."""

    nonce: str
    heartbeat: Heartbeat = HEARTBEAT_SECONDS
    pulls: bool = False
    """This controller answers `Pull`."""
    max_message: int = 0
    """Its largest packet; or 0 from a controller that neither joins parts nor lets a node rest."""
    services_held: Id = ""

    def __post_init__(self) -> None:
        if self.max_message and self.max_message < SMALLEST_PACKET_BYTES:
            raise ValueError(f"`max_message` must be 0, or at least {SMALLEST_PACKET_BYTES}")


class Refusal(Message, frozen=True):
    """Says why a session gets no assignment."""

    session: str
    why: Literal["ahead", "conflict", "outdated_journal"]


class Order(Value, frozen=True):
    """One open attempt. `work` is packed; `secrets` are sealed with the node's key."""

    attempt: Id
    stack: str
    step: str
    work: Work
    fingerprint: str = ""
    halt: Halt = "go"
    signals: tuple[Signal, ...] = ()
    secrets: dict[str, str] = {}
    guards: tuple[Guard, ...] = ()
    holds: tuple[str, ...] = ()
    stops: tuple[str, ...] | None = None
    """The services to stop first, in place of those of the step that the work does not start."""
    lapses_in: float | None = None
    """Seconds within which it must start, from the sending of the report that the assignment has `heard`."""
    reloads: tuple[str, ...] = ()
    """The services to reload and not restart, if they are still up."""
    was: tuple[str, ...] = ()
    """The step's earlier names, but for those that are in use again."""
    previous: Made | None = None

    @property
    def is_exec(self) -> bool:
        return not self.stack


class Keep(Value, frozen=True):
    """A finished task to watch for drift. On `probation` it is watched closely, and nothing is forgiven."""

    stack: str
    step: str
    attempt: Id
    check: str | None = None
    every: Annotated[float, Meta(gt=0)] = 60.0
    probation: bool = False
    call: Call | None = None
    """In place of `check`."""
    previous: Made | None = None


class Assignment(Message, frozen=True):
    """Everything that the controller wants of one session, as of log position `position`."""

    session: str
    position: Count
    mark: Id
    """Opaque. Echoed with `position`, it shows which history the node has followed."""
    confirm: bool
    """It has news, and is resent until a report shows its position."""
    heard: int
    """The `sequence` of the latest report that is wholly in the log."""
    heartbeat: Heartbeat
    orders: tuple[Order, ...] = ()
    keep: tuple[Keep, ...] = ()
    rejected: dict[str, str] = {}
    """Why relayed signals were refused, by their ids."""
    replaces: str = ""
    """A node that holds this mark is to take `position` as its own, though it may be lower."""
    keep_difference: Difference | None = None
    services_held: Id = ""
    """The version of the node's `services` that a report may build on."""


class Chunk(Message, frozen=True):
    """Part of the UTF-8 of a large value, `size` bytes in all."""

    ref: str
    offset: int
    size: int
    data: bytes


class Piece(Message, frozen=True):
    """Answers a `Pull` with bytes of a parcel, which has `size` in all. `data` travels raw, after the JSON."""

    serial: int
    parcel: int
    offset: int = 0
    size: int = 0
    edition: str = ""
    """Differs if the same spans were wrapped into other bytes."""
    refusal: Literal["", "undescribed", "unordered", "missing"] = ""
    data: bytes = b""


class Tail(Message, frozen=True):
    """Asks what the services of one task have printed."""

    id: Id
    stack: str
    step: str


# From an agent


class Progress(Value, frozen=True):
    """An attempt that is running, or that has a `result` which is not yet acknowledged."""

    attempt: Id
    stack: str
    step: str
    note: str = ""
    result: Result | None = None


class Drift(Value, frozen=True):
    """What `attempt` did no longer holds, after holding for `lasted` seconds."""

    stack: str
    step: str
    attempt: Id
    detail: str
    lasted: float = 0.0


class ServiceHealth(Value, frozen=True):
    """One service that the node keeps running. `exits` counts those since `attempt` started it."""

    name: Id
    attempt: Id
    up: bool = True
    exits: int = 0
    cause: str = ""
    output: str = ""


class Report(Message, frozen=True):
    """Everything that a node has to say. With nothing to say, it is a heartbeat."""

    session: Id
    sequence: int
    incarnation: Id
    nonce: str = ""
    position: int = 0
    mark: Id = ""
    version: Id = ""
    heartbeat: Heartbeat = HEARTBEAT_SECONDS
    """The longest that it means to stay silent."""
    attempts: tuple[Progress, ...] = ()
    drift: tuple[Drift, ...] = ()
    signals: tuple[Signal, ...] = ()
    trouble: str = ""
    damaged: str = ""
    kept: tuple[Kept, ...] | None = None
    """Sent only after a refusal for being ahead."""
    wants_answer: bool = False
    goodbye: bool = False
    features: Annotated[tuple[Id, ...], Meta(max_length=256)] = FIRST_FEATURES
    services: tuple[ServiceHealth, ...] | None = None
    """All of them; or `None` from a node that does not say."""
    facts: Facts | None = None
    """Only after a challenge or a change, until that is acknowledged."""
    max_message: Annotated[int, Meta(ge=SMALLEST_PACKET_BYTES)] = DEFAULT_PACKET_BYTES
    keep_held: Id = ""
    """The version of `keep` that an assignment may build on."""
    services_difference: Difference | None = None
    rest: Annotated[float, Meta(ge=0, le=REST_SECONDS)] = 0
    """A quiet node's seconds between reports while it has no attempts. With it, no `features` means the same."""
    round_trip: Annotated[float, Meta(ge=0, le=LONGEST_ROUND_TRIP_SECONDS)] = 0


class Fetch(Message, frozen=True):
    """Asks for the chunk of a large value that starts at byte `offset`."""

    ref: str
    offset: int = 0


class Span(Value, frozen=True, array_like=True):
    """Up to `length` bytes of a blob or a large text. `base` is a blob that the node has, and thinks alike."""

    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    offset: Count
    length: Count
    base: Annotated[str, Meta(pattern="^([0-9a-f]{64})?$")] = ""


class Arrival(Value, frozen=True, array_like=True):
    """How many bytes have arrived, of those that an attempt waits for."""

    attempt: Id
    done: Count
    total: Count


class Pull(Message, frozen=True):
    """Asks for bytes of a parcel. The first for each `parcel` describes it by its `spans`."""

    serial: Count
    parcel: Count
    offset: Count = 0
    length: Count = 0
    spans: Annotated[tuple[Span, ...], Meta(max_length=PARCEL_SPANS)] = ()
    progress: Arrival | None = None


class Output(Message, frozen=True):
    """The latest output of a running attempt. `end` counts the characters written so far."""

    attempt: Id
    end: int
    text: str


class Tailed(Message, frozen=True):
    """Answers a `Tail` with the last of what each service has printed, by its name."""

    id: Id
    services: dict[Id, str] = {}


Down = Part | Challenge | Refusal | Assignment | Chunk | Piece | Tail
Up = Part | Report | Fetch | Pull | Output | Tailed
