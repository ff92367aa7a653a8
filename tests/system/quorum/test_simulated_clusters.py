"""Rarer turns in a cluster's life, in the simulator, which also checks that none costs the majority."""

import pytest
from msgspec.structs import replace

import reconvene
from reconvene.replay import CONTROLLER, Simulation
from tests.support.etcd_stack import EXAMPLE, changes, joining, story


def members(*numbers, **steps):
    example = reconvene.load(EXAMPLE)
    nodes = {f"e{n}": reconvene.Node(groups=("etcd",), vars={"client": n, "peer": 10 + n}) for n in numbers}
    return replace(example, nodes=nodes | {"app": example.nodes["app"]}, steps=example.steps | steps)


def voters(sim):
    return sorted(seat.node for seat in sim.cluster("etcd").voters())


@pytest.fixture
def sim():
    """With a cluster of three."""
    with Simulation() as sim:
        sim.apply(members(1, 2, 3))
        sim.wait("etcd", "converged")
        yield sim


def news(sim, act, state="converged"):
    start = len(sim.events)
    act()
    assert sim.settle()["etcd"] == state, sim.status("etcd")
    return story(sim.events[start:])


def test_a_living_member_leaves_after_its_replacement_votes(sim):
    told = news(sim, lambda: sim.apply(members(1, 2, 4), prune=True))
    assert told[:4] == [*joining("e4"), "left e3"]
    assert sorted(told[4:]) == ["endpoints app", "undo member e3"]


def test_every_member_can_be_replaced_by_one_apply(sim):
    told = news(sim, lambda: sim.apply(members(4, 5, 6), prune=True))
    assert voters(sim) == ["e4", "e5", "e6"]
    assert told.count("endpoints app") == 1


def test_new_peer_addresses_are_taken_by_leaving_and_joining_again(sim):
    told = news(sim, lambda: sim.apply(members(1, 2, 3), vars={"base_port": 30_000}))
    assert sorted(seat.peer_url for seat in sim.cluster("etcd").voters()) == [
        f"http://127.0.0.1:{port}" for port in (30_011, 30_012, 30_013)
    ]
    for node in voters(sim):
        own = [line for line in told if line.endswith(node)]
        assert own == [f"left {node}", f"undo member {node}", *joining(node)]


def test_a_member_that_is_taken_back_before_it_has_left_stays(sim):
    def change_of_mind():
        sim.power_off(CONTROLLER)
        sim.apply(members(1, 2), prune=True)
        sim.apply(members(1, 2, 3))
        sim.power_on(CONTROLLER)

    assert news(sim, change_of_mind) == []


def test_a_member_that_is_taken_back_after_it_has_left_is_wiped_and_joins_again(sim):
    def change_of_mind():
        sim.power_off("e3")
        sim.apply(members(1, 2), prune=True)
        sim.wait("etcd", "converged")
        sim.apply(members(1, 2, 3))
        sim.power_on("e3")

    own = [line for line in news(sim, change_of_mind) if line.endswith("e3")]
    assert own == ["left e3", "undo member e3", *joining("e3")]


def test_a_member_that_dies_while_it_restarts_can_be_replaced(sim):
    sim.apply(members(1, 2, 3), vars={"snapshot_count": 1})
    sim.until(lambda: sim.task("etcd", "member", "e2").state == "running")
    sim.power_off("e2")
    news(sim, lambda: sim.apply(members(1, 3, 4), vars={"snapshot_count": 1}, prune=True))
    assert voters(sim) == ["e1", "e3", "e4"]


def test_a_newcomer_that_dies_in_mid_join_can_be_replaced(sim):
    sim.apply(members(1, 2, 3, 4))
    sim.until(lambda: sim.task("etcd", "member", "e4").state == "running")
    sim.power_off("e4")
    news(sim, lambda: sim.apply(members(1, 2, 3, 5), prune=True))
    assert [seat.node for seat in sim.cluster("etcd").seats] == ["e1", "e2", "e3", "e5"]


def test_no_change_is_sent_to_a_member_that_has_only_just_died(sim):
    sim.power_off("e1")
    news(sim, lambda: sim.remove_node("e2"), "blocked")
    assert "removing e2 is not safe: 2 of 3 voters are healthy" in sim.status("etcd").reason
    assert changes(sim.events) == []


def test_a_member_that_dies_while_it_makes_a_change_is_waited_for_until_it_is_forced_out(sim):
    sim.apply(members(1, 2, 3, 4))
    sim.until(lambda: changes(sim.events))
    sim.power_off("e1")
    news(sim, lambda: sim.apply(members(2, 3, 4), prune=True), "blocked")
    assert "node remove e1 --force" in sim.task("etcd", "quorum:etcd", "e1").remedy
    news(sim, lambda: sim.remove_node("e1", force=True))
    assert voters(sim) == ["e2", "e3", "e4"]


def test_a_newcomer_that_cannot_start_stays_a_learner_until_it_is_mended(sim):
    sim.fail("member", node="e4")
    assert news(sim, lambda: sim.apply(members(1, 2, 3, 4)), "failed") == ["learner e4"]
    assert news(sim, lambda: sim.apply(members(1, 2, 3, 4, 5)), "failed") == []
    sim.mend()
    news(sim, lambda: sim.retry("etcd"))
    assert len(voters(sim)) == 5


def test_lost_quorum_is_reported_and_never_founded_again(sim):
    sim.power_off("e2", "e3")
    sim.run(30)
    assert "quorum is lost: 1 of 3 voters are healthy" in sim.wait("etcd", "blocked").reason
    assert news(sim, lambda: sim.apply(members(1, 4, 5), prune=True), "blocked") == []
    news(sim, lambda: sim.power_on("e2"))
    assert voters(sim) == ["e1", "e4", "e5"]


def test_a_locked_member_still_votes_and_holds_up_nobody(sim):
    sim.lock("e2")
    told = news(sim, lambda: sim.apply(members(1, 2, 3, 4), vars={"snapshot_count": 1}))
    assert "member e2" not in told
    assert len(voters(sim)) == 4
    assert news(sim, lambda: sim.unlock("e2")) == ["member e2"]


def test_a_damaged_journal_does_not_cost_a_member_its_place(sim):
    assert news(sim, lambda: sim.damage_journal("e2")) == ["member e2"]


def test_another_stack_reboots_members_only_while_they_can_be_spared(sim):
    everyone = reconvene.Rollout(batch="100%", offline="defer")
    reboot = reconvene.Step(group="etcd", do=(reconvene.Reboot(),), rollout=everyone)
    sim.power_off("e3")
    sim.run(30)
    sim.apply(reconvene.Stack("kernel", {"reboot": reboot}))
    assert sim.settle()["kernel"] == "blocked"
    assert "2 of 3 voters are healthy" in sim.status("kernel").reason
    assert "done" not in sim.status("kernel").steps["reboot"].counts
    sim.power_on("e3")
    assert sim.settle()["kernel"] == "converged"
    assert sim.status("kernel").steps["reboot"].counts == {"done": 3}


def test_the_last_voter_is_not_removed(sim):
    news(sim, lambda: sim.apply(members(), prune=True), "blocked")
    assert "last voter" in sim.status("etcd").reason
    assert len(voters(sim)) == 1


def test_pausing_starts_no_further_change(sim):
    sim.apply(members(1, 2, 3, 4, 5))
    sim.until(lambda: changes(sim.events))
    news(sim, lambda: sim.pause("etcd"), "paused")
    assert changes(sim.events) in (["add e4"], ["add e5"])
    news(sim, lambda: sim.resume("etcd"))
    assert len(voters(sim)) == 5


def test_a_deleted_cluster_can_be_founded_anew(sim):
    news(sim, lambda: sim.delete("etcd"), "deleted")
    assert news(sim, lambda: sim.apply(members(1, 2, 3)))[0] == "founded"


def test_a_founder_that_never_came_up_can_be_replaced():
    with Simulation() as sim:
        sim.fail("member", node="e3")
        news(sim, lambda: sim.apply(members(1, 2, 3)), "failed")
        assert news(sim, lambda: sim.apply(members(1, 2, 4), prune=True))[0] == "left e3"
        assert voters(sim) == ["e1", "e2", "e4"]
