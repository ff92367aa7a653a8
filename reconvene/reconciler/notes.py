"""The names under which things that are not events are left in the store."""

from msgspec import Struct, json

from reconvene.projections.state import TaskKey

LAST_SEEN = "last-seen"
"""A JSON object: when each node last spoke, in seconds since 1970."""

ARRIVALS = "arrivals"
"""A JSON list: an `Arrival` for each attempt whose content is on its way."""

LOSS = "loss"
"""A `Loss`, from the last process that found the log replaced."""

OUTLINE, SUMMARY = "outline", "summary"
"""What spares a command the state of a large fleet: see `shortcuts`."""

QUESTIONS = "questions"
"""A JSON list: the latest of each `Question` that commands have asked."""


class Question(Struct, frozen=True):
    """Asks for what one task's services have printed. `step` is the name by which the node knows it."""

    id: str
    stack: str
    step: str
    node: str


class Loss(Struct, frozen=True):
    """At `time`, the log was found to have lost the event at `position`."""

    time: float
    position: int


def output_note(key: TaskKey) -> str:
    """An `Output` message: the latest output of the task's open attempt."""
    return f"output/{key.stack}/{key.step}/{key.slot}"


def exec_note(slot: int, node: str) -> str:
    """An `Output` message: the latest output of the ad-hoc command that has this slot."""
    return f"exec/{slot}/{node}"


def service_note(stack: str, step: str, node: str) -> str:
    """A `Tailed` message: the latest answer to a `Question`."""
    return f"services/{stack}/{step}/{node}"


def questions_in(note: bytes | None) -> list[Question]:
    return json.decode(note, type=list[Question]) if note else []


def last_seen_in(note: bytes | None) -> dict[str, float]:
    return json.decode(note, type=dict[str, float]) if note else {}


def last_active(note: bytes | None) -> float:
    """When a controller last heard from any node, by the `LAST_SEEN` note; or 0."""
    return max(last_seen_in(note).values(), default=0)
