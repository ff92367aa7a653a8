"""python -m tests.real_cuts --cuts 1000 --seed 0"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.real_cuts.checks import PHASES
from tests.real_cuts.rollouts import DISK_SIZE, Rollouts
from tests.support.disks import ext4_disk
from tests.support.fleet import Fleet

CUTS_PER_DISK = 100


def one_disk(seed, cuts):
    with (
        tempfile.TemporaryDirectory() as folder,
        ext4_disk(Path(folder, "images").resolve(), DISK_SIZE) as disk,
        Fleet(Path(folder, "fleet"), data=disk.path) as fleet,
    ):
        try:
            (rollouts := Rollouts(fleet, disk, seed)).go_through(cuts)
        except Exception:
            print(fleet.report(), f"It failed with the seed {seed}.", sep="\n")
            raise
        return rollouts


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.real_cuts", description="Cut the power of a real fleet."
    )
    parser.add_argument("--cuts", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first disk")
    given = parser.parse_args()
    cuts, recoveries, began = Counter(), Counter(), time.monotonic()
    for seed, made in enumerate(range(0, given.cuts, CUTS_PER_DISK), given.seed):
        rollouts = one_disk(seed, min(CUTS_PER_DISK, given.cuts - made))
        cuts, recoveries = cuts + rollouts.cuts, recoveries + rollouts.recoveries
        print(
            f"{cuts.total()} cuts in {time.monotonic() - began:.0f} s: nothing lost, and it converged",
            flush=True,
        )
    print(f"\n{'Phase':40}{'Cuts':>6}{'Booted from':>13}")
    for phase in PHASES:
        print(f"{phase:40}{cuts[phase]:6}{recoveries[phase]:13}")
    if missed := [phase for phase in PHASES if not cuts[phase]]:
        sys.exit(f"No cut fell in: {'; '.join(missed)}. Make more cuts.")


if __name__ == "__main__":
    try:
        main()
    except pytest.skip.Exception as reason:
        sys.exit(str(reason))
