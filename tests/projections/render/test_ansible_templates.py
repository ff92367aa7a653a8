"""Ansible templates beside what ansible-core makes of them.

The public ones are not ours to ship. `RECONVENE_TEST_TEMPLATES` names a folder of them, each with a NAME.json
that has `vars`, `nodes`, and the text that is `expected` on node a.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import reconvene
from reconvene.domain import events as e
from reconvene.domain.errors import InputError
from reconvene.domain.facts import Facts
from reconvene.domain.spec import File, Node, Stack, Step
from reconvene.domain.values import canonical, unpack
from reconvene.projections.render.ansible.template import Compiled
from reconvene.projections.render.templates import compile_template
from reconvene.projections.render.want import work_of
from reconvene.reconciler.formats import with_format
from tests.support.tabletop import Tabletop

FOLDER = os.environ.get("RECONVENE_TEST_TEMPLATES")
PUBLIC = sorted(Path(FOLDER).glob("*.j2")) if FOLDER else []
_, *PARTS = re.split(
    r"(?m)^=== (\w+)\n", (Path(__file__).parents[2] / "fixtures/ansible/cases.txt").read_text()
)
CASES = dict(zip(PARTS[::2], PARTS[1::2], strict=True)) | {"unended": "x{{ port }}"}
VARS = {
    "yes": True,
    "nothing": None,
    "port": 8080,
    "ports": [80, 443],
    "user": {"name": "ann", "id": 7, "tags": ["x", "y"]},
    "people": [{"name": n, "age": a, "team": t} for n, a, t in [("c", 3, "y"), ("a", 2, "x"), ("b", 1, "y")]],
    "url": "http://{{ inventory_hostname }}:{{ port }}/",
    "copy": "{{ ports }}",
    "broken": "{{ nope }}/x",
    "nested": {"a": 1, "b": "{{ nested.a }}!"},
    "swapped": r"{{ 'ab' | regex_replace('(a)(b)', '\2\1') }}",
    "lines": "{% for p in ports %}\n{{ p }}\n{% endfor %}\n",
}
HOSTS = {
    name: {"ip": f"192.0.2.{n}", "address": "{{ ip }}:1"} for n, name in enumerate(["a.example", "b"], 1)
}
NODES = {name: Node(groups=("web",), vars=values) for name, values in HOSTS.items()}


def stack(content, vars=VARS, nodes=NODES, **file):
    action = File("out", content, syntax="ansible", template_name="t.j2", **file)
    return Stack("s", {"f": Step(group="all", do=(action,))}, nodes, vars=vars)


def sent(fleet, node, step="f"):
    return unpack(work_of(fleet.state, fleet.attempt(step, node).issued), fleet.state.values)


def applied(stack):
    (fleet := Tabletop()).apply(stack)
    fleet.pass_time()
    return fleet


def rendered(stack, node="a.example"):
    return sent(applied(stack), node).actions[0].content


def loaded(folder, template, **top):
    file = {"path": "out", "template": str(template), "syntax": "ansible"}
    (folder / "stack.json").write_text(
        json.dumps({"stack": "s", "steps": {"f": {"group": "all", "file": file}}, **top})
    )
    return reconvene.load(folder / "stack.json")


def test_templates_come_out_as_ansible_writes_them(tmp_path):
    pytest.importorskip("ansible")
    names = [name for name in CASES if name[0] != "_"]
    for name, text in CASES.items():
        (tmp_path / f"{name}.j2").write_text(text)
    lookups = {name: f"{{{{ lookup('template', '{name}.j2') }}}}" for name in names}
    task = {
        "copy": {"dest": str(tmp_path / "out.json"), "content": "{{ texts | to_json }}"},
        "vars": {"texts": lookups},
    }
    play = {"hosts": "a.example", "gather_facts": False, "vars": VARS, "tasks": [task]}
    (tmp_path / "play.json").write_text(json.dumps([play]))
    (tmp_path / "hosts.json").write_text(json.dumps({"web": {"hosts": HOSTS}}))
    env = {
        "HOME": str(tmp_path),
        "PATH": os.environ["PATH"],
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_REMOTE_TMP": str(tmp_path),
    }
    command = [sys.executable, "-m", "ansible", "playbook", "-i", "hosts.json", "-c", "local", "play.json"]
    command += ["-e", f"ansible_python_interpreter={sys.executable}"]
    ran = subprocess.run(
        command, cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    expected = json.loads((tmp_path / "out.json").read_text())

    def ours(name):
        return rendered(Stack("s", loaded(tmp_path, f"{name}.j2").steps, NODES, vars=VARS))

    assert len(names) >= 20
    pairs = {name: (ours(name), expected[name]) for name in names}
    differing = [f"{name}:\n{a!r}\n{b!r}" for name, (a, b) in pairs.items() if a != b]
    assert not differing, "\n".join(differing)


@pytest.mark.parametrize("path", PUBLIC, ids=[path.name for path in PUBLIC])
def test_a_public_template_comes_out_as_ansible_writes_it(path, tmp_path):
    given = json.loads(path.with_suffix(".json").read_bytes())
    assert (
        rendered(loaded(tmp_path, path, vars=given["vars"], nodes=given["nodes"]), "a") == given["expected"]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n{{ prot }}", "t.j2:2: unknown variable 'prot'; did you mean 'port'"),
        ("#jinja2: trim_blocks: False\n\n{% if %}", "t.j2:3: Expected an expression"),
        ("#jinja2: trim: False\n", "t.j2:1: unknown setting"),
        ("\n\n{% include 'bad.j2' %}", "bad.j2:2: division by zero"),
        ("{% include name %}", "write the name out"),
        ("{% include 'absent.j2' %}", "there is no template 'absent.j2'"),
        ("{{ lookup('env', 'HOME') }}", "`lookup` is refused.*--var"),
        ("{{ ports | ansible.builtin.random }}", "random` is refused"),
        ("{{ clock }}", "`now` is refused.*in the value of clock"),
        ("{{ one }}", "circle: one needs two needs one"),
        ("{{ port.__class__.__mro__ }}", "there is no item '__class__'"),
        ("{{ '{0.__class__}'.format(1) }}", "plain name"),
        ("{{ joiner() }}", "not text"),
        ("{{ [namespace()] | join }}", "not text"),
        ("{% include 'self.j2' %}", "nested too deeply"),
        ("{% set l = [1] %}{% for x in l %}{{ l.append(x) }}{% endfor %}", "operations"),
        ("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n else '' }}{% endmacro %}{{ m(40) }}", "operations"),
        ("{{ ('a' * 40 ~ '!') is match('(a+)+$') }}", "operations"),
        ("{{ range(99) | product(repeat=9) }}", "operations"),
    ],
)
def test_an_error_names_its_cause_and_place(content, message, monkeypatch):
    monkeypatch.setattr("reconvene.projections.render.metering.EXPRESSION_OPERATIONS", 20_000)
    vars = {"port": 1, "ports": [], "one": "{{ two }}", "two": "x{{ one }}", "clock": "{{ now() }}"}
    includes = {"bad.j2": "\n{{ 1 / 0 }}", "self.j2": "{% include 'self.j2' %}"}
    with pytest.raises(InputError, match=message):
        applied(stack(content, vars, includes=includes))


def test_a_change_reruns_only_the_tasks_whose_text_changes():
    nodes = {"a": Node(vars={"x": "{{ y }}"}), "b": Node()}
    fleet = applied(stack("{{ x }}", {"x": 1, "y": 1, "z": 1}, nodes))
    fleet.settle()
    for vars, ran in [((1, 1, 2), []), ((1, 2, 2), ["f@a"]), ((2, 2, 2), ["f@b"])]:
        fleet.apply(stack("{{ x }}", dict(zip("xyz", vars, strict=True)), nodes))
        assert fleet.settle() == ran


def test_a_template_that_reads_no_node_is_rendered_once(monkeypatch):
    fleet, calls, render = applied(stack("{{ port }}{{ groups.web }}")), [], Compiled.render
    monkeypatch.setattr(Compiled, "render", lambda *given: calls.append(1) or render(*given))
    reconvene.projections.planner.survey.survey(fleet.state).verdicts()
    assert len(calls) == 1


def test_the_agent_gets_plain_text_and_the_format_rises():
    fleet = applied(stack("{% include 'i' %}", includes={"i": "{{ port }}"}))
    assert json.loads(canonical(sent(fleet, "b").actions)) == [
        {"action": "file", "path": "out", "content": "8080"}
    ]
    old = fleet.state.copy()
    old.format = 1
    revision = next(event for event in fleet.log if isinstance(event, e.RevisionApplied))
    assert isinstance(with_format(old, [revision])[0], e.FormatRaised)


def test_a_node_is_sent_only_the_secret_that_its_text_has():
    nodes = {name: Node(vars={"password": f"{{{{ secrets.{name} }}}}"}) for name in "ab"}
    fleet = Tabletop()
    fleet.happen(e.SecretSet("a", "sealed"), e.SecretSet("b", "sealed"))
    fleet.apply(stack("{{ 'u:' ~ password }}", {}, nodes))
    work = sent(fleet, "a")
    assert (work.secrets, work.actions[0].content, work.actions[0].mode) == (("a",), "u:\0a\0", 0o600)
    for use in ("password | b64encode", "password | length", "password == 'x'", "password[:2]"):
        with pytest.raises(InputError, match="neither filtered nor compared"):
            fleet.apply(stack(f"{{{{ {use} }}}}", {}, nodes))


def test_facts_are_awaited_and_followed():
    def report(node, **facts):
        fleet.report(node, facts=Facts(**facts))

    content = "{{ ansible_facts.os_family }} {{ hostvars.b.ansible_default_ipv4.address }}"
    fleet = applied(stack(content, {}, {"a": Node(), "b": Node()}))
    report("a", os="ubuntu")
    assert fleet.running == []
    report("b", os="rocky", addresses=("192.0.2.2",))
    assert [sent(fleet, node).actions[0].content for node in "ab"] == ["Debian 192.0.2.2", "RedHat 192.0.2.2"]
    fleet.settle()
    report("a", os="alpine", cpus=2)
    assert fleet.settle() == ["f@a"]


def test_an_item_and_an_override_are_read_by_name(tmp_path):
    (tmp_path / "stack.yaml").write_text(
        "stack: s\nnodes: {a: }\nsteps:\n  f:\n    group: all\n    for_each: [{name: x}]\n"
        "    file: {path: out, syntax: ansible, content: '{{ item.name }} {{ given }}'}\n"
    )
    fleet = applied(reconvene.load(tmp_path / "stack.yaml", {"given": 2}))
    assert sent(fleet, "a", "f.x").actions[0].content == "x 2"


def test_native_templates_have_the_filters():
    source = "${{ vars.a | combine({'b': 'no' | bool}) | to_json }} ${{ '1.10' is version('1.9', '>') }}"
    assert compile_template(source, "text").render({"vars": {"a": {}}}) == '{"b": false} true'
