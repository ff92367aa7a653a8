"""A power cut before each step of a tree's build, switch and clearing, on a real ext4 file system."""

import sys
import zlib
from contextlib import contextmanager

import pytest

from reconvene.adapters.host import unpacking
from reconvene.adapters.host.releases import open_releases
from reconvene.adapters.tree_sources import read_tree
from reconvene.domain.manifest import checked
from tests.support.disks import ext4_disk
from tests.support.trees import found_in, make_folder, releases_of

VERSIONS = [{"lib": None, "lib/code": b"%d" % n * 5000, "main": "lib/code"} for n in range(3)]
CALLS = {"mkdir", "write", "symlink", "rename", "replace", "unlink", "rmdir", "fsync"}


@pytest.fixture
def disk(tmp_path):
    with ext4_disk(tmp_path, "8M") as disk:
        yield disk


def deploy(work, source):
    listed, openers = read_tree(source, ())
    by_hash = {blob.sha256: opener for blob, opener in openers.items()}
    entries = checked(openers[listed]().read())
    with open_releases(work, "app") as releases:
        name = releases.find(listed.sha256, lambda: None) or releases.build(
            listed.sha256,
            lambda top: unpacking.from_blobs(top, entries, lambda h: by_hash[h](), lambda: None),
        )
        releases.switch(name)
        releases.clear(0)


@contextmanager
def cutting(disk, images):
    def cut(_, event, function):
        if event == "c_call" and function.__module__ == "posix" and function.__name__ in CALLS:
            disk.commit_names()
            images.append(zlib.compress(disk.cut(), 1))

    sys.setprofile(cut)
    try:
        yield
    finally:
        sys.setprofile(None)


def images_of_an_upgrade(disk, sources):
    deploy(disk.path, sources[0])
    with cutting(disk, images := []):
        deploy(disk.path, sources[1])
    images.append(zlib.compress(disk.cut(), 1))
    return images


@pytest.fixture
def sources(disk, tmp_path):
    return [make_folder(tmp_path / f"v{number}", tree) for number, tree in enumerate(VERSIONS)]


def test_the_link_always_names_a_whole_release_and_the_next_run_clears_up(disk, sources):
    seen = []
    for image in images_of_an_upgrade(disk, sources):
        with disk.examine(zlib.decompress(image)) as root:
            seen.append(VERSIONS.index(found_in(root / "app")))
            deploy(root, sources[after := 1 + len(seen) % 2])
            assert [found_in(each) for each in releases_of(root / "app")] == [VERSIONS[after]]
    assert (seen, seen[0], seen[-1]) == (sorted(seen), 0, 1)


def test_without_the_flush_some_cut_leaves_a_broken_release(disk, sources, monkeypatch):
    monkeypatch.setattr(unpacking, "flush", lambda folder: None)
    # A `sync` by any process saves this disk too. That can hide the loss once, but not every time.
    for _ in range(20):
        with disk.examine(zlib.decompress(images_of_an_upgrade(disk, sources)[-1])) as root:
            if found_in(root / "app") not in VERSIONS:
                return
    pytest.fail("no cut broke a release")
