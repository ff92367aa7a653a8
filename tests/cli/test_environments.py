"""One stack file, with the variables and the nodes of several environments."""

from pathlib import Path

import pytest
from msgspec.structs import replace

import reconvene
import reconvene.replay

FILES = {
    "app/s.yaml": """stack: s
inventory: absent.ini
vars: {a: stack, b: stack, c: stack, d: stack, m: {x: 1}}
steps:
  conf: {group: web, file: {path: f, content: "${{ [vars.a, vars.b, vars.c, vars.d, vars.m] }}"}}
""",
    "one.yaml": "b: 1.10\nc: one\nd: one\nunread: 1\n",
    "two.json": '{"c": 2, "d": "two", "m": {"y": true}}',
    "stage.ini": "[web]\ns1\n",
    "prod.ini": "[web]\np1\np2\n",
}
FLAGS = "app/s.yaml --var d=flag --vars-file one.yaml --vars-file two.json --inventory prod.ini"


@pytest.fixture(autouse=True)
def files(cli):
    Path("app").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def test_later_files_win_and_var_wins_over_all(cli):
    cli("init")
    assert cli(f"validate {FLAGS} --inventory stage.ini --json").json["nodes"] == 3
    [diff] = cli(f"plan {FLAGS} --json").json["tasks"][0]["diffs"]
    assert diff["nodes"] == ["p1", "p2"]
    assert diff["diff"].endswith('+["stack", "1.10", 2, "flag", {"y": true}]')
    cli(f"apply {FLAGS}")
    assert not cli(f"plan {FLAGS} --json").json["changed"]


def test_load_takes_one_path_or_several():
    stack = reconvene.load("app/s.yaml", vars_files=["two.json", Path("one.yaml")], inventory="stage.ini")
    assert (list(stack.nodes), stack.vars["c"]) == (["s1"], "one")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("$ANSIBLE_VAULT;1.1;AES256\n3031\n", "v.yaml:1: Ansible Vault"),
        ("a: 1\nb: !vault |\n  $ANSIBLE_VAULT;1.1;AES256\n", "v.yaml:2: Ansible Vault"),
        ('{"a": {"__ansible_vault": "x"}}', "v.yaml:1: Ansible Vault"),
        ("", "v.yaml:1: is empty"),
        ("a=1\nb=2\n", "v.yaml:1: is not a mapping"),
        ("a: 1\na: 2\n", "v.yaml:2: the key 'a' is repeated"),
        ("{a:1}", "v.yaml:1: vars.a:1: write 'a: 1'"),
    ],
)
def test_a_bad_vars_file_is_named_with_its_line(cli, text, told):
    Path("v.yaml").write_text(text)
    assert told in cli(f"validate {FLAGS} --vars-file v.yaml", code=2).err


@pytest.mark.parametrize("flag", ["--vars-file", "--inventory"])
def test_a_missing_file_is_named(cli, flag):
    assert "error: nope: cannot be read" in cli(f"validate {FLAGS} {flag} nope", code=2).err


def test_a_replay_repeats_the_flags(cli, monkeypatch):
    violation = reconvene.replay.Violation(2, "a rule", "it broke", "a cut", "reconvene replay", ())
    sweep = reconvene.replay.replay_stack
    monkeypatch.setattr(
        reconvene.replay, "replay_stack", lambda *a, **k: replace(sweep(*a, **k), violations=(violation,))
    )
    flags = f"{FLAGS} --from-vars-file one.yaml"
    said = cli(f"replay --from app/s.yaml --cuts 1 --jobs 1 --stack {flags}", code=1).out
    assert flags.replace("app/s.yaml", "reconvene replay") in said
