"""The dashboard's routes, and the rules that every request and response passes."""

import ipaddress
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reconvene.adapters.web.viewer import Viewer
from reconvene.domain.errors import Error, HistoryChangedError, InputError
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.ports import Store

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def application(store: Store, ledger: Ledger, private_host: str | None) -> ASGIApp:
    """With `private_host`, it answers only to that name and to loopback's own."""
    pages = GZipMiddleware(Starlette(routes=page_routes(store, ledger)), compresslevel=1)
    return secured(_guarded(pages, private_host))


def page_routes(store: Store, ledger: Ledger) -> list[Route]:
    """The fleet's data is under /api/. The rest are static files, which `serve` gives to anyone."""
    viewer = Viewer(store, ledger)
    questions: dict[str, Callable[[Request], Awaitable[object]]] = {
        "pulse": lambda request: viewer.pulse(_position(request, "after")),
        "board": lambda request: viewer.board(request.query_params.get("stack"), _position(request, "at")),
        "timeline": lambda request: viewer.timeline(
            _name(request, "stack"), _position(request, "since") or 0
        ),
        "position": lambda request: viewer.position(_number(request, "before", "a Unix time") or 0),
        "steering": lambda request: viewer.steering(_name(request, "stack")),
        "fleet": lambda request: viewer.fleet(_position(request, "at")),
        "search": lambda request: viewer.search(
            request.query_params.get("q", ""),
            request.query_params.get("state"),
            _number(request, "skip") or 0,
            _position(request, "at"),
        ),
        "node": lambda request: viewer.node(_name(request, "node"), _position(request, "at")),
        "absences": lambda request: viewer.absences(_name(request, "node"), _position(request, "at")),
        "revisions": lambda request: viewer.revisions(
            _name(request, "stack"), _number(request, "revision"), _number(request, "skip") or 0
        ),
        "changes": lambda request: viewer.changes(_name(request, "stack"), _number(request, "revision") or 0),
        "rollout": lambda request: viewer.rollout(_name(request, "stack"), _number(request, "revision") or 0),
        "task": lambda request: viewer.task(
            _name(request, "stack"),
            _name(request, "step"),
            request.query_params.get("node") or None,
            _position(request, "at"),
        ),
    }
    routes = [_question(f"/api/{name}", ask, viewer) for name, ask in questions.items()]
    routes += [
        _file(path) for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _MEDIA_TYPES
    ]
    return routes


def _question(path: str, ask: Callable[[Request], Awaitable[object]], viewer: Viewer) -> Route:
    async def answer(request: Request) -> Response:
        try:
            status, body = 200, await ask(request)
        except Error as error:
            if isinstance(error, HistoryChangedError):  # the archive may have read further than the ledger
                viewer.forget()
            status, body = 400 if isinstance(error, InputError) else 503, {"error": str(error)}
        return Response(msgspec.json.encode(body), status, media_type="application/json")

    return Route(path, answer)


def _file(path: Path) -> Route:
    content = path.read_bytes()

    async def answer(_: Request) -> Response:
        return Response(content, media_type=_MEDIA_TYPES[path.suffix])

    return Route("/" + path.name.removesuffix("index.html"), answer)


def _name(request: Request, key: str) -> str:
    if not (name := request.query_params.get(key)):
        raise InputError(f"`{key}` is missing")
    return name


def _position(request: Request, key: str) -> int | None:
    return _number(request, key, "a log position")


def _number(request: Request, key: str, meaning: str = "a number") -> int | None:
    text = request.query_params.get(key)
    if text is not None and not re.fullmatch(r"[0-9]{1,18}", text):
        raise InputError(f"`{key}` must be {meaning}, such as 41")
    return None if text is None else int(text)


def secured(app: ASGIApp) -> ASGIApp:
    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await app(scope, receive, send_with_headers)

    return with_headers


def _guarded(app: ASGIApp, private_host: str | None) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        responder = app
        if private_host and not _is_local(Headers(scope=scope).get("host", ""), private_host):
            responder = PlainTextResponse("This dashboard answers only to localhost.\n", 421)
        elif scope["method"] not in ("GET", "HEAD"):
            responder = PlainTextResponse("This dashboard is read-only.\n", 405, {"Allow": "GET, HEAD"})
        await responder(scope, receive, send)

    return guard


def _is_local(header: str, host: str) -> bool:
    """Another site can point its own name at loopback, and so read the page. A tunnel may change the port."""
    name = re.sub(r":[0-9]*\Z", "", header).strip("[]").lower()
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", host.lower())
