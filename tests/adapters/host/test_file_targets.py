"""Files that a rename cannot replace."""

import os
import pwd
import stat
import subprocess
import tempfile
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import pytest

from reconvene.adapters.host import open_host
from reconvene.domain.errors import ActionError, StoreError
from reconvene.domain.spec import File
from tests.support.disks import small_disk
from tests.support.programs import require

OTHER = pwd.getpwnam("nobody").pw_uid


@contextmanager
def bound(source, target):
    target.touch()
    subprocess.run([require("mount"), "--bind", source, target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", target], check=True)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as mounted:
        yield mounted


async def test_a_mounted_file_is_written_in_place_and_a_full_disk_spares_it(host, work, disk, tmp_path):
    (source := disk.path / "hosts").write_text("the old content")
    (tmp_path / "artifact").write_bytes(long := b"long" * 100_000)
    fetched = File("hosts", url=(tmp_path / "artifact").as_uri(), sha256=sha256(long).hexdigest())
    with bound(source, work / "hosts"):
        assert await host.files.write(File("hosts", mode=0o640), b"new", True) == await host.files.stamp(
            "hosts"
        )
        assert (source.read_bytes(), source.stat().st_mode & 0o777) == (b"new", 0o640)
        disk.fill()
        with pytest.raises(StoreError, match="No space left"):
            await host.files.write(fetched, None, True)
        assert source.read_bytes() == b"new"
        disk.make_room()
        await host.files.write(fetched, None, True)
        assert source.read_bytes() == long
    assert os.listdir(work) == ["hosts"]


async def test_a_kernel_setting_is_written_and_watched(host, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.host.files.TIMESTAMP_SECONDS", -1)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        path = f"/proc/{child.pid}/oom_score_adj"
        written = await host.files.write(File(path), b"900", True)
        assert (Path(path).read_text(), await host.files.stamp(path)) == ("900\n", written)
        with pytest.raises(ActionError, match="the kernel does not take this value"):
            await host.files.write(File(path), b"many", True)
        with pytest.raises(ActionError, match="the kernel has no such file"):
            await host.files.write(File(f"{path}x"), b"1", True)
        Path(path).write_text("901")
        assert await host.files.stamp(path) != written


@pytest.mark.parametrize(
    ("kind", "words"),
    [(stat.S_IFIFO, "a named pipe"), (stat.S_IFSOCK, "a socket"), (stat.S_IFCHR, "a device")],
)
async def test_what_is_not_a_regular_file_is_refused_by_name(as_root, host, work, kind, words):
    os.mknod(work / "odd", kind | 0o600, os.stat(os.devnull).st_rdev)
    (work / "link").symlink_to("odd")
    for path in ("odd", "link"):
        with pytest.raises(ActionError, match=f"cannot write {path}: it is {words}"):
            await host.files.write(File(path), b"x", False)
        assert stat.S_IFMT((work / path).stat().st_mode) == kind


async def test_hard_links_are_neither_parted_nor_changed(host, work):
    (work / "f").write_text("old")
    os.link(work / "f", work / "twin")
    with pytest.raises(ActionError, match="it has 2 hard links"):
        await host.files.write(File("f"), b"new", False)
    assert ((work / "f").read_text(), (work / "f").stat().st_nlink) == ("old", 2)


@pytest.mark.parametrize(("flag", "words"), [("i", "immutable"), ("a", "append-only")])
async def test_a_sealed_file_or_folder_is_named(as_root, host, work, flag, words):
    (work / "d").mkdir()
    for name in ("f", "d/f"):
        (work / name).write_text("old")
    sealed = [work / "f", work / "d"]
    if subprocess.run([require("chattr"), f"+{flag}", *sealed]).returncode:
        pytest.skip("this file system has no such flag")
    try:
        await host.files.write(File("f"), b"old", True)
        for file, data in [(File("f"), b"new"), (File("f", mode=0o700), b"old"), (File("d/new"), b"new")]:
            with pytest.raises(ActionError, match=f"work/[fd] is {words}"):
                await host.files.write(file, data, True)
        await host.files.write(File("d/f"), b"new", True)
    finally:
        subprocess.run(["chattr", f"-{flag}", *sealed], check=True)
    assert [(work / name).read_text() for name in ("f", "d/f")] == ["old", "new"]
    assert os.listdir(work / "d") == ["f"]


async def test_a_read_only_file_system_is_named_unless_nothing_changes(host, disk):
    (disk.path / "f").write_text("old")
    subprocess.run(["mount", "-o", "remount,ro", disk.path], check=True)
    await host.files.write(File(str(disk.path / "f")), b"old", True)
    for name in ("f", "new", "d/new"):
        with pytest.raises(ActionError, match=r"(?i)read-only file system"):
            await host.files.write(File(str(disk.path / name)), b"new", True)


@pytest.fixture
async def unprivileged(as_root):
    """An agent's files as `nobody`, and a folder of root's that holds `mine`, `shared` and `closed`."""
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        top.chmod(0o755)
        async with open_host(top / "agent") as host:
            for folder in (top / "agent", top / "agent/work"):
                os.chown(folder, OTHER, -1)
            for folder in (top, top / "agent/work"):
                for file, owner, mode in [("mine", OTHER, 0o600), ("shared", 0, 0o666), ("closed", 0, 0o644)]:
                    (folder / file).write_text("old")
                    (folder / file).chmod(mode)
                    os.chown(folder / file, owner, -1)
            await host.files.write(File("first"), b"as root, who can read what is yet to be imported", False)
            os.seteuid(OTHER)
            try:
                yield host.files, top
            finally:
                os.seteuid(0)


async def test_an_agent_that_is_not_root_writes_in_place_what_it_cannot_replace(unprivileged):
    files, top = unprivileged
    for path, owner in [(top / "mine", OTHER), (top / "shared", 0), (top / "agent/work/shared", 0)]:
        assert await files.write(File(str(path)), b"new", True) == await files.stamp(str(path))
        assert (path.read_text(), path.stat().st_uid) == ("new", owner)
    assert await files.write(File("unreadable", mode=0o200), b"x", True) == await files.stamp("unreadable")


async def test_an_agent_that_is_not_root_names_what_it_may_not_do(unprivileged):
    files, top = unprivileged
    for file, words in [
        (File(str(top / "new")), "may not write to the folder"),
        (File(str(top / "d/new")), "the folder .*/d cannot be made"),
        (File("closed"), "cannot be written in place"),
        (File("mine", owner="0"), "may not give it that owner"),
    ]:
        with pytest.raises(ActionError, match=words):
            await files.write(file, b"new", True)
    assert [(top / "agent/work" / name).read_text() for name in ("closed", "mine")] == ["old", "old"]
    await files.write(File("closed", owner=f"{OTHER}:0"), b"old", True)
    assert (top / "agent/work/closed").stat().st_uid == OTHER
