"""Writes the logs of a few stories into the folder that holds their stacks. `make.py` runs it with the release."""

import sys
from pathlib import Path

import reconvene
from reconvene.domain.events import encode_event
from reconvene.replay import Simulation

STORIES = {
    "everything": [("everything", {})],
    "toucher": [("toucher", {}), ("toucher", {"v": 2})],
    "rename": [("rename-old", {}), ("rename-new", {})],
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, applies in STORIES.items():
        with Simulation() as sim, (folder / f"{name}.jsonl").open("xb") as log:
            for stack, vars in applies:
                sim.apply(reconvene.load(folder / f"{stack}.yaml", vars))
                assert sim.settle() == {"s": "converged"}, sim.status("s")
            log.writelines(encode_event(event) + b"\n" for event in sim.events)
