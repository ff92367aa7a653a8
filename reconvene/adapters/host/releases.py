"""The releases of one tree, in the folder PATH.releases beside its link.

A release gets its name only once it is whole and on disk, and loses it before any of it is deleted. The
folder's index says which names are Reconvene's, and nothing else there is ever removed.
"""

import logging
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import msgspec

from reconvene.adapters.host import unpacking
from reconvene.adapters.host.disk import Draft, make_shared_folder, sync_path, write_all
from reconvene.adapters.host.paths import Place, reach
from reconvene.adapters.host.unpacking import Pause
from reconvene.domain import manifest
from reconvene.domain.content import Blob

SUFFIX = ".releases"
_INDEX = ".reconvene-index"
_PARTIAL = ".reconvene-partial"
_LINK = ".reconvene-link"

log = logging.getLogger("reconvene")


class Release(msgspec.Struct, frozen=True):
    """`source` is the hash of its manifest or of its archive."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}(-\d+)?\Z")]
    source: str
    manifest: Blob


@contextmanager
def open_releases(work: Path, path: str) -> Iterator["Releases"]:
    """Raises `OSError` or `ValueError` with why `path` cannot be a tree's link."""
    with reach(work, path, sync=True, follow=False) as link:
        if link.old and not stat.S_ISLNK(link.old.status.st_mode):
            kind = "folder" if stat.S_ISDIR(link.old.status.st_mode) else "file"
            raise ValueError(f"it is a real {kind}, and a tree's path must be a link; move it away first")
        make_shared_folder(link.folder.held / (link.name + SUFFIX))
        with reach(link.folder.path, link.name + SUFFIX, sync=True, follow=False) as place:
            folder = place.old
            if not (folder and stat.S_ISDIR(folder.status.st_mode) and folder.status.st_uid == os.geteuid()):
                raise ValueError(f"{path}{SUFFIX} is in the way: it is not a folder of the agent's account")
            yield Releases(link, folder.held)


def kept_manifests(link: Path) -> list[Blob]:
    """Of the releases that were built from one. It only looks, and finds none where it cannot."""
    with suppress(OSError, ValueError):
        index = _read_index(link, link.with_name(link.name + SUFFIX))
        return [each.manifest for each in index if each.source == each.manifest.sha256]
    return []


def _read_index(link: Path, folder: Path) -> list[Release]:
    """The release that was last in use comes first."""
    index: list[Release] = []
    with suppress(FileNotFoundError, msgspec.DecodeError):
        index = msgspec.json.decode((folder / _INDEX).read_bytes(), type=list[Release])
    current = os.readlink(link) if link.is_symlink() else ""
    return sorted(index, key=lambda each: f"{link.name}{SUFFIX}/{each.name}" != current)


class Releases:
    def __init__(self, link: Place, folder: Path) -> None:
        self._link, self._prefix, self.folder = link.folder.held / link.name, f"{link.name}{SUFFIX}/", folder
        self.index = _read_index(self._link, folder)

    def find(self, source: str, pause: Pause) -> str | None:
        """The name of an intact release of `source`."""
        for release in self.index:
            listed = self._listed(release) if release.source == source else None
            if listed and unpacking.holds(self.folder / release.name, manifest.entries_in(listed), pause):
                return release.name
        return None

    def _listed(self, release: Release) -> bytes | None:
        with suppress(FileNotFoundError):
            listed = self._manifest_path(release.name).read_bytes()
            return listed if Blob.of(listed) == release.manifest else None
        return None

    def build(self, source: str, fill: Callable[[Path], list[manifest.Entry]]) -> str:
        """`fill` makes the folder that it is given, and returns what it put there."""
        partial = self.folder / _PARTIAL
        unpacking.remove(partial)
        try:
            listed = manifest.encode(fill(partial))
            names = (source[:16] + (f"-{number}" if number > 1 else "") for number in count(1))
            name = next(each for each in names if not os.path.lexists(self.folder / each))
            release = Release(name, source, Blob.of(listed))
            self._save([*(each for each in self.index if each.name != name), release])
            _put(self._manifest_path(name), listed)
            unpacking.flush(self.folder)
            partial.rename(self.folder / name)
        finally:
            with suppress(OSError):
                unpacking.remove(partial)
        return name

    def switch(self, name: str) -> str:
        """Returns where the link now leads."""
        self._save(sorted(self.index, key=lambda each: each.name != name))
        sync_path(self._link.parent)
        (new := self.folder / _LINK).unlink(missing_ok=True)
        new.symlink_to(self._prefix + name)
        sync_path(self.folder)
        new.replace(self._link)
        sync_path(self._link.parent)
        return self._prefix + name

    def clear(self, keep: int) -> None:
        """What cannot be removed now is tried again after the next switch."""
        present = [each for each in self.index if os.path.lexists(self.folder / each.name)]
        for release in [each for each in self.index if each not in present[: keep + 1]]:
            path, partial = self.folder / release.name, self.folder / _PARTIAL
            try:
                if unpacking.has_mounts(path):
                    raise ValueError("something is mounted in it")
                if path.is_dir() and not path.is_symlink():
                    unpacking.remove(partial)
                    path.rename(partial)
                    sync_path(self.folder)
                    unpacking.remove(partial)
                self._manifest_path(release.name).unlink(missing_ok=True)
                self._save([each for each in self.index if each != release])
            except (OSError, ValueError) as error:
                log.warning("the release %s%s is not removed: %s", self._prefix, release.name, error)
        with suppress(OSError):
            unpacking.remove(self.folder / _PARTIAL)

    def _manifest_path(self, name: str) -> Path:
        return self.folder / f".reconvene-{name}.manifest"

    def _save(self, index: list[Release]) -> None:
        _put(self.folder / _INDEX, msgspec.json.encode(index))
        self.index = index


def _put(path: Path, data: bytes) -> None:
    with closing(Draft(path)) as draft:
        write_all(draft.fd, data)
        draft.publish(sync=True)
