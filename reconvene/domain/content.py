"""Content: bytes that are kept beside the events, and named by their SHA-256."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from hashlib import sha256
from typing import IO

from msgspec import Struct

from reconvene.domain.errors import InputError

Opener = Callable[[], AbstractContextManager[IO[bytes]]]
"""Opens a blob's bytes from their start, as often as it is called. It may block, and may raise `OSError`."""


class Blob(Struct, frozen=True, dict=True):
    sha256: str
    size: int

    @cached_property
    def sources(self) -> dict["Blob", Opener]:
        """Where `load` found its bytes, and those that it lists. It is neither stored nor compared."""
        return {}

    @classmethod
    def of(cls, data: bytes) -> "Blob":
        return cls(sha256(data).hexdigest(), len(data))


class Attached:
    """Where the bytes of a stack's blobs are on this machine, in the order in which they are best read."""

    def __init__(self) -> None:
        self.openers: dict[Blob, Opener] = {}

    def __eq__(self, other: object) -> bool:
        """Where its bytes are is no part of what a stack says."""
        return other is None or isinstance(other, Attached)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return f"Attached({len(self.openers)} blobs)"


def blobs_of(action: Struct) -> tuple[Blob, ...]:
    """The blobs that an action names itself. A tree's manifest names more."""
    values = (getattr(action, name) for name in action.__struct_fields__)
    return tuple(value for value in values if isinstance(value, Blob))


def pieces(blob: Blob, opener: Opener, size: int) -> Iterator[bytes]:
    """The blob's bytes, `size` at a time. Ends in an `InputError` if what was read is not that blob."""
    seen, length = sha256(), 0
    try:
        with opener() as stream:
            while length <= blob.size and (piece := stream.read(size)):
                seen.update(piece)
                length += len(piece)
                yield piece
            name = getattr(stream, "name", None) or f"the source of {blob.sha256}"
    except OSError as error:
        raise InputError(f"cannot read {error.filename or 'a source'} again: {error.strerror}") from error
    if Blob(seen.hexdigest(), length) != blob:
        raise InputError(f"{name} has changed since the stack was read; apply again")
