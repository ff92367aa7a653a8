"""What `connect` adds to `Fleet`: a server that comes and goes, and a network that cannot be trusted."""

import asyncio
from contextlib import aclosing, asynccontextmanager

import httpx
import pytest

import reconvene
from reconvene.api.http import client, connection
from tests.support.serving import bearer, served, server
from tests.support.soak import SOAK
from tests.support.tabletop import read
from tests.support.waiting import until_async

IDLE = "{stack: s, nodes: {a: {}}, steps: {one: {group: all, run: 'true'}}}"
TWICE = "echo before; gate restarted; echo after"


@asynccontextmanager
async def answering(answer):
    """A server on loopback. `answer` is given the head of each request, and the two ends of its connection."""

    async def attend(reader, writer):
        try:
            await answer(await reader.readuntil(b"\r\n\r\n"), reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(attend, "127.0.0.1", 0) as listening:
        yield f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}"


def relay(url, alter):
    """A proxy for requests with no body, whose replies pass through `alter(head, reply)`."""

    async def answer(head, rest, writer):
        reader, onward = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        onward.write(head.replace(b"keep-alive", b"close") + await rest.readexactly(length(head)))
        writer.write(alter(head, await reader.read()))
        onward.close()

    def length(head):
        return int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0)

    return answering(answer)


@pytest.mark.parametrize("end", ["terminate", "kill"] if SOAK else ["terminate"])
def test_every_stream_goes_on_after_a_restart_with_nothing_lost_or_repeated(fleet, end):
    service = f"{{name: app, command: '{TWICE}; gate never'}}"
    steps = f"app: {{group: all, service: {service}}}, one: {{group: all, after: app, run: '{TWICE}'}}"
    fleet.apply(f"{{stack: s, nodes: {{a: {{}}}}, steps: {{{steps}}}}}")
    token = fleet.api.add_user("ada", role="apply")
    fleet.start()
    fleet.wait_for_task("s", "app")
    got = {name: [] for name in ("events", "subscribe", "logs", "service", "watch", "exec", "answers")}

    async def gather(name, stream):
        async with aclosing(stream):
            async for item in stream:
                got[name].append(item)

    def printed(text):
        return all(text in "".join(got[name]) for name in ("logs", "service", "exec"))

    async def follow(process):
        async with reconvene.connect(process.url, token) as remote, asyncio.TaskGroup() as tasks:
            endless = [
                tasks.create_task(gather("events", remote.events(follow=True, since="1h"))),
                tasks.create_task(gather("subscribe", remote.subscribe())),
                tasks.create_task(gather("service", remote.logs("s", "app", "a", follow=True, service=True))),
            ]
            tasks.create_task(gather("logs", remote.logs("s", "one", "a", follow=True)))
            tasks.create_task(gather("watch", remote.watch("s")))
            waited = tasks.create_task(remote.wait("s"))
            told = {
                "on_output": lambda node, text: got["exec"].append(text),
                "on_result": lambda node, result: got["answers"].append(result.state),
            }
            ran = tasks.create_task(remote.exec("a", ["sh", "-c", TWICE], **told))
            await until_async(lambda: printed("before"))
            await asyncio.to_thread(getattr(process, end))
            await asyncio.to_thread(fleet.api.add_node, "meanwhile", locked=True)
            await asyncio.to_thread(process.start)
            fleet.open_gate("restarted")
            assert (await waited).state == "converged" and (await ran).ok
            last = (await remote.status()).position
            await until_async(
                lambda: printed("after") and min(map(len, (got["events"], got["subscribe"]))) >= last
            )
            for task in endless:
                task.cancel()

    with server(fleet.home) as process:
        asyncio.run(follow(process))
    assert ["".join(got[name]) for name in ("logs", "service", "exec")] == ["before\nafter\n"] * 3
    assert got["answers"] == ["done"] and got["watch"][-1].state == "converged"
    assert fleet.marks("restarted") == ["a"] * 3
    for events in (got["events"], [event for event, _ in got["subscribe"]]):
        assert events == fleet.events()[: len(events)]


async def test_a_write_whose_answer_is_lost_is_done_once_and_a_cut_stream_is_not_an_end(tmp_path):
    cuts = {b"POST /v1/nodes ": lambda reply: b"", b"GET /v1/events": lambda reply: reply[: len(reply) // 2]}

    def alter(head, reply):
        return cuts.pop(head[:15].partition(b"?")[0], bytes)(reply)

    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        relay(url, alter) as proxy,
        reconvene.connect(proxy, tokens["apply"]) as remote,
    ):
        await remote.add_node("a", actor="somebody else")
        events = [event async for event in remote.events()]
        assert not cuts and events == [event async for event in fleet.events()]
        assert [event.actor for event in events if event.kind == "node_added"] == ["apply"]


async def test_resuming_on_another_history_is_refused(tmp_path):
    async with served(tmp_path / "home") as (_, url, tokens), httpx.AsyncClient(trust_env=False) as http:
        reply = await http.get(f"{url}/v1/events?resume=2@1.5", headers=bearer(tokens["read"]))
    assert (reply.status_code, reply.json()["error"]["type"]) == (409, "HistoryChangedError")


async def test_without_a_server_a_wait_keeps_its_timeout_and_a_call_gives_up(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(client, "LATE_ANSWER_SECONDS", 0.1)
    gateway = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    async with (
        served(tmp_path / "home") as (_, url, tokens),
        relay(url, lambda head, reply: reply if b"/v1/me" in head else gateway) as proxy,
        reconvene.connect(proxy, tokens["read"]) as remote,
    ):
        with pytest.raises(reconvene.WaitTimeoutError, match=r"after 0\.3s"):
            await remote.wait("s", timeout=0.3)
        with pytest.raises(reconvene.StoreError, match=r"cannot reach .*502"):
            await remote.status()


async def test_closing_ends_what_follows_and_what_comes_later(tmp_path):
    async with served(tmp_path / "home") as (fleet, url, tokens):
        async with reconvene.connect(url, tokens["read"]) as remote:
            following = remote.events(after=(await fleet.status()).position - 1, follow=True)
            await anext(following)
            waiting = asyncio.ensure_future(anext(following))
            await remote.status()
        for call in (waiting, remote.status()):
            with pytest.raises(reconvene.ClosedError):
                await call


async def test_the_token_follows_no_redirect_and_crosses_no_network_in_the_clear(tmp_path, monkeypatch):
    heads = []

    async def redirect(head, _, writer):
        heads.append(head)
        writer.write(b"HTTP/1.1 307 Elsewhere\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n")

    async with answering(redirect) as url, served(tmp_path / "home") as team:
        for given, cause in ((url, "redirect"), (url.replace("127.0.0.1", "0.0.0.0"), "plain HTTP")):
            with pytest.raises(reconvene.InputError, match=cause):
                async with reconvene.connect(given, "a-token"):
                    pass
        monkeypatch.setenv("http_proxy", url)
        monkeypatch.setenv("no_proxy", "")
        async with reconvene.connect(team.url, team.tokens["read"]) as remote:
            assert (remote.user.name, remote.user.role) == ("read", "read")
    assert len(heads) == 1


@pytest.mark.parametrize("name", ["a/b", "..", ".", "", "a%2Fb", "x?y#z", " é[0] +", "a\nb"])
async def test_an_odd_name_arrives_as_it_was_given(tmp_path, name):
    async with (
        served(tmp_path / "home") as (fleet, url, tokens),
        reconvene.connect(url, tokens["apply"]) as remote,
    ):
        await fleet.apply(read(IDLE))
        for call in (
            lambda on: on.approve("s", name),
            lambda on: on.history(name),
            lambda on: on.why("s", name),
        ):
            with pytest.raises(reconvene.InputError) as here:
                await call(fleet)
            with pytest.raises(reconvene.InputError) as there:
                await call(remote)
            assert str(there.value) == str(here.value)
        await remote.pause("s", request_id=(id := repr(name)))
        assert [event.request_id async for event in fleet.events(kind="request_answered")] == [id]
