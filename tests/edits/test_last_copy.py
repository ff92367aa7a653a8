"""A service moves to nodes on which it cannot start yet."""

import pytest

from reconvene.reconciler.commands import apply, nodes
from tests.support.tabletop import converged, read


def stack(group, old, new, keys=""):
    listed = [f"a{i}: {{groups: old}}" for i in range(old)] + [f"b{i}: {{groups: new}}" for i in range(new)]
    step = f"app: {{group: {group}, service: {{name: api, command: [api]}}, {keys}}}"
    return f"stack: s\nnodes: {{{', '.join(listed)}}}\nsteps:\n  {step}\n"


def serving(fleet):
    return sorted(node for node, each in fleet.state.services.items() if "api" in each and each["api"].up)


MOVES = pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        (1, 1, ""),
        (3, 1, ""),
        (2, 2, "rollout: {tolerate: 1}"),
        (3, 3, "rollout: {batch: 100%}"),
        (1, 2, "rollout: {offline: defer}"),
        (3, 3, "once: true"),
    ],
)


@MOVES
def test_the_last_copy_stays_while_the_new_nodes_are_outside_the_limit(old, new, keys):
    fleet = converged(stack("old", old, new, keys))
    fleet.do(apply.apply, read(stack("new", old, new, keys)), limit="old")
    fleet.settle()
    assert serving(fleet) and fleet.status().state == "blocked"
    assert "service api must first be up on b0, which is outside the limit" in fleet.status().reason
    fleet.apply(stack("new", old, new, keys))
    fleet.settle()
    assert (fleet.status().state, {node[0] for node in serving(fleet)}) == ("converged", {"b"})


@MOVES
def test_and_while_they_are_offline(old, new, keys):
    fleet = converged(stack("old", old, new, keys))
    fleet.vanish(*(away := [f"b{i}" for i in range(new)]))
    fleet.apply(stack("new", old, new, keys))
    fleet.settle()
    assert serving(fleet) and fleet.status().state == "blocked"
    fleet.arrive(*away)
    fleet.settle()
    assert (fleet.status().state, {node[0] for node in serving(fleet)}) == ("converged", {"b"})


def test_and_while_their_agents_have_never_run():
    fleet = converged(stack("old", 1, 0))
    fleet.apply(stack("new", 1, 1), arrive=False)
    assert (fleet.running, serving(fleet)) == ([], ["a0"])


def test_locking_them_lets_it_stop():
    fleet = converged(stack("old", 1, 1))
    fleet.vanish("b0")
    fleet.apply(stack("new", 1, 1))
    fleet.do(nodes.lock, "b0")
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", [])
