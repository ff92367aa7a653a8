"""`up`, and commands on the fleet that it runs."""

import json
import re
import signal
from pathlib import Path
from urllib.request import urlopen

import anyio
import psutil
import pytest

import reconvene
from reconvene.adapters.host import stop_everything
from reconvene.api.local import check_local
from reconvene.projections.state import State
from tests.support.programs import free_port, is_listening
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples/web/stack.yaml"
ONE = "{a: {groups: [web]}}"
WORK = Path(".reconvene/nodes/a/work")
COUNTED = "echo x >> runs; until [ -e go ]; do sleep 0.05; done"


def agents(up):
    return [
        each for each in psutil.Process(up.process.pid).children() if each.status() != psutil.STATUS_ZOMBIE
    ]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_example_converges_stops_and_then_has_nothing_to_do(cli):
    base = until(
        lambda: (port := free_port()) and not any(is_listening(port + n) for n in (1, 2, 3)) and port
    )
    line = ("up --once --timeout 2m", EXAMPLE, f"--var=base_port={base}")
    said = cli(*line).out
    assert re.search(r"dashboard: http://127.0.0.1:\d+.*\nbroker: +mqtt://127.0.0.1:\d+", said)
    assert "server on web-3: done" in said
    assert said.endswith("web converged (revision 1)\n")
    assert not any(is_listening(base + number) for number in (1, 2, 3))
    attempts = cli("events --kind attempt_issued").out
    assert "unchanged at revision 1\n8 of 8 tasks done already\nweb converged" in cli(*line).out
    assert cli("events --kind attempt_issued").out == attempts
    assert "+" in cli("plan", *line[1:], "--var=greeting=Hi").out.partition("site/index.html")[2]
    assert cli("replay --cuts 3 --json").json["violations"] == []


def test_a_failure_shows_where_and_how_also_after_a_rollback(cli, write):
    script = r"printf '[bold]disk \033[31mfull\033]0;title\007\n'; exit $CODE"
    write(
        f"app:\n  group: web\n  env: {{CODE: '${{{{ vars.code }}}}'}}\n  run: |\n    {script}",
        "on_failure: rollback",
        ONE,
    )
    told = "failed app on a: exit code 7\n    | [bold]disk full\\x1b]0;title\\x07\n"
    assert told in cli("up s.yaml --once --var code=7", code=1).out
    assert "exit code 7" in cli("status").out
    assert cli("logs shop app a").out == "[bold]disk full\\x1b]0;title\\x07\n"
    assert "\x1b[31m" in cli("logs shop app a --json").json["output"]
    assert cli("up s.yaml --once --var code=0 --json").json["state"] == "converged"
    rolled_back = cli("up s.yaml --once --var code=7", code=1)
    assert told in rolled_back.out
    assert "the rollback to revision 2 is converged" in rolled_back.err
    assert told in cli("wait shop --revision 3", code=1).out


@pytest.mark.parametrize(
    "action",
    [
        "reboot: true",
        "service: {name: s, unit: no-such-unit.service}",
        "file: {path: FOLDER/out, content: x}",
        "file: {path: sub/../../out, content: x}",
        "file: {path: '${{ vars.place }}/out', content: x}",
    ],
)
def test_what_would_change_this_machine_is_refused_before_anything_starts(
    cli, write, folder, action, monkeypatch
):
    monkeypatch.setattr(
        "reconvene.api.local.embedded_broker", None
    )  # a broken guard must still start nothing
    write(f"app:\n  group: web\n  {action.replace('FOLDER', str(folder))}", f"vars: {{place: {folder}}}", ONE)
    assert re.search("s.yaml:6: .*--allow-host", cli("up s.yaml --once", code=2).err)
    assert not Path(".reconvene").exists()


def test_a_path_from_an_output_is_refused_by_the_agent(cli, write):
    steps = """
        find: {group: web, outputs: [path], run: 'echo path=../out >> "$RECONVENE_OUTPUTS"'}
        put: {group: web, file: {path: "${{ steps.find.outputs.path }}", content: x}}
        """
    write(steps, nodes=ONE)
    assert "--allow-host" in cli("up s.yaml --once", code=1).err
    assert not (WORK.parent / "out").exists()
    cli("up s.yaml --once --allow-host")
    assert (WORK.parent / "out").read_text() == "x"


def test_too_many_nodes_are_refused(cli, write, monkeypatch):
    monkeypatch.setattr("reconvene.api.local.LOCAL_NODES", 1)
    write("app: {group: web, run: 'true'}")
    assert "2 nodes are too many" in cli("up s.yaml --once", code=2).err


def test_a_timeout_exits_3_and_leaves_no_agent(cli, write):
    write("app: {group: web, wait: signal}", nodes=ONE)
    before = set(psutil.Process().children())
    cli("up s.yaml --once --timeout 0.3", code=3)
    assert set(psutil.Process().children()) <= before


def test_after_a_kill_the_agents_end_and_the_next_up_takes_the_script_over(cli, write, background):
    write(f"app: {{group: web, run: '{COUNTED}'}}", nodes=ONE)
    try:
        first = background("up s.yaml")
        until((WORK / "runs").exists)
        (agent,) = agents(first)
        assert cli("node token a").out.strip() not in " ".join(agent.cmdline())
        assert "another controller" in cli("up s.yaml --once", code=1).err
        first.end(signal.SIGKILL)
        until(lambda: is_gone(agent))
        (WORK / "go").touch()
        cli("up s.yaml --once")
        assert (WORK / "runs").read_text() == "x\n"
    finally:
        anyio.run(stop_everything, WORK.parent)


def test_ctrl_c_ends_the_scripts_and_what_is_not_repeatable_is_then_held(cli, write, background):
    write(f"app: {{group: web, repeatable: false, outputs: [n], run: '{COUNTED}'}}", nodes=ONE)
    first = background("up s.yaml --once")
    until((WORK / "runs").exists)
    family = psutil.Process(first.process.pid).children(recursive=True)
    assert first.end(signal.SIGINT) == 130
    until(lambda: all(map(is_gone, family)))
    second = background("up s.yaml --once")
    second.expect("app on a: held")
    assert "reconvene resolve shop app a" in cli("status").out
    cli("resolve shop app a --done --output n=007")
    assert second.end() == 0
    assert cli("status --json").json["stacks"]["shop"]["tasks"][0]["outputs"] == {"n": "007"}


def test_a_running_fleet_keeps_an_agent_for_each_node(cli, write, background):
    write("app: {group: web, run: 'echo x >> runs', undo: 'touch undone'}", nodes=ONE)
    up = background("up s.yaml")
    up.expect("still running")
    with urlopen(re.search(r"http://\S+", up.output)[0]) as page:
        assert page.status == 200
    agents(up)[0].kill()
    up.expect("the agent of a ended")
    cli("node token a --rotate")
    cli("node add c --group web")
    cli("rerun shop app a --wait --timeout 1m")
    assert (WORK / "runs").read_text() == "x\nx\n"
    assert Path(".reconvene/nodes/c/work/runs").read_text() == "x\n"
    up.expect("app on c: done")
    cli("node remove c")
    until(lambda: len(agents(up)) == 1)
    assert Path(".reconvene/nodes/c/work/undone").exists()
    write("other: {group: web, run: 'true'}", nodes=ONE)
    assert re.search("shop/app is undone on a\n.*--yes", cli("apply s.yaml", code=2).err)
    cli("apply s.yaml --yes --wait")
    assert (WORK / "undone").exists()
    assert cli("rollback shop --wait --json").json["restores"] == 1
    assert up.end(signal.SIGTERM) == 0


def test_attempts_are_followed_signalled_and_cancelled(cli, write, background):
    steps = """
        first: {group: web, outputs: [n], do: [{run: echo hello}, {wait: signal}]}
        second: {group: web, after: [first], wait: signal}
        """
    write(steps, nodes=ONE)
    background("up s.yaml").expect("first on a: running: waiting for a signal")
    events = background("events --follow --json --kind stack_cancelled")

    def attempt(index):
        return until(lambda: cli("status --json").json["stacks"]["shop"]["tasks"][index]["attempt"])

    cli("signal", attempt(0), "--output", "n=1", "--agent-dir", WORK.parent)
    assert cli("logs shop first a --follow").out == "hello\n"
    cli("signal", attempt(1), "--fail")
    assert "signalled to fail" in cli("wait shop", code=1).err
    failed = attempt(1)
    cli("retry shop")
    until(lambda: attempt(1) != failed)
    assert "rejected" in cli("signal", failed, code=1).err
    assert "rejected a signal for second" in cli("why shop").out
    assert f"second on a, attempt {attempt(1)}" in cli("cancel shop").out
    assert json.loads(until(lambda: events.output))["stack"] == "shop"
    assert events.end(signal.SIGINT) == 130


def test_a_second_run_waits_for_the_services_that_it_starts_again(cli, write):
    write(
        """
        db:
          group: db
          service:
            name: db
            command: rm -f ../../open; sleep 1.5; echo $$ > ../../open; exec sleep 600
            ready: {run: kill -0 "$(cat ../../open)"}
        use:
          group: web
          after: db
          env: {V: "${{ vars.v }}"}
          run: rm ../../open
        """,
        "vars: {v: 1}",
        "{a: {groups: [db]}, b: {groups: [web]}}",
    )
    cli("up s.yaml --once")
    assert "use on b: done" in cli("up s.yaml --once --var v=2").out


@pytest.mark.parametrize(
    "use",
    [
        "package, with: {name: no-such-package}",
        "account, with: {name: no-such-account}",
        "systemd_unit, with: {name: no-such-unit}",
        "directory, with: {path: FOLDER/out}",
        "directory, with: {path: '../${{ node.name }}'}",
        "link, with: {path: '${{ node.facts.os }}', target: x}",
        "link, with: {path: ../out, target: x}",
    ],
)
def test_a_recipe_that_would_change_this_machine_is_refused(write, folder, use):
    write(f"app: {{group: web, use: {use.replace('FOLDER', str(folder))}}}", nodes=ONE)
    with pytest.raises(reconvene.InputError, match=r"(recipe `|work folder|not known yet).*--allow-host"):
        check_local(State(), reconvene.load("s.yaml"), allow_host=False)
    check_local(State(), reconvene.load("s.yaml"), allow_host=True)


@pytest.mark.parametrize(
    "use", ["directory, with: {path: a/b}", "link, with: {path: '${{ node.name }}', target: /}"]
)
def test_a_recipe_may_work_in_the_work_folder(write, use):
    write(f"app: {{group: web, use: {use}}}", nodes=ONE)
    assert check_local(State(), reconvene.load("s.yaml"), allow_host=False) is None
