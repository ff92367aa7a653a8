"""A checkpoint names one event of one history, as the store does: by its position and its time.

Users keep checkpoints, so this is a stored format.
"""

from reconvene.domain.errors import InputError
from reconvene.domain.events import Event


def checkpoint_of(event: Event) -> str:
    return f"{event.position}@{event.time!r}"


def place_of(checkpoint: str) -> tuple[int, float]:
    position, _, time = str(checkpoint).partition("@")
    try:
        if int(position) > 0:
            return int(position), float(time)
    except ValueError:
        pass
    raise InputError(f"{checkpoint!r:.80} is not a checkpoint; give one that `subscribe` yielded, or None")
