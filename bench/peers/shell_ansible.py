"""Ansible's `raw` over a local connection for each node folder. Arguments: steps, forks.

The time of a playbook that runs nothing is taken off as start-up.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

steps, forks = map(int, sys.argv[1:])
nodes = ",".join(os.listdir()) + ","


def play(count):
    tasks = [
        {"raw": f"echo {step} >> {Path.cwd()}/{{{{ inventory_hostname }}}}/lines"} for step in range(count)
    ]
    Path("play.json").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    began = time.monotonic()
    subprocess.run(
        ["ansible-playbook", "-i", nodes, "-c", "local", "-f", str(forks), "play.json"], check=True
    )
    return time.monotonic() - began


play(0)
print(play(steps) - play(0))
