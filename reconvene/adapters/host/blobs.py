"""A folder of blobs, each named by its hash."""

import hashlib
import os
import re
import time
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from anyio.to_thread import run_sync

from reconvene.adapters.host.disk import (
    Draft,
    as_action_error,
    descriptor,
    make_folders,
    sync_path,
    write_all,
)
from reconvene.domain.limits import MIB
from reconvene.reconciler.ports.blobs import Part

UNOWNED_SECONDS = 24 * 3600
_PARTIAL = ".part"
_OWNER = ".owner"


class _Claim(msgspec.Struct):
    owner: str
    hashes: Sequence[str]


class LocalBlobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._given_up: set[str] = set()

    def _path(self, sha256: str, suffix: str = "") -> Path:
        if not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise ValueError(f"{sha256[:80]!r} is not a SHA-256")
        return self._folder / (sha256 + suffix)

    def _claim_path(self, owner: str) -> Path:
        return self._path(hashlib.sha256(owner.encode()).hexdigest(), _OWNER)

    async def lacking(self, hashes: Collection[str]) -> dict[str, int]:
        def arrived(sha256: str) -> int:
            try:
                return self._path(sha256, _PARTIAL).stat().st_size
            except FileNotFoundError:
                return 0

        with as_action_error(f"read {self._folder}"):
            return await run_sync(lambda: {h: arrived(h) for h in hashes if not self._path(h).exists()})

    async def add(self, parts: Sequence[Part]) -> None:
        with as_action_error(f"keep content in {self._folder}"):
            await run_sync(self._add, parts)

    def _add(self, parts: Sequence[Part]) -> None:
        make_folders(self._folder, sync=True, mode=0o700)
        for part in parts:
            if not self._path(part.sha256).exists():
                self._append(part)
        if any(part.last for part in parts):
            sync_path(self._folder)

    def _append(self, part: Part) -> None:
        partial = self._path(part.sha256, _PARTIAL)
        with descriptor(partial, os.O_CREAT | os.O_WRONLY | os.O_APPEND) as fd:
            if os.fstat(fd).st_size != part.offset:
                os.ftruncate(fd, part.offset)
            write_all(fd, part.data)
            if not part.last:
                return
            os.fsync(fd)
        with partial.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        if digest == part.sha256:
            partial.replace(self._path(part.sha256))
        else:
            partial.unlink()

    async def read(self, sha256: str, offset: int = 0, size: int = -1) -> bytes:
        def read() -> bytes:
            with self.open(sha256) as content:
                content.seek(offset)
                return content.read(size)

        with as_action_error(f"read {self._folder / sha256}"):
            return await run_sync(read)

    def open(self, sha256: str) -> BinaryIO:
        return self._path(sha256).open("rb")

    def copy(self, sha256: str, fd: int) -> None:
        """It blocks. A blob that has rotted is dropped, so that the next try fetches it again."""
        seen = hashlib.sha256()
        with self.open(sha256) as content:
            while data := content.read(MIB):
                seen.update(data)
                write_all(fd, data)
        if seen.hexdigest() != sha256:
            self._path(sha256).unlink()
            raise ValueError("this node's copy of its content was damaged; the next try fetches it again")

    async def drop(self, hashes: Collection[str]) -> None:
        def drop() -> None:
            for sha256 in hashes:
                self._path(sha256).unlink(missing_ok=True)
                self._path(sha256, _PARTIAL).unlink(missing_ok=True)

        with as_action_error(f"drop content from {self._folder}"):
            await run_sync(drop)

    async def room(self) -> int:
        with as_action_error(f"measure the disk of {self._folder}"):
            disk = await run_sync(os.statvfs, self._folder if self._folder.exists() else self._folder.parent)
        return disk.f_bavail * disk.f_frsize

    async def keep(self, owner: str, hashes: Sequence[str]) -> None:
        def write() -> None:
            if not hashes:
                return self._claim_path(owner).unlink(missing_ok=True)
            make_folders(self._folder, sync=True, mode=0o700)
            with closing(Draft(self._claim_path(owner))) as draft:
                write_all(draft.fd, msgspec.json.encode(_Claim(owner, hashes)))
                return draft.publish(sync=True)

        before = await self.kept(owner)
        if list(before) != list(hashes):
            with as_action_error(f"keep content in {self._folder}"):
                await run_sync(write)
            self._given_up |= set(before).difference(hashes)

    async def kept(self, owner: str) -> Sequence[str]:
        return (await run_sync(_read_claim, self._claim_path(owner))).hashes

    async def owners(self) -> Sequence[str]:
        return await run_sync(lambda: sorted(_read_claim(p).owner for p in self._folder.glob(f"*{_OWNER}")))

    async def sweep(self) -> None:
        given_up, self._given_up = self._given_up, set()
        await run_sync(self._sweep, given_up)

    def _sweep(self, given_up: set[str]) -> None:
        owned = {h for path in self._folder.glob(f"*{_OWNER}") for h in _read_claim(path).hashes}
        with suppress(OSError), os.scandir(self._folder) as entries:
            for entry in entries:
                if entry.name.removesuffix(_PARTIAL) in owned or entry.name.endswith(_OWNER):
                    continue
                if entry.name in given_up or entry.stat().st_mtime < time.time() - UNOWNED_SECONDS:
                    os.unlink(entry)


def _read_claim(path: Path) -> _Claim:
    """One that cannot be read claims nothing: whatever is dropped for that can be fetched again."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Claim)
    except (OSError, ValueError):
        return _Claim("", ())
