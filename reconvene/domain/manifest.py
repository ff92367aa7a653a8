"""A manifest lists a tree: one line of JSON for each file, folder and link, sorted by path.

It holds no times and no owners, so equal trees have equal manifests, and a small change alters few bytes.
"""

import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Literal

import msgspec

from reconvene.domain.content import Blob
from reconvene.domain.errors import InputError
from reconvene.domain.limits import CONTENT_BYTES, MANIFEST_BYTES, MIB, TREE_ENTRIES, TREE_LEVELS

HEADER = b"reconvene tree 1\n"
FOLDER_MODE = 0o755
"""Of the tree's top, and of a folder that an archive only implies."""
MODE_BITS = 0o1777
"""Owners are not kept, so set-user-id and set-group-id would come to mean the agent's account."""
_NAME_BYTES = 255
_PATH_BYTES = 3072
_MOST_LINKS = 40


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`value` is a file's SHA-256, or where a link leads."""

    path: str
    kind: Literal["file", "folder", "link"]
    mode: int = 0
    size: int = 0
    value: str = ""

    @property
    def blob(self) -> Blob:
        return Blob(self.value, self.size)


def refusal(path: str, why: str) -> InputError:
    return InputError(f"the entry {path[:200]!r} {why}")


def check_path(path: str) -> None:
    """Raises `InputError` unless it is a plain path below the tree's top."""
    try:
        names = path.encode().split(b"/")
    except UnicodeEncodeError:
        raise refusal(path, "has a name that is not UTF-8") from None
    if path.startswith("/") or b".." in names:
        raise refusal(path, "would land outside the tree")
    if "\0" in path or b"" in names or b"." in names:
        raise refusal(path, "has a name that no file can have")
    if len(names) > TREE_LEVELS:
        raise refusal(path, f"lies deeper than the limit of {TREE_LEVELS} levels")
    if max(map(len, names)) > _NAME_BYTES or len(path.encode()) > _PATH_BYTES:
        raise refusal(path, f"is too long: a name may have {_NAME_BYTES} bytes, and a path {_PATH_BYTES:,}")


class Listing:
    """Gathers entries in any order. Each method raises `InputError` as soon as they cannot be a tree."""

    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self._implied: set[str] = set()
        self._bytes = self._listed = 0

    def add(self, entry: Entry) -> None:
        path = entry.path
        check_path(path)
        if (earlier := self.entries.get(path)) and path not in self._implied:
            raise refusal(path, "is there twice")
        if earlier and entry.kind != "folder":
            raise refusal(path, f"is a {entry.kind}, yet other entries lie below it")
        self._implied.discard(path)
        if folder := path.rpartition("/")[0]:
            if folder not in self.entries:
                self.add(Entry(folder, "folder", FOLDER_MODE))
                self._implied.add(folder)
            if (kind := self.entries[folder].kind) != "folder":
                raise refusal(path, f"would be written through the {kind} {folder[:200]!r}")
        if entry.kind == "link" and not re.fullmatch(r"[^\0\ud800-\udfff]{1,1000}", entry.value):
            raise refusal(path, "is a link whose target is empty, too long or not UTF-8")
        if entry.size < 0 or entry.mode & ~MODE_BITS:
            raise refusal(path, "has an impossible size or mode")
        self.entries[path] = entry
        self._bytes += entry.size
        self._listed += len(path) + len(entry.value)
        if len(self.entries) > TREE_ENTRIES:
            raise InputError(f"it has more than the limit of {TREE_ENTRIES:,} entries")
        if self._bytes > CONTENT_BYTES:
            raise refusal(path, f"takes the tree past the limit of {CONTENT_BYTES // MIB:,} MiB")
        _check_length(self._listed)

    def sorted(self) -> list[Entry]:
        """Each folder comes before what it holds."""
        known: dict[str, str] = {}
        for entry in self.entries.values():
            if entry.kind == "link":
                self._follow(entry.path, known, 0)
        return [self.entries[path] for path in sorted(self.entries)]

    def _follow(self, link: str, known: dict[str, str], depth: int) -> str:
        """Where a link ends. A `..` after another link starts from where that one ends."""
        if link in known:
            return known[link]
        target, at = self.entries[link].value, link.rpartition("/")[0]
        if depth > _MOST_LINKS:
            raise refusal(link, f"is a link in a loop, or in a chain of more than {_MOST_LINKS}")
        for name in target.split("/"):
            if target.startswith("/") or (name == ".." and not at):
                raise refusal(link, f"is a link to {target[:200]!r}, outside the tree")
            if name == "..":
                at = at.rpartition("/")[0]
            elif name not in ("", "."):
                at = f"{at}/{name}" if at else name
                if (entry := self.entries.get(at)) and entry.kind == "link":
                    at = self._follow(at, known, depth + 1)
        known[link] = at
        return at


def _check_length(size: int) -> None:
    if size > MANIFEST_BYTES:
        raise InputError(f"the list of its entries is larger than the limit of {MANIFEST_BYTES // MIB} MiB")


def encode(entries: Iterable[Entry]) -> bytes:
    """`entries` are those of `Listing.sorted`."""
    manifest = HEADER + msgspec.json.Encoder().encode_lines(entries)
    _check_length(len(manifest))
    return manifest


def entries_in(manifest: bytes) -> Iterator[Entry]:
    """As they are written. Raises `InputError` if it is no manifest."""
    lines, decoder = BytesIO(manifest), msgspec.json.Decoder(Entry)
    if lines.readline() != HEADER:
        raise InputError("it is not a manifest that this release can read")
    try:
        yield from map(decoder.decode, lines)
    except ValueError as error:
        raise InputError(f"its manifest is damaged: {error}") from None


def checked(manifest: bytes) -> list[Entry]:
    """Its entries, once they are known to make a tree that stays within its folder."""
    listing = Listing()
    for entry in entries_in(manifest):
        if entry.kind == "file" and not re.fullmatch(r"[0-9a-f]{64}", entry.value):
            raise refusal(entry.path, "has no SHA-256")
        listing.add(entry)
    return listing.sorted()


def blobs_in(manifest: bytes) -> list[Blob]:
    """The contents of its files, each once."""
    return list(dict.fromkeys(entry.blob for entry in entries_in(manifest) if entry.kind == "file"))
