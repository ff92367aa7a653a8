"""Bad input exits 2, names its cause, and stores nothing."""

from pathlib import Path

import pytest

GOOD = "app: {group: web, run: 'true'}"

BAD_STEPS = {
    "unknown key": ("app:\n  group: web\n  run: 'true'\n  retrys: 2", ["s.yaml:7", "retrys", "'retries'"]),
    "repeated key": ("app:\n  group: web\n  run: a\n  run: b", ["s.yaml:7", "run", "6"]),
    "cycle": (
        "x: {group: web, run: a, after: [y]}\ny: {group: web, run: a, after: [x]}",
        ["s.yaml:", "x", "y"],
    ),
    "unknown group": ("app:\n  run: a\n  group: wbe", ["s.yaml:6", "'wbe'", "'web'"]),
    "unknown step": (GOOD + "\nb: {group: web, run: a, after: [ap]}", ["s.yaml:5", "'ap'", "'app'"]),
    "unknown name": ("app: {group: web, run: a, env: {A: '${{ vars.nope }}'}}", ["s.yaml:4", "nope"]),
    "missing script": ("app: {group: web, script: absent.sh}", ["s.yaml:4", "absent.sh"]),
    "not YAML": ("app: {group: [web", ["s.yaml:"]),
}


@pytest.mark.parametrize("steps, words", BAD_STEPS.values(), ids=BAD_STEPS)
def test_a_bad_file_is_refused_by_every_command_that_reads_it(cli, write, steps, words):
    write(steps)
    for command in ("validate", "up --once", "replay --real --stack", "replay --stack"):
        said = cli(f"{command} s.yaml", code=2).err
        assert all(word in said for word in words), said
    assert not Path(".reconvene").exists()
    cli("init")
    for command in ("validate", "plan", "apply", "up --once"):
        said = cli(f"{command} s.yaml", code=2).err
        assert all(word in said for word in words), said
    assert cli("status --json").json["position"] == 1


@pytest.mark.parametrize(
    "line, cause",
    [
        ("apply absent.yaml", "absent.yaml"),
        ("apply .", "is a directory"),
        ("apply s.yaml --var version", "--var: expected NAME=VALUE"),
        ("apply s.yaml --var =1", "--var: expected NAME=VALUE"),
        ("apply s.yaml --var a=\udcff", "not valid UTF-8"),
        ("apply s.yaml --timeout soon", "--timeout: expected a duration"),
        ("apply s.yaml --wiat", "--wait"),
        ("aply s.yaml", "apply"),
        ("status shpo", "did you mean 'shop'"),
        ("status --at 999", "999"),
        ("status --home=", "--home is empty"),
        ("wait shop --revision 9", "no revision 9"),
        ("why shop ap", "did you mean 'app'"),
        ("logs shop app c", "unknown node 'c'"),
        ("events --kind node_add", "did you mean 'node_added'"),
        ("events --stack shpo", "did you mean 'shop'"),
        ("events --node aa", "did you mean 'a'"),
        ("events --after -1", "negative"),
        ("cancel shpo", "did you mean 'shop'"),
        ("delete shpo --yes", "did you mean 'shop'"),
        ("resolve shop app a", "exactly one of --done and --again"),
        ("resolve shop app a --again --output a=1", "--output goes with --done"),
        ("node add a/b", "cannot name a node"),
        ("node lock \udcff", "not valid UTF-8"),
        ("node token", "either the name of a node or --all"),
        ("node token --all", "--out"),
        ("node token --all --rotate --out s.yaml", "cannot write tokens"),
        ("secret set password", "the secret is empty"),
        ("signal x --agent-dir nowhere", "not an agent's folder"),
        ("controller --broker mqtt://127.0.0.1:1 --listen 1", "not both"),
        ("agent a --dir d --token-file t", "--broker"),
        ("agent a --dir d --token-file t --broker mqtt://127.0.0.1:1", "t: cannot read the token"),
        ("agent a --dir d --token-file s.yaml --broker mqtt://127.0.0.1:1", "token"),
        ("agent a --dir d --token-file t --log-format xml", "xml"),
        ("agent a", "--dir"),
        ("dashboard --listen nowhere", "not an address"),
        ("replay s.yaml", "a stack file goes after --stack"),
        ("replay absent.db", "absent.db: cannot read it"),
        ("replay --chaos", "--chaos needs --stack"),
        ("replay --stack s.yaml --chaos --real", "not both"),
        ("replay --stack s.yaml --allow-host", "goes with --real"),
        ("replay --cuts 0", "--cuts"),
        ("restore absent.db", "absent.db"),
    ],
    ids=ascii,
)
def test_a_bad_argument_is_named(cli, write, line, cause):
    write(GOOD)
    cli("init")
    position = cli("apply s.yaml --json").json["position"]
    ran = cli(line, code=2)
    assert cause in ran.err
    assert ran.out == ""
    assert cli("status --json").json["position"] == position


@pytest.mark.parametrize(
    "line",
    [
        "status",
        "apply s.yaml",
        "plan s.yaml",
        "events",
        "cancel shop",
        "node list",
        "verify",
        "replay",
        "dashboard",
    ],
)
def test_a_missing_home_is_an_error_and_is_not_created(cli, write, line):
    write(GOOD)
    assert "reconvene init" in cli(line, code=2).err
    assert not Path(".reconvene").exists()


@pytest.mark.parametrize("option", ["--listen nowhere", "--metrics nowhere", "--broker http://127.0.0.1"])
def test_a_controller_with_a_bad_address_creates_no_home(cli, option):
    cli(f"controller {option}", code=2)
    assert not Path(".reconvene").exists()


def test_a_message_is_neither_wrapped_nor_read_as_markup(cli):
    name = "[bold]" + "long name " * 20 + "\x1b[2J.yaml"
    said = cli("validate", name, code=2).err
    assert name.replace("\x1b", "\\x1b") in said
    assert said.count("\n") == 1


def test_validate_checks_against_the_fleet_only_if_there_is_one(cli, write):
    write("app: {group: db, run: 'true'}")
    refusal = cli("validate s.yaml --json", code=2).json
    assert (refusal["valid"], refusal["file"], refusal["line"]) == (False, "s.yaml", 4)
    cli("init")
    cli("node add c --group db")
    assert cli("validate s.yaml --json").json == {
        "valid": True,
        "stack": "shop",
        "steps": 1,
        "nodes": 2,
        "warnings": [],
    }


def test_the_home_may_be_named_anywhere_and_the_nearest_wins(cli, monkeypatch):
    monkeypatch.setenv("RECONVENE_HOME", "h")
    cli("init")
    cli("node add a")
    monkeypatch.setenv("RECONVENE_HOME", "elsewhere")
    for line in (
        "--home h node list",
        "node --home h list",
        "node list --home h",
        "--home x node list --home=h",
    ):
        assert list(cli(line, "--json").json) == ["a"]


def test_the_store_may_be_an_option_or_a_variable(cli, monkeypatch, postgres_url):
    cli("--store", postgres_url, "init")
    cli("node add a --store", postgres_url)
    monkeypatch.setenv("RECONVENE_STORE", postgres_url)
    assert list(cli("node list --json").json) == ["a"]
    assert not Path(".reconvene/log.db").exists()


def test_three_commands_take_their_own_options_before_their_name_too(cli, write):
    write("app: {group: web, run: x}")
    cli("--home cancel init")
    cli("--home cancel apply s.yaml")
    assert cli("--json --home cancel --force cancel shop").json == {"stack": "shop", "attempts": []}
    assert "not an address" in cli("--log-format=json --listen x controller", code=2).err
    assert "needs --broker" in cli("--dir status --token-file t agent a", code=2).err
    assert "No such option" in cli("--json status", code=2).err
