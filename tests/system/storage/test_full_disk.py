"""A full disk gives a clear reason and loses nothing, and work goes on when there is room again."""

import pytest

import reconvene

STACK = """
    stack: s
    nodes: {a: {}}
    steps:
      first: {group: all, repeatable: false, sync: false, run: gate first}
      second: {group: all, after: [first], sync: false, run: mark second}
"""


def says_full(text):
    return "disk is full" in text or "No space left" in text


def test_the_controller_acknowledges_nothing_until_there_is_room(small_disk, make_fleet):
    fleet = make_fleet(data=small_disk.path)
    fleet.apply(STACK)
    fleet.start_controller()
    fleet.start_agent("a", dir=fleet.folder / "a")
    fleet.wait_for_marks("first")
    fleet.controller.freeze()  # so that no note of its own frees a page
    small_disk.fill()
    fleet.controller.thaw()
    fleet.open_gate("first")
    fleet.until(lambda: says_full(fleet.controller.output()))
    refused = fleet.cli("pause", "s")
    assert refused.returncode == 1 and says_full(refused.stderr)
    assert (fleet.task("s", "first").state, fleet.marks("second")) == ("running", [])
    small_disk.free()
    fleet.wait("s")
    assert (fleet.marks("first"), fleet.marks("second")) == (["a"], ["a"])
    assert not fleet.api.verify().problems


def test_a_log_that_nobody_has_open_can_be_read_and_rescued_from_a_full_disk(small_disk, make_fleet):
    fleet = make_fleet(data=small_disk.path)
    fleet.apply(STACK)
    fleet.close_api()
    small_disk.fill()
    fleet.reopen()
    assert fleet.status("s").revision == 1
    assert fleet.api.backup(fleet.folder / "rescued.db") == fleet.api.status().position
    with pytest.raises(reconvene.StoreError) as refused:
        fleet.api.pause("s")
    assert says_full(str(refused.value))
    with pytest.raises(reconvene.StoreError):
        fleet.api.backup(small_disk.path / "backup.db")
    assert sorted(path.name for path in small_disk.path.iterdir()) == ["ballast", "home"]
    small_disk.free()
    fleet.api.pause("s")
    assert fleet.status("s").state == "paused"


def test_an_agent_stays_online_says_why_and_runs_nothing_that_it_cannot_record(small_disk, make_fleet):
    fleet = make_fleet()
    fleet.api.add_node("a")
    fleet.start_controller()
    fleet.start_agent("a", dir=small_disk.path / "a")
    fleet.wait_for_node("a")
    small_disk.fill()
    fleet.apply(STACK)
    node = fleet.until(lambda: fleet.api.nodes()["a"], lambda node: node.problem)
    assert node.online and says_full(node.problem)
    assert says_full(fleet.wait("s", "blocked").reason)
    assert fleet.marks("first") == []
    small_disk.free()

    fleet.wait_for_marks("first")
    fleet.until(lambda: not fleet.api.nodes()["a"].problem)
    small_disk.fill()
    fleet.open_gate("first")
    fleet.until(lambda: says_full(fleet.api.nodes()["a"].problem or ""))
    small_disk.free()
    fleet.wait("s")
    assert (fleet.marks("first"), fleet.marks("second")) == (["a"], ["a"])
    assert fleet.api.nodes()["a"].problem is None
