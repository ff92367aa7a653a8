"""`exec` on real processes."""

import json
import os
import signal

from reconvene.cli.display.execs import Chorus
from reconvene.cli.terminal import plain

STACK = """
    stack: s
    nodes: {a: {}, b: {}, c: {locked: true}}
    steps: {conf: {group: all, file: {path: key, content: "${{ secrets.key }}"}}}
"""


def test_a_command_runs_once_on_the_nodes_that_are_online(fleet):
    fleet.api.set_secret("key", "Zq7secret")
    fleet.apply(STACK)
    alone = fleet.api.exec("a", ["touch", "late"]).nodes["a"]
    assert (alone.state, alone.error) == ("unreached", "no controller is running")
    fleet.start("a", "b")
    fleet.wait("s")

    words = ["a  b", "$HOME;'\"", "${{ node.name }}", "", "--json", "*", "x" * 2000]
    ran = fleet.cli("exec", "all", "--json", "--", "printf", "[%s]", *words)
    done = {"state": "done", "exit_code": 0, "output": "".join(f"[{w}]" for w in words), "error": None}
    locked = {"state": "unreached", "exit_code": None, "output": "", "error": "the node is locked"}
    assert (ran.returncode, json.loads(ran.stdout)) == (1, {"nodes": {"a": done, "b": done, "c": locked}})

    ran = fleet.cli("exec", "a", "--", "cat", "key")
    assert (ran.returncode, ran.stdout) == (0, "==> a <==\n***\ndone: a\n")
    slow = fleet.api.exec("b", ["sleep", "600"], timeout=0.5).nodes["b"]
    assert (slow.state, slow.error) == ("failed", "timed out after 0.5s")

    running = fleet.spawn(
        "exec", "a,b", "--batch", "1", "--", "sh", "-c", "touch began; echo so far; sleep 600"
    )
    fleet.until(lambda: "so far" in running.output())
    os.kill(running.pid, signal.SIGINT)
    fleet.until(lambda: not running.is_running)
    assert "failed: a (it was cancelled while it ran)\nunreached: b (it was cancelled)" in running.output()

    assert running.exit_code == 130
    running = fleet.spawn("exec", "a", "--", "sh", "-c", "echo once >>count; sleep 600")
    fleet.lines("a", "count")
    fleet.kill_node("a")
    fleet.boot("a")
    fleet.until(lambda: not (running.is_running or any((fleet.agent_dir("a") / "scripts").iterdir())))
    assert "unknown: a" in running.output()
    assert fleet.lines("a", "count") == ["once"]

    assert not (fleet.work("a") / "late").exists()
    assert not (fleet.work("b") / "began").exists()
    assert fleet.events("exec_requested")[0].actor == "test"
    assert list(fleet.api.status().stacks) == ["s"]
    assert not fleet.api.verify().problems
    assert "Zq7secret" not in fleet.cli("events", "--json").stdout


def test_an_agent_of_the_first_release_is_sent_nothing(fleet, released):
    fleet.api.add_node("a")
    fleet.start_controller()
    released.start_agent(fleet, "a")
    fleet.wait_for_node("a")
    answer = fleet.api.exec("a", ["true"]).nodes["a"]
    assert (answer.state, answer.error) == ("unreached", "upgrade the agent of a")


def test_nodes_that_agree_share_a_heading():
    chorus = Chorus()
    for node, text in {"b": "same\nhalf", "c": "other\n", "a": "same\n"}.items():
        chorus.hear(node, text)
    assert list(map(plain, chorus.lines({}))) == ["==> a, b <==", "same", "==> c <==", "other"]
    assert list(map(plain, chorus.lines({"b": None}))) == ["==> b <==", "half"]
