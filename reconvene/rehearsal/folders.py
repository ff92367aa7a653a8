"""What the nodes' work folders hold, and how two runs differ in it."""

import difflib
import os
import stat
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from reconvene.domain.limits import KIB, MIB
from reconvene.rehearsal import databases

TEXT_KEPT_BYTES = 256 * KIB
ROWS_KEPT = 100_000
FILES_SHOWN = 3
LINES_SHOWN = 5
LINE_CHARS = 200


class Entry(NamedTuple):
    mode: int
    digest: str = ""
    lines: int | None = None
    """Only for text, and for a database, which is taken for the text of its rows."""
    is_database: bool = False


Contents = dict[PurePath, Entry]
"""By `NODE/path`."""


Texts = dict[str, Sequence[str]]
"""By digest, the lines of the text files and the rows of the databases that are small enough to keep."""


def contents(nodes: Path, texts: Texts) -> Contents:
    found: Contents = {}
    for work in nodes.glob("*/work"):
        for folder, folders, files in os.walk(work):
            for path in (Path(folder, name) for name in (*folders, *files)):
                found[PurePath(work.parent.name, path.relative_to(work))] = _entry(path, texts)
    for name in [name for name, entry in found.items() if entry.is_database]:
        for suffix in databases.COMPANIONS:
            found.pop(PurePath(f"{name}{suffix}"), None)
    return found


def _entry(path: Path, texts: Texts) -> Entry:
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return Entry(mode, os.readlink(path))
    if not (stat.S_ISREG(mode) and os.access(path, os.R_OK)):
        return Entry(mode)
    digest, lines, is_text = sha256(), 0, True
    with path.open("rb") as file:
        chunk = first = file.read(MIB)
        if first.startswith(databases.HEADER) and (rows := databases.rows(path)) is not None:
            digest.update("\n".join(rows).encode())
            if len(rows) <= ROWS_KEPT:
                texts[digest.hexdigest()] = rows
            return Entry(mode, digest.hexdigest(), len(rows), is_database=True)
        while chunk:
            digest.update(chunk)
            lines += chunk.count(b"\n")
            is_text = is_text and b"\0" not in chunk
            chunk = file.read(MIB)
    if is_text and len(first) <= TEXT_KEPT_BYTES:
        texts[digest.hexdigest()] = first.decode(errors="replace").splitlines()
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
    uncut: Contents, cut: Contents, controls: Sequence[Contents], texts: Texts | None = None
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
        has_changed = "digest" in differs or _lost(before, after, others, texts or {})
        if before.is_database and after.is_database and (has_changed or "lines" in differs):
            yield path, "has other rows"
        elif "lines" in differs and None not in (before.lines, after.lines):
            yield path, f"has {after.lines} line{'s' * (after.lines != 1)}, not {before.lines}"
        elif has_changed:
            yield path, "has other content"
        elif "mode" in differs:
            yield path, f"is {stat.filemode(after.mode)}, not {stat.filemode(before.mode)}"


def _lost(before: Entry, after: Entry, others: Sequence[Entry | None], texts: Texts) -> bool:
    """Whether a line that every other run has is gone, in a file whose other lines may vary."""
    entries = [before, *others]
    if after.digest not in texts or not all(each and each.digest in texts for each in entries):
        return False
    steady = set.intersection(*(set(texts[each.digest]) for each in entries if each))
    return not steady.issubset(texts[after.digest])


def diff(uncut: Contents, cut: Contents, paths: Sequence[PurePath], texts: Texts) -> Iterator[str]:
    for path in paths[:FILES_SHOWN]:
        before, after = (texts.get(each[path].digest) if path in each else () for each in (uncut, cut))
        if before is None or after is None:
            continue
        changed = list(islice(difflib.unified_diff(before, after, n=0, lineterm=""), 2, None))
        if lines := [line[:LINE_CHARS] for line in changed if not line.startswith("@@")]:
            yield f"in {path}:"
            for sign in "-+":
                signed = [line for line in lines if line[0] == sign]
                yield from signed[:LINES_SHOWN]
                if rest := len(signed[LINES_SHOWN:]):
                    yield f"and {rest} more"
