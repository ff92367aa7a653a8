import errno
import os
import subprocess
import sys
from hashlib import sha256

import pytest

from reconvene.adapters.host import open_host
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File
from tests.support.programs import require

BODY = bytes(range(256)) * 4096


def mode(path):
    return path.stat().st_mode & 0o7777


@pytest.mark.parametrize("unnamed_files", [True, False])
async def test_a_file_is_replaced_whole_and_keeps_its_mode(host, work, monkeypatch, unnamed_files):
    real_open = os.open

    def without_tmpfile(path, flags, *args, **options):
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, "not supported")
        return real_open(path, flags, *args, **options)

    if not unnamed_files:
        monkeypatch.setattr(os, "open", without_tmpfile)
    path = work / "a/b/app.conf"
    await host.files.write(File("a/b/app.conf"), b"one", True)
    assert mode(path) == 0o644
    await host.files.write(File(str(path), mode=0o640), b"two", False)
    with path.open("rb") as reader:
        await host.files.write(File("a/b/app.conf"), b"", True)
        assert reader.read() == b"two"
    with pytest.raises(ActionError, match="no user 'no-such-account'"):
        await host.files.write(File("a/b/app.conf", owner="no-such-account"), b"three", True)
    assert (path.read_bytes(), mode(path), os.listdir(path.parent)) == (b"", 0o640, ["app.conf"])


async def test_the_content_then_the_name_is_synced_and_only_when_asked(host, work, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, (work / "d/f").exists())))
    await host.files.write(File("other"), b"x", False)
    await host.files.write(File("d/f"), b"x", True)
    top, parent, file = ((work / name).stat().st_ino for name in (".", "d", "d/f"))
    assert synced == [(top, False), (file, False), (parent, True)]


async def test_the_owner_is_set_and_then_kept(as_root, host, work):
    await host.files.write(File("f", owner="nobody:0", mode=0o4750), b"one", False)
    await host.files.write(File("f"), b"two", False)
    assert ((work / "f").owner(), (work / "f").stat().st_gid, mode(work / "f")) == ("nobody", 0, 0o4750)


def test_a_crash_in_mid_write_leaves_nothing(tmp_path):
    code = """
import os, pathlib, sys
from reconvene.adapters.host.disk import Draft
os.write(Draft(pathlib.Path(sys.argv[1], "f")).fd, b"half")
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == -9
    assert os.listdir(tmp_path) == []


async def test_a_stamp_follows_content_and_mode_but_not_times(host, work):
    assert await host.files.stamp("f") is None
    written = await host.files.write(File("f"), b"one", False)
    os.utime(work / "f", (0, 0))
    assert await host.files.stamp("f") == written
    (work / "f").write_bytes(b"two")
    os.utime(work / "f", (0, 0))
    edited = await host.files.stamp("f")
    (work / "f").chmod(0o600)
    assert len({written, edited, await host.files.stamp("f")}) == 3


async def test_an_unchanged_file_is_not_read_again(host, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.host.files.TIMESTAMP_SECONDS", -1)
    written = await host.files.write(File("f"), BODY, False)
    await host.files.stamp("f")
    monkeypatch.delattr("reconvene.adapters.host.files.file_digest")
    assert await host.files.stamp("f") == written


async def test_a_stamp_keeps_the_form_that_journals_hold(host, work):
    (work / "~").mkdir()
    for path in ("f", "~/f"):
        (work / path).write_bytes(b"one")
        (work / path).chmod(0o640)
        subprocess.run([require("setfacl"), "-m", "u:12345:r", work / path], check=True)
        assert await host.files.stamp(path) == f"{sha256(b'one').hexdigest()} 640 {os.getuid()}:{os.getgid()}"


def acl(path):
    return subprocess.check_output([require("getfacl"), "-cnpE", path], text=True).split()


def set_acl(path, *words):
    subprocess.run([require("setfacl"), *words, path], check=True)


NET_BIND = bytes.fromhex("0100000200040000000000000000000000000000")


async def test_new_content_keeps_the_acl_and_a_mode_changes_it_as_chmod_would(host, work):
    (path := work / "f").touch(0o600)
    set_acl(path, "-m", "u:12345:rw")
    written = await host.files.write(File("f"), b"new", False)
    assert acl(path) == ["user::rw-", "user:12345:rw-", "group::---", "mask::rw-", "other::---"]
    assert (path.read_bytes(), await host.files.stamp("f")) == (b"new", written)
    await host.files.write(File("f", mode=0o640), b"newer", False)
    assert acl(path) == ["user::rw-", "user:12345:rw-", "group::---", "mask::r--", "other::---"]


async def test_labels_pass_to_new_content_but_not_what_vouched_for_the_old(as_root, host, work):
    kept = {"security.selinux": b"system_u:object_r:etc_t:s0\0", "user.a": b"", "trusted.b": b"2"}
    (path := work / "f").touch()
    for name, value in (kept | {"security.capability": NET_BIND, "security.ima": b"\x04\x04old"}).items():
        os.setxattr(path, name, value)
    await host.files.write(File("f"), b"new", False)
    assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == kept


@pytest.mark.parametrize("data", [b"same", None], ids=["content", "url"])
async def test_a_file_whose_content_stays_loses_nothing(as_root, host, work, data):
    (path := work / "f").write_bytes(b"same")
    path.chmod(0o4755)
    os.link(path, work / "twin")
    os.setxattr(path, "security.capability", NET_BIND)
    os.utime(path, (1, 1))
    source = {"url": "file:///nowhere", "sha256": sha256(b"same").hexdigest()}
    before = path.stat()
    for file in (File("f", **source), File("f", owner="0:0", mode=0o4755, **source)):
        assert await host.files.write(file, data, True) == await host.files.stamp("f")
        assert path.stat().st_ctime_ns == before.st_ctime_ns
    await host.files.write(File("f", owner="nobody", **source), data, True)
    assert (path.owner(), mode(path), path.stat().st_mtime) == ("nobody", 0o4755, 1)
    assert path.samefile(work / "twin")
    assert os.getxattr(path, "security.capability") == NET_BIND


async def test_the_umask_closes_no_new_folder(host, work, tmp_path):
    work.chmod(0o2700)
    before = os.umask(0o077)
    try:
        await host.files.write(File("conf/d/app.conf", mode=0o644), b"x", False)
        async with open_host(tmp_path / "above/agent"):
            pass
    finally:
        os.umask(before)
    assert [mode(work / name) for name in (".", "conf", "conf/d")] == [0o2700, 0o2755, 0o2755]
    assert [mode(tmp_path / name) for name in ("above", "above/agent")] == [0o755, 0o700]


async def test_a_default_acl_governs_what_is_new_and_nothing_else(host, work):
    (work / "old").touch()
    (work / "old").chmod(0o640)
    set_acl(work, "-d", "-m", "u:12345:rwx,g::rx,o::-")
    (work / "by mkdir").mkdir()
    (work / "by touch").touch()
    for path in ("old", "new", "d/new"):
        await host.files.write(File(path), b"x", False)
    assert acl(work / "old") == ["user::rw-", "group::r--", "other::---"]
    assert acl(work / "new") == acl(work / "d/new") == acl(work / "by touch")
    assert acl(work / "d") == acl(work / "by mkdir")
