"""What a real replay takes besides the stack, and what it refuses."""

import json
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import reconvene
from reconvene import replay_real
from reconvene.domain.errors import InputError, RejectedError
from reconvene.rehearsal.folders import contents, differences
from reconvene.replay.report import Served


def stack(file, *steps, nodes="a", top="stack: shop"):
    listed = ", ".join(f"{node}: {{groups: [web]}}" for node in nodes)
    lines = (f"  {name}: {{group: web, sync: false, {rest}}}\n" for name, rest in steps)
    Path(file).write_text(
        f"{top}\ngroups: {{web: {{settle: 0}}}}\nnodes: {{{listed}}}\nsteps:\n{''.join(lines)}"
    )
    return reconvene.load(file)


def server(version, more=""):
    return "server", f"env: {{V: '{version}'}}, service: {{name: app, command: 'exec sleep 600'}}{more}"


def test_an_undo_is_cut_too_and_the_printed_command_repeats_the_cut():
    stack("v1.yaml", ("keep", "run: 'true'"), ("gone", "run: 'true', undo: 'echo x >> f; true'"))
    stack("v2.yaml", ("keep", "run: 'true'"))

    def violation(command):
        done = subprocess.run([sys.executable, "-m", *shlex.split(command), "--json"], capture_output=True)
        assert done.returncode == 1, done
        (found,) = json.loads(done.stdout)["violations"]
        return found

    found = violation("reconvene replay --stack v2.yaml --from v1.yaml --real --cuts 2")
    assert (found["cut"], found["diff"]) == ("after line 1 of the undo of step gone", ["in a/f:", "+x"])
    assert violation(found["command"]) == found
    assert not Path(".reconvene").exists()


async def test_a_long_loop_is_cut_in_its_first_passes_and_the_report_says_so():
    new = stack("s.yaml", ("count", "run: 'for i in 1 2 3 4 5 6; do touch $i; done'"))
    report = await replay_real(new, handlers={}, cuts=2)
    assert "1 of 3 points between their commands. Loops were cut in their first 3 passes" in report.covered
    assert report.ok


async def test_then_sees_the_trial_and_none_of_the_callers_settings(monkeypatch):
    monkeypatch.setenv("RECONVENE_STORE", "mine")
    new = stack("s.yaml", server(1), ("note", "after: [server], run: 'echo x >> \"$NOTES\"'"))
    monkeypatch.setenv("NOTES", str(Path("log").absolute()))
    then = """
        test -z "$RECONVENE_STORE" && test -e s.yaml && test -d "$RECONVENE_HOME/nodes/a/work" || exit 9
        count=$(wc -l < log); rm log; echo "noted $count times"; test "$count" = 1
        """
    (unsafe,) = (await replay_real(new, handlers={}, then=then, cuts=1)).violations
    assert (unsafe.step, unsafe.output) == ("note", "noted 2 times\n")


async def test_a_rollback_is_cut():
    def version(number, more):
        app = ("app", f"env: {{V: '{number}'}}, run: 'echo $V > version; {more}'")
        return stack(f"v{number}.yaml", app, top="stack: shop\non_failure: rollback")

    old, new = version(1, "echo x >> starts"), version(2, "true")
    report = await replay_real(new, start=old, fail="app", handlers={}, cuts=2)
    assert [(each.line_text, each.differences) for each in report.violations] == [
        ("echo $V > version; echo x >> starts", ("a/starts has 3 lines, not 2",))
    ]


async def test_a_handler_is_cut_before_its_success_is_recorded():
    runs = []

    def handlers():
        runs.append(calls := [])

        async def charge(amount):
            calls.append(amount)

        return {"charge": charge}

    old, new = (stack("s.yaml", ("pay", f"call: {{handler: charge, with: {{amount: {n}}}}}")) for n in (1, 2))
    report = await replay_real(new, start=old, handlers=handlers, cuts=1)
    assert runs == [[1, 2], [1, 2, 2]]
    assert (report.ok, report.exhaustive) == (True, False)


async def test_nodes_that_the_cut_took_down_count_as_they_were():
    note = ("note", "after: [server], once: true, run: 'true'")
    old = stack("v1.yaml", server(1), nodes="abc")
    new = stack("v2.yaml", server(2, ", rollout: {batch: 1}"), note, nodes="abc")
    report = await replay_real(new, start=old, min_up={"app": 2}, handlers={}, cuts=2)
    assert (report.violations, report.services) == ((), {"app": Served(3, 2)})
    (unsafe,) = (await replay_real(new, start=old, min_up={"app": 3}, handlers={})).violations
    assert unsafe.text == "even with no cut, service app is up on 2 nodes, and must be on 3"


@pytest.mark.parametrize(
    "old, new, top, options, error, words",
    [
        ("true", "true", "stack: other", {}, InputError, "starts from stack other"),
        ("true", "true", "stack: shop", {"fail": "ap"}, InputError, "step"),
        ("true", "true", "stack: shop", {"min_up": {"db": 1}}, InputError, "service"),
        ("true", "true", "stack: shop", {"fail": "app"}, InputError, "has nothing to do"),
        ("exit 3", "true", "stack: shop", {}, RejectedError, "to start from does not converge.*code 3"),
        ("true", "exit 4", "stack: shop", {}, RejectedError, "even with no cut.*code 4"),
    ],
)
async def test_what_would_test_nothing_is_refused(old, new, top, options, error, words):
    start = stack("v1.yaml", ("app", f"run: '{old}'"), top=top)
    with pytest.raises(error, match=words):
        await replay_real(stack("v2.yaml", ("app", f"run: '{new}'")), start=start, handlers={}, **options)


def test_databases_differ_by_their_steady_rows(tmp_path):
    texts = {}

    def run(name, price, time, pragma=""):
        (work := tmp_path / name / "a" / "work").mkdir(parents=True)
        with closing(sqlite3.connect(work / "db")) as db:
            db.executescript(f"{pragma}; CREATE TABLE t (x); INSERT INTO t VALUES ({price}), ({time})")
            return contents(tmp_path / name, texts)

    uncut, control = run("uncut", 5, 900), run("control", 5, 901)
    assert run("logged", 5, 900, "PRAGMA page_size = 512; PRAGMA journal_mode = WAL") == uncut
    assert not list(differences(uncut, run("later", 5, 902), [control], texts))
    assert [how for _, how in differences(uncut, run("dear", 50, 902), [control], texts)] == [
        "has other rows"
    ]
