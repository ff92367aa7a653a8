import json
import shutil
import time
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"
STEPS = """
app: {group: web, file: {path: app.cfg, template: app.cfg}, env: {KEY: "${{ secrets.key }}"}}
data: {group: web, file: {path: data, source: data}}
"""
PADDING = "# a line that makes the text too long to stay in its event\n" * 40


@pytest.fixture
def release(cli, write):
    cli("init")
    cli("secret set key", input=b"hunter2-hunter2")

    def release(number, *more):
        Path("app.cfg").write_text(f"{PADDING}key ${{{{ secrets.key }}}}\nworkers {number}\n")
        Path("data").write_text(f"{PADDING}data {number}\n")
        write(STEPS, f"vars: {{v: {number}}}")
        return cli("apply s.yaml --json", *more).json

    return release


@pytest.fixture
def tokyo(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_history_and_diff_say_what_changed_and_no_secret(cli, release):
    release(1, "-m", "first [bold]")
    cli("cancel shop")
    release(2, "-m", PADDING)
    cli("delete shop --yes -m", "@sha256:" + "0" * 64)
    told = cli("history shop --json").json
    assert [(each["revision"], each["message"], each["outcome"]) for each in told] == [
        (1, "first [bold]", "cancelled"),
        (2, PADDING, "superseded"),
        (3, "@sha256:" + "0" * 64, "deleted"),
    ]
    assert told[1]["changed"] == ["vars.v", "steps.app", "steps.data"]
    assert "first [bold]" in cli("history shop").out
    assert cli("diff shop 1 2 --json").json["vars"] == {"v": {"change": "changed", "old": 1, "new": 2}}
    said = cli("diff shop 1 2").out
    for line in ("vars.v: 1 -> 2", "-workers 1", "+workers 2", "-data 1", "+data 2", "${{ secrets.key }}"):
        assert line in said
    assert "hunter2" not in said + cli("diff shop 3 1").out + cli("diff shop 1 3 --json").out


def test_rollback_reaches_a_revision_that_the_state_has_dropped(cli, release):
    for number in (1, 2, 3):
        release(number, "-m", f"release {number}")
    assert cli("rollback shop --to 1 --json").json["revision"] == 4
    assert "no difference" in cli("diff shop 1 4").out
    last = cli("history shop --json").json[-1]
    assert (last["restores"], last["message"]) == (1, None)
    assert not cli("rollback shop --to 1 --json").json["changed"]
    cli("verify")
    cli("gc --keep 1")
    assert "`gc` has collected the content of data" in cli("rollback shop --to 2", code=1).err
    assert "bytes" in cli("diff shop 2 4").out
    assert len(cli("history shop --json").json) == 4


def test_a_job_that_polls_brings_nothing_back(cli, release):
    release(1, "--if-changed")
    assert release(2, "--if-changed")["changed"]
    for interference in ("cancel shop", "rollback shop --to 1", "delete shop --yes"):
        cli(interference)
        before = cli("events").out
        assert not release(2, "--if-changed")["changed"]
        assert cli("events").out == before
    assert release(1, "--if-changed")["changed"]
    Path("s.yaml").write_text(Path("s.yaml").read_text().replace("a: {groups", "a: {vars: {x: 1}, groups", 1))
    assert cli("apply s.yaml --if-changed --json").json["changed"]
    assert cli("history shop --json").json[-1]["changed"] == ["nodes"]


def test_a_time_without_a_zone_is_local(cli, release, tokyo):
    release(1)
    assert "+09:00" in cli("history shop").out
    in_five_hours_at_greenwich = time.strftime("%Y-%m-%dT%H:%M", time.gmtime(time.time() + 5 * 3600))
    assert cli("events --until", in_five_hours_at_greenwich).out == ""
    assert cli("events --until", in_five_hours_at_greenwich + "Z").out == cli("events --since 1d").out != ""
    assert "+09:00" in cli("status --at 0s").out
    assert [
        json.loads(each)["position"] for each in cli("events --since 2 --until 3 --json").out.splitlines()
    ] == [2, 3]


def test_bad_input_changes_nothing(cli, release):
    release(1)
    before = cli("events").out
    for line, cause in {
        "diff shop 1 7": "has no revision 7",
        "rollback shop --to 0": "has no revision 0",
        "history shoq": "shop",
        "status --at tuesday": "is not a log position",
        "status --at 2026-13-01": "is not a log position",
        "status --at 1.5": "is not a log position",
        "status --at 2001-01-01": "the log begins after",
        "events --since 99999999999d": "is not a log position",
        "events --since 1h --until 2h": "later than",
        "delete shop --yes -m " + "x" * 10_001: "at most 10,000",
    }.items():
        assert cause in cli(line, code=2).err
    assert cli("events").out == before


def test_a_log_of_the_first_release_has_a_history(cli):
    cli("init")
    for file in Path(".reconvene").glob("log.db*"):
        file.unlink() if file.is_file() else shutil.rmtree(file)
    shutil.copy(FIXTURES / "5950d86/fleet/log.db", ".reconvene")
    applied = [json.loads(each) for each in cli("events --kind revision_applied --json").out.splitlines()]
    stack = applied[0]["stack"]
    told = cli("history --json", stack).json
    assert [(each["time"], each["actor"]) for each in told] == [
        (each["time"], each["actor"]) for each in applied if each["stack"] == stack
    ]
    cli("delete --yes", stack)
    assert set(cli("diff --json", stack, len(told) + 1, 1).json["steps"]) == set(applied[0]["steps"])
    cli("rollback --to 1", stack)
    assert cli("diff --json", stack, 1, len(told) + 2).json["steps"] == {}
