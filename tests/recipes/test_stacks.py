"""Stacks that use the built-in recipes, under the real commands, in a throwaway root."""

import json
import subprocess
from pathlib import Path

import pytest

import reconvene
from tests.support.processes import command
from tests.support.soak import SOAK

EXAMPLE = Path(__file__).parents[2] / "examples" / "server" / "stack.yaml"
UNIT = "[Service]\nExecStart=/bin/sleep 600\n[Install]\nWantedBy=default.target\n"


def deploy(root, file):
    done = root.run(*command("up", file, "--once", "--allow-host", "--yes", "--timeout", "120"))
    assert done.returncode == 0, done.stdout


def test_the_example_sets_up_a_server_and_takes_it_away(root, apt):
    text = EXAMPLE.read_text()
    assert len(text.splitlines()) < 60 and "check:" not in text and "undo:" not in text
    root.start_systemd()
    root.sh(
        "for each in ada grace site; do userdel -f $each || true; done; rm -rf /srv/site /home/ada /home/grace"
    )
    accounts = root.sh("cat /etc/passwd /etc/group")
    root.sh('cp "$1"/* .', EXAMPLE.parent)
    # While `up` runs, since it stops its nodes' services as it ends.
    visit = """
  visit:
    group: web
    after: [httpd, admins]
    retries: 5
    run: |
      su ada -c 'echo hello > /srv/site/index.html'
      busybox wget -qO /trial/page http://127.0.0.1:8080/
      rm /srv/site/index.html
"""
    root.write("stack.yaml", text + visit)
    deploy(root, "stack.yaml")
    assert root.sh("cat page /opt/rsync; stat -c '%a %G' /srv/site") == "hello\nrsync\n2775 site\n"
    assert root.sh("cat /home/grace/.ssh/authorized_keys").endswith(" grace@example.org\n")
    assert "A:192.0.2.0/24\n" in root.sh("cat /etc/site/httpd.conf")

    root.write("stack.yaml", "{stack: server, nodes: {web-1: {groups: web}}}")
    deploy(root, "stack.yaml")
    assert root.sh("cat /etc/passwd /etc/group") == accounts
    for path in ("/opt/rsync", "/srv/site", "/home/ada", "/var/lib/site", "/etc/systemd/system/site.service"):
        root.sh('[ ! -e "$1" ]', path)


def test_a_renamed_step_still_takes_away_what_it_made(root):
    odd = "-a 'b' \"c\" $d\n"

    def stack(name, folder, target, **keys):
        steps = {
            f"{name}-folder": {"use": "directory", "with": {"path": folder}},
            f"{name}-link": {"use": "link", "with": {"path": "/srv/t/link", "target": target}},
        }
        for step, spec in steps.items():
            spec |= {"group": "all"} | ({"was": step.replace(name, keys["was"])} if keys else {})
        root.write("stack.json", json.dumps({"stack": "s", "nodes": {"a": {}}, "steps": steps}))
        deploy(root, "stack.json")

    root.sh("mkdir -p /srv/t")
    stack("old", "/srv/t/one", "one")
    stack("new", f"/srv/t/{odd}", odd, was="old")
    assert root.sh("find /srv/t -mindepth 1 -type d -printf %P; readlink -n /srv/t/link") == odd + odd


USES = {
    "directory": {"path": "a/b", "mode": "750"},
    "link": {"path": "current", "target": "release"},
    "account": {"name": "rv-ann", "keys": ["one", "two"], "groups": ["users"], "home": "/srv/ann"},
    "package": {"name": "one"},
    "systemd_unit": {"name": "app", "content": UNIT},
}
# Each trial has new records and the same machine, so the check of one trial clears the machine for the next.
THEN = {
    "account": 'printf "one\\ntwo\\n" | cmp - /srv/ann/.ssh/authorized_keys && id -Gn rv-ann | grep -qx "rv-ann users"'
    " && userdel -r rv-ann",
    "package": "test -e /opt/one && dpkg --purge one",
    "systemd_unit": "systemctl is-active app && systemctl is-enabled app && systemctl disable app"
    " && rm /etc/systemd/system/app.service",
}


@pytest.mark.skipif(not SOAK, reason="takes minutes; `make soak` runs it")
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("recipe", USES)
def test_a_real_replay_finds_nothing(root, apt, recipe):
    root.start_systemd()
    steps = {"it": {"group": "all", "use": recipe, "with": USES[recipe]}}
    root.write("stack.json", json.dumps({"stack": "s", "nodes": {"a": {}}, "steps": steps}))
    flags = ["--allow-host", "--then", THEN.get(recipe, "true")]
    done = root.run(*command("replay", "--stack", "stack.json", "--real", "--json", *flags))
    assert done.returncode == 0, done.stdout
    report = json.loads(done.stdout[done.stdout.index("{") :])  # after its progress
    assert report["cuts"] > 0 and report["violations"] == []


def test_a_recipe_can_be_listed_and_copied(tmp_path):
    def recipe(*name):
        return subprocess.run(command("recipe", *name), capture_output=True, text=True)

    assert {line.split()[0] for line in recipe().stdout.splitlines()} == USES.keys()
    (tmp_path / "mine.yaml").write_text(recipe("link").stdout)
    stacks = []
    for use in ("link", "./mine.yaml"):
        steps = {"it": {"group": "all", "use": use, "with": USES["link"]}}
        (tmp_path / "stack.json").write_text(json.dumps({"stack": "s", "steps": steps}))
        stacks.append(reconvene.load(tmp_path / "stack.json").steps)
    assert stacks[0] == stacks[1]
    assert ((refused := recipe("lnk")).returncode, "link" in refused.stderr) == (2, True)
