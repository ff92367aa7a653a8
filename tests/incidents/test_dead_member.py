"""The dead member: a machine is gone but still votes, so adding its replacement would make two of four.

The cluster-wide step must also not run on a list that is half changed.
"""

import pytest
from msgspec.structs import replace

import reconvene
from tests.support.etcd_stack import EXAMPLE, EtcdStack, joining, story

DIES_AT_EACH_MEMBERSHIP_CHANGE = """
import os, signal
from reconvene.adapters.store.log import Log
real = Log.append
async def append(self, events, *rest):
    await real(self, events, *rest)
    if any(
        event.kind in ("member_admitted", "member_left")
        or getattr(event, "purpose", "") == "change"
        or (event.kind == "attempt_closed" and event.step == "quorum:etcd")
        for event in events
    ):
        os.kill(os.getpid(), signal.SIGKILL)
Log.append = append
"""


@pytest.fixture
def cluster(authority, mosquitto_fleet):
    with EtcdStack(mosquitto_fleet, authority) as stack:
        yield stack


def test_a_dead_member_is_removed_before_its_replacement_joins_as_a_learner(cluster):
    fleet = cluster.fleet
    cluster.converge("e1", "e2", "e3")
    cluster.news()

    dead = cluster.leader("e1", "e2", "e3")
    first, second = (node for node in ("e1", "e2", "e3") if node != dead)
    fleet.kill_node(dead)
    cluster.converge(first, second, "e4")
    assert cluster.news() == [f"left {dead}", *joining("e4"), "endpoints app"]
    assert cluster.endpoints() == [first, second, "e4"]

    # Once more, with a controller that is killed after each order, each result and each admission.
    fleet.controller.kill()
    fleet.start_controller(prelude=DIES_AT_EACH_MEMBERSHIP_CHANGE)
    fleet.kill_node(first)
    cluster.apply(second, "e4", "e5")
    while fleet.status("etcd").state != "converged":
        if not fleet.controller.is_running:
            fleet.controller.start()
        fleet.until(lambda: not fleet.controller.is_running or fleet.status("etcd").state == "converged")
    cluster.expect(second, "e4", "e5")
    assert cluster.news() == [f"left {first}", *joining("e5"), "endpoints app"]
    assert cluster.endpoints() == [second, "e4", "e5"]
    assert fleet.controller.output().count("[started]") > 9


def test_the_member_is_replaced_wherever_the_power_is_cut(survives_power_cuts):
    three = reconvene.load(EXAMPLE)
    nodes = {name: node for name, node in three.nodes.items() if name != "etcd-1"}

    def with_members(*numbers):
        new = {
            f"etcd-{n}": reconvene.Node(groups=("etcd",), vars={"client": n, "peer": 10 + n}) for n in numbers
        }
        return replace(three, nodes=nodes | new)

    def replacement(sim):
        sim.apply(three)
        sim.wait("etcd", "converged")
        start = len(sim.events)
        sim.power_off("etcd-1")
        sim.apply(with_members(4), prune=True)
        sim.wait("etcd", "converged")
        sim.apply(with_members(4, 5))
        sim.wait("etcd", "converged")
        assert story(sim.events[start:]) == [
            *("left etcd-1", *joining("etcd-4"), "endpoints app"),
            *(*joining("etcd-5"), "endpoints app"),
        ]
        assert [seat.node for seat in sim.cluster("etcd").voters()] == [f"etcd-{n}" for n in (2, 3, 4, 5)]

    survives_power_cuts(replacement)
