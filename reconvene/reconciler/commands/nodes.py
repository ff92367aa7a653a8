"""Changes to the fleet's membership. None is ever refused because an update is running."""

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.spec import Node
from reconvene.domain.values import canonical
from reconvene.projections.planner.survey import Cache
from reconvene.projections.selectors import select
from reconvene.projections.state import NodeRecord, State
from reconvene.projections.validation import as_stored, canonical_node, check_node
from reconvene.reconciler.commands.consistency import vet
from reconvene.reconciler.commands.lookup import node_named


def matches(known: NodeRecord, node: Node) -> bool:
    return known.groups == node.groups and canonical(known.vars) == canonical(node.vars)


def listed_by(state: State, node: str) -> list[str]:
    return [
        name for name, stack in state.stacks.items() if node in stack.listed and node in stack.current.nodes
    ]


def add(state: State, name: str, node: Node, cache: Cache | None = None) -> list[e.Event]:
    """Adding a node that exists gives it these groups and variables, unless a stack lists it otherwise."""
    node = canonical_node(as_stored(node, Node))
    check_node(name, node)
    known = state.nodes.get(name)
    if known and known.state != "leaving" and matches(known, node):
        return []
    if known and not matches(known, node) and (stacks := listed_by(state, name)):
        raise InputError(
            f"node {name} exists, and stack {stacks[0]} lists it: change it in that stack's file"
        )
    events: list[e.Event] = [
        e.NodeUpdated(name, node.groups, node.vars)
        if known
        else e.NodeAdded(name, node.groups, node.vars, node.locked)
    ]
    vet(state, events, cache or Cache())
    return events


def lock(state: State, name: str) -> list[e.Event]:
    return [e.NodeLocked(each) for each in staying(state, name) if state.nodes[each].state == "active"]


def unlock(state: State, name: str) -> list[e.Event]:
    return [e.NodeUnlocked(each) for each in staying(state, name) if state.nodes[each].state == "locked"]


def remove(state: State, name: str, *, force: bool = False) -> list[e.Event]:
    leaving = node_named(state, name).state == "leaving"
    return [e.NodeRemoved(name)] if force else [] if leaving else [e.NodeLeaving(name)]


def accept(state: State, name: str) -> list[e.Event]:
    return [e.NodeAccepted(each) for each in select(state, name) if each in state.unconfirmed]


def rotate(state: State, names: list[str]) -> list[e.Event]:
    return [e.TokenRotated(node_named(state, name).name) for name in names]


def staying(state: State, selector: str) -> list[str]:
    """The selected nodes that are not leaving, of which there must be one."""
    names = select(state, selector)
    if not (found := [name for name in names if state.nodes[name].state != "leaving"]):
        raise RejectedError(f"node {names[0]} is leaving; adding it again would keep it")
    return found
