"""Files and trees reach the server by hash, and bodies have limits."""

import asyncio
import json
import os
import tracemalloc
from hashlib import sha256
from pathlib import Path

import httpx
import pytest

import reconvene
from reconvene import Node, Stack, Step, Tree
from reconvene.api.http import uploads
from reconvene.api.http.connection import Connection
from tests.support.serving import bearer, served, server

MIB = 2**20


def hashed(data):
    return sha256(data).hexdigest()


def framed(*blobs):
    return b"".join(f"{hashed(each)} {len(each)}\n".encode() + each for each in blobs)


def with_tree(**tree):
    step = {"group": "all", "do": [{"action": "tree", "path": "site", **tree}]}
    return {"stack": {"name": "s", "nodes": {"a": {}}, "steps": {"one": step}}}


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    for name in "abc":
        (tmp_path / "site" / name).write_text(f"the page {name}")
    step = Step(group="all", do=(Tree("site", source=str(tmp_path / "site")),))
    return Stack("s", {"one": step}, {"a": Node()})


@pytest.fixture
async def team(tmp_path):
    async with (
        served(tmp_path / "home") as team,
        reconvene.connect(team.url, team.tokens["apply"]) as remote,
        httpx.AsyncClient(base_url=team.url, headers=bearer(team.tokens["apply"]), trust_env=False) as http,
    ):
        yield team.fleet, remote, http


@pytest.fixture
def arrived(monkeypatch):
    """The bytes of every upload, as the server receives them."""
    seen, store = bytearray(), uploads.store

    async def noting(body):
        async for piece in body:
            seen.extend(piece)
            yield piece

    monkeypatch.setattr(uploads, "store", lambda content, body: store(content, noting(body)))
    return seen


def after_each_upload(monkeypatch, then):
    call = Connection.call

    async def calling(self, operation, *arguments, **options):
        result = await call(self, operation, *arguments, **options)
        if operation.name == "upload":
            await then()
        return result

    monkeypatch.setattr(Connection, "call", calling)


async def test_only_what_is_missing_is_uploaded_and_nothing_for_a_refusal(team, site, arrived, tmp_path):
    fleet, remote, _ = team
    await remote.plan(site)
    with pytest.raises(reconvene.RejectedError):
        await remote.apply(site, if_revision=7)
    assert not arrived and (await fleet.gc()).dropped == 0

    await remote.apply(site)
    assert [arrived.count(f"the page {name}".encode()) for name in "abc"] == [1, 1, 1]
    arrived.clear()
    assert not (await remote.apply(site)).changed and not arrived

    (tmp_path / "site/b").write_text("the page anew")
    assert (await remote.apply(site)).revision == 2
    assert arrived.count(b"the page") == arrived.count(b"the page anew") == 1
    assert (await fleet.verify()).problems == ()


async def test_gc_spares_what_is_on_its_way_in_several_uploads(team, site, monkeypatch):
    fleet, remote, _ = team
    collected = []

    async def collect():
        collected.append(await fleet.gc(keep=0))

    monkeypatch.setattr(uploads, "UPLOAD_BLOBS", 2)
    after_each_upload(monkeypatch, collect)
    await remote.apply(site)
    assert [(each.dropped, each.kept) for each in collected] == [(0, 2), (0, 4)]


def test_what_gc_takes_while_the_server_restarts_is_uploaded_again(fleet, site, monkeypatch):
    token, dropped = fleet.api.add_user("ada", role="apply"), []

    def restart(process):
        process.terminate()
        dropped.append(fleet.api.gc().dropped)
        process.start()

    async def apply(process):
        after_each_upload(
            monkeypatch, lambda: asyncio.sleep(0) if dropped else asyncio.to_thread(restart, process)
        )
        async with reconvene.connect(process.url, token) as remote:
            return await remote.apply(site)

    with server(fleet.home) as process:
        assert asyncio.run(apply(process)).revision == 1
    assert dropped == [4] and fleet.api.verify().problems == ()


async def test_a_file_that_changes_after_it_was_read_is_named(team, tmp_path, site):
    _, remote, _ = team
    (tmp_path / "s.yaml").write_text("{stack: s, steps: {one: {group: all, tree: {path: x, source: site}}}}")
    loaded = reconvene.load(tmp_path / "s.yaml")
    (tmp_path / "site/b").write_text("a later and longer page")
    with pytest.raises(reconvene.InputError, match="site/b has changed since"):
        await remote.apply(loaded)


@pytest.mark.parametrize("route", ["/v1/plan", "/v1/apply"])
async def test_the_server_reads_no_path_that_a_client_names(team, site, tmp_path, route, monkeypatch):
    fleet, _, http = team
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    file = {"group": "all", "do": [{"action": "file", "path": "x", "source": str(tmp_path / "site/a")}]}
    replies = [
        await http.post(route, json=body)
        for body in (
            with_tree(source=str(tmp_path / "site")),
            with_tree(source=str(tmp_path / "absent")),
            {"stack": {"name": "s", "steps": {"one": file}}},
            {"stack": {"name": "s", "inventory": str(tmp_path / "site/a")}},
            {"stack": str(tmp_path / "site/a")},
        )
    ]
    assert [each.status_code for each in replies] == [400] * 5
    assert replies[0].text == replies[1].text and "reads no path" in replies[0].text
    assert "unknown key 'source'" in replies[2].text and "unknown key 'inventory'" in replies[3].text
    assert listed == [] and (await fleet.status()).stacks == {} and (await fleet.gc()).dropped == 0


@pytest.mark.parametrize(
    "body",
    [framed(b"good", b"page")[:-1] + b"X", framed(b"good", b"page")[:-1], framed(b"good") + b"no heading\n"],
    ids=["altered", "cut", "unframed"],
)
async def test_an_upload_with_a_wrong_blob_stores_nothing(team, body):
    fleet, _, http = team
    assert (await http.post("/v1/content", content=body)).status_code == 400
    assert (await fleet.gc()).dropped == 0


async def test_a_tree_is_applied_only_once_its_manifest_is_sound_and_its_files_are_there(team):
    _, _, http = team

    async def apply(path, size=4):
        listed = b"reconvene tree 1\n" + json.dumps([path, "file", 0o644, size, hashed(b"page")]).encode()
        assert (await http.post("/v1/content", content=framed(listed))).is_success
        named = {"sha256": hashed(listed), "size": len(listed)}
        return (await http.post("/v1/apply", json=with_tree(manifest=named))).json()

    assert (await apply("a"))["error"]["type"] == "MissingContentError"
    assert (await http.post("/v1/content", content=framed(b"page"))).json() == [hashed(b"page")]
    assert "outside the tree" in (await apply("../a"))["error"]["message"]
    assert "has 4 bytes, not 5" in (await apply("a", 5))["error"]["message"]
    assert (await apply("a"))["revision"] == 1


@pytest.mark.parametrize(
    ("route", "limit"), [("/v1/nodes", 1), ("/v1/plan", 64), ("/v1/apply", 64), ("/v1/content", 2049)]
)
async def test_a_body_that_announces_too_much_is_refused_unread(team, route, limit):
    _, _, http = team
    reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
    head = f"Host: x\r\nAuthorization: {http.headers['authorization']}\r\nContent-Length: {limit * MIB + 1}"
    writer.write(f"POST {route} HTTP/1.1\r\n{head}\r\n\r\n".encode())
    reply = (await reader.readuntil(b"}}")).decode()
    writer.close()
    assert reply.startswith("HTTP/1.1 413") and f"at most {limit:,} MiB" in reply


async def test_the_limits_hold_to_the_byte_for_a_body_of_unknown_length(team):
    _, remote, http = team

    async def padded(size):
        yield b'{"name": "a"}'.ljust(size)

    assert (await http.post("/v1/nodes", content=padded(MIB + 1))).status_code == 413
    assert (await http.post("/v1/nodes", content=padded(MIB))).status_code == 200
    assert (await http.post("/v1/content", content=framed(b"") * 2001)).status_code == 413
    with pytest.raises(reconvene.InputError, match="at most 1 MiB"):
        await remote.add_node("b", vars={"v": "x" * MIB})


def test_a_large_file_is_never_held_whole_by_either_side(fleet, site, tmp_path):
    token = fleet.api.add_user("ada", role="apply")

    def peak(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    async def apply(process):
        async with reconvene.connect(process.url, token) as remote:
            await remote.apply(site)
            with (tmp_path / "site/large").open("wb") as file:
                file.truncate(96 * MIB)
            before = peak(process)
            tracemalloc.start()
            try:
                await remote.apply(site)
                return tracemalloc.get_traced_memory()[1], peak(process) - before
            finally:
                tracemalloc.stop()

    with server(fleet.home) as process:
        assert max(asyncio.run(apply(process))) < 48 * MIB
    assert fleet.api.gc().kept_bytes > 96 * MIB
