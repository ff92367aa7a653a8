"""The page for teams, run with its own commands, on loopback."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import yaml

from tests.docs.test_examples import ROOT, blocks
from tests.support.serving import Server

PAGE = "docs/teams.md"


def test_the_ci_job_deploys_over_tls_and_an_old_run_changes_nothing(fleet, authority, tmp_path):
    unit_setup, users, _ = blocks(PAGE, "sh")
    stack, workflow = blocks(PAGE, "yaml")
    job = yaml.safe_load(workflow)["jobs"]["deploy"]
    programs = Path(sys.executable).parent

    def shell(line, env):
        env = env | {"PATH": f"{programs}:{os.environ['PATH']}"}
        return subprocess.run(line, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)

    fleet.api.add_node("web-1", groups="web")
    fleet.start()
    _, token = shell(users, fleet.env).stdout.split()

    pair, unit = authority.server(), (ROOT / "deploy/systemd/reconvene-serve.service").read_text()
    start = re.search("ExecStart=(.*)", unit)[1]
    for shown, here in {
        "$SERVE_OPTIONS": re.search("SERVE_OPTIONS=(.*)'", unit_setup)[1],
        "/opt/reconvene/bin": programs,
        "0.0.0.0:8443": "127.0.0.1:0",
        "/etc/reconvene/cert.pem": pair.cert,
        "/etc/reconvene/key.pem": pair.key,
    }.items():
        assert shown in start
        start = start.replace(shown, str(here))
    fleet.processes.append(server := Server(shlex.split(start), fleet.folder / "serve.log", fleet.env))
    env = dict(zip(job["env"], (server.start().url, token), strict=True)) | {
        "SSL_CERT_FILE": str(authority.ca)
    }

    (tmp_path / "shop.yaml").write_text(stack)
    (tmp_path / "site").mkdir()
    plan, apply, why = [step["run"] for step in job["steps"] if step.get("run", "").startswith("reconvene")]

    def run(number, *lines):
        (tmp_path / "site/index.html").write_text(f"release {number}")
        return shell(" && ".join(lines), env | {"GITHUB_SHA": f"abc{number}", "GITHUB_RUN_ID": str(number)})

    for passed in (run(1, plan, apply), run(2, apply, why)):
        assert (passed.returncode, "converged" in passed.stdout) == (0, True), passed
    again = run(1, apply)
    assert (again.returncode, "superseded by revision 2" in again.stderr) == (1, True), again
    assert (fleet.work("web-1") / "current/index.html").read_text() == "release 2"
    assert [(each.actor, each.message) for each in fleet.api.history("shop")] == [
        ("ci", "abc1"),
        ("ci", "abc2"),
    ]
    assert not (tmp_path / ".reconvene").exists()
