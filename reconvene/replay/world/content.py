"""The content beside the events, in memory."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager

from reconvene.domain.content import Blob, Opener, pieces
from reconvene.domain.errors import ContentError
from reconvene.domain.limits import MIB
from reconvene.replay.world.process import Process

Write = Callable[[Process, str, Callable[[], object]], Awaitable[None]]


class Blobs:
    """What all the stores of one fleet share."""

    def __init__(self) -> None:
        self.held: dict[str, bytes] = {}
        self.claims: dict[object, Collection[str]] = {}
        self.doomed: dict[object, set[str]] = {}


class SimContent:
    """One process's `Content`."""

    def __init__(self, blobs: Blobs, write: Write, process: Process) -> None:
        self._blobs, self._write, self._process = blobs, write, process

    async def sizes(self, hashes: Collection[str] | None = None) -> dict[str, int]:
        await self._process.pause()
        held = self._blobs.held
        return {each: len(held[each]) for each in (held if hashes is None else hashes) if each in held}

    async def read(self, sha256: str, offset: int, length: int) -> bytes:
        await self._process.pause()
        if sha256 not in self._blobs.held:
            raise ContentError.missing(sha256)
        return self._blobs.held[sha256][offset : offset + length]

    async def put(self, blobs: Mapping[Blob, Opener]) -> None:
        if read := {blob.sha256: b"".join(pieces(blob, opener, MIB)) for blob, opener in blobs.items()}:
            await self._write(self._process, "an upload", lambda: self._blobs.held.update(read))

    @asynccontextmanager
    async def claim(self, hashes: Collection[str]) -> AsyncIterator[None]:
        self._blobs.claims[claim := object()] = hashes
        for doomed in self._blobs.doomed.values():
            doomed.difference_update(hashes)
        try:
            yield
        finally:
            del self._blobs.claims[claim]

    async def drop(
        self, hashes: Collection[str], needed: Callable[[], Awaitable[Collection[str]]]
    ) -> dict[str, int]:
        held, dropped = self._blobs.held, {}
        doomed = self._blobs.doomed[turn := object()] = set(hashes).difference(*self._blobs.claims.values())

        def land() -> None:
            dropped.update({each: len(held.pop(each)) for each in sorted(doomed) if each in held})

        try:
            doomed.difference_update(await needed())
            await self._write(self._process, "dropping content", land)
        finally:
            del self._blobs.doomed[turn]
        return dropped
