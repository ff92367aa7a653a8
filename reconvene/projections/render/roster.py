"""Who is in each group, as steps and expressions see it."""

from typing import Any

from reconvene.domain.values import digest
from reconvene.projections.state import ALL, NodeRecord, State, TaskKey


def view(node: NodeRecord) -> dict[str, Any]:
    return {"name": node.name, "vars": node.vars, "groups": list(node.groups)}


def outside_limit(state: State, stack: str) -> frozenset[str]:
    """The nodes that the stack's limit leaves as they are. One that is being removed is undone all the same."""
    if (limit := state.stacks[stack].current.limit) is None:
        return frozenset()
    return frozenset(name for name, node in state.nodes.items() if node.state != "leaving").difference(limit)


class Roster:
    """The members of each group at one position. Nodes that are leaving are members of none."""

    def __init__(self, state: State) -> None:
        self.at = state.roster_at
        self.locked = {name for name, node in state.nodes.items() if node.state == "locked"}
        self.leaving = [name for name, node in state.nodes.items() if node.state == "leaving"]
        self._groups: dict[str, list[str]] = {}
        for name in sorted(state.nodes):
            if state.nodes[name].state != "leaving":
                for group in (*state.nodes[name].groups, ALL):
                    self._groups.setdefault(group, []).append(name)
        self._nodes = state.nodes
        self._unions: dict[tuple[str, ...], list[str]] = {}
        self._lists: dict[tuple[str, str], tuple[int, list[dict[str, Any]], str]] = {}

    def members(self, *groups: str) -> list[str]:
        if len(groups) == 1:
            return self._groups.get(groups[0], [])
        if groups not in self._unions:
            self._unions[groups] = sorted({name for group in groups for name in self._groups.get(group, ())})
        return self._unions[groups]

    def is_member(self, name: str, groups: tuple[str, ...]) -> bool:
        node = self._nodes.get(name)
        return bool(node and node.state != "leaving" and any(each in (*node.groups, ALL) for each in groups))

    def listing(self, state: State, group: str, which: str) -> tuple[list[dict[str, Any]], str]:
        """`groups.G.members` or `groups.G.available`, and its digest."""
        at = state.available_at if which == "available" else 0
        if (known := self._lists.get((group, which))) is None or known[0] != at:
            names = self._available(state, group) if which == "available" else self.members(group)
            views = [view(state.nodes[name]) for name in names]
            known = self._lists[group, which] = (at, views, digest(views, 16))
        return known[1:]

    def _available(self, state: State, group: str) -> list[str]:
        stack, settings = state.declaration(group)
        ready = state.stacks[stack].ready.get(group, {}) if stack else {}
        return [
            name
            for name in self.members(group)
            if name not in self.locked
            and state.presence[name].heard
            and not (settings.lost_after is not None and group in state.presence[name].lost)
            and (
                not settings.ready_after
                or state.task(TaskKey(stack, settings.ready_after, name)).ever_done
                or ready.get(name) == state.presence[name].incarnation
            )
        ]
