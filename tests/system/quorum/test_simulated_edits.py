"""Edits to a running cluster's addresses and steps. The simulator checks that none costs the majority."""

import pytest
from msgspec.structs import replace

import reconvene
from reconvene.replay import CONTROLLER, Simulation
from tests.support.etcd_stack import EXAMPLE, changes, story

THREE = ("e1", "e2", "e3")


def at(**peers):
    """The example, with each member at the peer port that is given."""
    example = reconvene.load(EXAMPLE)
    nodes = {
        name: reconvene.Node(groups=("etcd",), vars={"client": int(name[1:]), "peer": peer})
        for name, peer in peers.items()
    }
    return replace(example, nodes=nodes | {"app": example.nodes["app"]})


BEFORE = at(e1=11, e2=12, e3=13)
MEMBER = BEFORE.steps["member"]
UPGRADED = replace(MEMBER, env={**MEMBER.env, "VERSION": "2"})
PREPARE = reconvene.Step(group="etcd", do=(reconvene.Run("prepare"),))


def with_steps(member_step, **steps):
    group = BEFORE.groups["etcd"]
    groups = {"etcd": replace(group, quorum=replace(group.quorum, step=member_step))}
    return replace(BEFORE, groups=groups, steps=steps | {"endpoints": BEFORE.steps["endpoints"]})


@pytest.fixture
def sim():
    with Simulation() as sim:
        yield sim


def roll(sim, before, after):
    """Returns the edit's events, the fewest voters that there were, and the fewest that were up."""
    sim.apply(before)
    assert sim.settle() == {"etcd": "converged"}
    cluster, start, seen = sim.cluster("etcd"), len(sim.events), set()
    assert cluster.leader().node == "e1"

    def has_converged():
        assert cluster.has_majority()
        seen.add((len(cluster.voters()), sum(map(cluster.is_up, cluster.voters()))))
        return sim.rig.survey.stacks["etcd"].state == "converged"

    sim.apply(after, prune=True)
    sim.until(has_converged, seconds=120)
    assert sim.settle() == {"etcd": "converged"}
    assert len(cluster.seats) == sum(map(cluster.is_up, cluster.voters())) == 3
    return sim.events[start:], *map(min, zip(*seen, strict=True))


@pytest.mark.parametrize(
    ("peers", "fewest"),
    [
        pytest.param({"e1": 14, "e2": 11, "e3": 13}, 2, id="another takes the leader's old address"),
        pytest.param({"e1": 12, "e2": 14, "e3": 13}, 2, id="the leader takes another's old address"),
        pytest.param({"e1": 14, "e2": 11, "e3": 12}, 2, id="all move up"),
        pytest.param({"e1": 11, "e2": 12, "e4": 13}, 2, id="a newcomer takes a leaver's address"),
        pytest.param({"e2": 11, "e3": 13, "e4": 14}, 2, id="a member takes a leaver's address"),
        pytest.param({"e1": 12, "e2": 11, "e3": 13}, 1, id="the leader swaps"),
        pytest.param({"e1": 11, "e2": 13, "e3": 12}, 1, id="two followers swap"),
        pytest.param({"e1": 12, "e2": 13, "e3": 11}, 1, id="all rotate"),
    ],
)
def test_an_address_passes_to_another_node_once_its_member_has_left(sim, peers, fewest):
    _, voters, _ = roll(sim, BEFORE, at(**peers))
    ports = {seat.node: int(seat.peer_url[-2:]) for seat in sim.cluster("etcd").voters()}
    assert ports == peers
    assert voters >= fewest


def test_a_member_keeps_its_address_while_the_node_that_wants_it_is_offline(sim):
    sim.apply(BEFORE)
    sim.settle()
    sim.power_off("e4")
    sim.apply(at(e1=11, e2=12, e4=13), prune=True)
    assert sim.settle() == {"etcd": "blocked"}
    assert "e4" in sim.status("etcd").reason and changes(sim.events) == []


WHOLE = with_steps("member", member=MEMBER)
SPLIT = with_steps("server", member=PREPARE, server=replace(UPGRADED, after=("member",)))
SPLIT_OFF = with_steps("member", prepare=PREPARE, member=replace(UPGRADED, after=("prepare",)))
HALVES = with_steps("server", member=PREPARE, server=replace(MEMBER, after=("member",)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(WHOLE, SPLIT, id="split, and the service goes to the new step"),
        pytest.param(WHOLE, SPLIT_OFF, id="split, and the service stays"),
        pytest.param(WHOLE, with_steps("server", server=UPGRADED), id="renamed"),
        pytest.param(WHOLE, with_steps("server", server=replace(UPGRADED, was=("member",))), id="with was"),
        pytest.param(HALVES, with_steps("member", member=UPGRADED), id="merged into the earlier step"),
        pytest.param(HALVES, with_steps("server", server=UPGRADED), id="merged into the member step"),
    ],
)
def test_members_keep_their_seats_and_their_data_when_their_step_is_recast(sim, before, after):
    events, voters, up = roll(sim, before, after)
    assert (voters, up) == (3, 2)
    assert [sim.services(node)["etcd"].get("VERSION") for node in THREE] == ["2"] * 3
    assert changes(events) == []
    ran = [script.text for box in sim.rig.boxes.values() for script in box.scripts.values()]
    assert MEMBER.undo not in ran, story(events)


@pytest.mark.parametrize("was", [(), ("member",)], ids=["plain", "with was"])
def test_renaming_the_member_step_alone_restarts_nobody(sim, was):
    events, _, up = roll(sim, WHOLE, with_steps("server", server=replace(MEMBER, was=was)))
    assert (story(events), up) == ([], 3)


def test_no_voter_restarts_while_another_is_out_to_change_its_address(sim):
    moved = at(e1=11, e2=12, e3=14)
    events, _, _ = roll(sim, BEFORE, replace(moved, steps={**moved.steps, "member": UPGRADED}))
    told = story(events)
    assert told.index("voter e3") < min(told.index("member e1"), told.index("member e2"))


def test_founders_whose_addresses_change_while_they_start_meet_first_and_move_afterwards(sim):
    sim.apply(BEFORE)
    sim.until(lambda: any(event.kind == "attempt_issued" for event in sim.events))
    sim.partition(*THREE)
    sim.apply(at(e1=21, e2=22, e3=23))
    sim.run(1)
    sim.heal()
    assert sim.settle() == {"etcd": "converged"}
    assert sorted(seat.peer_url[-2:] for seat in sim.cluster("etcd").voters()) == ["21", "22", "23"]


def test_founders_that_never_came_up_name_the_address_to_put_back(sim):
    sim.fail("member")
    sim.apply(BEFORE)
    assert sim.settle() == {"etcd": "failed"}
    sim.apply(at(e1=21, e2=22, e3=23))
    assert sim.settle() == {"etcd": "blocked"}
    assert (
        "needs e1 for a majority, but it never came up at http://127.0.0.1:23711" in sim.status("etcd").reason
    )
    sim.mend()
    sim.apply(BEFORE)
    sim.retry("etcd")
    assert sim.settle() == {"etcd": "converged"}


def test_a_member_that_is_to_leave_lets_go_before_its_service_is_touched(sim):
    def patch(version):
        step = replace(PREPARE, touches=("service:etcd",), env={"VERSION": version})
        return reconvene.Stack("patch", {"patch": step})

    sim.apply(BEFORE)
    sim.apply(patch("1"))
    sim.settle()
    sim.power_off(CONTROLLER)
    sim.apply(at(e1=21, e2=22, e3=23))
    sim.apply(patch("2"))
    sim.power_on(CONTROLLER)
    assert sim.settle() == {"etcd": "converged", "patch": "converged"}
    assert sim.runs("patch", "patch") == 6


def test_members_that_are_to_move_are_started_again_where_they_were(sim):
    sim.apply(BEFORE)
    sim.settle()
    sim.power_off(CONTROLLER)
    sim.apply(at(e1=21, e2=22, e3=23))
    for node in ("e2", "e3"):
        sim.damage_journal(node)
    sim.run(1)
    sim.power_off("e2", "e3")
    sim.heal()
    assert sim.settle() == {"etcd": "converged"}
    assert sorted(seat.peer_url[-2:] for seat in sim.cluster("etcd").voters()) == ["21", "22", "23"]
