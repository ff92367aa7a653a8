import cProfile
import json
import pstats
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import reconvene
from reconvene.domain.errors import InputError
from reconvene.domain.messages import Progress
from reconvene.domain.work import Result
from reconvene.projections.render.want import work_of
from reconvene.reconciler.commands.lookup import steps_named
from tests.support.tabletop import Tabletop

TOP = "stack: s\nnodes: {n1: {groups: [web], vars: {port: 80, up: 'no'}}}\nsteps:\n"
LOOP = "  p: {group: web, for_each: vars.xs, run: x, undo: y, env: {X: '${{ item }}'}}\n"
USE = "  u: {group: web, use: ./sub/r.yaml}\n"


@pytest.fixture
def stack(tmp_path):
    def load(steps, files=None, **vars):
        (tmp_path / "sub").mkdir(exist_ok=True)
        for name, text in (files or {}).items():
            (tmp_path / "sub" / name).write_text(text)
        (tmp_path / "stack.yaml").write_text(TOP + steps)
        return reconvene.load(tmp_path / "stack.yaml", vars)

    return load


def settled(stack):
    fleet = Tabletop()
    fleet.apply(stack)
    fleet.settle()
    return fleet


def sent(stack):
    state = settled(stack).state
    return {step: work_of(state, tasks["n1"].last) for step, tasks in state.stacks["s"].tasks.items()}


def test_taking_one_item_out_of_200_undoes_that_item_alone(stack):
    names = [f"u{n}" for n in range(200)]
    fleet = Tabletop()
    fleet.apply(stack(LOOP, xs=names))
    while running := list(fleet.state.open_attempts()):
        done = [
            Progress(each.issued.attempt, "s", each.issued.step, result=Result("succeeded"))
            for each in running
        ]
        fleet.report("n1", attempts=tuple(done))
    assert len(steps_named(fleet.state, "s", "p")) == 200
    fleet.apply(stack(LOOP, xs=[name for name in reversed(names) if name != "u77"]), prune=True)
    assert fleet.settle() == ["p.u77@n1 undo"]


def test_the_work_of_loading_and_applying_grows_with_the_list(stack):
    """Both lists are over 1 KiB, from where a revision is also searched for long texts."""

    def calls(count):
        profile = cProfile.Profile()
        steps = "  p: {group: web, for_each: vars.xs, file: {path: 'f${{ item }}', content: x}}\n"
        profile.runcall(lambda: reconvene.validate(stack(steps, xs=list(range(10_000, 10_000 + count)))))
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(800) < 4.2 * calls(200)


def test_a_loop_loads_in_a_thread_that_has_rendered_nothing(stack):
    with ThreadPoolExecutor(1) as pool:
        assert list(pool.submit(stack, LOOP.replace("vars.xs", "[1]")).result().steps) == ["p.1"]


def test_changing_or_adding_an_item_runs_it_alone(stack):
    fleet = settled(stack(LOOP, xs={"a": 1, "b": 2}))
    fleet.apply(stack(LOOP, xs={"c": 3, "a": 1, "b": 5}))
    assert sorted(fleet.settle()) == ["p.b@n1", "p.c@n1"]


def test_any_text_is_an_item_and_stays_text(stack):
    items = [
        "/a/b",
        "a b",
        "a-b",
        "é😀",
        "${{ node.name }}",
        "{% if %}",
        "'\"\\\r\n}}",
        "steps.a-b.outputs",
        "x" * 300,
    ]
    steps = """  p:
    group: web
    for_each: vars.xs
    env: {X: "${{ item }}", Y: "${{ node.name ~ item }}"}
    file: {path: "f${{ item }}", content: "<${{ item }}>"}
"""
    works = sent(stack(steps, xs=items)).values()
    got = {(work.env["X"], work.env["Y"], work.actions[0].content) for work in works}
    assert got == {(item, f"n1{item}", f"<{item}>") for item in items}


def test_a_template_may_have_an_item_of_its_own(stack):
    template = (
        "{% for item in item.keys if item != 'b' %}${{ item }}{% endfor %} ${{ item.items + node.vars.port }}"
    )
    steps = (
        "  p: {group: web, for_each: vars.xs, file: {path: f, template: sub/t, mode: '${{ item.mode }}'}}\n"
    )
    item = {"name": "a", "keys": ["a", "b", "c"], "items": 1, "mode": 640}
    (file,) = sent(stack(steps, {"t": template}, xs=[item]))["p.a"].actions
    assert (file.content, file.mode) == ("ac 81", 0o640)


def test_parameters_may_be_known_only_on_the_node(stack):
    recipe = """params: {port: , url: , n: 2}
steps:
  one: {run: x, outputs: [o]}
  two:
    env: {O: "${{ steps.one.outputs.o }}", URL: "${{ params.url }}"}
    do: [{file: {path: f, template: t}}, {call: {handler: h, with: {p: "${{ params.port }}", n: "${{ params.n }}"}}}]
"""
    steps = """  one: {group: web, run: x}
  u: {group: web, use: ./sub/r.yaml, with: {port: "${{ node.vars.port }}", url: "//${{ node.name }}/"}}
"""
    work = sent(stack(steps, {"r.yaml": recipe, "t": "${{ params.port + params.n }}"}))["u.two"]
    assert work.env == {"O": "x", "URL": "//n1/"}
    assert (work.actions[0].content, work.actions[1].arguments) == ("82", {"p": 80, "n": 2})


def test_a_secret_passes_through_a_parameter(stack):
    recipe = "params: {s: }\nsteps:\n  a: {env: {S: '${{ params.s }}'}, file: {path: f, content: '${{ params.s }}'}}"
    fleet = settled(stack(USE.replace("}", ", with: {s: 'db:${{ secrets.pin }}@'}}"), {"r.yaml": recipe}))
    assert "pin" in fleet.task("u.a").reason


def test_keys_pass_down_and_a_name_means_all_its_steps(stack):
    recipe = "steps:\n  a: {run: x, when: 'true', rollout: {batch: 2, tolerate: 1}}\n  b: {run: x, after: a}"
    steps = """  first: {group: web, run: x}
  u: {group: web, for_each: [k], use: sub/r.yaml, after: first, when: node.vars.up, rollout: {batch: 3}}
  none: {group: web, for_each: [], run: x, after: u}
  last: {group: web, run: x, after: none}
"""
    loaded = stack(steps, {"r.yaml": recipe})
    assert loaded.steps["u.k.b"].after == ("u.k.a", "first")
    assert loaded.steps["last"].after == ("u.k.a", "u.k.b")
    assert loaded.steps["u.k.a"].rollout == reconvene.Rollout(batch=3, tolerate=1)
    assert sorted(sent(loaded)) == ["first", "last"]


def test_renaming_a_loop_or_making_one_of_copied_steps_runs_nothing(stack):
    fleet = settled(stack("  old-a: {group: web, run: x, undo: y, env: {X: a}}\n"))
    for steps in (LOOP.replace("run:", "was: 'old-${{ item }}', run:"), LOOP.replace("p: {", "q: {was: p, ")):
        fleet.apply(stack(steps, xs=["a"]))
        assert fleet.settle() == []


@pytest.mark.parametrize(
    ("recipe", "line", "cause"),
    [
        ("steps:\n  a:\n    rnu: x", 3, "unknown key 'rnu'"),
        ("\nstep: {}", 2, "did you mean 'steps'"),
        ("steps:\n  a:\n    run: x\n    after: nope", 4, "unknown step 'nope'"),
        ("steps:\n  a:\n    run: x\n    env: {A: '${{ params.x }}'}", 4, "unknown parameter 'x'"),
        (
            "steps:\n  a:\n    file:\n      path: f\n      content: ${{ params.x }}",
            5,
            "unknown parameter 'x'",
        ),
        ("params: {x: 1}\nsteps:\n  a:\n    run: echo ${{ params.x }}", 4, "never templated"),
        ("steps:\n  a:\n    use: ./r.yaml", 3, "circle: r.yaml uses r.yaml"),
        ("steps:\n  a:\n    use: ./r.yaml\n    retries: 1", 4, "put 'retries' in the recipe"),
        ("steps:\n  a:\n    run: x\n    for_each: [1, '1']", 4, "there twice"),
        ("steps:\n  a:\n    run: x\n    for_each: [{a: 1}]", 4, "item 1 has no name"),
        ("steps:\n  a:\n    run: x\n    for_each: node.groups", 4, "only `vars` and `params`"),
        ("steps:\n  a:\n    run: x\n    for_each: range(2000) | list", 4, "at most 1,000 steps"),
    ],
)
def test_an_error_names_the_recipe_and_its_use(stack, recipe, line, cause):
    with pytest.raises(InputError, match=re.escape(cause)) as caught:
        stack(USE, {"r.yaml": recipe})
    assert re.fullmatch(rf".*/r.yaml:{line}: .*\(used by step u at \S*stack.yaml:4\)", str(caught.value))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({}, "10 levels"),
        ({"with": {"p": ["${{ params.p }}"] * 50}, "when": "params.p"}, "64 MiB"),
    ],
)
def test_growth_is_refused(stack, more, cause):
    files = {
        f"r{n or ''}.yaml": json.dumps(
            {"params": {"p": "x" * 999}, "steps": {"a": {"use": f"./r{n + 1}.yaml", **more}}}
        )
        for n in range(12)
    }
    with pytest.raises(InputError, match=cause):
        stack(USE, files)


def recipe_with(params, reads):
    return {"r.yaml": f"params:\n{params}steps:\n  one: {{run: x, env: {{X: '${{{{ {reads} }}}}'}}}}\n"}


def test_a_default_that_names_all_the_parameters_gets_those_above_it(stack):
    files = recipe_with("  a: 1\n  b: ${{ params }}\n  c: 2\n", "params.b | list | join")
    assert stack(USE, files).steps["u.one"].env["X"] == "a"


def test_defaults_that_nest_each_other_past_the_limit_are_refused(stack):
    layers = (f"  p{n + 1}: {'[' * 40}'${{{{ params.p{n} }}}}'{']' * 40}\n" for n in range(40))
    with pytest.raises(InputError, match="nested deeper than the limit"):
        stack(USE, recipe_with("  p0: 1\n" + "".join(layers), "params.p40"))
