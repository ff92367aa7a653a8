from hypothesis import given, settings
from hypothesis import strategies as st

from reconvene import File, Node, Rollout, Run, Service, Stack, Step
from reconvene.domain import events as e
from reconvene.reconciler.commands import apply
from tests.support.soak import SOAK
from tests.support.tabletop import converged, read, web

READS = ["", "${{ vars.a }}", "${{ vars.b }}", "${{ node.vars.n }}", "${{ groups.y.members | length }}"]


@st.composite
def steps(draw, name, earlier):
    once = draw(st.booleans()) and name != "s3"
    some = st.lists(st.sampled_from(earlier), unique=True, max_size=2) if earlier else st.just([])
    text = draw(st.sampled_from([each for each in READS if not (once and "node" in each)]))
    action = draw(st.sampled_from([Run("x"), File(f"{name}.conf", text), Service(name, ("serve", text))]))
    return Step(
        group=draw(st.sampled_from(["x", "y", "all"])),
        do=(action,),
        once=once,
        env={"V": text},
        after=tuple(draw(some)),
        watch=tuple(draw(some)),
        when=draw(st.sampled_from([None, None, "vars.a"])),
        key=draw(st.sampled_from([None, None, None, "vars.b"])),
        undo=draw(st.sampled_from([None, "u"])),
        touches=("service:s3",) if name == "s0" and not once and draw(st.booleans()) else (),
        rollout=Rollout(
            batch=draw(st.sampled_from([None, 1, "50%"])), canary=draw(st.sampled_from([None, 1]))
        ),
    )


@st.composite
def stacks(draw, like=None):
    """A stack; or, given one, an edit of it."""
    chosen = {}
    for name in ("s0", "s1", "s2", "s3"):
        old = like.steps.get(name) if like else None
        if old and {*old.after, *old.watch} <= chosen.keys() and draw(st.integers(0, 3)):
            chosen[name] = old
        elif draw(st.integers(0, 4)):
            chosen[name] = draw(steps(name, list(chosen)))
    node = st.builds(
        Node,
        groups=st.sampled_from([("x",), ("y",), ("x", "y")]),
        vars=st.fixed_dictionaries({"n": st.integers(0, 1)}),
    )
    nodes = {"n0": Node(groups=("x", "y"), vars={"n": 0})}
    nodes |= draw(st.dictionaries(st.sampled_from(["n1", "n2", "n3"]), node))
    return Stack("s", chosen, nodes, vars={"a": draw(st.integers(0, 2)), "b": draw(st.integers(0, 1))})


@settings(max_examples=200 if SOAK else 50, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_the_tasks_that_a_plan_names_are_the_tasks_that_then_run(data):
    fleet = converged(first := data.draw(stacks()))
    second = data.draw(stacks(first))
    position = fleet.state.position
    planned = apply.preview(fleet.state, second, prune=True)
    assert fleet.state.position == position
    fleet.apply(second, prune=True)
    fleet.settle()

    named = {
        (each.step, each.action, node)
        for each in planned.tasks
        for node in ([""] if each.once else each.nodes)
    }
    issued = [event for event in fleet.log[position:] if isinstance(event, e.AttemptIssued)]
    ran = {(each.step, each.purpose, each.slot) for each in issued if each.purpose != "release"}
    # An owner that lets go takes over again in any case; the plan names only the run that changes it.
    ran -= {(step, "retake", slot) for step, action, slot in ran if action == "run"}
    assert (named, fleet.status().state) == (ran, "converged")


SITE = web(
    3,
    """
    db: {group: web, once: true, run: x, outputs: dsn, env: {V: "${{ vars.v }}"}}
    conf: {group: web, rollout: {batch: 2}, file: {path: c, content: "v=${{ vars.v }}\\npin=${{ secrets.pin }}\\n"}}
    app: {group: web, run: y, env: {D: "${{ steps.db.outputs.dsn }}"}}
    """,
)


def test_a_plan_shows_causes_diffs_batches_and_what_cannot_be_known():
    fleet = converged(web(3, "old: {group: web, run: x}"))
    fleet.happen(e.SecretSet("pin", "sealed"))
    fleet.apply(SITE)
    fleet.settle()
    by_step = {each.step: each for each in apply.preview(fleet.state, read(SITE, v=2)).tasks}
    conf = by_step["conf"]
    assert (conf.action, conf.because, conf.batch, conf.nodes) == (
        "run",
        ("vars.v changed",),
        2,
        ("n1", "n2", "n3"),
    )
    assert conf.diffs[0].diff.splitlines()[3:] == [" [mode 600]", "-v=1", "+v=2", " pin=${{ secrets.pin }}"]
    assert (by_step["app"].action, "outputs of step db" in by_step["app"].because[0]) == ("maybe", True)
