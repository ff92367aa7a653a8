"""What a user is told when a service fails to start, stay up, become ready or stop."""

import json
import os
import socket
import sys

import pytest

import reconvene
from tests.support.programs import free_port

FORBIDDING = """
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(403)
        self.send_header("Content-Length", "12")
        self.end_headers()
        self.wfile.write(b"no such host")
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


def stack(name, service, **step):
    steps = {"app": {"group": "all", "sync": False, "service": {"name": name, **service}, **step}}
    return json.dumps({"stack": name, "nodes": {"a": {}}, "steps": steps})


def test_each_way_of_not_becoming_ready_is_named(fleet):
    fleet.api.set_secret("token", "hunter2-hunter2")
    secret = {"env": {"TOKEN": "${{ secrets.token }}"}}
    idle, web, closed = "echo warming up; exec sleep 600", free_port(), free_port()
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        held = stranger.getsockname()[1]
        cases = {
            "exits": (
                stack("exits", {"command": 'echo "bad $TOKEN"; exit 3', "ready": {"run": "false"}}, **secret),
                "service exits exited with code 3: bad ***",
            ),
            "script": (
                stack(
                    "script",
                    {"command": idle, "ready": {"run": 'echo "no $TOKEN"; exit 4', "timeout": 1}},
                    **secret,
                ),
                "the last probe exited with code 4: no ***; it last printed: warming up",
            ),
            "refused": (
                stack("refused", {"command": idle, "ready": {"tcp": f"127.0.0.1:{closed}", "timeout": 1}}),
                f"127.0.0.1 port {closed}: Connection refused",
            ),
            "forbidden": (
                stack(
                    "forbidden",
                    {
                        "command": [sys.executable, "-c", FORBIDDING, web],
                        "ready": {"http": f"http://127.0.0.1:{web}/", "timeout": 5},
                    },
                ),
                "got HTTP 403 Forbidden: no such host",
            ),
            "held": (
                stack("held", {"command": idle, "ready": {"tcp": f"127.0.0.1:{held}", "timeout": 1}}),
                f"pid {os.getpid()})",
            ),
            "brief": (
                stack("brief", {"command": "sleep 1; echo fatal; exit 1", "ready": {"stable": "1m"}}),
                "service brief exited with code 1: fatal",
            ),
            "flaps": (
                stack(
                    "flaps", {"command": idle, "ready": {"run": "mkdir once", "stable": "1m", "timeout": 1}}
                ),
                "did not stay ready for 60s: the last probe exited with code 1: mkdir",
            ),
            "slow": (
                stack("slow", {"command": idle, "ready": {"run": "echo not yet; false"}}, timeout=4),
                "timed out after 4s; service slow was not ready: the last probe exited with code 1: not yet",
            ),
        }
        for text, _ in cases.values():
            fleet.apply(text)
        fleet.start()
        for name, (_, cause) in cases.items():
            assert cause in fleet.wait_for_task(name, "app", state="failed").reason
    assert "hunter2" not in fleet.cli("events", "--json").stdout


def test_the_drift_of_a_service_that_keeps_exiting_has_its_last_words(fleet):
    command = "until [ -e broken ]; do sleep 0.02; done; echo disk is corrupt; exit 7"
    fleet.apply(stack("db", {"command": command}))
    fleet.start()
    fleet.wait("db")
    (fleet.work("a") / "broken").touch()
    drift = fleet.until(lambda: fleet.events("drift_detected"))[0]
    assert drift.detail.endswith("3 times in a row; the last time, it exited with code 7: disk is corrupt")


def test_a_kill_is_in_the_logs_and_the_events(fleet):
    stubborn = "trap '' INT; echo up >> started; exec sleep 600"
    fleet.apply(stack("db", {"command": stubborn, "stop": {"signal": "INT", "timeout": "200ms"}}))
    fleet.start()
    fleet.wait("db")
    fleet.lines("a", "started")
    fleet.api.rerun("db", "app")
    told = "service db did not stop within 0.2s of SIGINT, and was killed (sleep)"
    fleet.until(lambda: len(fleet.results()) == 2)
    assert told in "".join(fleet.api.logs("db", "app", "a"))
    assert told in fleet.cli("events").stdout
    fleet.lines("a", "started", 2)
    fleet.api.delete("db")
    fleet.wait("db", "deleted")
    assert fleet.results()[-1].killed == told


def test_what_a_script_printed_shows_while_its_attempt_waits(fleet):
    fleet.apply(
        "{stack: s, nodes: {a: {}}, steps: {ask: {group: all, do: [run: echo call me, wait: signal]}}}"
    )
    fleet.start()
    fleet.until(lambda: fleet.events("attempt_noted"))
    assert fleet.until(lambda: "".join(fleet.api.logs("s", "ask", "a"))) == "call me\n"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("command: x\n      stop: {signal: STOP}", "expected one of TERM"),
        ("command: x\n      stop: {timeout: 0}", "above zero"),
        ("unit: x\n      stop: {timeout: 1m}", "TimeoutStopSec"),
        ("command: x\n      ready: {stable: soon}", "expected a duration"),
        ("command: x\n      ready: {stable: 0}", "exactly one of"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(fleet, keys, cause):
    text = f"stack: s\nsteps:\n  app:\n    group: all\n    service:\n      name: app\n      {keys}\n"
    with pytest.raises(reconvene.InputError, match=cause) as refused:
        fleet.apply(text)
    assert refused.value.line == 8


def test_each_way_of_not_starting_is_named(fleet):
    programs = {
        "plain": (0o644, "#!/bin/sh\n", "it is not executable"),
        "lost": (0o755, "#!/no/such/python -u\n", "names '/no/such/python', which is missing"),
        "windows": (0o755, "#!/bin/sh\r\n", "names '/bin/sh\\r', which is missing"),
        "daemon": (0o755, "#!/bin/sh\nsleep 600 &\n", "must stay in the foreground"),
        "coloured": (0o755, "#!/bin/sh\nprintf '\\033[31mfatal\\033[0m'; exit 1\n", "code 1: fatal"),
    }
    for name, (mode, text, _) in programs.items():
        (program := fleet.folder / f"{name}.sh").write_text(text)
        program.chmod(mode)
        fleet.apply(stack(name, {"command": [str(program)], "ready": {"run": "false"}}))
    fleet.start()
    for name, (_, _, cause) in programs.items():
        assert cause in fleet.wait(name, "failed").reason
