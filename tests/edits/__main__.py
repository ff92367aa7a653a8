"""python -m tests.edits --sequences 1000 --seed 0 --jobs 2 [--cuts]"""

import argparse
import sys
import time
from collections import Counter

from tests.edits.seeds import try_seeds


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.edits", description="Edit stacks on a simulated fleet."
    )
    parser.add_argument("--sequences", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="that of the first sequence")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cuts", action="store_true", help="cut the power, and kill services")
    parser.add_argument("--brief", action="store_true", help="leave out the stories")
    given = parser.parse_args()
    violations, outages, began = Counter(), Counter(), time.monotonic()
    for found in try_seeds(range(given.seed, given.seed + given.sequences), given.cuts, given.jobs):
        outages += found.outages
        if found.invariant is not None:
            violations[found.invariant] += 1
            print(str(found).partition("\n")[0] if given.brief else found, flush=True)
    print(f"{given.sequences} sequences in {time.monotonic() - began:.0f}s")
    print("violations, by invariant:", dict(sorted(violations.items())) or "none")
    print("applies that met --allow-outage, by kind:", dict(outages.most_common()) or "none")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
