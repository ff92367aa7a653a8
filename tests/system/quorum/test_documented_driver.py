"""The driver in docs/quorum.md, on real agents, against a stand-in for the cluster's command."""

import re
import sys
from pathlib import Path

from tests.support.processes import Process

PAGE = Path(__file__).parents[3] / "docs" / "quorum.md"

# Each member is a file that holds its role. It is alive once its node's step has made a second file.
RAFTCTL = """
import json, os, sys
from pathlib import Path

os.chdir(Path(__file__).parent / "raft")
operation, *address = sys.argv[2:]
if operation == "members":
    roles = {file.stem: file.read_text() for file in Path().glob("*.role")}
    print(json.dumps([
        dict(id=name, address=name, voter=role != "learner", leader=role == "leader", alive=Path(name).exists())
        for name, role in roles.items()
    ]))
    sys.exit()
with open("history", "a") as history:
    print(operation, *address, file=history)
role = Path(f"{address[0]}.role")
if operation == "transfer":
    for file in Path().glob("*.role"):
        file.write_text("leader" if file == role else "voter")
elif operation == "remove":
    role.unlink()
else:
    role.write_text({"add": "learner", "promote": "voter"}[operation])
"""

STACK = """
stack: raft
vars: {folder: ""}
nodes: {NODE: {groups: raft}}
groups:
  raft:
    quorum: {driver: raft, step: member, client_url: "${{ node.name }}", peer_url: "${{ node.name }}"}
steps:
  member:
    group: raft
    env: {MEMBER: "${{ vars.folder }}/${{ node.name }}", STATE: "${{ quorum.state }}"}
    run: |
      [ "$STATE" = existing ] || printf leader > "$MEMBER.role"
      touch "$MEMBER"
    undo: rm "$MEMBER"
"""


def test_the_documented_driver_moves_a_cluster_to_another_node(fleet):
    (raft := fleet.bin / "raft").mkdir()
    (fleet.bin / "raftctl").write_text(f"#!{sys.executable} -I\n{RAFTCTL}")
    (fleet.bin / "raftctl").chmod(0o755)
    program = fleet.write(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], "agent.py")
    fleet.start_controller()

    for node in "ab":
        fleet.apply(STACK.replace("NODE", node), {"folder": str(raft)}, prune=True)
        token = fleet.write(fleet.api.token(node), f"{node}.token")
        argv = [sys.executable, program, node, fleet.broker, fleet.agent_dir(node), token]
        fleet.processes.append(Process(argv, fleet.folder / f"{node}.log", fleet.env).start())
        fleet.wait("raft")

    assert (raft / "history").read_text().splitlines() == ["add b", "promote b", "transfer b", "remove a"]
    assert sorted(file.name for file in raft.iterdir()) == ["b", "b.role", "history"]
