"""`reconvene conform`, on sound programs, on faulty ones, and on those that never speak."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from reconvene.conformance.check import conform
from reconvene.conformance.rules import RULES
from reconvene.domain.errors import InputError

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "adapter" / "node.py"
RECONVENE = [sys.executable, "-m", "reconvene"]
PATIENCE = 120
FAULTS = {
    "an output that is a number": (1, '"outputs": given', '"outputs": dict.fromkeys(given, 1)', "outputs"),
    "no check of signatures": (
        2,
        "not hmac.compare_digest(",
        "False and hmac.compare_digest(",
        "another key",
    ),
    "a sequence that stands still": (
        5,
        'self.me["sequence"] += 1',
        'self.me["sequence"] = 1',
        "1 came after 1",
    ),
    "any session": (6, ' and message["session"] == self.me["session"]', "", "before a restart"),
    "any position": (7, 'assignment["position"] < self.me["position"]', "False", "overtaken"),
    "a run for each listing": (8, "    self.orders.put(order)", "self.orders.put(order)", "times"),
    "forgetting early": (9, ' and assignment["heard"] >= sequence', "", "no assignment had heard"),
    "no halt": (10, "if halted else", "if False else", "it started"),
    "one incarnation": (
        11,
        '"incarnation": uuid.uuid4().hex',
        '"incarnation": "one"',
        "kept its incarnation",
    ),
}


def adapter(file):
    return [sys.executable, str(file), "{host}", "{port}", "{token_file}"]


def command_line(folder, *words):
    return subprocess.run([*RECONVENE, "conform", *words], cwd=folder, capture_output=True, text=True)


def planted(folder, old, new):
    source = EXAMPLE.read_text()
    assert source.count(old) == 1
    (file := folder / "node.py").write_text(source.replace(old, new))
    return adapter(file)


def test_the_page_has_each_rule_under_its_number():
    found = re.findall(r"^(\d+)\. \*\*(.*?)\*\*", (ROOT / "docs" / "protocol.md").read_text(), re.MULTILINE)
    assert {int(number): words for number, words in found} == RULES


def test_the_example_adapter_keeps_every_rule(tmp_path):
    ran = command_line(tmp_path, "--json", "--", *adapter(EXAMPLE))
    kept = [{"rule": rule, "words": words, "verdict": "kept", "detail": ""} for rule, words in RULES.items()]
    assert (json.loads(ran.stdout), ran.returncode) == ({"ok": True, "rules": kept, "error": ""}, 0)


def test_the_agent_keeps_every_rule():
    agent = [*RECONVENE, "agent", "{node}", "--token-file", "{token_file}", "--dir", "{dir}"]
    found = anyio.run(conform, agent, (), PATIENCE)
    assert [each.rule for each in found.rules if each.verdict == "kept"] == list(RULES), found


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(tmp_path, fault):
    rule, old, new, detail = FAULTS[fault]
    found = anyio.run(conform, planted(tmp_path, old, new), [rule], PATIENCE)
    assert [(each.rule, each.verdict) for each in found.rules] == [(rule, "broken")], found
    assert detail in found.rules[0].detail
    assert not found.ok


def test_a_breach_is_printed_with_its_number_and_words(tmp_path):
    ran = command_line(tmp_path, "--rule", "7", "--", *planted(tmp_path, *FAULTS["any position"][1:3]))
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (1, f"broken    rule 7: {RULES[7]}")


def test_a_program_that_is_too_slow_is_accused_of_nothing(tmp_path):
    slow = planted(tmp_path, "while order := self.orders.get():", "while order := queue.Queue().get():")
    [finding] = anyio.run(conform, slow, [8], 2).rules
    assert finding.verdict == "undecided"


def test_a_program_that_exits_is_told_with_its_last_words():
    found = anyio.run(conform, ["sh", "-c", "echo I am $RECONVENE_NODE; exit 4"], (), PATIENCE)
    assert (
        found.error == "it never reported: the program exited with code 4. It last printed:\nI am candidate"
    )
    assert {each.verdict for each in found.rules} == {"undecided"}


def test_a_program_that_never_connects_is_told_and_ended(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    found = anyio.run(conform, ["sleep", "600"], (), 0.2)
    assert found.error == "it never reported: waited 0.2s for a first message"
    [process] = started
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_bad_input_is_named(tmp_path):
    with pytest.raises(InputError, match="there is no rule 99"):
        anyio.run(conform, ["true"], [99], PATIENCE)
    with pytest.raises(InputError, match=r"cannot run .*absent: No such file"):
        anyio.run(conform, [str(tmp_path / "absent")], (), PATIENCE)
