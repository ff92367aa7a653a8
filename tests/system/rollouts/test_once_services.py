"""A `once` step's service runs on one node at a time, wherever the fleet takes it."""

import pytest
from msgspec.structs import replace

from reconvene.domain.spec import Node, Run, Service, Stack, Step
from reconvene.replay import Simulation, sweep

CRON = Step(group="all", once=True, do=(Service("cron", ("cron",)),), env={"V": "${{ vars.v }}"}, undo="tidy")
USE = Step(group="all", do=(Run("use"),), after=("cron",), env={"V": "${{ vars.v }}"})
STACK = Stack("s", {"cron": CRON, "use": USE}, {"a": Node(), "b": Node()}, vars={"v": 1})


def serving(sim):
    return {node: sim.services(node)["cron"]["V"] for node in "ab" if sim.services(node)}


@pytest.fixture
def sim():
    with Simulation() as sim:
        sim.power_off("b")
        sim.apply(STACK)
        sim.until(lambda: serving(sim))
        sim.heal()
        sim.settle()
        yield sim


def test_it_waits_for_a_locked_node_and_is_stopped_with_its_stack(sim):
    sim.lock("a")
    sim.apply(STACK, vars={"v": 2})
    assert sim.settle() == {"s": "blocked"} and serving(sim) == {"a": "1"}
    sim.unlock("a")
    assert sim.settle() == {"s": "converged"} and serving(sim) == {"a": "2"}
    sim.delete("s")
    assert sim.settle() == {"s": "deleted"} and serving(sim) == {}


def test_it_is_started_elsewhere_when_its_node_is_removed_by_force(sim):
    sim.power_off("a")
    sim.remove_node("a", force=True)
    assert sim.settle() == {"s": "converged"} and serving(sim) == {"b": "1"}


def test_it_is_started_again_on_a_reimaged_node(sim):
    sim.reimage("a")
    sim.run(30)
    assert sim.settle() == {"s": "converged"} and serving(sim) == {"a": "1"}


@pytest.mark.parametrize("removed", [True, False])
def test_it_is_stopped_on_a_node_that_leaves_before_it_starts_on_another(removed):
    def in_group(*members):
        nodes = {name: Node(groups=("g",) * (name in members)) for name in "ab"}
        return replace(STACK, steps={"cron": replace(CRON, group="g"), "use": USE}, nodes=nodes)

    def story(sim):
        sim.apply(in_group("a"))
        sim.settle()
        sim.apply(in_group("a", "b"))
        sim.remove_node("a") if removed else sim.apply(in_group("b"))
        sim.until(lambda: sim.services("b"))
        assert serving(sim) == {"b": "1"}
        assert sim.settle() == {"s": "converged"}
        assert ("a" in sim.rig.state.nodes) != removed

    report = sweep(story, cuts=40)
    assert report.ok, str(report)


def test_a_dead_host_that_is_asked_to_leave_blocks_the_stack(sim):
    sim.power_off("a")
    sim.run(30)
    sim.remove_node("a")
    assert sim.settle() == {"s": "blocked"}
    assert "node remove a --force" in sim.task("s", "cron", "a").remedy


def test_a_renamed_step_does_not_start_a_second_copy(sim):
    sim.lock("a")
    sim.apply(replace(STACK, steps={"renamed": CRON}), vars={"v": 2})
    assert sim.settle() == {"s": "blocked"} and serving(sim) == {"a": "1"}
    sim.unlock("a")
    assert sim.settle() == {"s": "converged"} and list(serving(sim).values()) == ["2"]
