"""Reads stack files. Importing this package loads no YAML library."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reconvene.adapters.stackfile.scalars import duration, scalar

if TYPE_CHECKING:
    from reconvene.domain.spec import Stack

__all__ = ["duration", "read_stack", "scalar", "schema"]


def read_stack(path: str | PathLike[str], vars: Mapping[str, Any] | None = None) -> Stack:
    """The stack in a file, with `vars` laid over its own. Its shape is checked here, but not its meaning."""
    from reconvene.adapters.stackfile.reader import read

    return read(Path(path), vars or {})


def schema() -> dict[str, Any]:
    """The JSON Schema of stack files, for editors."""
    from reconvene.adapters.stackfile.layout import json_schema

    return json_schema()
