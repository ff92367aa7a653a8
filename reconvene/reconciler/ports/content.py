"""The content that is kept beside the events."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from reconvene.domain.content import Blob, Opener


class Content(Protocol):
    """Blobs, by the hex of their SHA-256. Each is there whole or not at all. Any method may raise `StoreError`."""

    async def sizes(self, hashes: Collection[str] | None = None) -> dict[str, int]:
        """The size of each of these blobs that is held, or of all. The others are lacking."""

    async def read(self, sha256: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes, and fewer only at the blob's end.

        Raises `ContentError` if the blob, or that part of it, is missing. The bytes are not verified.
        """

    async def put(self, blobs: Mapping[Blob, Opener]) -> None:
        """Durably add these, in order, as streams. Raises `InputError` at one whose bytes have another hash."""

    def claim(self, hashes: Collection[str]) -> AbstractAsyncContextManager[object]:
        """Within the block, none of these that is held or put is dropped, by any process."""

    async def drop(
        self, hashes: Collection[str], needed: Callable[[], Awaitable[Collection[str]]]
    ) -> dict[str, int]:
        """Drop these, but for those that are claimed or `needed`, and return the sizes of what went.

        `needed` is called late enough to see all that was appended within a claim that has ended.
        """
