"""A sample of `make real-cuts`, and the proof that each of its checks can fail."""

import pytest

from tests.real_cuts import checks
from tests.real_cuts.rollouts import DISK_SIZE, Rollouts
from tests.support.disks import ext4_disk

LOG_UNSYNCED = "import reconvene.adapters.store.sqlite_writer as writer; writer.SYNCHRONOUS = 'OFF'"
JOURNAL_UNSYNCED = "import reconvene.adapters.journal as journal; journal.SYNCHRONOUS = 'OFF'"
CONTENT_UNSYNCED = """
import os, types, reconvene.adapters.host.blobs as blobs
blobs.os = types.SimpleNamespace(**vars(os) | {'fsync': lambda fd: None})
"""
TREE_UNSYNCED = "import reconvene.adapters.host.unpacking as unpacking; unpacking.flush = lambda folder: None"


@pytest.fixture
def disk(tmp_path):
    with ext4_disk(tmp_path, DISK_SIZE) as disk:
        yield disk


def test_twenty_cuts_lose_nothing_and_the_rollout_carries_on_from_them(disk, make_fleet):
    Rollouts(make_fleet(data=disk.path), disk).go_through(20)


@pytest.mark.parametrize(
    ("unsynced", "lost"),
    [
        ({"controller": LOG_UNSYNCED, "agent": JOURNAL_UNSYNCED}, {checks.EVENT, checks.RESULT}),
        ({"sync": "false"}, {checks.DONE}),
        ({"agent": CONTENT_UNSYNCED + TREE_UNSYNCED}, {checks.CONTENT, checks.WHOLE["tree"]}),
    ],
    ids=["log and journal", "step", "content and tree"],
)
def test_the_same_cuts_lose_something_once_a_flush_is_taken_out(disk, make_fleet, unsynced, lost):
    rollouts, seen = Rollouts(make_fleet(data=disk.path), disk, **unsynced), set()
    # A `sync` by any process saves this disk too. That can hide the loss at one cut, but not at all of them.
    for _ in range(500):
        if lost <= (seen := seen.union(rollouts.cut())):
            return
    pytest.fail(f"no cut lost {lost - seen}")
