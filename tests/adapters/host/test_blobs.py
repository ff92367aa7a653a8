import os

import pytest

from reconvene.adapters.host.blobs import LocalBlobs
from reconvene.adapters.host.files import LocalFiles
from reconvene.domain.content import Blob
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File
from reconvene.reconciler.ports.blobs import Part


@pytest.fixture
def blobs(tmp_path):
    return LocalBlobs(tmp_path / "content")


async def put(blobs, data):
    await blobs.add([Part(name := Blob.of(data).sha256, 0, data, True)])
    return name


async def test_a_blob_is_whole_only_with_the_right_hash_and_a_write_may_be_repeated(blobs):
    name = Blob.of(b"abcd").sha256
    await blobs.add([Part(name, 0, b"ab", False), Part(name, 2, b"c", False), Part(name, 2, b"c", False)])
    assert await blobs.lacking([name]) == {name: 3}
    await blobs.add([Part(name, 3, b"?", True)])
    assert await blobs.lacking([name]) == {name: 0}
    await put(blobs, b"abcd")
    assert (await blobs.lacking([name]), await blobs.read(name, 1, 2)) == ({}, b"bc")


async def test_a_sweep_drops_what_was_given_up_or_has_long_had_no_owner(blobs, tmp_path):
    shared, given_up, stray, recent = [await put(blobs, data) for data in (b"1", b"2", b"3", b"4")]
    await blobs.keep("one", [shared, given_up])
    await blobs.keep("two", [shared])
    await blobs.keep("one", [])
    for name in (shared, stray):
        os.utime(tmp_path / "content" / name, (0, 0))
    await blobs.sweep()
    assert set(await blobs.lacking([shared, given_up, stray, recent])) == {given_up, stray}
    assert await blobs.owners() == ["two"]


async def test_a_blob_that_has_rotted_is_dropped_and_reaches_no_file(blobs, tmp_path):
    name = await put(blobs, b"sound")
    (tmp_path / "content" / name).write_bytes(b"rotten")
    with pytest.raises(ActionError, match="was damaged"):
        await LocalFiles(tmp_path, blobs).write(File("got", blob=Blob(name, 5)), None, False)
    assert not (tmp_path / "got").exists()
    assert await blobs.lacking([name]) == {name: 0}
