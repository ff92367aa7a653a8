"""Sends a long list that changes little as its difference from a version that the other side holds."""

from collections.abc import Callable
from hashlib import sha256
from typing import Generic, TypeVar

import msgspec

from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.domain.messages import Difference, Keep, ServiceHealth

T = TypeVar("T")

SHORT_ITEMS = 3
"""A list of no more is sent whole."""
VERSIONS = 4


class Listing(Generic[T]):
    """One end of one list, which either packs or unpacks. It remembers the versions that were last used."""

    __slots__ = ("_key", "_versions", "held")

    def __init__(self, key: Callable[[T], str]) -> None:
        self._key = key
        self._versions: dict[str, dict[str, T]] = {}
        self.held = ""
        """The version that the receiver has."""

    def pack(self, items: tuple[T, ...]) -> tuple[tuple[T, ...], Difference | None]:
        if len(items) <= SHORT_ITEMS:
            return items, None
        name = sha256(msgspec.json.encode(items)).hexdigest()[:16]
        if name not in self._versions:
            self._versions[name] = {self._key(item): item for item in items}
        whole, base = self._versions[name], self._versions.get(self.held)
        self._use(self.held, name)
        if base is None:
            return items, Difference(name)
        changed = tuple(item for key, item in whole.items() if base.get(key) != item)
        return changed, Difference(name, self.held, tuple(key for key in base if key not in whole))

    def unpack(self, items: tuple[T, ...], difference: Difference | None) -> tuple[T, ...] | None:
        """The whole list, or `None` if it builds on a version that is not here."""
        if difference is None:
            self.held = ""
            return items
        if difference.base and difference.base not in self._versions:
            return None
        gone = set(difference.gone)
        whole = {
            key: item for key, item in self._versions.get(difference.base, {}).items() if key not in gone
        }
        whole |= {self._key(item): item for item in items}
        if items and len(msgspec.json.encode(list(whole.values()))) > MESSAGE_BYTES:
            return None
        self._versions[difference.id], self.held = whole, difference.id
        self._use(difference.base, difference.id)
        return tuple(whole.values())

    def _use(self, *names: str) -> None:
        for name in names:
            if name in self._versions:
                self._versions[name] = self._versions.pop(name)
        while len(self._versions) > VERSIONS:
            del self._versions[next(iter(self._versions))]


def _task_of(keep: Keep) -> str:
    return f"{keep.stack}/{keep.step}"


def _name_of(health: ServiceHealth) -> str:
    return health.name


def keep_listing() -> Listing[Keep]:
    return Listing(_task_of)


def service_listing() -> Listing[ServiceHealth]:
    return Listing(_name_of)
