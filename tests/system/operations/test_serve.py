"""`reconvene serve` as a process: who gets in, and for how long."""

import asyncio
import ssl
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest

import reconvene
from reconvene.api.http.logins import FailedLogins
from reconvene.domain.limits import COUNTED_ADDRESSES
from tests.support.serving import bearer, served, server

DATA = "/api/pulse"
STREAM = "/v1/events?follow=true"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


def client(url, **options):
    return httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, **options)


async def refusal(http, token, status=401):
    reply = await http.get(DATA, headers=bearer(token))
    assert reply.status_code == status
    return reply.json()["error"]["message"]


async def gets_in(http, token):
    return (await http.get(DATA, headers=bearer(token))).status_code == 200


@asynccontextmanager
async def stream(http, token):
    with anyio.fail_after(60):
        async with http.stream("GET", STREAM, headers=bearer(token)) as reply:
            assert reply.status_code == 200
            yield reply.aiter_lines()


async def rest(lines):
    return [line async for line in lines if line]


async def test_a_stream_and_a_token_end_with_their_user(tmp_path, store):
    home = tmp_path / "home"
    async with reconvene.open(home, create=True, store=store) as fleet:
        with server(home, "--log-level", "debug", store=store) as process:
            ada, bob = (
                await fleet.add_user("ada", role="read"),
                await fleet.add_user("bob", role="read", request_id="x"),
            )
            async with client(process.url) as http:
                async with stream(http, ada) as hers, stream(http, bob) as his:
                    await fleet.remove_user("ada")
                    await fleet.add_node("later")
                    lines = await rest(hers)
                    assert "user ada has been revoked" in lines[-1]
                    assert "later" not in str(lines)
                    while "later" not in await anext(his):
                        pass
                again = await fleet.add_user("ada", role="read")
                assert await gets_in(http, again)
                assert "revoked" in await refusal(http, ada)
                assert (await http.get(DATA, params={"token": bob})).status_code == 401
            assert process.terminate() == 0
        await fleet.backup(tmp_path / "backup")
    assert "Traceback" not in process.output()
    written = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert b"user_removed" in written
    assert not [token for token in (ada, bob, again) if token[-32:].encode() in written]


async def test_a_stream_tells_nothing_after_a_removal_that_it_reads_first(tmp_path, monkeypatch):
    monkeypatch.setattr("reconvene.api.http.gate._REST_SECONDS", 3600)
    async with (
        served(tmp_path / "home") as (_, url, tokens),
        reconvene.connect(url, tokens["read"]) as remote,
    ):
        with pytest.raises(reconvene.AccessError, match="revoked"):
            async for event in remote.events(follow=True):
                assert event.kind not in ("user_removed", "node_added")
                if event.position == 1:
                    async with reconvene.open(tmp_path / "home") as other:
                        await other.remove_user("read")
                        await other.add_node("later")


async def test_a_quiet_stream_ends_when_its_token_expires(tmp_path):
    home, late = tmp_path / "home", tmp_path / "late"
    clock = (
        f"import os, time; now = time.time; time.time = lambda: now() + 7200 * os.path.exists({str(late)!r})"
    )
    async with reconvene.open(home, create=True) as fleet:
        token = await fleet.add_user("ada", role="read", expires=3600)
    with server(home, prelude=clock) as process:
        async with client(process.url) as http:
            async with stream(http, token) as lines:
                while "user_added" not in await anext(lines):
                    pass
                late.touch()
                assert "user ada expired at" in (await rest(lines))[-1]
            assert "expired" in await refusal(http, token)


async def test_a_running_server_follows_a_restore(tmp_path, store):
    home = tmp_path / "home"
    async with reconvene.open(home, create=True, store=store) as fleet:
        kept, removed = [await fleet.add_user(name, role="read") for name in ("kept", "removed")]
        await fleet.backup(tmp_path / "backup")
        await fleet.remove_user("removed")
        added = await fleet.add_user("added", role="read")
    with server(home, store=store) as process:
        async with client(process.url) as http:
            async with stream(http, added) as lines:
                await reconvene.restore(tmp_path / "backup", home, store=store)
                assert "error" in (await rest(lines))[-1]
            assert "not known" in await refusal(http, added)
            assert "revoked" in await refusal(http, removed)
            assert await gets_in(http, kept)
            async with reconvene.open(home, store=store) as fleet:
                await fleet.remove_user("kept")
            assert "revoked" in await refusal(http, kept)


async def test_nobody_gets_in_while_the_log_is_away(tmp_path, postgres, postgres_url):
    async with served(tmp_path / "home", store=postgres_url) as (_, url, tokens), client(url) as http:
        postgres.stop()
        try:
            assert "cannot check tokens" in await refusal(http, tokens["read"], 503)
        finally:
            postgres.start()
        assert await gets_in(http, tokens["read"])


async def test_tls_and_the_limit_on_failed_logins(tmp_path, authority):
    home, pair = tmp_path / "home", authority.server()
    async with reconvene.open(home, create=True) as fleet:
        token = await fleet.add_user("ada", role="read")
    endless_minute = "from reconvene.api.http import logins; logins._MINUTE_SECONDS = 3600"
    with server(home, "--tls-cert", pair.cert, "--tls-key", pair.key, prelude=endless_minute) as process:
        async with client(process.url.replace("https:", "http:")) as plain:
            with pytest.raises(httpx.TransportError):
                await plain.get("/")
        async with client(process.url, verify=ssl.create_default_context(cafile=authority.ca)) as http:
            replies = [
                await http.get(DATA, headers={**bearer(f"wrong{n}"), "X-Forwarded-For": f"192.0.2.{n}"})
                for n in range(62)
            ]
            assert [each.status_code for each in replies] == [401] * 60 + [429] * 2
            assert int(replies[-1].headers["Retry-After"]) > 0
            assert await gets_in(http, token)
            assert process.terminate() == 0
    *_, warning = lines = process.output().splitlines()
    assert len(lines) == 3
    assert warning.endswith("more than 60 failed logins in a minute from 127.0.0.1")


def test_failed_logins_are_counted_by_address_and_minute():
    failures = FailedLogins()
    assert [failures.count("a", 10) for _ in range(61)][-2:] == [0, 60]
    assert (failures.count("b", 69), failures.count("a", 69), failures.count("a", 70)) == (0, 1, 0)
    assert [failures.count("a", 70) for _ in range(60)][-1] == 60
    for number in range(COUNTED_ADDRESSES):
        failures.count(str(number), 70)
    assert failures.count("a", 70) == 0


async def test_only_the_pages_files_need_no_token(tmp_path):
    async with served(tmp_path / "home") as (_, url, tokens), client(url) as http:
        page = await http.get("/")
        assert (page.status_code, page.headers["X-Content-Type-Options"]) == (200, "nosniff")
        for path in (DATA, "/api/board", "/v1/openapi.json", "/v1/me", "/missing", "/%0A/api/pulse"):
            for header in (b"", b"Bearer", b"Bearer \xff", b"Basic " + tokens["apply"].encode()):
                reply = await http.get(path, headers={"Authorization": header})
                assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


@asynccontextmanager
async def connection(url, sent=""):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
    writer.write(sent.encode())
    try:
        with anyio.fail_after(60):
            yield reader
    finally:
        writer.close()


@pytest.mark.parametrize("sent", ["", "GET / HTTP/1.1\r\nHo", "GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /"])
async def test_a_connection_that_asks_nothing_is_closed(tmp_path, monkeypatch, sent):
    monkeypatch.setattr("reconvene.adapters.web.connections.REQUEST_HEAD_SECONDS", 0.1)
    async with served(tmp_path / "home") as (_, url, _), connection(url, sent) as reader:
        await reader.read()
        assert reader.at_eof()


async def test_idle_connections_make_way_but_a_stream_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr("reconvene.adapters.web.connections.REQUEST_HEAD_SECONDS", 3600)
    monkeypatch.setattr("reconvene.adapters.web.connections.WAITING_CONNECTIONS", 1)
    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        client(url) as http,
        stream(http, tokens["read"]) as lines,
        connection(url) as oldest,
        connection(url),
    ):
        assert await oldest.read() == b""
        await fleet.add_node("later")
        while "later" not in await anext(lines):
            pass


async def test_a_body_that_stops_coming_ends_its_request(tmp_path, monkeypatch):
    monkeypatch.setattr("reconvene.api.http.gate.STALL_SECONDS", 0.1)
    async with served(tmp_path / "home") as (_, url, tokens):
        head = f"Host: a\r\nAuthorization: Bearer {tokens['steer']}\r\nContent-Length: 9"
        async with connection(url, f"POST /v1/stacks/s/cancel HTTP/1.1\r\n{head}\r\n\r\n{{") as reader:
            assert b" 408 " in await reader.readline()
