import errno
import os
import subprocess
import sys
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File
from tests.support.waiting import until_async

BODY = bytes(range(256)) * 4096
DIGEST = sha256(BODY).hexdigest()


class Artifacts(BaseHTTPRequestHandler):
    """Serves `BODY`, after working through the server's list of faults."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, int):
            return self.send_error(fault)
        self.send_response(200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({None: BODY, "wrong": BODY[::-1]}.get(fault, BODY[:1000]))
        if fault == "stall":
            self.server.over.wait()
        return None

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("reconvene.adapters.host.download.RETRY_SECONDS", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Artifacts) as server:
        server.requests, server.faults, server.over = [], [], threading.Event()
        server.address = f"127.0.0.1:{server.server_port}"
        server.file = File("big", url=f"http://{server.address}/big", sha256=DIGEST)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.over.set()
        server.shutdown()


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


async def test_a_link_is_replaced_and_a_folder_is_refused(host, work):
    (work / "target").write_text("kept")
    (work / "link").symlink_to("target")
    (work / "folder").mkdir()
    await host.files.write(File("link"), b"new", False)
    assert [(work / name).read_text() for name in ("link", "target")] == ["new", "kept"]
    for path, words in [("folder", "it is a folder"), ("target/f", "cannot write target/f"), ("a\0", "null")]:
        with pytest.raises(ActionError, match=words):
            await host.files.write(File(path), b"x", False)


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


async def test_a_download_is_retried_until_it_verifies_and_then_never_repeated(host, work, server):
    server.faults = [503, "short", "wrong"]
    assert await host.files.write(server.file, None, True) == await host.files.stamp("big")
    assert (work / "big").read_bytes() == BODY
    await host.files.write(File("big", url=server.file.url, sha256=DIGEST.upper(), mode=0o755), None, True)
    assert (len(server.requests), mode(work / "big")) == (4, 0o755)


@pytest.mark.parametrize(("faults", "words"), [([404], "HTTP 404"), (["wrong"] * 4, f"not {DIGEST}")])
async def test_a_failed_download_leaves_the_old_file_and_hides_the_password(
    host, work, server, faults, words
):
    (work / "big").write_text("old")
    server.faults = list(faults)
    file = File("big", url=f"http://me:hunter2@{server.address}/é b", sha256=DIGEST)
    with pytest.raises(ActionError, match=words) as raised:
        await host.files.write(file, None, True)
    assert "hunter2" not in str(raised.value)
    assert server.requests == [("/%C3%A9%20b", "Basic bWU6aHVudGVyMg==")] * len(faults)
    assert {path.name: path.read_text() for path in work.iterdir()} == {"big": "old"}


async def test_a_stalled_download_can_be_cancelled(host, work, server):
    server.faults = ["stall"]
    async with anyio.create_task_group() as group:
        group.start_soon(host.files.write, server.file, None, True)
        await until_async(lambda: server.requests)
        group.cancel_scope.cancel()
    assert os.listdir(work) == []
