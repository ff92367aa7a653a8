"""Reconvene rolls software out to a fleet of Linux machines, and carries on after any crash.

The names listed in `__init__.pyi`, `reconvene.events` and `reconvene.testing` are the public API; every other
module is private. The names are imported on first use, so that an agent loads only what it needs.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

from reconvene.domain.version import VERSION as __version__

_MODULES = {
    alias.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}

__all__ = ["__version__"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reconvene' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_MODULES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
