"""python -m tests.fuzz --seconds 300 --seed 0 [--reader NAME]... [--again FILE]"""

import argparse
import sys
from hashlib import sha256
from pathlib import Path

from tests.fuzz import files, formats, joins, messages, runs

READERS = {
    "stacks": (files.Stacks, 6),
    "recipes": (files.Recipes, 2),
    "ini-inventories": (files.IniInventories, 2),
    "yaml-inventories": (files.YamlInventories, 2),
    "selectors": (files.Selectors, 0.5),
    "to-controller": (messages.ToController, 5),
    "to-agent": (messages.ToAgent, 5),
    "join-requests": (joins.JoinRequests, 1),
    "manifests": (formats.Manifests, 0.5),
    "archives": (formats.Archives, 1),
    "tokens": (formats.Tokens, 0.25),
}
"""Each with its share of the time."""


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.fuzz", description="Give each reader spoilt inputs."
    )
    parser.add_argument("--seconds", type=float, default=300, help="of CPU, for all the readers together")
    parser.add_argument("--inputs", type=int, default=sys.maxsize, help="the most for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reader", action="append", choices=READERS)
    parser.add_argument("--findings", type=Path, default=Path("build/fuzz"), help="where they are saved")
    parser.add_argument("--again", type=Path, help="try only this saved input")
    given = parser.parse_args()
    names, inputs, found = given.reader or READERS, runs.seeded(given.seed, given.inputs), []
    if given.again:
        saved = given.again.read_bytes()
        names, inputs = [given.again.suffix[1:]], lambda _, first: [] if first else [saved]
    print(f"{'Reader':18}{'Inputs':>9}{'Accepted':>10}{'Findings':>10}", flush=True)
    for name in names:
        kind, share = READERS[name]
        outcome = runs.run(kind, inputs, given.seconds * share / sum(READERS[each][1] for each in names))
        accepted = outcome.accepted / max(outcome.tried, 1)
        print(f"{name:18}{outcome.tried:9,}{accepted:10.0%}{len(outcome.findings):10}", flush=True)
        for place, (data, trace) in outcome.findings.items():
            given.findings.mkdir(parents=True, exist_ok=True)
            (path := given.findings / f"{sha256(data).hexdigest()[:12]}.{name}").write_bytes(data)
            print(
                f"\n{name}: {place}\n{trace}Input: {data[:600]!r}\nAgain: python -m tests.fuzz --again {path}\n",
                flush=True,
            )
            found.append(path)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
