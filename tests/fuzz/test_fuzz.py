"""A sample of `make fuzz`, and the proof that it finds faults. It forks, and so runs as a program of its own."""

import re
import subprocess
import sys

import pytest

from tests.fuzz.files import ROOT

PLANTED = """
from reconvene.projections import selectors
from tests.fuzz import runs
runs.CPU_SECONDS, runs.MEMORY_MIB, parse = {seconds}, 128, selectors.parse
def faulty(text, where=()):
    if len(text) > 1000 and '=' in text:
        {fault}
    return parse(text, where)
selectors.parse = faulty
"""


def fuzz(*arguments, prelude=""):
    program = f"{prelude}\nimport runpy; runpy.run_module('tests.fuzz', run_name='__main__')"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], cwd=ROOT, capture_output=True, text=True
    )


def test_each_reader_gets_through_a_sample_and_accepts_some_of_it(tmp_path):
    done = fuzz("--inputs", 25, "--findings", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = re.findall(r"(\d+) +(\d+)% +0$", done.stdout, re.MULTILINE)
    assert len(rows) == 11 and all(tried == "25" and int(share) for tried, share in rows), done.stdout


@pytest.mark.parametrize(
    ("fault", "seconds", "told"),
    [
        ("int(text)", 10, "ValueError at"),
        ("sum(range(10**15))", 0.2, "It took too long"),
        ("b'x' * (200 << 20)", 10, "MemoryError at"),
    ],
    ids=["crash", "hang", "memory"],
)
def test_a_planted_fault_is_found_and_saved(tmp_path, fault, seconds, told):
    planted = PLANTED.format(fault=fault, seconds=seconds)
    first = fuzz("--reader", "selectors", "--inputs", 50, "--findings", tmp_path, prelude=planted)
    assert first.returncode == 1 and told in first.stdout, first.stdout + first.stderr
    if "ValueError" in told:
        saved = re.search(r"--again (\S+)", first.stdout)[1]
        assert told in fuzz("--again", saved, "--findings", tmp_path, prelude=planted).stdout
