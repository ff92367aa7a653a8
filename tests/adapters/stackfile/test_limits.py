"""Each file would take minutes or gigabytes to expand, so it is read in a process that is allowed neither."""

import subprocess
import sys

import pytest

from reconvene.domain.limits import FILE_BYTES, MIB

CAPPED = """
import resource, sys
from reconvene.adapters.stackfile import read_stack
from reconvene.domain.errors import InputError
resource.setrlimit(resource.RLIMIT_AS, (768 << 20, 768 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
try:
    print(len(read_stack(sys.argv[1]).nodes), "nodes")
except InputError as error:
    print(error)
"""


def doubling(template, levels):
    return "x-0: &a0 {k: v}\n" + "".join(
        f"x-{n + 1}: &a{n + 1} {template.replace('N', str(n))}\n" for n in range(levels)
    )


def inventory(text):
    return {"stack.yaml": "stack: s\ninventory: hosts", "hosts": text}


CASES = {
    "size": (lambda: "#" * (FILE_BYTES + 1), "larger than the limit of 16 MiB"),
    "yaml-depth": (lambda: "a: " + "[" * MIB, "limit of 50 levels"),
    "block-depth": (lambda: "- " * MIB, "limit of 50 levels"),
    "json-depth": (lambda: "[" * MIB + "]" * MIB, "limit of 50 levels"),
    "alias-depth": (lambda: doubling("[*aN]", 2000), "limit of 50 levels"),
    "aliases": (lambda: doubling("[*aN, *aN]", 40), "limit of 2,000,000 values"),
    "merges": (lambda: doubling("{<<: [*aN, *aN]}", 40), "limit of 2,000,000 values"),
    "aliased-text": (lambda: f"a: &a {'x' * MIB}\nb: [{'*a, ' * 9999}]", "limit of 64 MiB"),
    "recursive-alias": (lambda: "vars: &a {b: *a}", "inside the value that it names"),
    "key": (lambda: f'{{"{"k" * 8 * MIB}": 1}}', "limit of 1024 characters"),
    "attachments": (
        lambda: {
            "stack.yaml": f"stack: s\nsteps: {{a: {{group: g, do: [{'script: x, ' * 9999}]}}}}",
            "x": "x" * MIB,
        },
        "limit of 64 MiB",
    ),
    "range": (lambda: inventory("h[1:99999999999999]"), "limit of 100,000"),
    "range-product": (lambda: inventory("h" + "[0:999]" * 9), "limit of 100,000"),
    "hosts": (lambda: inventory("a[1:60000]\nb[1:60000]"), "limit of 100,000"),
    "host-variables": (lambda: inventory(f"h[1:99999] a={'x' * 99999}"), "limit of 64 MiB"),
    "inheritance": (
        lambda: inventory("h[1:99999]\n[all:vars]\n" + "".join(f"variable{n}=1\n" for n in range(9999))),
        "limit of 64 MiB",
    ),
    "group-depth": (
        lambda: inventory("".join(f"[g{n}:children]\ng{n + 1}\n" for n in range(9999)) + "[g9999]\nh"),
        "limit of 50 levels",
    ),
    "literal-depth": (lambda: inventory("h a=" + "[" * 99 + "]" * 99), "limit of 50 levels"),
    "line": (lambda: inventory(f"h a='{'x' * 8 * MIB}'"), "limit of 131,072 characters"),
    "a-large-fleet-is-within-them": (
        lambda: (
            "stack: s\nnodes:\n"
            + "".join(f"  n{n}: {{groups: [a], vars: {{p: {n}}}}}\n" for n in range(10_000))
        ),
        "10000 nodes",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_limits_hold_under_a_cap_on_memory_and_processor_time(tmp_path, case):
    make, expected = CASES[case]
    files = make()
    for name, text in (files if isinstance(files, dict) else {"stack.yaml": files}).items():
        (tmp_path / name).write_text(text)
    result = subprocess.run(
        [sys.executable, "-c", CAPPED, tmp_path / "stack.yaml"], capture_output=True, text=True
    )
    assert expected in result.stdout, result.stderr[-2000:]
