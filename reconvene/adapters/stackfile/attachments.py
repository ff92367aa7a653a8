"""The files that a stack file names, which are stored with its revision."""

import os
from base64 import b64encode
from pathlib import Path

from reconvene.adapters.documents.text import read_bytes, read_text
from reconvene.adapters.documents.tree import EXPANDED_BYTES
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import MIB


class Attachments:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._bytes = 0

    def path(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)

    def read(self, name: str, where: Where, *, verbatim: bool) -> str:
        """The file's text or, if `verbatim`, its bytes in base64."""
        path = self.path(name)
        # A pipe with no writer would hold the command for ever.
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError(f"{path} is not a regular file", where=where)
        try:
            text = b64encode(read_bytes(path)).decode() if verbatim else read_text(path)
        except InputError as error:
            at = f" (line {error.line})" if error.line else ""
            raise InputError(f"{path}{at} {error.cause}", where=where) from None
        self._bytes += len(text)
        if self._bytes > EXPANDED_BYTES:
            raise InputError(
                f"attached files pass the limit of {EXPANDED_BYTES // MIB} MiB in all; fetch big ones by url",
                where=where,
            )
        return text
