"""Two `once` steps that own one thing on one node would take it from each other for ever."""

import pytest

from reconvene import InputError
from tests.support.tabletop import Tabletop, converged, web


def test_the_apply_is_refused_even_while_one_of_them_is_moving():
    def stack(group, more=""):
        steps = (
            f"db: {{group: {group}, once: true, owns: disk, service: {{name: db, command: [db]}}}}\n{more}"
        )
        return web(2, steps).replace("[web]", "[old]", 1)

    fleet = converged(stack("old"))
    with pytest.raises(InputError, match="disk on n2 would have two owners"):
        fleet.apply(stack("web", "format: {group: web, once: true, owns: disk, run: x}"))


def test_they_wait_if_only_an_output_shows_it():
    steps = """
pick: {group: web, once: true, run: p, outputs: name}
a: {group: web, once: true, file: {path: "${{ steps.pick.outputs.name }}", content: a}}
b: {group: web, once: true, file: {path: x, content: b}}
"""
    fleet = Tabletop()
    fleet.apply(web(1, steps))
    for step in ("b", "pick"):
        fleet.finish(step, "n1")
    assert (fleet.running, fleet.status().state) == ([], "blocked")
    assert "file:x is also owned by s/b" in fleet.status().reason


def apart(first, second, version):
    steps = f"""
first: {{group: {first}, once: true, owns: disk, run: first {version}}}
second: {{group: {second}, once: true, owns: disk, service: {{name: db, command: [db]}}}}
"""
    return web(2, steps).replace("[web]", "[old]", 1)


def test_on_different_nodes_neither_waits_for_the_other():
    fleet = converged(apart("old", "web", 1))
    fleet.apply(apart("old", "web", 2))
    assert fleet.running == ["first@n1"]


def test_they_can_swap_their_nodes():
    fleet = converged(apart("old", "web", 1))
    fleet.apply(apart("web", "old", 1))
    fleet.settle()
    assert fleet.status().state == "converged"
