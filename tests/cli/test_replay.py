from pathlib import Path, PurePath

import pytest
from msgspec.structs import replace

import reconvene.replay
from reconvene.rehearsal.folders import Entry, differences

ONE = "{a: {groups: [web]}}"


def test_a_history_reads_the_same_from_a_home_a_log_a_backup_and_json(cli, write):
    write("app: {group: web, run: 'touch ran'}")
    cli("init")
    cli("apply s.yaml")
    cli("backup b.db")
    Path("log.json").write_text(lines := cli("events --json").out)
    reports = [cli(f"replay {log} --json").json for log in ("", ".reconvene/log.db", "b.db", "log.json")]
    assert reports == [reports[0]] * 4
    assert reports[0]["cuts"] > 0
    assert cli("events --json").out == lines
    assert not list(Path().rglob("ran"))
    Path("log.json").write_text(lines.partition("\n")[2])
    assert "log.json:1: expected position 1" in cli("replay log.json", code=2).err


@pytest.mark.parametrize("mode", ["", "--chaos"])
def test_a_stack_is_simulated_without_a_home(cli, write, mode):
    write("app: {group: web, run: 'true'}")
    report = cli(f"replay --stack s.yaml {mode} --cuts 3 --seed 5 --json").json
    assert (report["cuts"], report["seed"], report["violations"]) == (3, 5, [])
    assert not Path(".reconvene").exists()


def test_a_violation_exits_1_with_the_command_that_reproduces_it(cli, write, monkeypatch):
    violation = reconvene.replay.Violation(2, "a rule", "it broke", "a cut", "reconvene replay --seed 4", ())
    sweep = reconvene.replay.replay_stack
    monkeypatch.setattr(
        reconvene.replay, "replay_stack", lambda *a, **k: replace(sweep(*a, **k), violations=(violation,))
    )
    write("app: {group: web, run: 'true'}", "vars: {v: 1}")
    said = cli("replay --stack s.yaml --cuts 1 --var", "v=a b", code=1).out
    assert "it broke" in said
    assert "reconvene replay --seed 4 --var 'v=a b'" in said


def test_a_real_replay_names_only_the_steps_that_are_unsafe_to_repeat(cli, write):
    steps = """
        careless: {group: web, run: 'echo x >> f'}
        careful: {group: web, run: 'grep -qsx x g || echo x >> g; date +%N > when'}
        brittle: {group: web, run: 'mkdir d'}
        precious: {group: web, repeatable: false, run: 'echo x >> h'}
        """
    write(steps, nodes=ONE)
    report = cli("replay --stack s.yaml --real --cuts 4 --json", code=1).json
    careless, brittle = report["violations"]
    assert (careless["step"], careless["differences"]) == ("careless", ["a/f has 2 lines, not 1"])
    assert brittle["step"] == "brittle"
    assert "mkdir" in brittle["output"]
    assert (report["resumed"], report["held"], report["ignored"]) == (1, {"shop/precious": 1}, ["a/when"])
    assert not Path(".reconvene").exists()


def test_a_real_replay_passes_a_safe_script_beside_a_service_that_keeps_a_log(cli, write):
    steps = """
        server: {group: web, service: {name: s, command: 'echo up >> log; exec sleep 600'}}
        careful:
          group: web
          after: [server]
          approve: before
          env: {KEY: "${{ secrets.key }}"}
          run: |
            #!/bin/bash
            [[ -e f ]] || echo "$KEY" >> f
        """
    write(steps, nodes=ONE)
    said = cli("replay --stack s.yaml --real --cuts 1").out
    assert "1 of 1 cut resumed by themselves" in said


def test_a_real_replay_needs_a_stack_that_converges_uncut(cli, write):
    write("app: {group: web, run: 'echo broken; exit 4'}", nodes=ONE)
    said = cli("replay --stack s.yaml --real", code=1).err
    assert "even with no cut" in said
    assert "app on a: exit code 4\n  | broken" in said


def folder(**files):
    return {PurePath("a", name): Entry(0o100644, text, text.count("\n")) for name, text in files.items()}


@pytest.mark.parametrize(
    "uncut, control, cut, found",
    [
        (folder(f="x\n"), folder(f="x\n"), folder(f="y\n"), ["has other content"]),
        (folder(f="9:00\n"), folder(f="9:02\n"), folder(f="9:01\n"), []),
        (folder(f="9:00\n"), folder(f="9:02\n"), folder(f="9:01\n9:01\n"), ["has 2 lines, not 1"]),
        (folder(f=""), folder(f=""), folder(g=""), ["is missing", "exists only after the cut"]),
        (folder(tmp1=""), folder(tmp2=""), folder(tmp3=""), []),
    ],
)
def test_only_what_is_steady_without_a_repeat_is_compared(uncut, control, cut, found):
    assert [how for _, how in differences(uncut, cut, [control])] == found


def test_an_upgrade_is_replayed_from_a_file_and_from_the_fleet(cli, write):
    write('app: {group: web, rollout: {batch: 2}, service: {name: app, command: [app, "${{ vars.v }}"]}}')
    flags = "--stack s.yaml --var v=2 --from s.yaml --from-var v=1"
    assert cli(f"replay {flags} --cuts 2 --json").json["services"] == {"app": {"nodes": 2, "fewest_up": 0}}
    said = cli(f"replay {flags} --min-up app=1", code=1).out
    assert "service app is down on" in said
    assert cli(said.partition("reproduce: reconvene ")[2].splitlines()[0], code=1).out == said
    assert not Path(".reconvene").exists()
    cli("init")
    cli("apply s.yaml --var v=1")
    before = stamps(Path(".reconvene"))
    assert cli("replay --stack s.yaml --var v=2 --from-fleet --cuts 2 --json").json["resumed"] == 2
    assert stamps(Path(".reconvene")) == before


def stamps(home):
    return {path: path.stat().st_mtime_ns for path in (home, *home.rglob("*"))}


@pytest.mark.parametrize("mode", ["--cuts 1", "--real --then false --timeout 9m"])
def test_a_new_version_may_rely_on_the_nodes_of_the_old(cli, write, mode):
    write("app: {group: web, run: 'true'}", nodes=ONE, file="old.yaml")
    write("app: {group: web, run: ': new'}", nodes="{}")
    said = cli(f"replay --stack s.yaml --from old.yaml {mode}", code=int("--real" in mode)).out
    assert said.rstrip().endswith("--seed 0 --timeout 9m" if "--real" in mode else "no violations")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--from s.yaml", "--from needs --stack"),
        ("--stack s.yaml --from-fleet --real", "--from-fleet does not go with --real"),
        ("--stack s.yaml --from-fleet --from s.yaml", "not both"),
        ("--stack s.yaml --then true", "--then goes with --real"),
        ("--stack s.yaml --min-up app=two", "expected a number of nodes"),
    ],
)
def test_flags_of_an_upgrade_that_do_not_fit_are_refused(cli, write, flags, cause):
    write("app: {group: web, run: 'true'}")
    assert cause in cli(f"replay {flags}", code=2).err
