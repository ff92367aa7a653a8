"""Trees from folders and archives, as the command reads them and as a node builds them."""

import gzip
import os
import tarfile
import threading
from functools import partial
from hashlib import sha256
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from reconvene import InputError, Tree
from reconvene.adapters.host.blobs import LocalBlobs
from reconvene.adapters.host.trees import LocalTrees
from reconvene.adapters.tree_sources import read_tree
from reconvene.domain import manifest
from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError, StoreError
from reconvene.reconciler.ports.blobs import Part
from tests.support.disks import mounted, small_disk
from tests.support.trees import SAMPLE, found_in, make_folder, member, releases_of, tar_of, zip_of

pytestmark = pytest.mark.anyio


class Node:
    def __init__(self, folder, url):
        self.folder, self.url, self.work = folder, url, folder / "work"
        self.work.mkdir()
        self.link, self.blobs = self.work / "app", LocalBlobs(folder / "content")
        self.trees = LocalTrees(self.work, self.blobs)

    def served(self, data):
        (self.folder / (name := sha256(data).hexdigest())).write_bytes(data)
        return Tree("app", url=f"{self.url}/{name}", sha256=name)

    async def sent(self, source, **keys):
        if isinstance(source, dict):
            source = make_folder(self.folder / os.urandom(4).hex(), source)
        listed, openers = read_tree(source, ())
        for blob, opener in openers.items():
            with opener() as stream:
                await self.blobs.add([Part(blob.sha256, 0, stream.read(), True)])
        return Tree(**{"path": "app"} | keys, manifest=listed)

    async def deploy(self, tree):
        stamp = await self.trees.switch(tree, await self.trees.find(tree) or await self.trees.build(tree))
        await self.trees.clear(tree)
        return stamp


@pytest.fixture
def node(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield Node(tmp_path, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


MEMBERS = [member(name, value) for name, value in SAMPLE.items()]
FORMS = {
    "tar": tar_of(MEMBERS),
    "backwards": tar_of(MEMBERS[::-1], "gz"),
    "dotted": tar_of(
        [member(".", None), *(member(f"./{n}", v, mtime=9, uid=7) for n, v in SAMPLE.items())], "xz"
    ),
    "bzip2": tar_of(MEMBERS, "bz2"),
    "zip": zip_of(SAMPLE),
}


@pytest.mark.parametrize("form", FORMS)
async def test_an_archive_is_the_same_tree_as_its_folder_by_either_way(node, form):
    by_url = node.served(FORMS[form])
    by_source = await node.sent(node.folder / by_url.sha256)
    for tree in (by_url, by_source):
        await node.deploy(tree)
        assert found_in(node.link) == SAMPLE
    assert by_source == await node.sent(SAMPLE)


async def test_a_hard_link_becomes_a_copy_and_set_id_bits_go(node):
    twin = member("twin", type=tarfile.LNKTYPE, linkname="./one")
    by_url = node.served(tar_of([member("one", b"1", mode=0o6640), twin]))
    for tree in (by_url, await node.sent(node.folder / by_url.sha256)):
        await node.deploy(tree)
        assert found_in(node.link) == {"one": b"1", "twin": b"1"}


def claiming(size, **fields):
    return member("big", size=size, **fields)[0].tobuf(tarfile.GNU_FORMAT)


BAD = {
    "'../x' would land outside": tar_of([member("../x")]),
    "'a/../../x' would land outside": zip_of({"a/../../x": b""}),
    "'/x' would land outside": tar_of([member("/x")]),
    "'l/x' would be written through the link 'l'": tar_of([member("l", "."), member("l/x")]),
    "'l' is a link, yet other entries": tar_of([member("l/x"), member("l", ".")]),
    "'l' is a link to '..', outside": zip_of({"l": ".."}),
    "'l' is a link to '/x', outside": tar_of([member("l", "/x")]),
    "'m' is a link to 'l/..', outside": tar_of([member("l", "."), member("m", "l/..")]),
    "is a link in a loop": tar_of([member("l", "m"), member("m", "l")]),
    "'h' is a hard link to '../x'": tar_of([member("h", type=tarfile.LNKTYPE, linkname="../x")]),
    "'d' is a device": tar_of([member("d", type=tarfile.CHRTYPE)]),
    "'x' is there twice": tar_of([member("x"), member("./x")]),
    "udcff' has a name that is not UTF-8": tar_of([member("x\udcff")]),
    "deeper than the limit": tar_of([member("d/" * 101 + "x")]),
    "'big' takes the tree past the limit": gzip.compress(claiming(2**40)),
    "header is larger than the limit": gzip.compress(claiming(2**32, type=tarfile.GNUTYPE_LONGNAME)),
    "cut short": tar_of([member("a"), member("b")])[:512],
    "CRC check failed": FORMS["backwards"][:-8] + bytes(8),
    "not a whole tar or zip archive": b"<html>Not found</html>",
}


@pytest.mark.parametrize("words", BAD)
async def test_a_bad_archive_is_refused_on_both_sides_and_changes_nothing(node, words):
    await node.deploy(await node.sent({"old": b"1"}))
    tree = node.served(BAD[words])
    before = sorted(node.folder.rglob("*"))
    with pytest.raises(InputError, match=words):
        read_tree(node.folder / tree.sha256, ())
    with pytest.raises(ActionError, match=words):
        await node.deploy(tree)
    assert (sorted(node.folder.rglob("*")), found_in(node.link)) == (before, {"old": b"1"})


def test_too_many_entries_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "TREE_ENTRIES", 3)
    (tmp_path / "a.zip").write_bytes(zip_of({"a/b/c/d": b""}))
    with pytest.raises(InputError, match="more than the limit of 3 entries"):
        read_tree(tmp_path / "a.zip", ())


def test_a_pipe_in_a_folder_or_as_the_source_is_refused_unread(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for source, words in ((tmp_path, "'pipe' is a device, a pipe"), (tmp_path / "pipe", "neither")):
        with pytest.raises(InputError, match=words):
            read_tree(source, ())


async def test_a_node_checks_a_manifest_too(node):
    listed = manifest.encode([manifest.Entry("../x", "folder", 0o755)])
    await node.blobs.add([Part(Blob.of(listed).sha256, 0, listed, True)])
    with pytest.raises(ActionError, match="would land outside"):
        await node.deploy(Tree("app", manifest=Blob.of(listed)))


async def test_the_releases_last_in_use_stay_and_so_does_what_is_not_ours(node):
    trees = [await node.sent({"v": b"%d" % number}, keep=1) for number in range(3)]
    await node.deploy(trees[0])
    theirs = make_folder(node.work / "app.releases/0123456789abcdef", {"v": b"theirs"})
    make_folder(node.work / "app.releases/.reconvene-partial", {"v": b"half"})
    await node.deploy(trees[1])
    (node.link / "out").symlink_to(theirs)
    for number in (0, 2):
        await node.deploy(trees[number])
    assert {(each / "v").read_bytes() for each in releases_of(node.link)} == {b"0", b"2", b"theirs"}


async def test_a_release_with_a_mount_in_it_is_not_removed(node):
    await node.deploy(await node.sent({"my data": None}, keep=0))
    with mounted("data", (node.link / "my data").resolve(), "-t", "tmpfs") as data:
        (data / "precious").touch()
        await node.deploy(await node.sent({}, keep=0))
        assert (data / "precious").exists()


async def test_a_release_that_was_edited_is_built_anew_beside_it(node):
    await node.deploy(tree := await node.sent(SAMPLE))
    (node.link / "cache").touch()
    assert await node.trees.find(tree)
    (node.link / "with space/new\nline é").write_bytes(b"edit")
    await node.deploy(tree)
    assert found_in(node.link) == SAMPLE


async def test_content_that_has_rotted_is_never_switched_to(node):
    tree = await node.sent({"v": b"1"})
    (node.folder / "content" / (name := sha256(b"1").hexdigest())).write_bytes(b"2")
    with pytest.raises(ActionError, match="was damaged"):
        await node.deploy(tree)
    assert (await node.blobs.lacking([name]), node.link.is_symlink()) == ({name: 0}, False)


@pytest.mark.parametrize("kind", ["folder", "file"])
async def test_a_path_that_is_no_link_is_refused(node, kind):
    node.link.mkdir() if kind == "folder" else node.link.touch()
    with pytest.raises(ActionError, match=f"tree app: it is a real {kind}"):
        await node.deploy(await node.sent(SAMPLE))
    assert list(node.work.iterdir()) == [node.link]


async def test_a_full_disk_is_named_and_the_old_release_stays(node):
    with small_disk(node.work / "small") as disk:
        await node.deploy(await node.sent({"v": b"1"}, path="small/app"))
        with pytest.raises(StoreError, match="disk is too full: it needs 20,"):
            await node.deploy(await node.sent({"v": bytes(20_000_000)}, path="small/app"))
        assert found_in(disk.path / "app") == {"v": b"1"}
