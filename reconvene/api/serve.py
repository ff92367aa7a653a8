"""The server for a team: the HTTP API and the dashboard, behind tokens."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Match, Router
from starlette.types import Receive, Scope, Send

from reconvene.adapters.listener import is_loopback
from reconvene.adapters.listener import listen as listen_on
from reconvene.adapters.web.app import page_routes, secured
from reconvene.adapters.web.connections import limited, tls_context
from reconvene.adapters.web.server import serving
from reconvene.api.addresses import host_and_port, url_of
from reconvene.api.fleet import Fleet
from reconvene.api.http.gate import Gate
from reconvene.api.http.routes import routes
from reconvene.domain.errors import InputError


@asynccontextmanager
async def serve(
    fleet: Fleet,
    *,
    listen: str,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    behind_proxy: bool = False,
) -> AsyncIterator[str]:
    """Serve the HTTP API and the dashboard to the fleet's users while the block runs, and yield the URL.

    Port 0 picks a free one. Off loopback it needs a certificate and its key, unless a proxy does the TLS.
    It runs no controller.
    """
    host, port = host_and_port(listen)
    if (tls_cert is None) != (tls_key is None):
        raise InputError("give both --tls-cert and --tls-key, or neither")
    tls = None if tls_cert is None or tls_key is None else tls_context(tls_cert, tls_key)
    if not (tls or behind_proxy or is_loopback(host)):
        raise InputError(
            f"{host} is not loopback, and plain HTTP would show tokens to the network; give --tls-cert and "
            "--tls-key, or --behind-proxy if a proxy does the TLS"
        )
    fleet._key()  # writes need it, so its absence is told now
    await fleet._ledger.refresh()

    pages = page_routes(fleet._store, fleet._ledger)
    files = [each for each in pages if not each.path.startswith("/api/")]
    page = GZipMiddleware(Router(pages, redirect_slashes=False), compresslevel=1)
    api = Router(routes(fleet), redirect_slashes=False)

    async def for_users(scope: Scope, receive: Receive, send: Send) -> None:
        await (page if scope["path"].startswith("/api/") else api)(scope, receive, send)

    async def for_anyone(scope: Scope, receive: Receive, send: Send) -> None:
        is_file = any(each.matches(scope)[0] is Match.FULL for each in files)
        await (page if is_file else gate)(scope, receive, send)

    async def watch() -> None:
        with watching:
            await gate.watch()

    gate, watching = Gate(for_users, fleet._store, fleet._ledger), anyio.CancelScope()
    with listen_on("the server", host, port) as listener:
        url = url_of("https" if tls else "http", host, listener.getsockname()[1])
        async with serving(secured(for_anyone), listener, limited(listener), tls):
            # A task group around the `yield` would wrap the caller's own errors in an `ExceptionGroup`.
            task = asyncio.create_task(watch())
            try:
                yield url
            finally:
                watching.cancel()
                with anyio.CancelScope(shield=True):
                    await task
