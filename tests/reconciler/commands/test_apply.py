import pytest

from reconvene import ConfirmationError, InputError, Node, RejectedError, Run, Stack, Step, load
from reconvene.reconciler.commands import apply, nodes
from tests.support.tabletop import Tabletop, converged, read, web

APP = web(2, "app: {group: web, run: x, undo: u}")


@pytest.mark.parametrize(
    ("steps", "line", "cause"),
    [
        ("a: {group: wbe, run: x}", 6, "unknown group 'wbe'; did you mean 'web'"),
        (
            "a: {group: web, run: x}\nb: {group: web, run: x, after: aa}",
            7,
            "unknown step 'aa'; did you mean 'a'",
        ),
        (
            "a: {group: web, run: x, after: b}\nb: {group: web, run: x, watch: a}",
            6,
            "cycle: a after b after a",
        ),
        ("a:\n  group: web\n  run: echo ${{ vars.v }}", 8, "never templated"),
        (
            "a:\n  group: web\n  run: x\n  env:\n    A: ${{ vars.vv }}",
            10,
            "unknown variable 'vv'; did you mean 'v'",
        ),
        ('a: {group: web, run: x, env: {A: "${{ node.vars.zoen }}"}}', 6, "did you mean 'zone'"),
        ('a: {group: web, run: x, env: {A: "${{ groups.db.members }}"}}', 6, "unknown group 'db'"),
        ('a: {group: web, run: x, env: {A: "${{ groups.web.member }}"}}', 6, "did you mean 'members'"),
        ('a: {group: web, run: x, once: true, env: {A: "${{ node.name }}"}}', 6, "cannot read `node`"),
        ('a: {group: web, run: x, env: {A: "${{ quorum.state }}"}}', 6, "only by a step of a quorum group"),
        (
            'a: {group: web, file: {path: "${{ secrets.a }}", content: c}}',
            6,
            "only in `env` and in a file's content",
        ),
        ("a: {group: web, file: {path: p}}", 6, "exactly one of content, source, url"),
        ("a: {group: web, file: {path: p, url: 'http://h/f'}}", 6, "`url` and `sha256` go together"),
        ("a: {group: web, file: {path: p, url: 'http://h/f', sha256: abc}}", 6, "64 hex digits"),
        ("a: {group: web, run: x, rollout: {batch: 0}}", 6, "at least 1"),
        ("a: {group: web, run: x, rollout: {batch: 101%}}", 6, "100%"),
        ("a: {group: web, run: x, rollout: {by: rack}}", 6, "unknown variable of node n1 'rack'"),
        ("a: {group: web, run: x, rollout: {canary: [n7]}}", 6, "unknown node 'n7'"),
        ("a: {group: web, run: x, approve: after_canary}", 6, "needs a `rollout.canary`"),
        ("a: {group: web, run: x, env: {A-B: c}}", 6, "cannot name an environment variable"),
        ("a/b: {group: web, run: x}", 6, "cannot name a step"),
        (
            'a: {group: web, run: x, outputs: dsn}\nb: {group: web, run: x, env: {A: "${{ steps.a.outputs.dns }}"}}',
            7,
            "unknown output of step a 'dns'",
        ),
        (
            "a: {group: web, run: x, outputs: o}\n"
            'b: {group: web, run: x, env: {A: "${{ steps.a.outputs.o }}${{ node.vars.port }}"}}',
            7,
            "unknown variable of node n1 'port'",
        ),
    ],
)
def test_a_stack_that_cannot_work_is_refused_with_its_line(steps, line, cause):
    with pytest.raises(InputError, match=cause) as refused:
        Tabletop().apply(web(2, steps))
    assert (refused.value.file.endswith("stack.yaml"), refused.value.line) == (True, line)


def test_a_stack_built_in_python_is_checked_like_a_file():
    stack = Stack("s", {"a": Step(group="web", do=[Run("x")], after=[])}, {"n1": Node(groups=["web"])})
    fleet = converged(stack)
    assert fleet.apply(stack) == []
    with pytest.raises(InputError, match=r"Expected `float`, got `str` - at `\$.steps\[...\].timeout`"):
        fleet.apply(Stack("s", {"a": Step(group="web", do=(Run("x"),), timeout="soon")}))


def test_applying_the_same_file_again_stores_nothing():
    assert converged(APP).apply(APP) == []


def test_if_revision_guards_against_a_concurrent_apply():
    with pytest.raises(RejectedError, match="at revision 1, not 0"):
        apply.apply(converged(APP).state, read(APP, v=2), if_revision=0)


def test_nodes_stay_until_pruned_even_if_they_left_the_file_earlier():
    smaller = web(1, "app: {group: web, run: x, undo: u}")
    fleet = converged(APP)
    fleet.apply(smaller)
    assert fleet.settle() == []
    with pytest.raises(ConfirmationError, match="s/app is undone on n2"):
        apply.apply(fleet.state, read(smaller), prune=True, allow_undo=False)
    fleet.apply(smaller, prune=True)
    assert (fleet.settle(), list(fleet.state.nodes)) == (["app@n2 undo"], ["n1"])


def test_prune_spares_nodes_that_came_from_elsewhere():
    fleet = converged(APP)
    fleet.do(nodes.add, "extra", Node())
    fleet.apply("stack: t\nnodes: {n2: {groups: [web], vars: {zone: z1}}}")
    fleet.apply(web(1, "app: {group: web, run: x}"), prune=True)
    assert [node.state for node in fleet.state.nodes.values()] == ["active"] * 3


@pytest.mark.parametrize("hosts", ["[web]\n", "", None])
def test_an_emptied_or_missing_inventory_prunes_nothing(tmp_path, hosts):
    (tmp_path / "stack.yaml").write_text("stack: s\ninventory: hosts.ini\nnodes: {other: {}}")
    (tmp_path / "hosts.ini").write_text("[web]\nw[1:3]\n")
    fleet = converged(load(tmp_path / "stack.yaml"))
    (tmp_path / "hosts.ini").unlink()
    if hosts is not None:
        (tmp_path / "hosts.ini").write_text(hosts)
    with pytest.raises(InputError, match="inventory"):
        fleet.apply(load(tmp_path / "stack.yaml"), prune=True)
    assert len(fleet.state.nodes) == 4


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("nodes: {n1: {groups: [db]}}", "stack s lists n1 with other groups or variables"),
        ("groups: {web: {settle: 9}}", "stack s already gives group web its settings"),
    ],
)
def test_stacks_that_disagree_are_refused(other, cause):
    fleet = converged(web(1, "app: {group: web, run: x}", "groups: {web: {settle: 2}}"))
    with pytest.raises(InputError, match=cause):
        fleet.apply(f"stack: t\n{other}")


def test_a_node_that_a_stack_could_not_render_for_is_refused():
    fleet = converged(web(1, 'app: {group: web, run: x, env: {Z: "${{ node.vars.zone }}"}}'))
    with pytest.raises(InputError, match=r"would break stack s: .*on n9: unknown name 'zone'"):
        fleet.do(nodes.add, "n9", Node(groups=("web",)))
