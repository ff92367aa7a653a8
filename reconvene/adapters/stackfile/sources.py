"""The `source` of a file or a tree. It is hashed when the stack is read, and read again if the store lacks it."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO

from reconvene.adapters.documents.text import unreadable
from reconvene.adapters.tree_sources import read_tree
from reconvene.domain.content import Attached, Blob
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import CONTENT_BYTES, FILE_BYTES, INLINE_CHARS, MIB
from reconvene.domain.spec import File

_PIECE_BYTES = 3 * MIB // 4
"""A multiple of three, so that the base64 of the pieces joins up."""


class Sources:
    """Those of one stack."""

    def __init__(self) -> None:
        self.attached = Attached()
        self._files: dict[Path, File] = {}
        self._trees: dict[Path, Blob] = {}
        self._bytes = 0

    def file(self, path: Path) -> File:
        """A file with this content and nothing else. A few hundred bytes are cheaper to keep in the event."""
        if (path := path.absolute()) not in self._files:
            try:
                self._files[path] = self._read(path)
            except (OSError, ValueError) as error:
                raise unreadable(path, error) from None
        return self._files[path]

    def tree(self, path: Path, where: Where) -> Blob:
        """Its manifest."""
        if (path := path.absolute()) not in self._trees:
            self._trees[path], openers = read_tree(path, where)
            size = sum(blob.size for blob in openers if blob not in self.attached.openers)
            _check_room(size, CONTENT_BYTES - self._bytes, where)
            self._bytes += size
            self.attached.openers |= openers
        return self._trees[path]

    def _read(self, path: Path) -> File:
        size, room = path.stat().st_size, CONTENT_BYTES - self._bytes
        _check_room(size, room)
        plain, encoded, length, text = sha256(), sha256(), 0, b""
        with path.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                _check_room(length := length + len(piece), room)
                plain.update(piece)
                if length <= FILE_BYTES:
                    encoded.update(text := b64encode(piece))
        self._bytes += length
        if length <= INLINE_CHARS // 4 * 3:
            return File("", base64=text.decode())
        blob = Blob(plain.hexdigest(), length)
        self.attached.openers[blob] = partial(_opened, path)
        return File("", blob=blob, base64_sha256=encoded.hexdigest() if length <= FILE_BYTES else None)


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _check_room(size: int, room: int, where: Where = ()) -> None:
    if size > room:
        raise InputError(
            f"takes the stack's sources past the limit of {CONTENT_BYTES // 1024 // MIB} GiB; fetch it by `url`",
            where=where,
        )
