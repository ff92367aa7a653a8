import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reconvene.adapters.stackfile import read_stack
from reconvene.domain.errors import InputError

STEP = "stack: s\nsteps:\n  a:\n    group: all\n    "


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "is empty"),
        ("- hosts: all", 1, "is not a mapping"),
        ("# mine\nsteps:", 2, "'stack' is missing"),
        ('{"stack": null}', 1, "'stack' is empty"),
        ("stack: s\nstep:", 2, "did you mean 'steps'"),
        ("stack: s\n---\nstack: t", 3, "second YAML document"),
        ("stack: s\nvars:\n  a: 1\n  'a': 2", 4, "on line 3 and on line 4"),
        ('{"stack": "s",\n"stack": "t"}', 2, "on line 1 and on line 2"),
        ("stack: s\nvars: {port:80}", 2, "write 'port: 80'"),
        ("stack: s\nnodes: [a, b]", 2, "expected a mapping of names"),
        ("stack: s\nsteps:\n  a: {run: x}", 3, "'group' is missing"),
        ("stack: s\ninventory: nowhere.ini", 2, "nowhere.ini cannot be read: no such file"),
        ("stack: s\nvars: {a: !vault x}", 2, "Ansible Vault"),
        ("stack: s\nvars: {<<: 1}", 2, "merges a mapping"),
        ("stack: s\nvars: {a: \x1b}", 2, "control character U+001B"),
        ("stack: s\n\0", 2, "NUL byte"),
        ("stack: s\n# café".encode("latin-1"), 2, "save it as UTF-8"),
        ("```yaml\nstack: s\n```", 1, "Markdown fence"),
        ("stack:\xa0s\nvars: {}", 1, "no-break space"),
        ("stack:s\nvars: {}", 1, "a space after the colon"),
        ('{\n// mine\n"stack": "s"}', 2, "JSON has none"),
        ('// mine\n{\n"stack": "s"}', 1, "JSON has none"),
        ("stack: s\n<<<<<<< HEAD\nvars: {}", 2, "merge conflict"),
        ("stack: s\nvars:\n\ta: 1", 3, "not tabs"),
        ("stack: s\nvars:\n    a: 1\n  b: 2", 4, "check the indentation"),
        (STEP + "once: true", 3, "has no action"),
        (STEP + "aftr: b", 5, "steps.a.aftr: unknown key 'aftr'; did you mean 'after'"),
        (STEP + "run: x\n    script: stack.yaml", 6, "list the actions under 'do'"),
        (STEP + "do:\n    - run: x\n      wait: signal", 7, "its own '- '"),
        (STEP + "do:\n    - ./deploy", 6, "keys such as run"),
        (STEP + "do:\n    - run:", 6, "expected an action"),
        (STEP + "env: {V: ${{ vars.v }}}", 5, "quotes around a value that holds an expression"),
        (STEP + "owns: [a, ${{ vars.v }}]", 5, "quotes around a value that holds an expression"),
        (STEP + "user: {{ name }}", 5, "write expressions as ${{"),
        (STEP + "run: echo note: done", 5, "quotes around text that holds ': '"),
        (STEP + 'run: "grep \\d x"', 5, "backslash"),
        (STEP + "run: [ -f x ]", 5, "expected text, not a list; put quotes"),
        (STEP + "run: [ -f x ] || touch x", 5, "quote the whole value"),
        (STEP + "run: ! test -f x", 5, "quote text that begins with !"),
        (STEP + "run: *all", 5, "has no anchor"),
        (STEP + "once: maybe", 5, "expected true or false"),
        (STEP + "timeout: soon", 5, "expected a duration"),
        (STEP + "retries: 1.5", 5, "expected a whole number"),
        (STEP + "rollout: {batch: half}", 5, "or a percentage"),
        (STEP + "approve: befor", 5, "did you mean 'before'"),
        (STEP + "wait: 5s", 5, "known: signal"),
        (STEP + "reboot: false", 5, "use `when`"),
        (STEP + "file: {path: p, mode: 888}", 5, "octal mode"),
        (STEP + "file: {path: p, content: c, template: stack.yaml}", 5, "cannot go together"),
        (STEP + "script: nowhere.sh", 5, "nowhere.sh cannot be read: no such file"),
        (STEP + "script: .", 5, "not a regular file"),
        (STEP + "script: |\n      echo\n", 5, "expected the path of a file"),
        (STEP + "script: ${{ vars.s }}", 5, "holds no expression"),
    ],
)
def test_a_refusal_names_the_file_the_line_and_the_cause(read, text, line, cause):
    with pytest.raises(InputError) as refusal:
        read(text)
    assert cause in str(refusal.value)
    assert f"stack.yaml:{line}: " in str(refusal.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml: cannot be read: no such file"):
        read_stack(tmp_path / "gone.yaml")


def test_an_attached_pipe_is_refused_without_waiting(read, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        read(STEP + "script: ../pipe")


def test_a_fault_in_an_inventory_is_located_there(read):
    with pytest.raises(InputError, match=r"hosts:2: expected name=value"):
        read("stack: s\ninventory: hosts", {"hosts": "a\nb c"})


PIECES = [
    *"{}[],'\"|>!#?\t\\é",
    ": ",
    "- ",
    "\n",
    "\n    ",
    "&a ",
    "*a",
    "<<",
    "---",
    "run",
    "do",
    "file",
    "1",
]


@settings(deadline=None, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["", STEP]), st.lists(st.sampled_from(PIECES)))
def test_any_text_is_read_or_refused_with_an_input_error(read, start, pieces):
    with suppress(InputError):
        assert read((start + "".join(pieces)).encode()).name == "s"
