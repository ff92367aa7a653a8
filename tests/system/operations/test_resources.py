"""Resources that Python handlers manage, on real agents."""

import json

import pytest

import reconvene
from tests.system.operations.test_examples import ROOT, start_example


def test_the_example_is_created_repaired_updated_replaced_and_deleted(fleet, tmp_path):
    (cloud := tmp_path / "cloud").mkdir()

    def stack(**vars):
        return reconvene.load(ROOT / "examples" / "resource" / "stack.yaml", vars)

    def buckets():
        return {file.name: file.read_text() for file in cloud.glob("photos.*")}

    fleet.api.apply(stack())
    fleet.start_controller()
    start_example(
        fleet, "operator", "resource/agent.py", "operator", fleet.broker, fleet.agent_dir("operator"), cloud
    )
    fleet.wait("storage")
    assert buckets() == {"photos.north": "10"}

    (cloud / "photos.north").unlink()
    fleet.until(buckets)
    fleet.wait("storage")
    assert len(fleet.events("drift_detected")) == 1

    fleet.api.apply(stack(quota=20))
    fleet.wait("storage")
    assert buckets() == {"photos.north": "20"}
    for quota in (5, 15):  # The second is compared with 20 too, and not with the update that failed.
        fleet.api.apply(stack(quota=quota))
        assert "cannot shrink" in fleet.wait("storage", "failed").reason

    moved = stack(region="south", quota=5)
    assert [each.action for each in fleet.api.plan(moved).tasks] == ["replace"]
    with pytest.raises(reconvene.ConfirmationError):
        fleet.api.apply(moved, allow_undo=False)
    fleet.api.apply(moved)
    fleet.wait("storage")
    assert buckets() == {"photos.south": "5"}
    assert "replaced" in fleet.cli("why", "storage", "bucket").stdout

    fleet.api.delete("storage")
    fleet.wait("storage", "deleted")
    assert buckets() == {}


AGENT = """
import json, sys, anyio, pathlib, reconvene
node, broker, folder, notes, token = sys.argv[1:]

async def note(call, n=None):
    before = call.previous and [call.previous.arguments, call.previous.outputs]
    with open(notes, "a") as file:
        print(json.dumps([call.purpose, call.node, n, before]), file=file)
    return "unknown" if call.purpose == "check" else {"key": f"hidden-{n}"}

token = pathlib.Path(token).read_text()
anyio.run(reconvene.Agent(node, broker=broker, dir=folder, token=token, handlers={"note": note}).run)
"""
STACK = """
stack: s
vars: {n: %d}
nodes: {a: {}, b: {}}
steps:
  %s
    group: all
    once: true
    secret_outputs: [key]
    call: {handler: note, with: {n: "${{ vars.n }}"}}
    check: {call: {handler: note}}
    check_every: 0.1s
    undo: {call: {handler: note, with: {n: "${{ vars.n }}"}}}
"""


def test_previous_follows_a_move_and_a_rename_and_a_new_replace_on_replaces_nothing(fleet, tmp_path):
    (program := tmp_path / "program.py").write_text(AGENT)
    (notes := tmp_path / "notes").touch()

    def calls(*purposes):
        noted = map(json.loads, notes.read_text().split("\n")[:-1])
        return [each for each in noted if each[0] in purposes]

    def apply(n, head):
        fleet.apply(STACK % (n, head))
        fleet.wait("s")

    fleet.apply(STACK % (1, "old:"))
    fleet.api.lock_node("b")
    fleet.start_controller()
    for node in "ab":
        start_example(fleet, node, program, node, fleet.broker, fleet.agent_dir(node), notes)
        fleet.wait_for_node(node)
    fleet.until(lambda: len(calls("check")) > 2)
    first = [{"n": 1}, {"key": "hidden-1"}]
    assert calls("check")[0] == ["check", "a", None, first]

    fleet.api.unlock_node("b")
    fleet.api.lock_node("a")
    apply(2, "new:\n    was: old")
    fleet.apply(STACK % (2, "new:\n    replace_on: vars.n"))
    fleet.wait("s")
    assert calls("run", "undo") == [["run", "a", 1, None], ["run", "b", 2, first]]

    apply(3, "new:\n    replace_on: vars.n")
    assert calls("run", "undo")[2:] == [
        ["undo", "b", 2, [{"n": 2}, {"key": "hidden-2"}]],
        ["run", "b", 3, None],
    ]
    assert not fleet.events("drift_detected")
    assert "hidden-" not in repr(fleet.events())
