"""Where a file's path leads, and which symbolic links may be followed to get there.

Each step opens one name in a folder that is already open, so a link that is swapped in meanwhile is not
followed unseen.
"""

import errno
import grp
import os
import pwd
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from reconvene.adapters.host.access import ACL
from reconvene.adapters.host.disk import attribute, by_descriptor, make_shared_folder, sync_path

MOST_LINKS = 40
NAME_BYTES = 255
PATH_BYTES = 4095


class Entry(NamedTuple):
    """Something on the way to a file, held open."""

    fd: int
    path: Path
    status: os.stat_result
    parent: "Entry | None"

    @property
    def held(self) -> Path:
        """A path to this very thing, whatever becomes of its name."""
        return by_descriptor(self.fd)


class Place(NamedTuple):
    """A name in a folder, and what has that name now. That is no link, if links are followed."""

    folder: Entry
    name: str
    old: Entry | None


@contextmanager
def reach(work: Path, path: str, *, sync: bool, follow: bool = True) -> Iterator[Place]:
    """The place of `path`, whose missing folders are made. Raises `OSError` or `ValueError` with why not.

    Without `follow`, a link at its end is itself the place.
    """
    first, slash, _ = path.partition("/")
    if first == "~" or (first.startswith("~") and slash):
        raise ValueError(f"{first} is not expanded; give the home folder's full path")
    whole = work / path
    if any(len(os.fsencode(name)) > NAME_BYTES for name in whole.parts):
        raise ValueError(f"a name in it is too long; the most is {NAME_BYTES} bytes")
    if len(os.fsencode(whole)) > PATH_BYTES:
        raise ValueError(f"its full path is too long; the most is {PATH_BYTES} bytes")
    with ExitStack() as opened:
        yield _Walk(opened, sync).place(whole, follow)


class _Walk:
    def __init__(self, opened: ExitStack, sync: bool) -> None:
        self._opened, self._sync = opened, sync
        self._links = 0
        self._root = self._open(Path("/"), Path("/"), None)

    def place(self, path: Path, follow: bool) -> Place:
        folder, link = self._root, None
        while True:
            folder = self._descend(folder, path.parent, link)
            name = path.name or "."
            old = self._look(folder, name)
            if old is None or not follow or not stat.S_ISLNK(old.status.st_mode):
                return Place(folder, name, old)
            if doubt := _doubt(old):
                raise _untrusted(old, doubt)
            link, path = old, self._read(old)

    def _descend(self, folder: Entry, path: Path, link: Entry | None) -> Entry:
        """What a `link` names is never made: it may be on a disk that is not mounted."""
        for name in path.parts:
            if name.startswith("/"):
                folder = self._root
            elif name == "..":
                folder = folder.parent or folder
            elif entry := self._look(folder, name):
                folder = self._enter(folder, entry)
            elif link:
                raise ValueError(f"the link {link.path} leads to {folder.path / name}, which does not exist")
            else:
                folder = self._enter(folder, self._make(folder, name))
        return folder

    def _enter(self, folder: Entry, entry: Entry) -> Entry:
        if stat.S_ISDIR(entry.status.st_mode):
            return entry
        if not stat.S_ISLNK(entry.status.st_mode):
            raise ValueError(f"{entry.path} is not a folder")
        end = self._descend(folder, self._read(entry), entry)
        if (doubt := _doubt(entry)) and not _is_harmless(entry, folder, end):
            raise _untrusted(entry, doubt)
        if not os.path.samestat(end.status, os.stat(folder.held / entry.path.name)):  # as /proc/1/root
            raise ValueError(f"the link {entry.path} does not lead where it says")
        return end

    def _read(self, link: Entry) -> Path:
        self._links += 1
        if self._links > MOST_LINKS:
            raise ValueError(f"the link {link.path} is in a loop, or in a chain of more than {MOST_LINKS}")
        return Path(os.readlink("", dir_fd=link.fd))

    def _make(self, folder: Entry, name: str) -> Entry:
        try:
            make_shared_folder(folder.held / name)
        except OSError as error:
            why = f"the folder {folder.path / name} cannot be made ({error.strerror})"
            raise OSError(error.errno, why) from error
        if self._sync:
            sync_path(folder.held)
        return self._open(folder.held / name, folder.path / name, folder)

    def _look(self, folder: Entry, name: str) -> Entry | None:
        try:
            return self._open(folder.held / name if name != "." else folder.path, folder.path / name, folder)
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise OSError(errno.EACCES, f"the agent's account may not enter {folder.path}") from error

    def _open(self, held: Path, path: Path, parent: Entry | None) -> Entry:
        # Only when it is asked for as a folder is an automounted one mounted.
        try:
            fd = os.open(held, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY)
        except NotADirectoryError:
            fd = os.open(held, os.O_PATH | os.O_NOFOLLOW)
        self._opened.callback(os.close, fd)
        return Entry(fd, path, os.fstat(fd), parent)


def _untrusted(link: Entry, doubt: str) -> ValueError:
    return ValueError(f"another account could have placed the link {link.path}, since {doubt}")


def _is_ours(entry: Entry) -> bool:
    return entry.status.st_uid in (0, os.geteuid())


def _doubt(link: Entry) -> str | None:
    """How an account other than root and the agent's could have put `link` where it is."""
    entry: Entry | None = link
    while entry:
        name = "it" if entry is link else entry.path
        if not _is_ours(entry):
            return f"{name} belongs to {_user(entry.status.st_uid)}"
        if entry is not link and _others_may_rename_in(entry):
            return f"others may write to {name}"
        entry = entry.parent
    return None


def _is_harmless(link: Entry, folder: Entry, end: Entry) -> bool:
    """Whether a doubtful link to a folder leads only where those who could have placed it have their way."""
    if not _is_ours(link):
        return end.status.st_uid == link.status.st_uid
    return end.path.is_relative_to(folder.path) or (
        not _is_ours(folder) and end.status.st_uid == folder.status.st_uid
    )


def _others_may_rename_in(folder: Entry) -> bool:
    mode = folder.status.st_mode
    if mode & stat.S_ISVTX or not mode & (stat.S_IWGRP | stat.S_IWOTH):
        return False
    return bool(mode & stat.S_IWOTH or attribute(folder.held, ACL)) or not _is_private(folder.status.st_gid)


def _is_private(gid: int) -> bool:
    """Whether the group is the one that many systems make for the agent's account alone."""
    with suppress(KeyError):
        group = grp.getgrgid(gid)
        return {group.gr_name, *group.gr_mem} == {_user(os.geteuid())}
    return False


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"user {uid}"
