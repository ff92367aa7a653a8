"""A secret reaches the scripts and files that read it, and nothing else."""

import base64
import os

import pytest

MARKER = "Zq7marker"
SECRETS = {
    "plain": f"{MARKER}1",
    "lines": f"-----BEGIN {MARKER}2-----\n{MARKER}3=\n  {MARKER}4 =x\n",
    "quoted": f"""{MARKER}5'{MARKER}6"{MARKER}7 $HOME `x` \\{MARKER}8\t\u00e9{MARKER}9""",
}
STACK = """
    stack: s
    vars: {comment: one}
    nodes: {a: {}}
    x-env: &env
      PLAIN: ${{ secrets.plain }}
      LINES: ${{ secrets.lines }}
      QUOTED: before ${{ secrets.quoted }} after
    steps:
      conf:
        group: all
        file:
          path: app.conf
          content: "${{ vars.comment }}|${{ secrets.plain }}|${{ secrets.lines }}|${{ secrets.quoted }}"
      sh:
        group: all
        env: *env
        run: set -x; copy=$QUOTED; true "$PLAIN" "$LINES" $QUOTED; env; export -p; set | grep -v ^PS
      bash:
        group: all
        env: *env
        run: |
          #!/bin/bash -ex
          copy=$LINES; true "$PLAIN" "$LINES" "$QUOTED"; printf '%q\\n' "$LINES"; declare -p QUOTED
          LC_ALL=C; true "$QUOTED"
      neighbour: {group: all, after: [conf], run: cat app.conf}
      live:
        group: all
        env: *env
        run: |
          echo "whole $PLAIN"; printf 'half %.9s' "$PLAIN"; gate live; echo "${PLAIN#?????????} rest"
      failing: {group: all, env: *env, run: '"$PLAIN"'}
      service:
        group: all
        env: *env
        service: {name: leaky, command: 'echo "cannot use $QUOTED $LINES"; exit 1', ready: {run: "false"}}
      output: {group: all, env: *env, run: echo "token=$PLAIN" >> "$RECONVENE_OUTPUTS"}
      output_lines: {group: all, env: *env, run: printf 'token=%s' "$LINES" >> "$RECONVENE_OUTPUTS"}
      checked:
        group: all
        env: *env
        run: "true"
        check: echo "denied for $PLAIN"; [ -e checked ] || { touch checked; false; }
        check_every: 0.1
"""
FAILING = ("failing", "service", "output", "output_lines")
COMMANDS = [
    ("status",),
    ("status", "--json"),
    ("why", "s"),
    ("events", "--json"),
    ("logs", "s", "bash", "a"),
    ("plan", "stack.yaml", "--var", "comment=two"),
    ("backup", "backup.db"),
]


def shows(data):
    """In clear, or in base64 at any alignment."""
    marker = MARKER.encode()
    return any(form in data for form in (marker, *(base64.b64encode(marker[n:][:6]) for n in range(3))))


def test_a_secret_is_nowhere_but_where_it_was_asked_for(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    client = bystander(fleet)
    ran = [fleet.cli("secret", "set", "plain", input=SECRETS["plain"] + "\n")]
    for name in ("lines", "quoted"):
        fleet.api.set_secret(name, SECRETS[name])
    fleet.apply(STACK)
    fleet.start_controller("--log-level", "debug")
    fleet.start_agent("a", "--log-level", "debug")
    live = fleet.until(lambda: "".join(fleet.api.logs("s", "live", "a")), lambda text: "half" in text)
    assert live == "whole ***\nhalf "
    fleet.open_gate("live")
    assert "denied for ***" in fleet.until(lambda: fleet.events("drift_detected", step="checked"))[0].detail
    for step in fleet.status("s").steps:
        fleet.until(lambda step=step: fleet.task("s", step).state in ("done", "failed", "held"))
    ran += [fleet.cli(*command) for command in COMMANDS]

    assert [each.returncode for each in ran[-3:]] == [0, 0, 0]
    assert (fleet.work("a") / "app.conf").read_text() == "|".join(["one", *SECRETS.values()])
    for step in ("sh", "bash", "neighbour", "live", "failing", "service"):
        assert "***" in "".join(fleet.api.logs("s", step, "a")), step
    assert not [each.args for each in ran if shows((each.stdout + each.stderr).encode())]
    assert not [payload for _, payload in client.heard if shows(payload)]
    assert {task.step for task in fleet.status("s").tasks if task.state == "failed"} == set(FAILING)
    kept = [*fleet.home.rglob("*"), *fleet.agent_dir("a").glob("journal*"), fleet.folder / "backup.db"]
    kept += [process.log for process in fleet.processes]
    fleet.kill_everything()
    fleet.close_api()  # closing a file would drop the locks that SQLite holds on it for this process
    assert not [file for file in kept if file.is_file() and shows(file.read_bytes())]


READERS = """
    stack: s
    nodes: {a: {}, b: {}}
    steps:
      reads:
        group: all
        rollout: {batch: 1}
        env: {KEY: "${{ secrets.key }}"}
        run: gate "reads-$KEY"
      file: {group: all, file: {path: key, content: "${{ secrets.key }}"}}
      other: {group: all, env: {KEY: "${{ secrets.other }}"}, run: mark other}
"""


def test_changing_a_secret_reruns_its_readers_under_their_rollout(fleet):
    fleet.api.set_secret("key", "first")
    fleet.api.set_secret("other", "unchanged")
    fleet.open_gate("reads-first")
    fleet.apply(READERS)
    fleet.start()
    fleet.wait("s")
    fleet.api.set_secret("other", "unchanged")
    fleet.api.set_secret("key", "second")
    fleet.wait_for_marks("reads-second")
    assert fleet.status("s").steps["reads"].counts == {"running": 1, "waiting": 1}
    fleet.open_gate("reads-second")
    fleet.wait("s")
    for name in ("reads-first", "reads-second", "other"):
        assert sorted(fleet.marks(name)) == ["a", "b"]
    assert (fleet.work("b") / "key").read_text() == "second"


@pytest.mark.usefixtures("open_umask")
def test_keys_tokens_logs_and_journals_are_their_owners_alone(fleet):
    fleet.api.set_secret("key", "first")
    fleet.api.set_secret("other", "second")
    fleet.apply(READERS)
    fleet.start("a")
    fleet.wait_for_marks("reads-first")
    fleet.wait_for_task("s", "file", "a")
    fleet.api.backup(fleet.folder / "backup.db")
    assert fleet.cli("node", "token", "--all", "--out", "tokens").returncode == 0
    fleet.kill_everything()
    folders = [fleet.home, fleet.folder / "tokens", fleet.agent_dir("a")]
    paths = [fleet.folder / "backup.db", *folders, *(path for each in folders for path in each.rglob("*"))]
    assert {"fleet.key", "log.db", "log.db-wal", "journal.db", "b.token", "key"} <= {
        path.name for path in paths
    }
    assert not [path for path in paths if path.stat().st_mode & 0o077 and not path.is_fifo()]


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)
