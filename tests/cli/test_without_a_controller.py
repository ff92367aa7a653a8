"""Commands that need only the log."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import reconvene


@pytest.fixture(autouse=True)
def shop(cli, write):
    write(
        """
        conf: {group: web, approve: before, file: {path: conf, content: "v=${{ vars.v }}"}}
        app: {group: web, after: [conf], run: 'true', env: {KEY: "${{ secrets.key }}"}}
        """,
        top="vars: {v: 1}",
    )
    cli("init")
    cli("apply s.yaml")


def state(cli):
    return cli("status --json").json["stacks"]["shop"]["state"]


def test_status_counts_tasks_and_says_that_nothing_moves(cli):
    said = cli("status").out
    assert "conf  0/2 done, 2 waiting" in said
    assert "never seen: a, b" in said
    assert "no controller is running" in said
    status = cli("status shop --json").json
    assert status["controller"] is False
    assert {"step", "node", "state", "attempt", "reason", "outputs"} <= set(
        status["stacks"]["shop"]["tasks"][0]
    )
    assert (
        status["nodes"]["a"].items()
        >= {"state": "active", "online": False, "groups": ["web"], "vars": {}}.items()
    )


def test_status_looks_into_the_past(cli):
    assert cli("status --at 1 --json").json["stacks"] == {}
    assert "as of log position 1" in cli("status --at 1").out


def test_only_a_change_makes_a_revision(cli):
    assert cli("apply s.yaml").out == "shop: unchanged at revision 1\n"
    applied = cli("apply s.yaml --var v=2 --if-revision 1 --json").json
    assert (applied["revision"], applied["changed"]) == (2, True)
    assert "at revision 2, not 1" in cli("apply s.yaml --if-revision 1", code=1).err


def test_plan_shows_tasks_nodes_and_diffs_and_stores_nothing(cli, write):
    write(
        "conf: {group: web, file: {path: conf, content: '[red]new'}}",
        nodes="{a: {groups: [web]}, c: {groups: [web]}}",
    )
    said = cli("plan s.yaml --prune").out
    for words in (
        "would become revision 2",
        "add 1 node: c",
        "remove 1 node: b",
        "run conf on a, c",
        "+[red]new",
    ):
        assert words in said
    assert cli("plan s.yaml --json").json["revision"] == 2


def test_why_follows_the_chain_to_its_root(cli):
    cli("secret set key", input=b"a long secret")
    cli("pause shop")
    assert "reconvene resume shop" in cli("why shop app a").out
    assert cli("why shop --json").json["state"] == "paused"


def test_waiting_too_long_exits_3_and_the_revision_stays(cli):
    assert "timed out after 0.1s" in cli("apply s.yaml --var v=2 --wait --timeout 100ms", code=3).err
    ended = cli("wait shop --timeout 0 --json", code=3).json
    assert ended["revision"] == 2
    assert "timed out" in ended["error"]


def test_waiting_for_a_replaced_revision_exits_1(cli):
    cli("apply s.yaml --var v=2")
    assert "superseded by revision 2" in cli("wait shop --revision 1", code=1).err


def test_steering_changes_the_state(cli):
    cli("pause shop")
    assert state(cli) == "paused"
    assert cli("resume shop --json").json["state"] != "paused"
    assert cli("cancel shop --json").json == {"stack": "shop", "attempts": []}
    assert "cancelled" in cli("wait shop --timeout 0", code=1).err
    cli("retry shop")
    assert state(cli) != "cancelled"
    cli("approve shop conf")
    assert cli("events --kind step_approved --json").json["step"] == "conf"


@pytest.mark.parametrize(
    "line",
    ["rollback shop", "approve shop app", "rerun shop app", "resolve shop app a --done", "signal nobody"],
)
def test_what_the_state_does_not_allow_exits_1(cli, line):
    assert cli(line, code=1).err.startswith("error: ")


def test_delete_needs_confirmation(cli):
    assert "--yes" in cli("delete shop", code=2).err
    assert state(cli) != "deleted"
    cli("delete shop --yes --wait")
    assert state(cli) == "deleted"


def test_events_are_filtered(cli):
    def kinds(options):
        return [json.loads(line)["kind"] for line in cli(f"events --json {options}").out.splitlines()]

    assert kinds("") == ["fleet_created", "node_added", "node_added", "revision_applied"]
    assert kinds("--after 3") == kinds("--stack shop") == ["revision_applied"]
    assert kinds("--node b") == ["node_added"]
    assert "node_added b" in cli("events --node b --kind node_added").out


def test_variables_keep_the_text_that_was_typed(cli):
    cli(
        "node add c -g web,db --group edge --locked --var n=8101 --var v=1.10 --var z=007 --var t=true",
        "--var=e=a=é\x9b😀",
    )
    ran = cli("node list --json")
    assert ran.out.isascii()
    assert ran.json["c"]["vars"] == {"n": 8101, "v": "1.10", "z": "007", "t": True, "e": "a=é\x9b😀"}
    assert (sorted(ran.json["c"]["groups"]), ran.json["c"]["state"]) == (["db", "edge", "web"], "locked")


def test_nodes_are_locked_unlocked_and_removed(cli):
    cli("node lock a")
    assert cli("node list").out.splitlines()[1].split() == ["a", "locked", "never", "seen", "-", "-", "web"]
    cli("node unlock a")
    cli("node accept a")
    assert "unknown node" in cli("node accept c", code=2).err
    assert "removed" in cli("node remove b --force").out
    assert {name: node["state"] for name, node in cli("node list --json").json.items()} == {"a": "active"}


def test_tokens_are_printed_alone_or_written_for_their_owner(cli):
    token = cli("node token a").out
    assert len(token.split()) == 1
    Path("t").mkdir()
    Path("t/a.token").write_text("an old file that anyone may read")
    cli("node token --all --out t")
    assert {file.name: file.stat().st_mode & 0o777 for file in Path("t").iterdir()} == {
        "a.token": 0o600,
        "b.token": 0o600,
    }
    assert Path("t/a.token").read_text() == token
    assert cli("node token a --rotate --json").json["a"] == cli("node token a").out.strip() != token.strip()


def test_a_secret_loses_one_newline(cli):
    def versions(value):
        cli("secret set key", input=value)
        return len(cli("events --kind secret_set").out.splitlines())

    assert [versions(each) for each in (b"marker-1", b"marker-1\n", b"marker-1\r\n", b"marker-1\n\n")] == [
        1,
        1,
        1,
        2,
    ]
    assert "marker-1" not in cli("events --json").out
    assert "UTF-8" in cli("secret set key", input=b"\xff", code=2).err
    assert "at most" in cli("secret set key", input="é".encode() * 40_000, code=2).err


def test_a_backup_is_restored_to_another_home(cli):
    cli("backup b.db")
    cli("restore b.db --home other")
    assert cli("status --home other --json").json["stacks"]["shop"]["revision"] == 1


def test_verify_finds_a_gap_in_the_log(cli):
    assert cli("verify --json").json == {"ok": True, "events": 4, "problems": []}
    with closing(sqlite3.connect(".reconvene/log.db")) as log, log:
        log.execute("DELETE FROM stored_events WHERE originator_version = 2")
    ran = cli("verify", code=1)
    assert "position 2" in ran.out + ran.err


def test_the_schema_and_the_version_are_printed(cli):
    assert cli("schema").json == reconvene.schema()
    assert cli("--version").out == f"reconvene {reconvene.__version__}\n"


def test_node_commands_take_selectors(cli):
    assert cli("node lock web").out == "a, b: locked\n"
    assert cli("node unlock !a").out == "b: unlocked\n"
    assert {name: node["state"] for name, node in cli("node list [ab] --json").json.items()} == {
        "a": "locked",
        "b": "active",
    }
    assert list(cli("node list web,!a --json").json) == ["b"]
    assert "did you mean 'web'" in cli("node lock b,wbe", code=2).err
    assert cli("node list b --json").json["b"]["state"] == "active"


def test_a_limit_shows_in_plan_status_and_why_until_it_is_lifted(cli):
    planned = cli("plan s.yaml --limit a --json").json["tasks"]
    assert [(each["action"], each["nodes"]) for each in planned if each["step"] == "conf"] == [
        ("run", ["a"]),
        ("later", ["b"]),
    ]
    assert "matches no node" in cli("apply s.yaml --limit x*", code=2).err
    cli("apply s.yaml --limit a")
    shown = cli("status --json").json["stacks"]["shop"]
    assert (shown["limit"], shown["later"], shown["deferred"]) == (["a"], ["b"], [])
    assert "limited to a; left for later: b" in cli("status").out
    assert "without --limit" in cli("why shop conf b").out
    assert "revision 3 applied" in cli("apply s.yaml").out
    assert cli("status --json").json["stacks"]["shop"]["later"] == []


def test_a_bad_canary_is_refused_with_its_line(cli, write):
    for canary, words in (("'a,,b'", "empty term"), ("'group:wbe'", "did you mean 'web'")):
        write("a: {group: web, run: x}", top=f"rollout: {{canary: {canary}}}")
        refused = cli("validate s.yaml --json", code=2).json
        assert words in refused["error"]
        assert "canary" in Path("s.yaml").read_text().splitlines()[refused["line"] - 1]
