"""Facts as expressions see them: there when they are asked for by name, and otherwise not."""

from collections.abc import Iterator
from typing import Any

from jinja2 import nodes

from reconvene.domain.facts import FACT_NAMES
from reconvene.domain.features import FACTS
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.render.roster import view
from reconvene.projections.state import State

Path = tuple[str, ...]

_UNHEARD, _AWAY = (reason("facts", stance=each, who="the node") for each in ("passing", "outside"))


class NotKnownYetError(Exception):
    def __init__(self, why: Reason) -> None:
        self.why = why


class NodeWithFacts(dict[str, Any]):
    """Printed, walked or compared, it is the node without them."""

    def __init__(self, state: State, name: str) -> None:
        super().__init__(view(state.nodes[name]))
        self._facts = state.presence[name].facts

    def __missing__(self, key: str) -> dict[str, Any]:
        if key != "facts" or self._facts is None:
            raise KeyError(key)
        return self._facts.to_dict()


def is_own_fact(path: Path) -> bool:
    return path[:2] == ("node", "facts")


def is_member_fact(path: Path) -> bool:
    return path[0] == "groups" and path[3:4] == ("facts",)


def fact(state: State, node: str, path: Path) -> Any:
    """The node's part of the input at `path`, or the `Reason` why that is not known."""
    presence, own = state.presence[node], is_own_fact(path)
    if presence.facts:
        name = path[2:] if own else path[4:]
        return getattr(presence.facts, name[0]) if name else presence.facts
    if presence.incarnation and FACTS not in presence.features:
        return reason("upgrade", who=node, features=FACTS)
    soon = presence.link == "unknown"
    if own:
        return _UNHEARD if soon else _AWAY
    return reason("facts", stance="passing" if soon else "outside", who=node)


def facts_of_members(state: State, members: list[str], path: Path) -> list[Any] | Reason:
    values = []
    for name in members:
        if isinstance(value := fact(state, name, path), Reason):
            return value
        values.append(value)
    return values


def member_paths(tree: nodes.Template, paths: list[Path]) -> list[Path]:
    """The facts that a template may read of the members that it lists, as `groups.G.members.facts.NAME`."""
    lists = [path for path in paths if path[0] == "groups" and len(path) == 3]
    if not lists:
        return []
    rebound = any(name.name == "node" and name.ctx != "load" for name in tree.find_all(nodes.Name))
    others = {"vars", "steps", "groups"} if rebound else {"vars", "steps", "groups", "node"}
    named = set()
    for keys in _chains(tree):
        if "facts" in keys[1:] and keys[0] not in others:
            at = keys.index("facts", 1)
            if "vars" not in keys[:at]:
                named.add(tuple(key for key in keys[at + 1 : at + 2] if key in FACT_NAMES))
    return [(*path, "facts", *name) for path in lists for name in sorted(named)]


def _chains(node: nodes.Node) -> Iterator[list[str]]:
    """Each run of constant look-ups, after the name that it starts from, or "" if it starts from none."""
    keys: list[str] = []
    while True:
        if isinstance(node, nodes.Getattr):
            keys.insert(0, node.attr)
        elif isinstance(node, nodes.Getitem) and isinstance(getattr(node.arg, "value", None), str):
            keys.insert(0, node.arg.as_const())
        else:
            break
        node = node.node
    yield [node.name if isinstance(node, nodes.Name) else "", *keys]
    if isinstance(node, nodes.Filter):
        given = [each.value for each in node.kwargs if each.key == "attribute"]
        given += node.args[:1] if node.name in ("selectattr", "rejectattr", "groupby") else []
        yield from (["", *str(each.value).split(".")] for each in given if isinstance(each, nodes.Const))
    for child in node.iter_child_nodes():
        yield from _chains(child)
