"""Faults that chaos runs have exposed, each as the shortest story that shows it."""

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Node, Rollout, Run, Service, Stack, Step
from reconvene.replay import Act, Simulation
from reconvene.replay.chaos import runs
from reconvene.replay.cuts import strike

APP = Step(group="all", do=(Service("app", ("app",)),))
OWNER = Stack("owner", {"app": APP}, {"n": Node()})
PATCH = Step(group="all", do=(Run("patch"),), touches=("service:app",))


@pytest.fixture
def sim():
    with Simulation() as sim:
        yield sim


def test_a_service_is_stopped_by_undo_even_after_the_journal_that_knew_it_was_damaged(sim):
    sim.apply(OWNER)
    sim.settle()
    sim.pause("owner")
    sim.damage_journal("n")
    sim.run(10)
    sim.delete("owner")
    assert sim.settle() == {"owner": "deleted"}
    assert sim.services("n") == {}


def test_a_stack_that_waits_for_a_paused_one_is_blocked(sim):
    sim.power_off("n")
    sim.apply(OWNER)
    sim.apply(Stack("toucher", {"patch": PATCH}))
    sim.pause("toucher")
    sim.heal()
    assert sim.settle() == {"owner": "blocked", "toucher": "paused"}


def test_a_soaking_canary_lets_go_for_one_toucher_at_a_time(sim):
    canary = replace(APP, rollout=Rollout(canary=1, soak=30.0))
    sim.apply(replace(OWNER, steps={"app": canary}))
    sim.run(5)
    sim.power_off("the controller")
    sim.apply(replace(OWNER, steps={"early": PATCH, "app": canary}))
    sim.apply(Stack("toucher", {"patch": PATCH}))
    sim.heal()
    assert set(sim.settle().values()) == {"converged"}
    assert "app" in sim.services("n")


@pytest.mark.parametrize("repeatable", [True, False])
def test_an_attempt_that_waits_for_a_dead_member_does_not_keep_it_from_being_replaced(
    sim, stacks, repeatable
):
    stack = stacks["cluster"]
    stack = replace(
        stack, steps={**stack.steps, "kernel": replace(stack.steps["kernel"], repeatable=repeatable)}
    )
    sim.apply(stack)
    sim.settle()
    sim.behave("kernel", Act(seconds=10), times=1)
    sim.apply(stack, vars={"kernel": 2})
    sim.until(lambda: sim.runs("cluster", "kernel", "m-1") == 2)
    sim.reimage("m-2")
    assert sim.settle() == {"cluster": "converged"}
    assert len(sim.cluster("etcd").voters()) == 3


def test_a_member_whose_removal_was_stopped_just_too_late_joins_again(sim, stacks):
    sim.apply(stacks["cluster"])
    sim.settle()
    sim.remove_node("m-3")
    sim.until(lambda: len(sim.cluster("etcd").seats) == 2)
    sim.apply(stacks["cluster"])
    sim.settle()
    assert any(isinstance(event, e.AttemptHalted) for event in sim.events)
    assert sorted(seat.node for seat in sim.cluster("etcd").voters()) == ["m-1", "m-2", "m-3"]


def test_a_node_may_be_removed_while_two_sessions_contest_its_name(sim):
    sim.apply(OWNER)
    sim.settle()
    sim.rig.boxes["n"].agent = None  # so that a second one starts beside it
    sim.power_on("n")
    sim.until(lambda: len(sim.rig.controller.exchange.peers["n"].sessions) == 2)
    sim.remove_node("n", force=True)
    assert sim.settle() == {"owner": "converged"}


def test_an_idle_node_that_is_unlocked_is_heard_from_and_so_available(sim):
    count = Step(
        group="all", do=(Run("count"),), env={"N": "${{ groups.all.available | length }}"}, once=True
    )
    sim.apply(Stack("counter", {"count": count}, {"a": Node(), "b": Node(locked=True)}))
    sim.settle()
    sim.unlock("b")
    sim.run(10)
    assert sim.runs("counter", "count") == 2


def test_work_that_came_due_during_a_contest_is_issued_once_the_same_session_has_won_it(sim):
    sim.apply(OWNER)
    sim.settle()
    box, peer = sim.rig.boxes["n"], sim.rig.controller.exchange.peers["n"]
    first, box.agent = box.agent, None
    sim.power_on("n")
    sim.until(lambda: peer.contest_ends)
    box.kill_agent()
    box.agent = first
    sim.rerun("owner", "app")
    sim.run(10)
    assert sim.runs("owner", "app") == 2


def test_founders_that_came_up_after_the_last_look_are_restarted_singly(sim, stacks):
    sim.apply(stacks["cluster"])
    sim.until(lambda: all(sim.services(node) for node in ("m-1", "m-2", "m-3")))
    sim.apply(stacks["cluster"], vars={"version": 2})
    sim.until(
        lambda: (
            sum(isinstance(event, e.AttemptIssued) and event.step == "member" for event in sim.events) == 6
        )
    )
    sim.partition("m-1", "m-2", "m-3")
    sim.run(0.5)
    assert sim.cluster("etcd").has_majority()
    sim.heal()
    sim.power_off("the controller")
    sim.power_on("the controller")
    assert sim.settle() == {"cluster": "converged"}


def test_drift_that_is_noticed_late_is_not_blamed_on_old_messages(sim):
    sim.apply(replace(OWNER, steps={"app": replace(APP, check="healthy", check_every=2.0)}))
    sim.settle()
    sim.drift("owner", "app", "n")
    runs._echo(sim)
    assert any(isinstance(event, e.DriftDetected) for event in sim.events)


def test_a_member_is_not_restarted_on_a_look_from_before_its_disk_stalled(sim, stacks):
    sim.apply(stacks["cluster"])
    sim.settle()
    sim.rig.boxes["m-1"].journal.failures = 1.0
    sim.apply(stacks["cluster"], vars={"version": 2})
    sim.run(5)
    sim.power_off("m-3")
    sim.run(10)
    sim.rig.boxes["m-1"].journal.failures = 0.0
    sim.run(10)
    assert sim.services("m-1")["etcd"]["VERSION"] == "1"
    sim.heal()
    assert sim.settle() == {"cluster": "converged"}


def test_a_cluster_is_not_founded_over_one_whose_deletion_was_cut_short(sim, stacks):
    sim.apply(stack := stacks["cluster"])
    sim.settle()
    sim.partition("m-1", "m-2", "m-3")
    sim.run(15)
    sim.delete("cluster")
    sim.run(1)
    sim.apply(stack)
    sim.heal()
    assert sim.settle() == {"cluster": "blocked"} and sim.cluster("etcd").has_majority()
    ((name, group),) = stack.groups.items()
    sim.apply(replace(stack, groups={name: replace(group, quorum=replace(group.quorum, adopt=True))}))
    assert sim.settle() == {"cluster": "converged"} and sim.cluster("etcd").has_majority()


@pytest.mark.parametrize("victim", ["agent", "node"])
@pytest.mark.parametrize("upgrade", [False, True])
def test_a_service_whose_launch_the_journal_lacks_is_not_stopped_for_a_second_one(sim, victim, upgrade):
    def cut_once(place, what):
        if what == "after the start of a service":
            sim.rig.fate.on_point = lambda place, what: None
            sim.rig.conduct.service_stops = lambda box, service: stops.append(service.name)
            strike(sim.rig, victim, place)

    stops = []
    if upgrade:
        sim.apply(OWNER)
        sim.settle()
    sim.rig.fate.on_point = cut_once
    sim.apply(replace(OWNER, steps={"app": replace(APP, env={"V": "2"})}))
    assert sim.settle() == {"owner": "converged"}
    assert sim.services("n")["app"]["V"] == "2"
    assert not stops


def test_a_service_that_is_stopped_on_a_locked_node_is_still_down_after_the_rollout(sim):
    def shop(step):
        return Stack(
            "shop", {step: replace(APP, do=(Run(step), *APP.do), undo="undo")}, {"m": Node(), "n": Node()}
        )

    sim.apply(shop("old"))
    sim.settle()
    sim.apply(shop("new"))
    sim.until(lambda: not sim.services("m"))
    sim.lock("m")
    assert sim.settle() == {"shop": "converged"}
    sim.pause("shop")
    sim.unlock("m")
    sim.hang("newer", node="m")
    sim.apply(shop("newer"))
    sim.resume("shop")
    sim.run(5)
    assert not sim.rig.state.services["m"]["app"].up
    assert "app" in sim.services("n")
