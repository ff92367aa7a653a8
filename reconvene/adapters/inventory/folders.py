"""The files of an inventory folder, and those of `group_vars/` and `host_vars/`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from reconvene.adapters.documents.syntax import parse, vault_error
from reconvene.adapters.documents.text import located, read_text
from reconvene.adapters.inventory.values import variables
from reconvene.domain.errors import InputError

YAML_SUFFIXES = (".yml", ".yaml", ".json")
_NOT_INVENTORIES = (".bak", ".cfg", ".md", ".orig", ".pyc", ".pyo", ".retry", ".rpm", ".rst", ".swp", ".txt")


def read_unencrypted(path: Path) -> str:
    text = read_text(path)
    if text.startswith("$ANSIBLE_VAULT;"):
        raise vault_error(1, str(path))
    return text


def inventory_files(path: Path) -> Iterator[Path]:
    def is_inventory(entry: Path) -> bool:
        return (
            entry.name not in ("group_vars", "host_vars", "vars_plugins")
            and entry.suffix not in _NOT_INVENTORIES
        )

    return _walk(path, is_inventory, set())


class VariableFolder:
    """A `group_vars` or `host_vars` folder, which need not exist. Files are read only when asked for."""

    def __init__(self, path: Path) -> None:
        self._entries = {entry.name: entry for entry in _list(path)} if os.path.isdir(path) else {}

    def of(self, name: str) -> dict[str, Any]:
        found = [
            self._entries[name + suffix] for suffix in ("", *YAML_SUFFIXES) if name + suffix in self._entries
        ]
        merged: dict[str, Any] = {}
        # Like Ansible, read the first of NAME, NAME.yml, NAME.yaml and NAME.json alone.
        for file in _walk(found[0], _holds_variables, set()) if found else ():
            with located(file=str(file)):
                merged |= variables(parse(read_unencrypted(file), str(file)))
        return merged


def _holds_variables(entry: Path) -> bool:
    return not entry.suffix or (entry.suffix in YAML_SUFFIXES and os.path.isfile(entry))


def _walk(path: Path, wanted: Callable[[Path], bool], seen: set[str]) -> Iterator[Path]:
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in seen:  # links can form a loop
        seen.add(real)
        for entry in filter(wanted, _list(path)):
            yield from _walk(entry, wanted, seen)


def _list(folder: Path) -> list[Path]:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(f"cannot be read: {str(error.strerror).lower()}", file=str(folder)) from None
    return [folder / name for name in names if not name.startswith(".") and not name.endswith("~")]
