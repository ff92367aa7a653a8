"""Trees, from a stack file to a real node."""

import json
import shutil

import pytest

import reconvene
from tests.support.trees import SAMPLE, found_in, make_folder, releases_of, zip_of

STACK = """
stack: s
nodes: {a: {}}
vars: {version: 1, keep: 1}
steps:
  app:
    group: all
    check_every: 0.05
    do:
      - tree: {path: srv/app, source: "build/${{ vars.version }}", keep: 1}
      - service:
          name: app
          command: trap 'cat srv/app/v >> seen' HUP; echo start >> seen; while :; do sleep 0.05; done
          ready: {run: test -s seen}
          reload: {signal: HUP}
"""


def version(number):
    return SAMPLE | {"v": b"%d\n" % number}


def test_releases_are_switched_reloaded_gone_back_to_and_repaired(fleet):
    link = fleet.work("a") / "srv/app"
    for number in (1, 2):
        make_folder(fleet.folder / f"build/{number}", version(number))
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("s")
    assert found_in(link) == version(1)

    plan = fleet.api.plan(reconvene.load(fleet.write(STACK), {"version": 2}))
    [diff] = plan.tasks[0].diffs
    assert diff.diff.splitlines()[-2:] == ["@@ 0 added, 1 changed, 0 removed @@", "~ v"]
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s")
    assert (found_in(link), fleet.lines("a", "seen", 2)) == (version(2), ["start", "2"])

    shutil.rmtree(content := fleet.agent_dir("a") / "content")
    fleet.apply(STACK)
    fleet.wait("s")
    assert (found_in(link), len(releases_of(link))) == (version(1), 2)
    assert [each for each in content.glob("*") if not each.suffix] == []

    (other := link.with_name("other")).symlink_to(".")
    other.replace(link)
    fleet.until(lambda: (link / "v").exists())
    assert any("tree srv/app was changed" in event.summary() for event in fleet.events())
    fleet.wait("s")

    (fleet.folder / "build/zipped").write_bytes(zip_of(version(1)))
    assert fleet.api.plan(reconvene.load(fleet.write(STACK), {"version": "zipped"})).tasks == ()


def test_python_names_a_source_and_a_tree_owns_its_path(fleet):
    tree = reconvene.Tree("app", source=str(make_folder(fleet.folder / "build", SAMPLE)))
    steps = {"app": reconvene.Step(group="all", do=(tree,))}
    fleet.api.apply(reconvene.Stack("s", steps, {"a": reconvene.Node()}))
    fleet.start()
    fleet.wait("s")
    assert found_in(fleet.work("a") / "app") == SAMPLE
    with pytest.raises(reconvene.Error, match="file:app"):
        fleet.apply("{stack: t, steps: {one: {group: all, file: {path: ./app, content: x}}}}")


def test_a_loop_or_a_recipe_may_choose_the_source(tmp_path):
    for name in "ab":
        make_folder(tmp_path / "recipes" / name, {name: b""})
    (tmp_path / "recipes/r.yaml").write_text(
        "{params: {n: }, steps: {t: {tree: {path: r, source: '${{ params.n }}'}}}}"
    )
    loop = {"for_each": ["a", "b"], "tree": {"path": "${{ item }}", "source": "recipes/${{ item }}"}}
    use = {"use": "./recipes/r.yaml", "with": {"n": "b"}}
    steps = {"loop": {"group": "all"} | loop, "use": {"group": "all"} | use}
    (tmp_path / "s.json").write_text(json.dumps({"stack": "s", "steps": steps}))
    a, b, used = (step.do[0].manifest for step in reconvene.load(tmp_path / "s.json").steps.values())
    assert a != b == used


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("path: app", "exactly one of source, url"),
        ("path: app, source: missing", "missing: No such file"),
        ("path: app, source: '${{ node.name }}'", "vars"),
        ("path: app, url: 'http://127.0.0.1/a.tar'", "go together"),
        ("path: app/, source: build", "must end in a name"),
    ],
)
def test_a_bad_tree_is_refused_with_its_line(tmp_path, keys, words):
    (tmp_path / "build").mkdir()
    (file := tmp_path / "s.yaml").write_text(
        f"stack: s\nnodes: {{a: }}\nsteps:\n  app:\n    group: all\n    tree: {{{keys}}}\n"
    )
    with pytest.raises(reconvene.InputError, match=words) as raised:
        reconvene.validate(reconvene.load(file))
    assert raised.value.line in (4, 6)


def test_up_keeps_a_tree_within_the_work_folder(fleet):
    (fleet.folder / "build").mkdir()
    outside = fleet.folder / "outside"
    file = fleet.write(
        f"{{stack: s, nodes: {{a: }}, steps: {{t: {{group: all, tree: {{path: {outside}, source: build}}}}}}}}"
    )
    done = fleet.cli("up", file)
    assert (done.returncode, "--allow-host" in done.stderr, outside.is_symlink()) == (2, True, False)
