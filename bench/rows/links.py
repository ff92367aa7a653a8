"""Benchmarks of content on its way to nodes: the bytes on the wire, the time on a slow line, and the memory."""

import os
import shutil
import sys
import tempfile
import time
import zipfile
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

import reconvene
from bench.results import Figure, expect
from bench.rig import STACK, memory_mib, rig
from tests.support import programs
from tests.support.slow_link import SlowLink

LONGEST_SECONDS = 1800


async def ship(fleet, action, source):
    """Apply a `file` or a `tree` of `source`, and compare what each node gets. Returns the seconds that it took."""
    nodes = ", ".join(f"{name}: {{}}" for name in fleet.nodes)
    (file := source.parent / "stack.yaml").write_text(
        f"{{stack: {STACK}, nodes: {{{nodes}}}, steps: {{ship: "
        f"{{group: all, rollout: {{batch: {len(fleet.nodes)}}}, {action}: {{path: got, source: {source.name}}}}}}}}}"
    )
    began = time.monotonic()
    applied = await fleet.fleet.apply(reconvene.load(file))
    status = await fleet.fleet.wait(STACK, revision=applied.revision, timeout=LONGEST_SECONDS)
    seconds = time.monotonic() - began
    expect(status.state == "converged", f"the stack is {status.state}: {status.reason}")
    for name in fleet.nodes:
        await expect_same(source, fleet.folder / "nodes" / name / "work" / "got")
    return seconds


async def expect_same(source, copy):
    compared = await anyio.run_process(["diff", "-rq", source, copy], check=False)
    expect(compared.returncode == 0, f"{copy} differs from its source")


@asynccontextmanager
async def behind(**line):
    """A fleet whose one node is behind a `SlowLink`."""
    async with rig(1) as fleet:
        with SlowLink(fleet.broker.port, **line) as link:
            await fleet.start_controller()
            await fleet.start_agents(link.url)
            yield fleet, link


async def by_us(action, old, new):
    async with behind() as (fleet, link):
        await ship(fleet, action, old)
        await anyio.sleep(1)
        before = link.total
        await ship(fleet, action, new)
        await anyio.sleep(1)  # for the acknowledgement of the result
        return link.total - before


async def by_rsync(old, new):
    """To its daemon, through the same relay."""
    async with rig(0) as fleet:
        copy, port = fleet.folder / "copy", programs.free_port()
        (shutil.copytree if old.is_dir() else shutil.copy)(old, copy)
        (config := fleet.folder / "rsyncd.conf").write_text(
            f"use chroot = no\nuid = {os.getuid()}\ngid = {os.getgid()}\nlog file = /dev/null\n"
            f"[m]\npath = {fleet.folder}\nread only = no\n"
        )
        await fleet.spawn(
            "rsync", "--daemon", "--no-detach", "--address=127.0.0.1", f"--port={port}", f"--config={config}"
        )
        with anyio.fail_after(30):
            while not programs.is_listening(port):
                await anyio.sleep(0.05)
        with SlowLink(port) as link:
            source = f"{new}/" if new.is_dir() else new
            await anyio.run_process(
                ["rsync", "-rcz", "--delete", source, f"rsync://127.0.0.1:{link.port}/m/copy"]
            )
        await expect_same(new, copy)
        return link.total


async def django(version, folder):
    await anyio.run_process(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, f"django=={version}"]
    )
    with zipfile.ZipFile(next(folder.glob(f"[Dd]jango-{version}-*.whl"))) as wheel:
        wheel.extractall(folder / f"django-{version}")
    return folder / f"django-{version}"


async def delta():
    """Bytes on the wire, both ways together, to bring a node from one release to the next, beside `rsync -rcz`."""
    if not shutil.which("rsync"):
        pytest.skip("rsync is not installed")
    with tempfile.TemporaryDirectory() as name:
        folder, noise = Path(name), os.urandom(20_000_000)
        (folder / "old").write_bytes(noise)
        (folder / "new").write_bytes(noise[:7_000_000] + b"!" + noise[7_000_000:])
        for title, action, old, new in (
            ("one byte put into 20 MB of noise", "file", folder / "old", folder / "new"),
            ("Django 5.2.1 to 5.2.2", "tree", await django("5.2.1", folder), await django("5.2.2", folder)),
        ):
            yield (theirs := Figure(f"{title}, rsync", [await by_rsync(old, new) / 1000], "kB"))
            yield Figure(title, [await by_us(action, old, new) / 1000], "kB", at_most=theirs.value)


async def slow(size=2_000_000, kbit=64):
    """2 MB of noise at 64 kbit/s with a round trip of 600 ms: on a steady link, and on one cut every 15 s."""
    seen = {}

    async def send(cut_every):
        async with behind(kbit=kbit, round_trip=0.6, cut_every=cut_every) as (fleet, link):
            (source := fleet.folder / "noise").write_bytes(os.urandom(size))
            before = link.total
            seconds = await ship(fleet, "file", source)
            seen[cut_every] = seconds / (size * 8 / (kbit * 1000)), (link.total - before) / size

    async with anyio.create_task_group() as tasks:
        for cut_every in (None, 15):
            tasks.start_soon(send, cut_every)
    yield Figure("steady: time, to what the line needs", seen[None][:1], "x", at_most=1.25)
    yield Figure("steady: bytes, to the file's", seen[None][1:], "x")
    yield Figure("cut every 15 s: time, to what the line needs", seen[15][:1], "x")
    yield Figure("cut every 15 s: bytes, to the file's", seen[15][1:], "x", at_most=2)


async def large(mib=1024, nodes=20):
    """The peak memory of agents and the controller while 20 nodes fetch a tree of 1 GiB. It needs 43 GiB of disk."""
    async with rig(nodes) as fleet:
        (tree := fleet.folder / "tree").mkdir()
        with (tree / "half").open("wb") as half:
            for number in range(mib // 2):
                half.write(os.urandom(2**20))
                for part in range(4):
                    (tree / f"{number}-{part}").write_bytes(os.urandom(2**18))
        await fleet.start_controller()
        agents = await fleet.start_agents()
        yield Figure(f"{mib:,} MiB to {nodes} nodes", [await ship(fleet, "tree", tree)], "s")
        yield Figure(
            "the largest agent", [max(memory_mib(each, "VmHWM") for each in agents)], "MiB", at_most=100
        )
        yield Figure("the controller", [memory_mib(fleet.controller, "VmHWM")], "MiB", at_most=300)
