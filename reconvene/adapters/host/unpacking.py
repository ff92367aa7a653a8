"""Fills a folder with a tree's entries, checks that it still holds them, and removes it again."""

import ctypes
import errno
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from reconvene.adapters.archives import BLOCK_BYTES, Archive
from reconvene.adapters.host.disk import descriptor, write_all
from reconvene.domain.manifest import FOLDER_MODE, MODE_BITS, Entry

Pause = Callable[[], None]
"""Is called now and then, and raises to end the work."""


class SpoiltError(Exception):
    """The node's copy of the blob whose hash this holds has other bytes."""


def blocks_of(file: IO[bytes], pause: Pause) -> Iterator[bytes]:
    with file:
        while block := file.read(BLOCK_BYTES):
            pause()
            yield block


def from_blobs(
    top: Path, entries: list[Entry], open_blob: Callable[[str], IO[bytes]], pause: Pause
) -> list[Entry]:
    _begin(top, entries)
    for entry in entries:
        if (
            entry.kind == "file"
            and _write(top, entry, blocks_of(open_blob(entry.value), pause)) != entry.value
        ):
            raise SpoiltError(entry.value)
    return _finish(top, entries)


def from_archive(top: Path, archive: Archive, pause: Pause) -> list[Entry]:
    """Returns the entries, each file's with its hash."""
    _begin(top, archive.entries)
    files = {entry.path: entry for entry in archive.entries}
    hashes = {path: _write(top, files[path], blocks) for path, blocks in archive.contents()}
    for path, original in archive.copies.items():
        hashes[path] = _write(top, files[path], blocks_of((top / original).open("rb"), pause))
    return _finish(top, [replace(each, value=hashes.get(each.path, each.value)) for each in archive.entries])


def _begin(top: Path, entries: list[Entry]) -> None:
    disk = os.statvfs(top.parent)
    needed = sum(-(-entry.size // disk.f_frsize) for entry in entries) * disk.f_frsize
    if disk.f_blocks and needed > (free := disk.f_bfree * disk.f_frsize):
        raise OSError(errno.ENOSPC, f"its disk is too full: it needs {needed:,} bytes, and {free:,} are free")
    top.mkdir(0o700)
    for entry in entries:
        if entry.kind == "folder":
            (top / entry.path).mkdir(0o700)


def _write(top: Path, entry: Entry, blocks: Iterable[bytes]) -> str:
    digest = sha256()
    with descriptor(top / entry.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
        for block in blocks:
            digest.update(block)
            write_all(fd, block)
    return digest.hexdigest()


def _finish(top: Path, entries: list[Entry]) -> list[Entry]:
    """Links come last, so that nothing is ever written through one; and a folder is closed after all within it."""
    for entry in reversed(entries):
        if entry.kind == "link":
            (top / entry.path).symlink_to(entry.value)
        else:
            (top / entry.path).chmod(entry.mode)
    top.chmod(FOLDER_MODE)
    return entries


def flush(folder: Path) -> None:
    """Put the folder's whole file system on disk, which is far quicker than one file after another."""
    with descriptor(folder, os.O_RDONLY) as fd:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(code := ctypes.get_errno(), os.strerror(code))


def holds(top: Path, entries: Iterable[Entry], pause: Pause) -> bool:
    """Whether each entry is still as it was made. What has been added does not count."""
    kinds = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}

    def is_intact(entry: Entry) -> bool:
        status = (path := top / entry.path).lstat()
        if stat.S_IFMT(status.st_mode) != kinds[entry.kind]:
            return False
        if entry.kind == "link":
            return os.readlink(path) == entry.value
        if status.st_mode & MODE_BITS != entry.mode:
            return False
        if entry.kind == "folder":
            return True
        digest = sha256()
        for block in blocks_of(path.open("rb"), pause):
            digest.update(block)
        return digest.hexdigest() == entry.value

    try:
        return stat.S_ISDIR(top.lstat().st_mode) and all(map(is_intact, entries))
    except OSError:
        return False


def has_mounts(top: Path) -> bool:
    inside = os.fsencode(os.path.realpath(top)) + b"/"
    points = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line)
    plain = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point) for point in points)
    return any((point + b"/").startswith(inside) for point in plain)


def remove(top: Path) -> None:
    """Links are not followed. A folder that its own mode closes is opened first."""
    if not os.path.lexists(top):
        return
    if os.geteuid():
        for folder, names, _ in os.walk(top):
            for path in (Path(folder, name) for name in names):
                if not path.is_symlink() and not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                    path.chmod(0o700)
    shutil.rmtree(top)
