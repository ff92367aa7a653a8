"""Reads tar and zip archives, on the operator's machine and on nodes. It writes nothing."""

import bz2
import gzip
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf
from typing import IO, Any, cast

from msgspec.structs import replace

from reconvene.domain.errors import InputError
from reconvene.domain.limits import KIB, MANIFEST_BYTES, MIB, TAR_HEADER_BYTES, TREE_ENTRIES
from reconvene.domain.manifest import FOLDER_MODE, MODE_BITS, Entry, Listing, refusal

BLOCK_BYTES = 256 * KIB
NOT_PLAIN = "is a device, a pipe or a socket; a tree holds only files, folders and links"
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError)
_UTF8_NAME = 0x800
_ENCRYPTED = 0x1

_Member = tuple[Entry, str | None, Callable[[], IO[bytes] | None]]
"""An entry, the file that it is a hard link to, and how to open its content."""


class Archive:
    """Its entries are all checked before any content is given out. Raises `InputError`."""

    def __init__(self, file: IO[bytes], pause: Callable[[], None] = lambda: None) -> None:
        """`pause` is called now and then, and may raise to end the reading."""
        self._file, self._pause = file, pause
        self.copies: dict[str, str] = {}
        """For each hard link, the file whose content it has."""
        listing = Listing()
        with _as_input_error():
            for count, (entry, original, _) in enumerate(self._members()):
                if count > TREE_ENTRIES:
                    raise InputError(f"it has more than the limit of {TREE_ENTRIES:,} entries")
                if original is not None:
                    if not (found := listing.entries.get(original)) or found.kind != "file":
                        raise refusal(
                            entry.path, f"is a hard link to {original[:200]!r}, no file of the tree"
                        )
                    self.copies[entry.path] = self.copies.get(original, original)
                    entry = replace(found, path=entry.path)
                if entry.path or entry.kind != "folder":
                    listing.add(entry)
        self.entries = listing.sorted()
        """A file's has no `value` yet."""

    def contents(self) -> Iterator[tuple[str, Iterator[bytes]]]:
        """The path and the blocks of each file but the `copies`, in the archive's order."""
        with _as_input_error():
            for entry, original, opened in self._members():
                if entry.kind == "file" and original is None:
                    yield entry.path, self._blocks(entry, opened)

    def _blocks(self, entry: Entry, opened: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
        size = 0
        with _as_input_error(), cast(IO[bytes], opened()) as content:
            while block := content.read(BLOCK_BYTES):
                self._pause()
                size += len(block)
                yield block
        if size != entry.size:
            raise refusal(entry.path, "is shorter than the archive says")

    def _members(self) -> Iterator[_Member]:
        self._file.seek(0)
        start = self._file.read(8)
        self._file.seek(0)
        unpack = next((each for magic, each in _COMPRESSIONS.items() if start.startswith(magic)), None)
        is_zip = start.startswith((b"PK\3\4", b"PK\5\6"))
        for member in (
            _in_zip(self._file) if is_zip else _in_tar(unpack(self._file) if unpack else self._file)
        ):
            self._pause()
            yield member


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, NotImplementedError, OverflowError, IndexError) as error:
        raise InputError(f"it is not a whole tar or zip archive ({error})") from None


class _Rationed:
    """A file that refuses to give more than `left` bytes, since both libraries read any header whole."""

    def __init__(self, file: IO[bytes], refused: str) -> None:
        self._file, self._refused = file, refused
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable
        self.left = inf
        self.last = b""

    def read(self, size: int = -1) -> bytes:
        self.left -= max(size, 0)
        if self.left < 0:
            raise InputError(self._refused)
        self.last = self._file.read(size)
        return self.last


def _tidy(name: str) -> str:
    """Without `./` and spare slashes. The top is the empty path."""
    return "/" * name.startswith("/") + "/".join(part for part in name.split("/") if part not in ("", "."))


def _in_tar(file: IO[bytes]) -> Iterator[_Member]:
    source = _Rationed(file, f"an entry's header is larger than the limit of {TAR_HEADER_BYTES // KIB} KiB")
    source.left = TAR_HEADER_BYTES
    with tarfile.TarFile(fileobj=cast(IO[bytes], source), encoding="utf-8") as tar:
        while info := tar.next():
            cast(Any, tar).members.clear()
            source.left = inf
            path, mode = _tidy(info.name), info.mode & MODE_BITS
            if info.isdir():
                entry = Entry(path, "folder", mode)
            elif info.issym():
                entry = Entry(path, "link", value=info.linkname)
            elif info.isreg() or info.islnk():
                entry = Entry(path, "file", mode, info.size)
            else:
                raise refusal(path, NOT_PLAIN)
            yield entry, _tidy(info.linkname) if info.islnk() else None, partial(tar.extractfile, info)
            source.left = TAR_HEADER_BYTES
    # The library takes any bad header for the end, which would make half an archive a whole release.
    if source.last != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it is cut short or damaged")
    file.read(MIB)  # the padding, after which a compressed stream has its checksum


def _in_zip(file: IO[bytes]) -> Iterator[_Member]:
    source = _Rationed(
        file, f"the list of its entries is larger than the limit of {MANIFEST_BYTES // MIB} MiB"
    )
    source.left = MANIFEST_BYTES
    with zipfile.ZipFile(cast(IO[bytes], source)) as archive:
        source.left = inf
        for info in archive.infolist():
            name = info.orig_filename
            if not info.flag_bits & _UTF8_NAME:  # the bytes as they were written
                name = name.encode("cp437").decode(errors="surrogateescape")
            path, mode = _tidy(name), info.external_attr >> 16
            if info.flag_bits & _ENCRYPTED:
                raise refusal(path, "is encrypted")
            if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise refusal(path, "is compressed by a method other than deflate")
            if name.endswith("/") or stat.S_ISDIR(mode):
                entry = Entry(path, "folder", mode & MODE_BITS or FOLDER_MODE)
            elif stat.S_ISLNK(mode):
                with archive.open(info) as target:
                    entry = Entry(path, "link", value=target.read(4 * KIB).decode(errors="surrogateescape"))
            elif stat.S_IFMT(mode) in (0, stat.S_IFREG):
                entry = Entry(path, "file", mode & MODE_BITS if mode else 0o644, info.file_size)
            else:
                raise refusal(path, NOT_PLAIN)
            yield entry, None, partial(archive.open, info)
