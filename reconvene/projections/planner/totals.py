"""The sum of every node's usage, and what one pass has reserved on top of it."""

from collections.abc import Mapping

from reconvene.projections.planner.usage import Holding, Key

_NOBODY: Mapping[str, Holding] = {}


class Totals:
    def __init__(self) -> None:
        self.held: dict[Key, dict[str, Holding]] = {}
        self._keys: dict[str, Mapping[Key, Holding]] = {}
        self._reserved: list[tuple[Key, str]] = []

    def holders(self, *key: object) -> Mapping[str, Holding]:
        return self.held.get(key, _NOBODY)

    def count(self, *key: object) -> int:
        return len(self.held.get(key, _NOBODY))

    def put(self, node: str, usage: Mapping[Key, Holding]) -> None:
        """Replace what the node holds."""
        for key in self._keys.pop(node, ()):
            self._drop(key, node)
        for key, holding in usage.items():
            self.held.setdefault(key, {})[node] = holding
        if usage:
            self._keys[node] = usage

    def reserve(self, key: Key, node: str, holding: Holding = "") -> None:
        if node not in (holders := self.held.setdefault(key, {})):
            holders[node] = holding
            self._reserved.append((key, node))

    def give_back(self) -> None:
        while self._reserved:
            self._drop(*self._reserved.pop())

    def _drop(self, key: Key, node: str) -> None:
        del self.held[key][node]
        if not self.held[key]:
            del self.held[key]
