"""Hosts and groups as inventory files state them, before anything is inherited."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

import msgspec

from reconvene.adapters.documents.scalars import count
from reconvene.adapters.documents.tree import EXPANDED_BYTES
from reconvene.domain.errors import InputError
from reconvene.domain.limits import MIB, NESTING_LEVELS, NODES

IMPLICIT_GROUPS = ("all", "ungrouped")
_ENTRY_BYTES = 16
"""Charged for each mention of a host or a group, so that many small ones are bounded too."""


class Host(msgspec.Struct, frozen=True):
    groups: set[str] = set()
    vars: dict[str, Any] = {}


class HostGroup(msgspec.Struct):
    parents: dict[str, tuple[str, int]] = {}
    """Each with the file and line that make it a parent."""
    vars: dict[str, Any] = {}
    priority: int = 1


def weight(value: object) -> int:
    return len(msgspec.json.encode(value)) + _ENTRY_BYTES


class Listing:
    """What every format is read into. Where two statements disagree, the later one wins."""

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.groups = {name: HostGroup() for name in IMPLICIT_GROUPS}
        self.mentions = 0
        """How often a host, or a group that is not implicit, has been named."""
        self._spent = 0

    def spend(self, size: int) -> None:
        """Count bytes that ranges and inheritance multiply, before they are made."""
        self._spent += size
        if self._spent > EXPANDED_BYTES:
            raise InputError(
                f"expands, with groups and variables, past the limit of {EXPANDED_BYTES // MIB} MiB"
            )

    def add_group(self, name: str) -> HostGroup:
        self.mentions += name not in IMPLICIT_GROUPS
        return self.groups.setdefault(name, HostGroup())

    def add_child(self, parent: str, child: str, file: str, line: int) -> None:
        if child == "all":
            raise InputError("the group 'all' cannot be the child of another", line=line)
        self.add_group(child).parents[parent] = (file, line)

    def set_variable(self, group: str, name: str, value: Any) -> None:
        if name == "ansible_group_priority":
            self.groups[group].priority = count(str(value))
        else:
            self.groups[group].vars[name] = value

    def add_hosts(
        self, names: Iterable[str], port: int | None, group: str, variables: dict[str, Any]
    ) -> None:
        size = weight(variables)
        for name in names:
            self.mentions += 1
            self.spend(size + len(name))
            if name not in self.hosts:
                if len(self.hosts) == NODES:
                    raise InputError(f"more hosts than the limit of {NODES:,}")
                self.hosts[name] = Host(vars={"ansible_port": port} if port else {})
            if group not in IMPLICIT_GROUPS:
                self.hosts[name].groups.add(group)
            self.hosts[name].vars.update(variables)

    def depths(self) -> dict[str, int]:
        """Each group's longest distance from `all`."""
        try:
            order = list(
                TopologicalSorter({name: g.parents for name, g in self.groups.items()}).static_order()
            )
        except CycleError as error:
            cycle = error.args[1]
            file, line = self.groups[cycle[-1]].parents[cycle[-2]]
            raise InputError(
                f"a group contains itself: {' > '.join(cycle[:20])}", file=file, line=line
            ) from None
        depths = {"all": 0}
        for name in order:
            parents = self.groups[name].parents
            depths.setdefault(name, 1 + max((depths[parent] for parent in parents), default=0))
            if depths[name] > NESTING_LEVELS:
                file, line = parents[max(parents, key=depths.__getitem__)]
                cause = f"groups are nested deeper than the limit of {NESTING_LEVELS} levels"
                raise InputError(cause, file=file, line=line)
        return depths

    def ancestry(self, groups: Iterable[str]) -> set[str]:
        """These groups and all that contain them, other than `all`."""
        found: set[str] = set()
        level = set(groups)
        while level:
            found |= level
            self.spend(sum(len(self.groups[name].parents) for name in level) * _ENTRY_BYTES)
            level = {parent for name in level for parent in self.groups[name].parents} - found
        return found - {"all"}
