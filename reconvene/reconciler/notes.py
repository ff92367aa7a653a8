"""The names under which things that are not events are left in the store."""

from msgspec import Struct

from reconvene.projections.state import TaskKey

LAST_SEEN = "last-seen"
"""A JSON object: when each node last spoke, in seconds since 1970."""

LOSS = "loss"
"""A `Loss`, from the last process that found the log replaced."""


class Loss(Struct, frozen=True):
    """At `time`, the log was found to have lost the event at `position`."""

    time: float
    position: int


def output_note(key: TaskKey) -> str:
    """An `Output` message: the latest output of the task's open attempt."""
    return f"output/{key.stack}/{key.step}/{key.slot}"
