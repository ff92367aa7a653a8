"""Runs the benchmarks, and prints and saves each figure as it comes. Exits 1 if a run's results were wrong."""

import argparse
import compileall
import json
import os
import platform
import resource
import sys
import traceback
from dataclasses import asdict

import anyio
import pytest

from bench.rig import ROOT
from bench.rows.commands import commands
from bench.rows.durable import crash, durable, latency
from bench.rows.failover import failover
from bench.rows.giant import giant
from bench.rows.history import history, revisions
from bench.rows.hosts import hosts
from bench.rows.links import delta, large, slow
from bench.rows.passes import passes
from bench.rows.rest import rest
from bench.rows.scale import scale
from bench.rows.shell import shell
from bench.rows.small import agent, replay

ROWS = {
    row.__name__: row
    for row in (
        durable,
        latency,
        crash,
        failover,
        shell,
        agent,
        replay,
        history,
        revisions,
        passes,
        hosts,
        scale,
        commands,
        giant,
        delta,
        slow,
        large,
        rest,
    )
}
QUICK = {
    "durable": {"repeats": 3},
    "latency": {},
    "crash": {"repeats": 1},
    "shell": {"repeats": 3, "others": False},
    "agent": {},
    "passes": {"nodes": 10_000},
    "hosts": {"sizes": (1_000,), "repeats": 1},
    "giant": {"nodes": 2_000, "few": 200, "repeats": 1},
}
"""The rows of `--quick`, and how each is cut down."""
RESULTS = ROOT / "build" / "bench"


async def measure(name, sizes):
    print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
    if sizes:
        print("  cut down to", ", ".join(f"{key}={value}" for key, value in sizes.items()), flush=True)
    figures = []
    async for figure in ROWS[name](**sizes):
        print(figure, flush=True)
        figures.append(asdict(figure))
        (RESULTS / f"{name}{'-quick' * bool(sizes)}.json").write_text(json.dumps(figures, indent=2))


def main():
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="\n".join(f"{name:<9} {row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="benchmarks to run (default: all but large and giant)"
    )
    parser.add_argument("--quick", action="store_true", help="the main rows, cut down to about five minutes")
    given = parser.parse_args()
    sizes = QUICK if given.quick else {}
    names = given.names or list(sizes) or [name for name in ROWS if name not in ("large", "giant")]
    if unknown := [name for name in names if name not in ROWS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(ROWS)}")
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))  # one for each agent
    compileall.compile_dir(ROOT / "reconvene", quiet=1)  # as pip does for an installed package, and the peers
    RESULTS.mkdir(parents=True, exist_ok=True)
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    failed = False
    for name in names:
        try:
            anyio.run(measure, name, sizes.get(name, {}))
        except pytest.skip.Exception as missing:  # how the tests' servers say that a program is not installed
            print(f"  skipped: {missing}")
        except Exception:
            traceback.print_exc()
            failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
