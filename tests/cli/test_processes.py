"""What only shows in a process of its own: signals, pipes, terminals and imports."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

from tests.support.programs import free_port

RECONVENE = [sys.executable, "-m", "reconvene"]


def test_a_controller_and_an_agent_converge_a_stack_and_stop_cleanly(cli, write, background):
    write("app: {group: web, run: 'true'}", nodes="{a: {groups: [web]}}")
    port, metrics = free_port(), free_port()
    controller = background(f"controller --listen {port} --metrics {metrics} --log-format json")
    controller.expect("leading")
    cli("apply s.yaml")
    cli("node token a --out t")
    env = {"RECONVENE_BROKER": f"mqtt://127.0.0.1:{port}", "PYTHONPROFILEIMPORTTIME": "1"}
    agent = background("agent a --dir a --token-file t/a.token --log-level INFO", env=env)
    assert cli("wait shop --timeout 1m --json").json["state"] == "converged"
    assert re.search(r"a +active +online +\d+s ago", cli("node list").out)
    with urlopen(f"http://127.0.0.1:{metrics}/health") as answer:
        assert answer.status == 200
    assert (agent.end(signal.SIGINT), controller.end(signal.SIGTERM)) == (0, 0)
    assert {"time", "level", "message"} <= set.intersection(
        *(set(json.loads(x)) for x in controller.output.splitlines())
    )
    imported = set(re.findall(r"^import time:.*\| +(\w+)", agent.output, re.MULTILINE))
    assert "aiomqtt" in imported
    assert imported.isdisjoint(
        {"pydantic", "rich", "jinja2", "yaml", "eventsourcing", "cryptography", "amqtt"}
    )
    assert "agents elsewhere" in cli("up s.yaml --once", code=2).err


def test_the_dashboard_is_served_until_it_is_stopped(cli, background):
    cli("init")
    dashboard = background("dashboard --listen 127.0.0.1:0")
    dashboard.expect("\n")
    with urlopen(dashboard.output.split()[-1]) as page:
        assert page.status == 200
    assert dashboard.end(signal.SIGTERM) == 0


def test_a_closed_pipe_ends_a_command_quietly(cli):
    cli("init")
    reader, writer = os.pipe()
    os.close(reader)
    ran = subprocess.run([*RECONVENE, "events"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, b"")


def test_a_terminal_is_asked_before_something_is_undone(cli, write, background):
    write("app: {group: web, run: 'true'}")
    cli("init")
    cli("apply s.yaml")
    for answer, code, revision in (("\n", 1, 1), (None, 130, 1), ("y\n", 0, 2)):
        delete = background("delete shop", terminal=True)
        delete.expect("[y/N]")
        if answer:
            delete.type(answer)
        assert delete.end(None if answer else signal.SIGINT) == code
        assert cli("status --json").json["stacks"]["shop"]["revision"] == revision


def test_a_secret_typed_on_a_terminal_is_not_shown(cli, background):
    cli("init")
    secret = background("secret set key", terminal=True)
    secret.expect("Value of key")
    secret.type("marker-1\n")
    assert secret.end() == 0
    assert "marker-1" not in secret.output
    cli("secret set key", input=b"marker-1")
    assert len(cli("events --kind secret_set").out.splitlines()) == 1


def test_a_terminal_gets_live_progress_and_its_cursor_back(cli, write, background):
    write("app: {group: web, run: 'true'}")
    cli("init")
    waiting = background("apply s.yaml --wait", terminal=True)
    waiting.expect("0/2 done")
    waiting.expect("no controller is running")
    assert waiting.end(signal.SIGINT) == 130
    assert waiting.output.rindex("\x1b[?25h") > waiting.output.rindex("\x1b[?25l")


def test_the_shell_completes_commands():
    env = {
        **os.environ,
        "_RECONVENE_COMPLETE": "complete_bash",
        "COMP_WORDS": "reconvene node unl",
        "COMP_CWORD": "2",
    }
    assert subprocess.run(RECONVENE, env=env, capture_output=True, text=True).stdout.split() == ["unlock"]
    assert not Path(".reconvene").exists()
