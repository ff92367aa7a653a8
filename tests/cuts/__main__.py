"""python -m tests.cuts --cuts 1000000 --seed 100000 --jobs 2"""

import argparse
import signal
import sys
import time
from collections import Counter

from tests.cuts.jobs import STOPS, runs_from
from tests.edits.sequence import FIRST_WITH_TIMING

PROGRESS_SECONDS = 30


def _print_counts(total):
    for name in (name for name in total if isinstance(name, str)):
        print(f"{total[name]:>11,} {name}")
    for heading in ("victim", "point"):
        print(f"cuts by {heading}:")
        for key, number in total.most_common():
            if key[0] == heading:
                print(f"{number:>11,} {key[1]}")


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.cuts", description="Cut a simulated fleet's power while its stacks are edited."
    )
    parser.add_argument("--cuts", type=int, default=1_000_000, help="start no more runs after so many")
    parser.add_argument("--seed", type=int, default=FIRST_WITH_TIMING, help="that of the first run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--story", action="store_true", help="tell the story of each finding")
    given = parser.parse_args()
    total, findings, seconds, told, stops = Counter(), 0, 0.0, time.monotonic(), []
    for each in STOPS:
        signal.signal(each, lambda number, _: stops.append(number))
    runs = runs_from(given.seed, given.jobs)
    for found, counts, took in runs:
        total, seconds = total + counts, seconds + took
        if found.invariant is not None:
            findings += 1
            print(found if given.story else str(found).partition("\n")[0])
            print(f"  {sys.executable} -m tests.cuts --cuts 0 --seed {found.seed} --story", flush=True)
        left = given.cuts - total["cuts"]
        if left <= 0 or stops:
            break
        if time.monotonic() > told + PROGRESS_SECONDS:
            told = time.monotonic()
            print(
                f"{total['cuts']:,} cuts, {findings} findings; next CUTS={left} SEED={found.seed + 1}",
                flush=True,
            )
    runs.close()
    _print_counts(total)
    print(f"seeds {given.seed} to {found.seed}: {findings} findings")
    print(f"{seconds:.0f} s of CPU, {total['cuts'] / seconds:.0f} cuts a second")
    if left > 0:
        print(f"stopped; carry on with: make million-cuts CUTS={left} SEED={found.seed + 1}")
    return bool(findings or left > 0)


if __name__ == "__main__":
    sys.exit(main())
