"""Putting new content in a place: by a rename where one can do it, and else into the file that is there."""

import fcntl
import os
import stat
import struct
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path

from reconvene.adapters.host.access import Access, drop_what_vouches, grant, inherit
from reconvene.adapters.host.disk import Draft, by_descriptor, descriptor
from reconvene.adapters.host.paths import Entry, Place
from reconvene.domain.limits import KIB

SETTING_BYTES = 1024 * KIB
_KERNEL_FILE_SYSTEMS = ("proc", "sysfs", "cgroup", "cgroup2", "configfs", "debugfs", "tracefs", "securityfs")
_KINDS = {
    stat.S_IFDIR: "a folder",
    stat.S_IFCHR: "a device",
    stat.S_IFBLK: "a device",
    stat.S_IFIFO: "a named pipe (FIFO)",
    stat.S_IFSOCK: "a socket",
}
_FS_IOC_GETFLAGS = 0x80006601 | struct.calcsize("l") << 16
_SEALS = {0x10: "immutable (chattr +i)", 0x20: "append-only (chattr +a)"}


def require_regular(place: Place) -> None:
    if place.old and (kind := _KINDS.get(stat.S_IFMT(place.old.status.st_mode))):
        raise ValueError(f"it is {kind}, not a regular file")


def is_setting(entry: Entry) -> bool:
    """Whether it is one of the kernel's own, as in /proc and /sys. What those read is not what was written."""
    if entry.status.st_blocks:
        return False
    mount = f"{_mount_id(entry)} ".encode()
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        if line.startswith(mount):
            return line.partition(b" - ")[2].split()[0].decode() in _KERNEL_FILE_SYSTEMS
    return False


def require_changeable(entry: Entry) -> None:
    if os.fstatvfs(entry.fd).f_flag & os.ST_RDONLY:
        raise ValueError(f"{entry.path} is on a read-only file system")
    if seal := _seal(entry):
        raise ValueError(f"{entry.path} is {seal}")


def begin(place: Place, work: Path) -> tuple[Draft, bool]:
    """A draft, and whether it can be renamed into `place`. If not, it waits in `work` to be copied."""
    folder, name, old = place
    if old is None:
        if is_setting(folder):
            raise ValueError(f"the kernel has no such file in {folder.path}")
        require_changeable(folder)
        try:
            return Draft(folder.held / name), True
        except PermissionError as error:
            raise ValueError(f"the agent's account may not write to the folder {folder.path}") from error
    require_changeable(old)
    if old.status.st_nlink > 1:
        raise ValueError(
            f"it has {old.status.st_nlink} hard links, and the others would be changed or left behind;"
            " remove this one first"
        )
    if _mount_id(old) == _mount_id(folder) and not is_setting(old) and not _seal(folder):
        with suppress(PermissionError):
            return Draft(folder.held / name), True
    return Draft(work / os.urandom(8).hex()), False


def finish(draft: Draft, renames: bool, place: Place, access: Access, *, sync: bool) -> os.stat_result:
    """Make the draft's content that of `place`. Returns the status of the file that then holds it."""
    old, new = place.old, by_descriptor(draft.fd)
    if renames:
        try:
            if old:
                inherit(new, old.held, access)
            grant(new, access)
        except PermissionError as error:
            if old is None:
                raise _not_grantable(error) from error
        else:
            draft.publish(sync=sync)
            return os.fstat(draft.fd)
    if old is None:
        raise ValueError("it was removed in the meantime")
    _overwrite(old, draft.fd, access, sync)
    return os.fstat(old.fd)


def candidate_of(place: Place, folder: Path) -> Path:
    """Where in `folder` the new content is shown. It is always the same, so the next try clears it away."""
    whole = place.folder.path / place.name
    return folder / f".reconvene-new-{sha256(bytes(whole)).hexdigest()[:16]}{whole.suffix[:32]}"


def show(draft: Draft, candidate: Path, place: Place, access: Access) -> None:
    """Copy the draft, with the access that it is to have. The draft itself is open, so could not be executed."""
    with closing(Draft(candidate)) as copy:
        _copy(copy.fd, draft.fd, 0, os.fstat(draft.fd).st_size)
        with suppress(PermissionError):  # it stays the agent's alone
            if place.old:
                inherit(by_descriptor(copy.fd), place.old.held, access)
            grant(by_descriptor(copy.fd), access)
        copy.publish(sync=False)


def adjust(old: Entry, access: Access) -> None:
    """Set the owner and mode of the file that is there."""
    try:
        grant(old.held, access)
    except OSError as error:
        require_changeable(old)
        if isinstance(error, PermissionError):
            raise _not_grantable(error) from error
        raise


def _not_grantable(error: PermissionError) -> ValueError:
    return ValueError(f"the agent's account may not give it that owner and mode ({error.strerror})")


def _overwrite(old: Entry, source: int, access: Access, sync: bool) -> None:
    try:
        fd = os.open(old.held, os.O_WRONLY)
    except OSError as error:
        why = f"a rename cannot replace it as it is, and it cannot be written in place ({error.strerror})"
        raise OSError(error.errno, why) from error
    try:
        # While it holds some of each content, it is open only to those who may have both.
        adjust(old, access._replace(mode=access.mode & os.fstat(fd).st_mode))
        if is_setting(old):
            _set(fd, os.pread(source, SETTING_BYTES + 1, 0))
        else:
            _rewrite(fd, source)
            drop_what_vouches(old.held)
        adjust(old, access)
        if sync and not is_setting(old):
            os.fsync(fd)
    finally:
        os.close(fd)


def _set(fd: int, value: bytes) -> None:
    """The kernel takes a setting in one write."""
    try:
        if len(value) > SETTING_BYTES or os.write(fd, value) < len(value):
            raise ValueError("the kernel does not take the whole of this value")
    except OSError as error:
        raise ValueError(f"the kernel does not take this value ({error.strerror})") from error


def _rewrite(fd: int, source: int) -> None:
    """The part that needs more room goes first, so that a full disk leaves the old content."""
    had, size = os.fstat(fd).st_size, os.fstat(source).st_size
    try:
        _copy(fd, source, had, size)
    except OSError:
        os.ftruncate(fd, had)
        raise
    _copy(fd, source, 0, min(had, size))
    os.ftruncate(fd, size)


def _copy(fd: int, source: int, start: int, end: int) -> None:
    while start < end:
        start += os.pwrite(fd, os.pread(source, min(end - start, 256 * KIB), start), start)


def _mount_id(entry: Entry) -> str:
    facts = Path(f"/proc/self/fdinfo/{entry.fd}").read_text()
    return facts.partition("mnt_id:")[2].partition("\n")[0].strip()


def _seal(entry: Entry) -> str | None:
    with suppress(OSError), descriptor(entry.held, os.O_RDONLY) as fd:  # not every file system has such flags
        [flags] = struct.unpack_from("i", fcntl.ioctl(fd, _FS_IOC_GETFLAGS, bytes(8)))
        return next((words for flag, words in _SEALS.items() if flags & flag), None)
    return None
