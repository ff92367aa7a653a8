"""The files that a stack file names, which are stored with its revision."""

import os
import re
from base64 import b64encode
from pathlib import Path

from reconvene.adapters.documents.syntax import parse
from reconvene.adapters.documents.text import read_bytes, read_text
from reconvene.adapters.documents.tree import EXPANDED_BYTES, Item
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import MIB

_NO_WARNING = re.compile(r"\s# *no-warning *$")


class Attachments:
    def __init__(self, folder: Path, whole: "Attachments | None" = None) -> None:
        """Those of a recipe are part of the stack's, `whole`."""
        self.folder = folder
        self._whole: Attachments = whole._whole if whole else self
        self.texts: dict[str, str] = whole.texts if whole else {}
        """The path of each file that was read as text, by that text."""
        self.silenced: set[tuple[str, int]] = whole.silenced if whole else set()
        self._bytes = 0

    def document(self, path: Path, text: str) -> Item:
        """Parse a YAML or JSON file, and note the lines that end in the comment `# no-warning`."""
        if "no-warning" in text:
            lines = enumerate(text.split("\n"), 1)
            self.silenced.update((str(path), number) for number, line in lines if _NO_WARNING.search(line))
        return parse(text, str(path))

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
        self._whole._bytes += len(text)
        if self._whole._bytes > EXPANDED_BYTES:
            raise InputError(
                f"attached files pass the limit of {EXPANDED_BYTES // MIB} MiB in all; fetch big ones by url",
                where=where,
            )
        if not verbatim:
            self.texts.setdefault(text, str(path))
        return text
