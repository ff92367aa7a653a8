import os
import threading
from functools import partial
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from reconvene.adapters.host import open_host, stop_everything
from reconvene.domain.errors import StoreError
from reconvene.domain.spec import File, Service
from reconvene.reconciler.ports import Context, Exit
from tests.support.disks import small_disk
from tests.support.waiting import until_async

PLAIN = Context({})


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk") as mounted:
        yield mounted


@pytest.fixture
async def folder(disk):
    yield disk.path / "agent"
    await stop_everything(disk.path / "agent", kill=True)


async def test_nothing_starts_or_is_written_until_there_is_room(host, disk, work):
    service = Service(name="app", command=("sleep", "600"))
    jobs = [
        partial(host.scripts.start, "run", "touch ran", PLAIN),
        partial(host.services.start, service, PLAIN),
        partial(host.files.write, File(path="app.conf", content="new"), b"new", True),
    ]
    (work / "app.conf").write_text("old")
    disk.fill()
    for job in jobs:
        with pytest.raises(StoreError, match="No space left"):
            await job()
    assert await host.scripts.find("run") == "absent"
    assert {path.name: path.read_text() for path in work.iterdir()} == {"app.conf": "old"}

    disk.make_room()
    for job in jobs:
        await job()
    assert await host.scripts.wait("run") == Exit(0)
    assert (await host.services.state(service)).is_alive
    assert (work / "app.conf").read_text() == "new"


@pytest.mark.parametrize("room", [0, len("exit 1")])
async def test_an_exit_status_that_does_not_fit_is_kept_until_it_does(folder, disk, work, room):
    async with open_host(folder) as host:
        await host.scripts.start(
            "run", "echo $PPID > pid; until [ -e go ]; do sleep 0.02; done; exit 12", PLAIN
        )
        await until_async(lambda: (work / "pid").exists() and (work / "pid").read_text())
    wrapper = psutil.Process(int((work / "pid").read_text()))
    # The record's last page is used up, as any page is on a file system that copies on write.
    with (folder / "scripts/run/record").open("ab") as record:
        record.write(b"x" * (os.sysconf("SC_PAGESIZE") - record.tell() - room - 1) + b"\n")
    disk.fill()
    (work / "go").touch()
    await until_async(lambda: ["sleep", "1"] in [each.info["cmdline"] for each in children(wrapper)])

    async with open_host(folder) as host:
        assert host.scripts.is_running("run")
        disk.make_room()
        assert await host.scripts.wait("run") == Exit(12)


def children(parent):
    return [each for each in psutil.process_iter(["ppid", "cmdline"]) if each.info["ppid"] == parent.pid]


async def test_a_download_that_cannot_fit_is_given_up_before_it_fills_the_disk(host):
    enough = threading.Event()

    class Endless(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", str(1 << 30))
            self.end_headers()
            self.wfile.write(b"the first few bytes")
            enough.wait()

    with ThreadingHTTPServer(("127.0.0.1", 0), Endless) as server:
        threading.Thread(target=server.handle_request).start()
        file = File(path="big", url=f"http://127.0.0.1:{server.server_port}/", sha256=sha256().hexdigest())
        try:
            with pytest.raises(StoreError, match="cannot write big: No space left"):
                await host.files.write(file, None, True)
        finally:
            enough.set()
