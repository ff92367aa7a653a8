"""The content that a node holds."""

from collections.abc import Collection, Sequence
from typing import BinaryIO, NamedTuple, Protocol


class Part(NamedTuple):
    """Bytes of a blob, from `offset` on. `last` ends the blob."""

    sha256: str
    offset: int
    data: bytes
    last: bool


class Blobs(Protocol):
    """Blobs by their SHA-256: whole ones, which are verified and durable, and the beginnings of others.

    Whatever writes raises `StoreError` while the disk is full, and may then be repeated.
    """

    async def lacking(self, hashes: Collection[str]) -> dict[str, int]:
        """Those that are not whole, each with how many of its bytes have arrived."""

    async def add(self, parts: Sequence[Part]) -> None:
        """Cut each blob off at its part's offset, and append. One that ends with another hash is dropped."""

    async def read(self, sha256: str, offset: int = 0, size: int = -1) -> bytes:
        """Part or all of a whole blob. Raises `ActionError`."""

    def open(self, sha256: str) -> BinaryIO:
        """A whole blob as a stream, for other adapters. It blocks. Raises `OSError`."""

    async def drop(self, hashes: Collection[str]) -> None: ...

    async def room(self) -> int:
        """How many more bytes the disk takes."""

    async def keep(self, owner: str, hashes: Sequence[str]) -> None:
        """Replace the list of what this owner needs, durably. An empty one forgets the owner."""

    async def kept(self, owner: str) -> Sequence[str]: ...

    async def owners(self) -> Sequence[str]: ...

    async def sweep(self) -> None:
        """Drop what its last owner has given up, and what has lain for a day with no owner."""
