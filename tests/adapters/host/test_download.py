import os
import random
import ssl
import threading
from contextlib import ExitStack
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from reconvene.domain.errors import ActionError
from reconvene.domain.spec import File, Ready, Service
from reconvene.reconciler.ports import Context
from tests.support.certificates import Authority
from tests.support.waiting import until_async

BODY = random.Random(1).randbytes(800_000)
DIGEST = sha256(BODY).hexdigest()
LOGIN = "Basic bWU6aHVudGVyMg=="
NOON, LATER = "Mon, 01 Jan 2001 12:00:00 GMT", "Mon, 01 Jan 2001 12:00:09 GMT"


class Artifacts(BaseHTTPRequestHandler):
    """Serves `BODY` and its ranges. Each request takes its quirks from `script`, and then from `usual`."""

    def do_GET(self):
        self.server.requests.append({"path": self.path, **self.headers})
        self.answer(**self.server.usual | (self.server.script.pop(0) if self.server.script else {}))

    def answer(
        self,
        status=None,
        headers=(),
        body=BODY,
        cut=None,
        ranges=True,
        shift=0,
        lie=0,
        part=None,
        framing="length",
        stall=False,
        interim=(),
    ):
        for code in interim:
            self.send_response_only(code)
            self.end_headers()
        headers = {"Date": LATER, **dict(headers)}
        current = self.headers["If-Range"] in (None, headers.get("ETag"), headers.get("Last-Modified"))
        if status:
            body = b""
        elif ranges and current and self.headers["Range"]:
            size, start = len(body), int(self.headers["Range"][6:-1]) + shift
            body = body[start - lie :][: size - start][:part]
            status = 206 if body else 416
            headers.setdefault("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        if framing == "length":
            headers["Content-Length"] = len(body)
        elif framing == "chunks":
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
        self.send_response_only(status or 200)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[:cut])
        if stall:
            self.server.over.wait()


@pytest.fixture
def serve(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def start(scheme="http", trusted=True):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Artifacts))
        server.requests, server.script, server.usual, server.over = [], [], {}, threading.Event()
        server.handle_error = lambda *_: None
        server.url = f"{scheme}://127.0.0.1:{server.server_port}/big"
        if scheme == "https":
            authority, context = Authority(tmp_path / "tls"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*authority.server())
            server.socket = context.wrap_socket(server.socket, server_side=True)
            if trusted:
                monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        stack.callback(server.over.set)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between tries, which are noted and not taken."""
    taken = []

    class Hasty:
        to_thread = anyio.to_thread

        async def sleep(seconds):
            taken.append(seconds)

    monkeypatch.setattr("reconvene.adapters.host.download.anyio", Hasty)
    return taken


@pytest.fixture
def fetch(host, work):
    async def fetch(url):
        assert await host.files.write(
            File("big", url=url, sha256=DIGEST), None, True
        ) == await host.files.stamp("big")
        assert (work / "big").read_bytes() == BODY

    return fetch


def asked(server, header):
    return [request.get(header) for request in server.requests]


def with_login(url):
    return url.replace("//", "//me:hunter2@")


async def test_a_download_is_retried_until_it_verifies_and_then_never_repeated(host, work, server, fetch):
    server.script = [{"status": 503}, {"body": BODY[::-1]}]
    await fetch(server.url)
    await host.files.write(File("big", url=server.url, sha256=DIGEST.upper(), mode=0o755), None, True)
    assert (len(server.requests), (work / "big").stat().st_mode & 0o777) == (3, 0o755)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
async def test_a_link_that_keeps_dropping_only_delays_it(serve, fetch, scheme, framing):
    server = serve(scheme)
    server.usual = {"cut": 90_000, "framing": framing}
    await fetch(server.url)
    assert len(server.requests) == 9


@pytest.mark.parametrize(
    ("headers", "validator"),
    [
        ({"ETag": '"1"', "Last-Modified": NOON}, '"1"'),
        ({"ETag": 'W/"1"', "Last-Modified": NOON}, None),
        ({"Last-Modified": NOON}, NOON),
        ({"Last-Modified": LATER}, None),
    ],
)
async def test_only_a_strong_validator_guards_the_range(server, fetch, headers, validator):
    server.usual = {"cut": 500_000, "headers": headers}
    await fetch(server.url)
    assert (asked(server, "Range"), asked(server, "If-Range")) == ([None, "bytes=500000-"], [None, validator])


@pytest.mark.parametrize(
    ("quirk", "requests"),
    [
        ({"ranges": False}, 2),
        ({"shift": -1000}, 2),
        ({"part": 1000}, 3),
        ({"shift": 1000}, 3),
        ({"lie": 1000}, 3),
        ({"headers": {"Content-Range": "nonsense"}}, 3),
        ({"status": 416}, 3),
        ({"status": 400}, 3),
    ],
    ids=str,
)
async def test_a_range_that_is_ignored_or_botched_does_no_harm(server, fetch, quirk, requests):
    server.script = [{"cut": 500_000}, quirk]
    await fetch(server.url)
    assert len(server.requests) == requests


@pytest.mark.parametrize("tags", [({"ETag": '"1"'}, {"ETag": '"2"'}), ({}, {})])
async def test_content_that_changes_is_fetched_anew_over_the_same_bad_link(server, fetch, tags):
    server.script = [{"body": BODY[::-1], "headers": tags[0]}] * 2
    server.usual = {"cut": 90_000, "headers": tags[1]}
    await fetch(server.url)


@pytest.mark.parametrize(
    ("usual", "words", "requests"),
    [
        ({"status": 404}, "HTTP 404", 1),
        ({"status": 503}, "HTTP 503", 5),
        ({"status": 429, "headers": {"Retry-After": "86400"}}, "a wait of 86400s", 1),
        ({"body": BODY[::-1]}, f"not {DIGEST}", 5),
        ({"body": BODY[::-1], "cut": 500_000}, f"not {DIGEST}", 10),
        ({"ranges": False, "cut": 500_000}, "closed before the end", 6),
        ({"status": 302, "headers": {"Location": "?key=hunter2"}}, "redirects more than 20 times", 21),
        ({"status": 302, "headers": {"Location": "file:///nowhere?hunter2"}}, "redirects to a file: URL", 1),
    ],
    ids=["404", "503", "patience", "wrong", "wrong in parts", "no ranges", "loop", "local"],
)
async def test_a_failed_download_leaves_the_old_file_and_hides_the_password(
    work, server, fetch, caplog, usual, words, requests
):
    (work / "big").write_text("old")
    server.usual = usual
    with pytest.raises(ActionError, match=words) as raised:
        await fetch(with_login(server.url) + "/é b?key=hunter2#hunter2")
    assert "hunter2" not in str(raised.value) + caplog.text
    assert server.requests[0]["path"] == "/big/%C3%A9%20b?key=hunter2"
    assert asked(server, "Authorization") == [LOGIN] * requests
    assert {path.name: path.read_text() for path in work.iterdir()} == {"big": "old"}


async def test_a_malformed_url_is_not_printed(server, fetch):
    with pytest.raises(ActionError, match="its url is not valid") as raised:
        await fetch(server.url.replace("//", "//127.0.0.1:hunter2/x@"))
    assert "hunter2" not in str(raised.value)


async def test_a_login_without_a_password_still_has_its_colon(server, fetch):
    await fetch(server.url.replace("//", "//token@"))
    assert asked(server, "Authorization") == ["Basic dG9rZW46"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_carries_the_range_anywhere_and_the_login_only_home(serve, fetch, status):
    home, mirror = serve("https"), serve()
    home.script = [{"status": status, "headers": {"Location": to}} for to in ("moved here", mirror.url)] * 2
    mirror.usual = {"cut": 500_000}
    await fetch(with_login(home.url))
    assert (asked(home, "path"), asked(home, "Authorization")) == (["/big", "/moved%20here"] * 2, [LOGIN] * 4)
    assert (asked(mirror, "Range"), asked(mirror, "Authorization")) == ([None, "bytes=500000-"], [None] * 2)


@pytest.mark.parametrize(("after", "pause"), [("7", 7), (LATER, 9), ("0", 0.5), ("soon", 0.5), ("-3", 0.5)])
async def test_retry_after_is_heeded(server, fetch, pauses, after, pause):
    server.script = [{"status": 429, "headers": {"Retry-After": after, "Date": NOON}}]
    await fetch(server.url)
    assert pauses == [pause]


async def test_each_new_cause_is_logged_once(server, fetch, caplog):
    server.script = [{"status": 503}, {"status": 503}, {"cut": 10}, {"cut": 20}, {"status": 503}]
    await fetch(server.url)
    causes = ["HTTP 503 Service Unavailable", "the connection closed before the end"]
    assert caplog.messages == [
        f"cannot download {server.url}: {why}; trying again" for why in [*causes, causes[0]]
    ]


async def test_a_certificate_that_is_not_trusted_is_named(serve, fetch, pauses):
    server = serve("https", trusted=False)
    with pytest.raises(ActionError, match="its certificate is not trusted"):
        await fetch(with_login(server.url))
    assert (server.requests, pauses) == ([], [])


async def test_a_stalled_download_can_be_cancelled(work, server, fetch):
    server.usual = {"cut": 1000, "stall": True}
    async with anyio.create_task_group() as group:
        group.start_soon(fetch, server.url)
        await until_async(lambda: server.requests)
        group.cancel_scope.cancel()
    assert os.listdir(work) == []


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_interim_answers_are_passed_over_by_downloads_and_probes(host, serve, fetch, scheme):
    server = serve(scheme)
    server.usual = {"interim": (102, 100, 103, 103)}
    await fetch(server.url)
    server.usual["status"] = 403
    problem = await host.services.probe(Service("web", "true", ready=Ready(http=server.url)), Context({}))
    assert "HTTP 403" in problem.words
