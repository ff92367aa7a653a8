"""The names under which the controller leaves things in the store that are not events."""

from reconvene.projections.state import TaskKey

LAST_SEEN = "last-seen"
"""A JSON object: when each node last spoke, in seconds since 1970."""


def output_note(key: TaskKey) -> str:
    """An `Output` message: the latest output of the task's open attempt."""
    return f"output/{key.stack}/{key.step}/{key.slot}"
