"""Visits on different nodes that wait for each other."""

import pytest

from reconvene.replay import Simulation
from tests.edits.test_mid_visit import go_on_without
from tests.support.tabletop import converged, read

NODES = "stack: s\nnodes: {a: {groups: front}, b: {groups: back}}\nsteps:\n"


def two_services(n, keys=""):
    return NODES + "".join(
        f"  {name}-install{n}: {{group: all, run: install {n}, undo: remove}}\n"
        f"  {name}{n}: {{group: {group}, after: {name}-install{n}, service: {{name: {name}, command: [x]}}, {keys}}}\n"
        for name, group in (("api", "front"), ("db", "back"))
    )


@pytest.mark.parametrize("keys", ["", "around: {enter: drain, leave: fill}"])
def test_two_visits_that_each_hold_a_step_which_the_other_needs_go_by_node(keys):
    with Simulation() as sim:
        for n in (1, 2):
            sim.apply(read(two_services(n, keys)))
            assert sim.settle(0) == {"s": "converged"}


def edited_while_it_holds_the_batch(rollout="{batch: 1}"):
    def stack(n, group):
        service = f"do: [{{run: install}}, {{service: {{name: db, command: [db]}}}}], rollout: {rollout}"
        return (
            f"{NODES}  prepare{n}: {{group: {group}, run: prepare}}\n"
            f"  db{n}: {{group: all, after: prepare{n}, {service}, undo: remove}}\n"
        )

    fleet = converged(stack(1, "front"))
    fleet.apply(stack(2, "front"))
    assert fleet.running == ["db1@a undo"]
    fleet.apply(stack(2, "back"))
    fleet.settle()
    return fleet


@pytest.mark.parametrize("rollout", ["{batch: 1}", "{batch: 1, tolerate: 1}"])
def test_a_visit_that_holds_the_place_which_its_awaited_step_needs_gives_the_way_on(rollout):
    fleet = edited_while_it_holds_the_batch(rollout)
    assert fleet.status().state == "blocked" and "service db is stopped on a" in fleet.status().reason
    assert fleet.why("db2", "a").remedy.startswith("reconvene node lock a,")
    go_on_without(fleet, "a")
    assert fleet.status().state == "converged"
