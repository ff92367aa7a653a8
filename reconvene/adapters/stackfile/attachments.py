"""The files that a stack file names, which are stored with its revision."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reconvene.adapters.documents.syntax import parse
from reconvene.adapters.documents.text import read_text
from reconvene.adapters.documents.tree import EXPANDED_BYTES, Item
from reconvene.adapters.stackfile.bindings import Bindings, Late, Variables, printed
from reconvene.adapters.stackfile.sources import Sources
from reconvene.domain.content import Blob
from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import MIB
from reconvene.domain.spec import File

_NO_WARNING = re.compile(r"\s# *no-warning *$")


class Attachments:
    def __init__(self, folder: Path, whole: "Attachments | None" = None) -> None:
        """Those of a recipe are part of the stack's, `whole`."""
        self.folder = folder
        self._whole: Attachments = whole._whole if whole else self
        self.texts: dict[str, str] = whole.texts if whole else {}
        """The path of each file that was read as text, by that text."""
        self.silenced: set[tuple[str, int]] = whole.silenced if whole else set()
        self.sources: Sources = whole.sources if whole else Sources()
        self.variables = Variables({})
        """Those that the path of a source may read."""
        self._bytes = 0

    def document(self, path: Path, text: str) -> Item:
        """Parse a YAML or JSON file, and note the lines that end in the comment `# no-warning`."""
        if "no-warning" in text:
            lines = enumerate(text.split("\n"), 1)
            self.silenced.update((str(path), number) for number, line in lines if _NO_WARNING.search(line))
        return parse(text, str(path))

    def path(self, name: str) -> Path:
        return self.folder / os.path.expanduser(name)

    def source(self, written: str, where: Where) -> File:
        """A file that has only the content at this path."""
        with _regular_file(path := self._source_path(written, where), where):
            return self.sources.file(path)

    def tree(self, written: str, where: Where) -> Blob:
        """The manifest of the folder or archive at this path."""
        return self.sources.tree(self._source_path(written, where), where)

    def _source_path(self, written: str, where: Where) -> Path:
        """It may read `vars`."""
        try:
            name = Bindings(self._whole.variables).value(written)
        except InputError as error:
            raise InputError(error.cause, where=where) from None
        if isinstance(name, Late):
            raise InputError("this path is read with the stack file, so it may read only `vars`", where=where)
        return self.path(printed(name))

    def read(self, name: str, where: Where) -> str:
        with _regular_file(path := self.path(name), where):
            text = read_text(path)
        self._whole._bytes += len(text)
        if self._whole._bytes > EXPANDED_BYTES:
            raise InputError(
                f"attached files pass the limit of {EXPANDED_BYTES // MIB} MiB in all; give big ones as `source`",
                where=where,
            )
        self.texts.setdefault(text, str(path))
        return text


@contextmanager
def _regular_file(path: Path, where: Where) -> Iterator[None]:
    # A pipe with no writer would hold the command for ever.
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file", where=where)
    try:
        yield
    except InputError as error:
        at = f" (line {error.line})" if error.line else ""
        raise InputError(f"{path}{at} {error.cause}", where=where) from None
