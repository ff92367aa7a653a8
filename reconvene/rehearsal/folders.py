"""What the nodes' work folders hold, and how two runs differ in it."""

import os
import stat
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path, PurePath
from typing import NamedTuple

from reconvene.domain.limits import MIB


class Entry(NamedTuple):
    mode: int
    digest: str = ""
    lines: int | None = None
    """Only for text."""


Contents = dict[PurePath, Entry]
"""By `NODE/path`."""


def contents(nodes: Path) -> Contents:
    found: Contents = {}
    for work in nodes.glob("*/work"):
        for folder, folders, files in os.walk(work):
            for path in (Path(folder, name) for name in (*folders, *files)):
                found[PurePath(work.parent.name, path.relative_to(work))] = _entry(path)
    return found


def _entry(path: Path) -> Entry:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Entry(mode, os.readlink(path))
    if not (stat.S_ISREG(mode) and os.access(path, os.R_OK)):
        return Entry(mode)
    digest, lines, is_text = sha256(), 0, True
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            digest.update(chunk)
            lines += chunk.count(b"\n")
            is_text = is_text and b"\0" not in chunk
    return Entry(mode, digest.hexdigest(), lines if is_text else None)


def unsteady(uncut: Contents, controls: Sequence[Contents]) -> set[PurePath]:
    """What differs between runs in which no script was repeated: times, process ids, logs."""
    return {
        path
        for other in controls
        for path in uncut.keys() | other.keys()
        if uncut.get(path) != other.get(path)
    }


def differences(
    uncut: Contents, cut: Contents, controls: Sequence[Contents]
) -> Iterator[tuple[PurePath, str]]:
    """How `cut` departs from `uncut`, in the respects in which all of `controls` agree with `uncut`."""
    shifting = {path.parent for other in controls for path in uncut.keys() ^ other.keys()}
    for path in sorted(uncut.keys() | cut.keys()):
        before, after = uncut.get(path), cut.get(path)
        others = [each.get(path) for each in controls]
        if before is None or after is None:
            if shifting.isdisjoint(path.parents):
                yield path, "is missing" if after is None else "exists only after the cut"
            continue
        differs = {
            field
            for field in Entry._fields
            if getattr(after, field) != getattr(before, field)
            and all(other and getattr(other, field) == getattr(before, field) for other in others)
        }
        if "lines" in differs and None not in (before.lines, after.lines):
            yield path, f"has {after.lines} line{'s' * (after.lines != 1)}, not {before.lines}"
        elif "digest" in differs:
            yield path, "has other content"
        elif "mode" in differs:
            yield path, f"is {stat.filemode(after.mode)}, not {stat.filemode(before.mode)}"
