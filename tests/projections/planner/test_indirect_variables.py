"""A stack's variable that an Ansible template reaches only through a node's variable."""

from reconvene.domain.spec import File, Node, Stack, Step
from reconvene.reconciler.commands import steer
from tests.support.tabletop import Tabletop


def stack(port, content="{{ url }}", approve=None, **settings):
    file = File(path="f", content=content, syntax="ansible")
    return Stack(
        name="s",
        vars={"port": port},
        nodes={
            "a": Node(groups=("web",), vars={"url": "a:{{ port }}"}),
            "b": Node(vars={"far": "{{ port }}"}),
        },
        steps={"conf": Step(group="web", do=(file,), approve=approve)},
        **settings,
    )


def test_its_change_needs_a_new_approval():
    fleet = Tabletop()
    fleet.apply(stack(1, approve="before"))
    fleet.do(steer.approve, "s", "conf")
    assert fleet.settle() == ["conf@a"]
    fleet.apply(stack(2, approve="before"))
    assert fleet.settle() == []
    fleet.do(steer.approve, "s", "conf")
    assert fleet.settle() == ["conf@a"]


def test_its_change_is_rolled_back_if_it_fails():
    fleet = Tabletop()
    fleet.apply(stack(1, on_failure="rollback"))
    fleet.settle()
    fleet.apply(stack(2, on_failure="rollback"))
    fleet.fail("conf", "a")
    fleet.settle()
    assert fleet.status().restores == 1


def test_its_change_is_seen_through_another_node():
    fleet = Tabletop()
    fleet.apply(stack(1, "{{ hostvars.b.far }}"))
    assert fleet.settle() == ["conf@a"]
    fleet.apply(stack(2, "{{ hostvars.b.far }}"))
    assert fleet.settle() == ["conf@a"]
