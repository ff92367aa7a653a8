"""The files of `--vars-file`."""

from pathlib import Path
from typing import Any

from reconvene.adapters.documents.text import located
from reconvene.adapters.documents.tree import Table, is_null
from reconvene.adapters.inventory.folders import read_unencrypted
from reconvene.adapters.inventory.values import unwrapped
from reconvene.adapters.stackfile.attachments import Attachments
from reconvene.adapters.stackfile.shapes import DATA, Reading, named
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Origin


def read_variables(path: Path) -> tuple[dict[str, Any], Origin]:
    """A mapping whose values mean what they would under a stack file's `vars`, and where each one stands."""
    reading = Reading(Attachments(path.parent))
    root = reading.attachments.document(path, read_unencrypted(path))
    if not isinstance(root, Table):
        # A generator that failed leaves an empty file, which must not deploy the stack's defaults.
        found = "is empty; write {} for no variables" if is_null(root) else "is not a mapping"
        raise InputError(f"{found}; a vars file has lines of 'name: value'", file=str(path), line=root.line)
    origin = Origin(str(path), reading.lines)
    origin.silenced = reading.attachments.silenced
    try:
        values = named(DATA).read(root, ("vars",), reading)
    except InputError as error:
        origin.locate(error)
        raise
    with located(file=str(path)):
        return {name: unwrapped(value, root.lines[name]) for name, value in values.items()}, origin
