"""`node.facts` in the simulator."""

import pytest

from reconvene import InputError
from reconvene.domain.events import NodeOnline
from reconvene.domain.facts import Facts
from reconvene.domain.features import FIRST_FEATURES
from reconvene.replay.scenario import Simulation
from tests.support.tabletop import Tabletop, read

STACK = """
    stack: s
    nodes: {a: {}, b: {}}
    steps:
      cpus: {group: all, env: {N: "${{ node.facts.cpus }}", ALL: "${{ node | tojson }}"}, run: x}
      memory: {group: all, env: {N: "${{ node.facts.memory_mb }}"}, run: x}
      plain: {group: all, env: {N: "${{ node | tojson }}"}, run: x}
      peers:
        group: all
        file:
          path: peers
          content: "{% for m in groups.all.members %}${{ m.facts.cpus }} {% endfor %}${{ groups.all.members[0] }}"
      names:
        group: all
        file: {path: names, content: "${{ groups.all.members | map(attribute='facts.hostname') | join }}"}
"""
STEPS = ("cpus", "memory", "plain", "peers", "names")


def test_a_change_reruns_only_the_readers_of_that_fact():
    with Simulation() as sim:
        sim.apply(read(STACK))
        assert sim.wait("s").state == "converged"
        assert "format_raised" in [event.kind for event in sim.events]
        sim.change_facts("b", cpus=8, memory_mb=4095)
        sim.until(lambda: sim.node("b").facts["cpus"] == 8)
        assert sim.wait("s").state == "converged"
        assert [sim.runs("s", step) for step in STEPS] == [3, 2, 2, 4, 2]
        disk = sim.rig.boxes["a"].disk.seen
        assert disk["text:peers"] == '2 8 {"name": "a", "vars": {}, "groups": []}'
        assert disk["text:names"] == "ab"


def test_a_passing_change_is_not_logged_and_heartbeats_carry_no_facts():
    with Simulation() as sim:
        sim.apply(read(STACK))
        sim.wait("s")
        sim.settle()
        logged = len(sim.events)
        publish = sim.rig.wire.sent
        before = len(publish)
        sim.change_facts("a", cpus=1)
        sim.run(9)
        sim.change_facts("a", cpus=2)
        sim.run(30)
        sent = [payload for _, payload in publish[before:]]
        assert len(sim.events) == logged
        assert sent
        assert not any(b'"facts":' in payload for payload in sent)


def test_readers_wait_for_the_first_report_and_an_old_agent_blocks_only_them():
    table = Tabletop()
    table.apply(read(STACK), arrive=False)
    assert "first report" in table.task("cpus", "a").reason
    assert table.status().state == "converging"
    table.happen(
        NodeOnline("a", "s", "i", facts=Facts(cpus=1)), NodeOnline("b", "s", "i", features=FIRST_FEATURES)
    )
    table.settle()
    assert [table.task(step, node).state for step, node in (("cpus", "a"), ("plain", "b"))] == [
        "done",
        "done",
    ]
    for step, node in (("cpus", "b"), ("peers", "a")):
        assert "upgrade the agent of b" in table.task(step, node).reason


def test_an_unknown_fact_is_refused():
    with pytest.raises(InputError, match="fact 'cpu'"):
        read(STACK.replace("node.facts.cpus", "node.facts.cpu"))
