"""The metrics endpoint as an HTTP server, inside a user's own program."""

import asyncio
import logging
import signal
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import anyio
import pytest

from reconvene.adapters import metrics
from tests.support import programs

STANDBY = SimpleNamespace(leading=False, trouble="")


@asynccontextmanager
async def endpoint(read=lambda *_: anyio.sleep(0.01)):
    port = programs.free_port()
    async with metrics.serve_metrics(STANDBY, SimpleNamespace(read=read), "127.0.0.1", port):
        yield port


async def ask(port, request, *, half_close=False):
    """All that the server sends before it hangs up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer), anyio.fail_after(60):
        writer.write(request)
        if half_close:
            writer.write_eof()
        return await reader.read()


@pytest.mark.parametrize("half_close", [False, True])
@pytest.mark.parametrize(
    ("line", "status", "kind", "ending"),
    [
        (b"GET /metrics?x=1", 200, b"text/plain; version=0.0.4; charset=utf-8", b"store_failing 0.0\n"),
        (b"GET /health", 200, b"application/json", b'"role": "standby", "problem": null}\n'),
        (b"HEAD /healthz", 200, b"application/json", b"\r\n\r\n"),
        (b"GET /metrics/", 404, b"text/plain", b"there are /metrics and /health\n"),
        (b"POST /metrics", 501, b"text/plain", b"only GET and HEAD are served\n"),
    ],
)
async def test_each_connection_gets_one_answer(line, status, kind, ending, half_close):
    async with endpoint() as port:
        answer = await ask(port, line + b" HTTP/1.1\r\nHost: x\r\n\r\n", half_close=half_close)
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert b"content-type: %s\r\n" % kind in answer.lower()
    assert b"connection: close\r\n" in answer.lower()
    assert answer.endswith(ending)


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\n"])
async def test_a_client_that_never_finishes_is_hung_up_on(monkeypatch, sent):
    monkeypatch.setattr(metrics, "REQUEST_SECONDS", 0.2)
    async with endpoint() as port:
        assert await ask(port, sent) == b""


async def test_it_logs_nothing_and_leaves_signals_alone(caplog):
    caplog.set_level(logging.INFO)
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    async with endpoint() as port:
        await ask(port, b"GET /health HTTP/1.0\r\n\r\n")
        await ask(port, b"\xff\x00\r\n\r\n")
        assert [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)] == handlers
    assert not caplog.records


async def test_leaving_ends_a_request_that_waits_and_closes_the_port(monkeypatch, caplog):
    monkeypatch.setattr(metrics, "STORE_PROBE_SECONDS", 3600)
    asked = anyio.Event()

    async def never(*_):
        asked.set()
        await anyio.sleep_forever()

    async with endpoint(never) as port:
        asking = asyncio.create_task(ask(port, b"GET /health HTTP/1.0\r\n\r\n"))
        await asked.wait()
    assert await asking == b""
    with pytest.raises(ConnectionRefusedError):
        await ask(port, b"")
    assert not caplog.records
