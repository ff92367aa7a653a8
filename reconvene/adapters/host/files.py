"""The files that steps own."""

import os
import stat
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path

from anyio.to_thread import run_sync

from reconvene.adapters.host import targets
from reconvene.adapters.host.access import Access, wanted
from reconvene.adapters.host.blobs import LocalBlobs
from reconvene.adapters.host.disk import Draft, as_action_error, sync_path, write_all
from reconvene.adapters.host.paths import Place, reach
from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File
from reconvene.reconciler.ports import Vet

TIMESTAMP_SECONDS = 2.0
"""The coarsest clock of a file system. A file changed within it could change again and keep its times."""


def _stamp(digest: str, status: os.stat_result) -> str:
    """Journals hold these, so any change of form would be drift in every file after an upgrade."""
    return f"{digest} {stat.S_IMODE(status.st_mode):o} {status.st_uid}:{status.st_gid}"


def _access(file: File, place: Place) -> Access:
    targets.require_regular(place)
    return wanted(file, place.old.held if place.old else None, place.folder.held)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


class LocalFiles:
    def __init__(self, work: Path, blobs: LocalBlobs) -> None:
        self._work, self._blobs = work, blobs
        self._digests: dict[Path, tuple[tuple[int, ...], str]] = {}

    async def write(self, file: File, data: bytes | None, sync: bool, vet: Vet | None = None) -> str:
        with as_action_error(f"write {file.path}"):
            if data is not None and vet:
                return await self._put_slowly(file, data, sha256(data).hexdigest(), sync, vet)
            if data is not None:
                return await run_sync(self._put, file, data, sync)
            if file.blob:
                return await self._put_slowly(file, file.blob, file.blob.sha256, sync, vet)
            if not (file.url and file.sha256):
                raise ActionError(f"cannot write {file.path}: it needs content, or a url and a sha256")
            return await self._put_slowly(file, file.url, file.sha256.lower(), sync, vet)

    def _put(self, file: File, data: bytes, sync: bool) -> str:
        digest = sha256(data).hexdigest()
        with reach(self._work, file.path, sync=sync) as place:
            if stamp := self._keep_if_matching(file, place, digest, sync):
                return stamp
            draft, renames = targets.begin(place, self._work)
            with closing(draft):
                write_all(draft.fd, data)
                return self._finish(file, place, draft, renames, digest, sync)

    async def _put_slowly(
        self, file: File, source: bytes | Blob | str, digest: str, sync: bool, vet: Vet | None
    ) -> str:
        """For content that has to be copied, downloaded from the URL `source`, or vetted."""
        with ExitStack() as opened:
            find = partial(reach, self._work, file.path, sync=sync)
            place = await run_sync(opened.enter_context, find())
            if vet:
                for folder in (place.folder.held, self._work):
                    opened.callback(_remove, targets.candidate_of(place, folder))
            if stamp := await run_sync(self._keep_if_matching, file, place, digest, sync):
                if vet:
                    await vet(str(place.folder.path / place.name))
                return stamp
            draft, renames = await run_sync(targets.begin, place, self._work)
            opened.callback(draft.close)
            if isinstance(source, bytes):
                await run_sync(write_all, draft.fd, source)
            elif isinstance(source, Blob):
                await run_sync(self._blobs.copy, source.sha256, draft.fd)
            else:
                from reconvene.adapters.host.download import download

                await download(source, digest, draft.fd)
            if vet:
                candidate = targets.candidate_of(place, place.folder.held if renames else self._work)
                await run_sync(targets.show, draft, candidate, place, _access(file, place))
                await vet(str(place.folder.path / candidate.name if renames else candidate))
            # The old file may have been changed or replaced in the meantime.
            now = await run_sync(opened.enter_context, find())
            if now.name != place.name or not os.path.samestat(now.folder.status, place.folder.status):
                raise ValueError(f"its place was moved during the {'validation' if vet else 'download'}")
            return await run_sync(self._finish, file, now, draft, renames, digest, sync)

    def _keep_if_matching(self, file: File, place: Place, digest: str, sync: bool) -> str | None:
        access, old = _access(file, place), place.old
        if old is None or targets.is_setting(old):
            return None
        if os.geteuid() != 0 and old.status.st_uid != access.uid == os.geteuid():
            return None  # only by replacing it can the agent make it its own
        try:
            if self._digest(old.path, old.held, old.status) != digest:
                return None
        except PermissionError:
            return None
        targets.adjust(old, access)
        if sync and not os.fstatvfs(old.fd).f_flag & os.ST_RDONLY:  # whoever put it there may not have
            for entry in (old, place.folder):
                with suppress(PermissionError):
                    sync_path(entry.held)
        return self._written(file, digest, os.fstat(old.fd))

    def _finish(self, file: File, place: Place, draft: Draft, renames: bool, digest: str, sync: bool) -> str:
        status = targets.finish(draft, renames, place, _access(file, place), sync=sync)
        if place.old and targets.is_setting(place.old):
            return self._look(self._work / file.path) or ""
        return self._written(file, digest, status)

    def _written(self, file: File, digest: str, status: os.stat_result) -> str:
        """The stamp that the next look will give, also if the agent may not read what it has written."""
        path = self._work / file.path
        return (
            _stamp(digest, status) if os.access(path, os.R_OK, effective_ids=True) else self._look(path) or ""
        )

    async def stamp(self, path: str) -> str | None:
        return await run_sync(self._look, self._work / path, abandon_on_cancel=True)

    def _look(self, path: Path) -> str | None:
        try:
            status = path.stat()
            regular = stat.S_ISREG(status.st_mode)
            return _stamp(self._digest(path, path, status) if regular else "special", status)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return f"unreadable: {error.strerror}"

    def _digest(self, path: Path, source: Path, status: os.stat_result) -> str:
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := self._digests.get(path)) and known[0] == version:
            return known[1]
        # The kernel's own files take no blocks, and change without their times.
        settled = status.st_blocks and abs(time.time() - status.st_ctime) > TIMESTAMP_SECONDS
        with source.open("rb") as content:
            digest = file_digest(content, "sha256").hexdigest()
        if settled:
            self._digests[path] = version, digest
        return digest
