"""The files that steps own."""

import os
import stat
import time
from contextlib import closing, suppress
from hashlib import file_digest, sha256
from pathlib import Path

import anyio

from reconvene.adapters.host.accounts import owner_ids
from reconvene.adapters.host.disk import Draft, as_action_error, make_folders, sync_path, write_all
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File

DEFAULT_MODE = 0o644
TIMESTAMP_SECONDS = 2.0
"""The coarsest clock of a file system. A file changed within it could change again and keep its times."""


def _stamp(digest: str, status: os.stat_result) -> str:
    return f"{digest} {stat.S_IMODE(status.st_mode):o} {status.st_uid}:{status.st_gid}"


def _existing(path: Path) -> os.stat_result | None:
    """The regular file at `path`. A symbolic link is replaced, never written through."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if stat.S_ISREG(status.st_mode):
        return status
    if stat.S_ISLNK(status.st_mode) and not path.is_dir():
        return None
    raise ActionError(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")


def _set_access(fd: int, file: File, old: os.stat_result | None) -> None:
    """The owner goes first, because changing it clears the set-id bits."""
    if file.owner:
        os.fchown(fd, *owner_ids(file.owner))
    elif old:
        with suppress(PermissionError):
            os.fchown(fd, old.st_uid, old.st_gid)
    kept = stat.S_IMODE(old.st_mode) if old else DEFAULT_MODE
    os.fchmod(fd, kept if file.mode is None else file.mode)


def _publish(draft: Draft, path: Path, file: File, digest: str, sync: bool) -> str:
    _set_access(draft.fd, file, _existing(path))
    draft.publish(sync=sync)
    return _stamp(digest, os.fstat(draft.fd))


def _put(path: Path, file: File, data: bytes, sync: bool) -> str:
    make_folders(path.parent, sync=sync)
    with closing(Draft(path)) as draft:
        write_all(draft.fd, data)
        return _publish(draft, path, file, sha256(data).hexdigest(), sync)


class LocalFiles:
    def __init__(self, work: Path) -> None:
        self._work = work
        self._digests: dict[Path, tuple[tuple[int, ...], str]] = {}

    async def write(self, file: File, data: bytes | None, sync: bool) -> str:
        path = self._work / file.path
        with as_action_error(f"write {file.path}"):
            if data is not None:
                return await anyio.to_thread.run_sync(_put, path, file, data, sync)
            if not (file.url and file.sha256):
                raise ActionError(f"cannot write {file.path}: it needs content, or a url and a sha256")
            digest = file.sha256.lower()
            if stamp := await anyio.to_thread.run_sync(self._keep_if_matching, path, file, digest, sync):
                return stamp

            from reconvene.adapters.host.download import download

            await anyio.to_thread.run_sync(lambda: make_folders(path.parent, sync=sync))
            with closing(Draft(path)) as draft:
                await download(file.url, digest, draft.fd)
                return await anyio.to_thread.run_sync(_publish, draft, path, file, digest, sync)

    def _keep_if_matching(self, path: Path, file: File, digest: str, sync: bool) -> str | None:
        if (old := _existing(path)) is None or self._digest(path, old) != digest:
            return None
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            _set_access(fd, file, old)
            if sync:  # whoever put it there may not have
                os.fsync(fd)
                sync_path(path.parent)
            return _stamp(digest, os.fstat(fd))
        finally:
            os.close(fd)

    async def stamp(self, path: str) -> str | None:
        return await anyio.to_thread.run_sync(self._look, self._work / path, abandon_on_cancel=True)

    def _look(self, path: Path) -> str | None:
        try:
            status = path.stat()
            return _stamp(self._digest(path, status) if stat.S_ISREG(status.st_mode) else "special", status)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return f"unreadable: {error.strerror}"

    def _digest(self, path: Path, status: os.stat_result) -> str:
        version = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (known := self._digests.get(path)) and known[0] == version:
            return known[1]
        settled = abs(time.time() - status.st_ctime) > TIMESTAMP_SECONDS
        with path.open("rb") as content:
            digest = file_digest(content, "sha256").hexdigest()
        if settled:
            self._digests[path] = version, digest
        return digest
