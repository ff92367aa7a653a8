"""A file that lists every node and names its own, in the simulator."""

from reconvene.domain.spec import File, Node, Stack, Step
from reconvene.replay.scenario import Simulation

PAD = "." * 600
HOSTS = (
    "${{ node.name }} has ${{ node.facts.cpus }}\n"
    "{% for m in groups.all.members if m.name != node.name %}${{ m.name }}" + PAD + "\n{% endfor %}"
)


def test_each_node_gets_its_own_text_through_cuts_new_members_and_new_facts():
    names = [f"n{n}" for n in range(9)]

    def expect(node, cpus):
        assert sim.wait("s").state == "converged"
        others = "".join(f"{name}{PAD}\n" for name in names if name != node)
        assert sim.rig.boxes[node].disk.seen["text:hosts"] == f"{node} has {cpus}\n{others}"

    with Simulation() as sim:
        step = Step(group="all", do=(File("hosts", HOSTS),))
        sim.apply(Stack("s", {"hosts": step}, dict.fromkeys(names, Node())))
        sim.until(lambda: any(event.kind == "attempt_issued" for event in sim.events))
        sim.power_off("controller", "n3")
        sim.power_on("controller", "n3")
        expect("n3", 2)
        assert sum(len(event.text) for event in sim.events if event.kind == "value_stored") < 20 * len(PAD)
        sim.add_node("n9")
        names.append("n9")
        expect("n0", 2)
        runs = sim.runs("s", "hosts")
        sim.change_facts("n9", cpus=8)
        sim.until(lambda: sim.node("n9").facts["cpus"] == 8)
        expect("n9", 8)
        assert sim.runs("s", "hosts") == runs + 1
