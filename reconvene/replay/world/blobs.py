"""The content on a simulated machine."""

import hashlib
from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from random import Random
from typing import BinaryIO

from reconvene.domain.errors import ActionError
from reconvene.reconciler.ports.blobs import Part
from reconvene.replay.world.process import Process


@dataclass
class BlobFolder:
    whole: MutableMapping[str, bytes] = field(default_factory=dict)
    partial: dict[str, bytearray] = field(default_factory=dict)
    owners: dict[str, tuple[str, ...]] = field(default_factory=dict)
    room: int = 2**40

    def lose_power(self, random: Random) -> None:
        """What is not whole was never synced, so it may lose its end, or have that turn to zeros."""
        for data in self.partial.values():
            at = random.randint(0, len(data))
            data[at:] = bytes(len(data) - at if random.random() < 0.25 else 0)


class SimBlobs:
    def __init__(self, folder: BlobFolder, process: Process) -> None:
        self._folder, self._process = folder, process
        self._given_up: set[str] = set()

    async def lacking(self, hashes: Collection[str]) -> dict[str, int]:
        await self._process.pause()
        return {h: len(self._folder.partial.get(h, b"")) for h in hashes if h not in self._folder.whole}

    async def add(self, parts: Sequence[Part]) -> None:
        def land() -> None:
            for part in parts:
                data = self._folder.partial.setdefault(part.sha256, bytearray())
                data[part.offset :] = part.data
                if part.last:
                    del self._folder.partial[part.sha256]
                    if hashlib.sha256(data).hexdigest() == part.sha256:
                        self._folder.whole[part.sha256] = bytes(data)

        await self._process.write("a write of content", land)

    async def read(self, sha256: str, offset: int = 0, size: int = -1) -> bytes:
        await self._process.pause()
        if sha256 not in self._folder.whole:
            raise ActionError(f"cannot read {sha256}: No such file or directory")
        return self._folder.whole[sha256][offset : None if size < 0 else offset + size]

    def open(self, sha256: str) -> BinaryIO:
        if sha256 not in self._folder.whole:
            raise FileNotFoundError(sha256)
        return BytesIO(self._folder.whole[sha256])

    async def drop(self, hashes: Collection[str]) -> None:
        await self._process.pause()
        for sha256 in hashes:
            self._folder.whole.pop(sha256, None)
            self._folder.partial.pop(sha256, None)

    async def room(self) -> int:
        await self._process.pause()
        return self._folder.room

    async def keep(self, owner: str, hashes: Sequence[str]) -> None:
        def land() -> None:
            self._given_up.update(self._folder.owners.pop(owner, ()))
            if hashes:
                self._folder.owners[owner] = tuple(hashes)

        await self._process.write("a claim on content", land)

    async def kept(self, owner: str) -> Sequence[str]:
        await self._process.pause()
        return self._folder.owners.get(owner, ())

    async def owners(self) -> Sequence[str]:
        self._process.check()
        return sorted(self._folder.owners)

    async def sweep(self) -> None:
        if given_up := self._given_up.difference(*self._folder.owners.values()):
            await self.drop(given_up)
        self._given_up = set()
