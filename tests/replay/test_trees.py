"""Trees in the simulator's sweeps."""

import pytest

import reconvene
from reconvene.replay.world import box
from tests.support.trees import make_folder

pytestmark = pytest.mark.anyio
STACK = """
stack: s
nodes: {a: {}}
vars: {v: 1}
steps:
  app:
    group: all
    do:
      - tree: {path: app, source: "v${{ vars.v }}", keep: 0}
      - service: {name: app, command: serve, reload: {signal: HUP}}
"""


def whole(world):
    assert (world.file("a", "app/one"), world.file("a", "app/two")) in (("1", "1"), ("2", "2"))


def upgraded(world):
    assert world.file("a", "app/one") == "2"


async def sweep(folder):
    for number in (1, 2):
        make_folder(folder / f"v{number}", dict.fromkeys(["one", "two"], b"%d" % number))
    (folder / "s.yaml").write_text(STACK)
    old, new = (reconvene.load(folder / "s.yaml", {"v": number}) for number in (1, 2))
    return await reconvene.replay_stack(new, start=old, always=whole, then=upgraded)


async def test_every_cut_of_an_upgrade_leaves_a_whole_release(tmp_path):
    assert not (await sweep(tmp_path)).violations


async def test_a_release_that_is_not_flushed_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(box.Disk, "flush", lambda disk: None)
    assert any("whole" in str(each) for each in (await sweep(tmp_path)).violations)
