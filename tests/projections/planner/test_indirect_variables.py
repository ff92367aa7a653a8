"""A stack's variable that an Ansible template reaches only through a node's variable."""

import pytest

from reconvene.domain.spec import File, Node, Stack, Step
from reconvene.reconciler.commands import nodes, steer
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


@pytest.mark.parametrize("content", ["{{ url }}", "{{ hostvars.b.far }}"])
def test_its_change_needs_a_new_approval(content):
    fleet = Tabletop()
    fleet.apply(stack(1, content, approve="before"))
    fleet.do(steer.approve, "s", "conf")
    assert fleet.settle() == ["conf@a"]
    fleet.apply(stack(2, content, approve="before"))
    assert fleet.settle() == []
    fleet.do(steer.approve, "s", "conf")
    assert fleet.settle() == ["conf@a"]


def test_its_change_is_rolled_back_if_it_fails():
    fleet = Tabletop()
    fleet.apply(stack(1, on_failure="rollback"))
    fleet.settle()
    fleet.do(nodes.lock, "a")
    fleet.apply(stack(2, on_failure="rollback"))
    fleet.do(nodes.unlock, "a")
    fleet.fail("conf", "a")
    fleet.settle()
    assert fleet.status().restores == 1
