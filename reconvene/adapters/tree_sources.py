"""Reads a tree's `source`, a folder or an archive, into a manifest and a way to open each of its blobs."""

import os
import stat
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from hashlib import file_digest, sha256
from io import BufferedReader, BytesIO, RawIOBase
from pathlib import Path
from typing import IO, Any

from msgspec.structs import replace

from reconvene.adapters.archives import NOT_PLAIN, Archive
from reconvene.domain import manifest
from reconvene.domain.content import Attached, Blob, Opener
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import CONTENT_BYTES, MANIFEST_BYTES, MIB
from reconvene.domain.manifest import MODE_BITS, Entry, Listing, refusal
from reconvene.domain.spec import Stack, Tree


def read_tree(source: Path, where: Where) -> tuple[Blob, dict[Blob, Opener]]:
    """The manifest, and all the blobs, itself included. Raises `InputError`."""
    try:
        kind = stat.S_IFMT(source.stat().st_mode)
        if kind not in (stat.S_IFDIR, stat.S_IFREG):
            raise InputError("it is neither a folder nor an archive")
        entries, openers = (_folder if kind == stat.S_IFDIR else _archive)(source.resolve())
        listed = manifest.encode(entries)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or source}: {error.strerror}", where=where) from None
    except (InputError, ValueError) as error:
        raise InputError(f"{source}: {error}", where=where) from None
    return (blob := Blob.of(listed)), openers | {blob: partial(BytesIO, listed)}


def with_trees_read(stack: Stack) -> Stack:
    """The stack with a manifest in place of each `source` that a program has named. Raises `InputError`."""
    attached, steps = Attached(), dict(stack.steps)
    for name, step in steps.items():
        for index, action in enumerate(step.do):
            if isinstance(action, Tree) and action.source is not None:
                where = ("steps", name, "do", index, "tree", "source")
                listed, openers = read_tree(Path(action.source), where)
                attached.openers |= openers
                read = replace(action, source=None, manifest=listed)
                steps[name] = replace(step, do=(*steps[name].do[:index], read, *step.do[index + 1 :]))
    if not attached.openers:
        return stack
    attached.openers |= stack.attached.openers if stack.attached else {}
    if sum(blob.size for blob in attached.openers) > CONTENT_BYTES + MANIFEST_BYTES:
        raise InputError(f"the stack's sources pass the limit of {CONTENT_BYTES // MIB:,} MiB")
    return replace(stack, steps=steps, attached=attached)


def _folder(top: Path) -> tuple[list[Entry], dict[Blob, Opener]]:
    listing = Listing()
    for entry in _walk(top, ""):
        listing.add(entry)
    entries, openers = listing.sorted(), dict[Blob, Opener]()
    for index, entry in enumerate(entries):
        if entry.kind == "file":
            opener = partial(_open, os.path.join(top, entry.path))
            with opener() as file:
                digest = file_digest(file, "sha256").hexdigest()
                entries[index] = replace(entry, value=digest, size=file.tell())
            openers.setdefault(entries[index].blob, opener)
    return entries, openers


def _open(path: str) -> BufferedReader:
    return open(path, "rb")


def _walk(folder: str | Path, prefix: str) -> Iterator[Entry]:
    with os.scandir(folder) as found:
        for each in found:
            path, status = prefix + each.name, each.stat(follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                yield Entry(path, "folder", status.st_mode & MODE_BITS)
                yield from _walk(each.path, f"{path}/")
            elif stat.S_ISLNK(status.st_mode):
                yield Entry(path, "link", value=os.readlink(each.path))
            elif stat.S_ISREG(status.st_mode):
                yield Entry(path, "file", status.st_mode & MODE_BITS, status.st_size)
            else:
                raise refusal(path, NOT_PLAIN)


def _archive(path: Path) -> tuple[list[Entry], dict[Blob, Opener]]:
    with path.open("rb") as file:
        archive = Archive(file)
        blobs = {name: _blob(blocks) for name, blocks in archive.contents()}
    unpacked = _Unpacked(path)
    openers: dict[Blob, Opener] = {blob: partial(unpacked.open, name) for name, blob in blobs.items()}
    return [
        replace(each, value=blobs[archive.copies.get(each.path, each.path)].sha256)
        if each.kind == "file"
        else each
        for each in archive.entries
    ], openers


def _blob(blocks: Iterable[bytes]) -> Blob:
    digest, size = sha256(), 0
    for block in blocks:
        digest.update(block)
        size += len(block)
    return Blob(digest.hexdigest(), size)


class _Unpacked:
    """A compressed archive can only be read from its start, so the first `open` unpacks it into a nameless file."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._spans: dict[str, tuple[int, int, int]] = {}

    def open(self, name: str) -> IO[bytes]:
        with self._lock:
            self._spans = self._spans or self._unpack()
        if name not in self._spans:
            raise InputError(f"{self._path} has changed since the stack was read; apply again")
        return BufferedReader(Span(str(self._path), *self._spans[name]))

    def _unpack(self) -> dict[str, tuple[int, int, int]]:
        spans = {}
        with self._path.open("rb") as file, tempfile.TemporaryFile() as spool:
            weakref.finalize(self, os.close, fd := os.dup(spool.fileno()))
            for name, blocks in Archive(file).contents():
                start = spool.tell()
                spool.writelines(blocks)
                spans[name] = fd, start, spool.tell()
        return spans


class Span(RawIOBase):
    """A part of an open file."""

    def __init__(self, name: str, fd: int, start: int, end: int) -> None:
        self.name, self._fd, self._at, self._end = name, fd, start, end

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = os.preadv(self._fd, [memoryview(buffer)[: self._end - self._at]], self._at)
        self._at += size
        return size
