"""What is legal and almost surely not meant is told, and what is plainly meant is not."""

from pathlib import Path

import pytest

import reconvene

HEAD = """stack: s
vars: {port: 80, tls: no, debug: yes, real: false, env: x, end: 1, users: [{name: a, admin: off}, {name: b, admin: no}]}
nodes: {a: {groups: web, vars: {zone: z, fast: "false"}}}
steps:
"""


def content(text):
    return f"file: {{path: f, content: '{text}'}}"


def env(pairs):
    return f"run: x, env: {{{pairs}}}"


def command(words):
    return f"service: {{name: n, command: [{words}]}}"


def warnings(step):
    Path("s.yaml").write_text(f"{HEAD}  one: {{group: web, {step}}}\n")
    return reconvene.validate(reconvene.load("s.yaml"))


@pytest.mark.parametrize(
    ("step", "way"),
    [
        (content("{{ vars.port }}"), "write ${{ vars.port }}"),
        (content("{{port|default(1)}}"), "write ${{ vars.port|default(1) }}"),
        (content("{{ zone }}"), "write ${{ node.vars.zone }}"),
        (content("{{ inventory_hostname }}"), "write ${{ node.name }}"),
        (content("${vars.port}"), "write ${{ vars.port }}"),
        (content("{% for u in vars.users %}{{ u.name }}{% endfor %}"), "write ${{ u.name }}"),
        ("file: {path: '{{ folder }}/f', content: x}", "write ${{ vars.folder }}"),
        ("file: {path: $HOME/f, content: x}", "no shell reads this"),
        ("run: 'echo {{ port }}'", 'env: {NAME: "${{ vars.port }}"}'),
        ("run: x, around: {enter: x, env: {A: '{{ node.name }}'}}", "write ${{ node.name }}"),
        ("call: {handler: h, with: {a: ['{{ port }}']}}", "write ${{ vars.port }}"),
        (env("A: '{% if vars.real %}x{% endif %}'"), "A if TEST else B"),
        (env("PATH: '/opt/bin:$PATH'"), "export PATH="),
        (env("A: '${DATA_DIR}/x'"), "export A="),
        (env("A: x, B: $A/y"), "export B="),
        (env("A: '$(hostname)'"), "export A="),
        (command("app, '--listen=$ADDRESS'"), "as one text"),
        (command("app, '{{ port }}'"), "write ${{ vars.port }}"),
        (content("{% if vars.tls %}x{% endif %}"), "`vars.tls | bool`"),
        (content("{% if vars.real %}{% elif vars.port and vars.tls %}{% endif %}"), "`vars.tls | bool`"),
        (content("{% for u in vars.users if u.admin %}x{% endfor %}"), "`u.admin | bool`"),
        (content("{% if vars.debug == true %}x{% endif %}"), "`vars.debug | bool`"),
        (env("A: '${{ 1 if node.vars.fast else 2 }}'"), "`node.vars.fast | bool`"),
        ("run: x, when: not vars.tls", "`vars.tls | bool`"),
        ("for_each: vars.users, " + env("A: '{{ item.name }}'"), "write ${{ item.name }}"),
    ],
)
def test_a_slip_is_told_once_with_its_line_and_the_way(cli, step, way):
    [warning] = warnings(step)
    assert (warning.file, warning.line) == ("s.yaml", 5)
    assert way in warning.text


@pytest.mark.parametrize(
    "step",
    [
        content('{{ .Name }} {{ $labels.port }} {{ env "X" }} {{ range .X }}{{ end }} {{instance}} {{node}}'),
        content("{% raw %}{{ vars.port }}{% endraw %} ${{ vars.port }} $HOME"),
        content('${{ "{{" }} port }}'),
        content('{% if vars.real or vars.debug or vars.tls == "no" %}x{% endif %}'),
        "run: x, when: vars.tls",
        "run: 'sed s/{{port}}/$PORT/ f; docker ps --format {{.ID}}'",
        env(
            "DB_PASSWORD: $ECRET, A: pa$$word, B: pa$WORD, C: '$2b$12$ABC/def', D: ^a$, E: $5, F: $remote_addr"
        ),
        env("""A: "${{ '$' }}PATH", START_CMD: echo $HOME"""),
        command("sh, -c, 'exec app $PORT'"),
        "service: {name: n, command: app $PORT}",
    ],
)
def test_what_is_plainly_meant_is_left_alone(cli, step):
    assert warnings(step) == ()


@pytest.mark.parametrize("file", sorted(Path(__file__).parents[2].glob("examples/*/stack.yaml")), ids=str)
def test_the_examples_are_quiet(file):
    assert reconvene.validate(reconvene.load(file)) == ()


def test_every_command_names_the_line_of_a_template_and_delivers_it_as_it_is(cli):
    Path("t.j2").write_text("{% set a = 1 %}\n{% if vars.tls %}\n{{ other }}\n{% endif %}\n")
    Path("s.yaml").write_text(f"{HEAD}  one: {{group: web, file: {{path: f, template: t.j2}}}}\n")
    cli("init")
    assert "+{{ other }}" in cli("plan s.yaml").out
    for name in ("validate", "plan", "apply"):
        ran = cli(f"{name} s.yaml --json")
        told = {(each["kind"], each["file"], each["line"]) for each in ran.json["warnings"]}
        assert told == {("truth", "t.j2", 2), ("braces", "t.j2", 3)}
        assert "warning: t.j2:3: " in ran.err


def test_a_recipe_is_told_of_once_and_a_comment_silences_it(cli):
    recipe = "steps:\n  x:\n    when: vars.tls\n    run: x\n    env: {A: $HOME}"
    use = "for_each: vars.users, use: ./r.yaml, when: vars.tls"
    Path("r.yaml").write_text(recipe)
    assert [(each.file, each.line) for each in warnings(use)] == [("r.yaml", 5)]
    Path("r.yaml").write_text(recipe + "  # no-warning")
    assert warnings(use) == ()


def test_a_vars_file_feeds_a_loop_and_its_near_misses_are_told(cli):
    warnings("for_each: vars.users, run: x")
    Path("v.yaml").write_text("users: [x, y, z]\nports: 1\nunrelated: 2\n")
    said = cli("validate s.yaml --vars-file v.yaml --json").json
    assert (said["steps"], [(each["file"], each["line"]) for each in said["warnings"]]) == (
        3,
        [("v.yaml", 2)],
    )


def test_stacks_that_share_a_group_are_told_of_each_other(cli):
    def told(line):
        return "\n".join(each["text"] for each in cli(f"{line} --json").json["warnings"])

    for name in "ab":
        Path(f"{name}.ini").write_text(f"[web]\n{name}1\n{name}2\n")
        Path(f"{name}.yaml").write_text(
            f"stack: {name}\ninventory: {name}.ini\nsteps: {{x: {{group: web, run: x}}}}"
        )
    cli("init")
    assert not told("apply a.yaml")
    for name in ("plan", "apply"):
        said = told(f"{name} b.yaml")
        assert "stack a gains b1, b2" in said
        assert "also deploys to a1, a2" in said
    assert not told("apply b.yaml")
    Path("b.ini").write_text("[web]\n[db]\nb1\n")
    assert "stack a loses b1, b2" in told("apply b.yaml --prune --yes")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("{{ port }} {{ zone }} $HOME {% if tls | bool or real %}x{% endif %}", []),
        ("{% if tls %}x{% endif %}", ["tls"]),
        ("{{ fast | ternary(1, 2) }}", ["fast"]),
        ("{% for u in users %}{{ 1 if u.admin }}{% endfor %}", ["u.admin"]),
    ],
)
def test_an_ansible_template_is_warned_only_of_text_that_it_tests(text, names):
    found = warnings(f"file: {{path: f, syntax: ansible, content: '{text}'}}")
    assert [(each.kind, each.text.split("`")[1]) for each in found] == [("truth", name) for name in names]
