"""From inventory files to nodes, each with all of its groups and the variables that it inherits."""

import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from reconvene.adapters.documents.text import located
from reconvene.adapters.inventory.folders import (
    YAML_SUFFIXES,
    VariableFolder,
    inventory_files,
    read_unencrypted,
)
from reconvene.adapters.inventory.ini import read_ini
from reconvene.adapters.inventory.listing import IMPLICIT_GROUPS, Listing, weight
from reconvene.adapters.inventory.structured import read_structured
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Node

_FIRST_STATEMENT = re.compile(r"^[ \t]*+([^#;\s].*)", re.MULTILINE)
_STRUCTURED = re.compile(r"---|%YAML|\{|[^\s=]*[^\s=:]:(\s|$)")


class Inventory(Struct, frozen=True):
    nodes: dict[str, Node]
    groups: tuple[str, ...]
    """Sorted, with the empty ones, and without `all` and `ungrouped`."""


def read_inventory(paths: Sequence[Path], beside: Path | None = None) -> Inventory:
    """Merge inventory files and folders, the later over the earlier.

    `group_vars/` and `host_vars/` are looked for by each path, and last in the folder `beside`.
    """
    listing = Listing()
    for path in paths:
        before = listing.mentions
        for file in inventory_files(path):
            _read_file(file, listing)
        # A generator that failed leaves an empty file, which must never read as "remove every node".
        if listing.mentions == before:
            raise InputError("is empty: it names no host and no group", file=str(path))
    folders = [path if os.path.isdir(path) else path.parent for path in paths] + ([beside] if beside else [])
    groups = tuple(sorted(listing.groups.keys() - IMPLICIT_GROUPS))
    return Inventory(_nodes(listing, list(dict.fromkeys(reversed(folders)))[::-1]), groups)


def _read_file(path: Path, listing: Listing) -> None:
    text = read_unencrypted(path)
    if text.startswith("#!") and os.access(path, os.X_OK):
        cause = "inventory scripts are not run; save the output of `ansible-inventory --list` and name that"
        raise InputError(cause, file=str(path), line=1)
    first = _FIRST_STATEMENT.search(text)
    is_structured = path.suffix in YAML_SUFFIXES or (first and _STRUCTURED.match(first[1]))
    with located(file=str(path)):
        (read_structured if is_structured else read_ini)(text, str(path), listing)


def _nodes(listing: Listing, folders: list[Path]) -> dict[str, Node]:
    depths = listing.depths()
    group_files = [cache(VariableFolder(folder / "group_vars").of) for folder in folders]
    host_files = [VariableFolder(folder / "host_vars") for folder in folders]

    @cache
    def inherited(direct: frozenset[str]) -> tuple[tuple[str, ...], dict[str, Any], int]:
        ancestry = listing.ancestry(direct or ["ungrouped"])
        ranked = sorted(ancestry, key=lambda name: (depths[name], listing.groups[name].priority, name))
        layers = [listing.groups[name].vars for name in ("all", *ranked)]
        layers += [read("all") for read in group_files]
        layers += [read(name) for read in group_files for name in ranked]
        listing.spend(sum(map(len, layers)))
        variables = {name: value for layer in layers for name, value in layer.items()}
        groups = tuple(sorted(ancestry.difference(IMPLICIT_GROUPS)))
        return groups, variables, weight((groups, variables))

    nodes = {}
    for name, host in listing.hosts.items():
        groups, variables, size = inherited(frozenset(host.groups))
        variables = variables | host.vars
        for files in host_files:
            if own := files.of(name):
                variables |= own
                size += weight(own)
        listing.spend(size)
        nodes[name] = Node(groups=groups, vars=variables)
    return nodes
