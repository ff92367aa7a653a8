"""Writing to a disk so that a crash leaves the old state or the new one."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from reconvene.domain.errors import ActionError, StoreError

DEFAULT_ACL = "system.posix_acl_default"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def as_action_error(doing: str) -> Iterator[None]:
    """Report what the system refused, or text that it cannot take (a NUL), as "cannot `doing`: why".

    A full disk is no fault of the action's, and passes: it raises `StoreError`, so that the caller waits.
    """
    try:
        yield
    except (OSError, ValueError) as error:
        kind = StoreError if getattr(error, "errno", None) in _NO_ROOM else ActionError
        raise kind(f"cannot {doing}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def descriptor(path: str | Path, flags: int, mode: int = 0o600) -> Iterator[int]:
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def sync_path(path: str | Path) -> None:
    with descriptor(path, os.O_RDONLY) as fd:
        os.fsync(fd)


def by_descriptor(fd: int) -> Path:
    return Path(f"/proc/self/fd/{fd}")


def attribute(path: Path, name: str) -> bytes | None:
    try:
        return os.getxattr(path, name)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.EOPNOTSUPP):
            raise
        return None


def make_shared_folder(path: Path) -> None:
    """Create a folder with mode 755 whatever the umask, or as the default ACL of its parent says."""
    inherits = attribute(path.parent, DEFAULT_ACL) is not None
    try:
        path.mkdir(0o777 if inherits else 0o755)
    except FileExistsError:
        return
    with descriptor(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        if not inherits and mode & 0o755 != 0o755:
            with suppress(PermissionError):  # a file system without modes, such as FAT
                by_descriptor(fd).chmod(mode | 0o755)


def make_folders(path: Path, *, sync: bool, mode: int | None = None) -> None:
    """Create `path` with `mode`, and any missing parents. Those without a mode are shared."""
    if not path.is_dir():
        make_folders(path.parent, sync=sync)
        if mode is None:
            make_shared_folder(path)
        else:
            path.mkdir(mode, exist_ok=True)
        if sync:
            sync_path(path.parent)


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Draft:
    """The next content of `path`, readable by its owner alone until `fd` is given another mode.

    It has no name until the moment before it is published, so a crash leaves nothing behind. Where it must
    have one, that is always the same for one path, and the next try clears it away.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._name = path.parent / f".reconvene-{sha256(os.fsencode(path.name)).hexdigest()[:16]}"
        self._name.unlink(missing_ok=True)
        self._named = False
        try:
            self.fd = os.open(path.parent, os.O_TMPFILE | os.O_RDWR, 0o600)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
                raise
            self.fd = os.open(self._name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            self._named = True

    def publish(self, *, sync: bool) -> None:
        if sync:
            os.fsync(self.fd)
        if not self._named:
            # The descriptor is unused, but makes Python call linkat(), which can follow the link.
            os.link(by_descriptor(self.fd), self._name, src_dir_fd=self.fd)
            self._named = True
        self._name.replace(self._path)
        self._named = False
        if sync:
            sync_path(self._path.parent)

    def close(self) -> None:
        os.close(self.fd)
        if self._named:
            with suppress(OSError):
                self._name.unlink()
