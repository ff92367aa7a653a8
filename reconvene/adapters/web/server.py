"""Runs uvicorn as a guest in another program: no signal handlers, no output, no ticking, no lingering."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.lifespan.off import LifespanOff
from uvicorn.protocols.http.h11_impl import H11Protocol


@asynccontextmanager
async def serving(
    app: ASGIApp,
    listener: socket.socket,
    connection: type[H11Protocol] = H11Protocol,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    requests: set[anyio.CancelScope] = set()

    async def cancellable(scope: Scope, receive: Receive, send: Send) -> None:
        with anyio.CancelScope() as request:
            requests.add(request)
            try:
                await app(scope, receive, send)
            finally:
                requests.remove(request)

    config = uvicorn.Config(
        cancellable, http=connection, ws="none", lifespan="off", log_config=None, proxy_headers=False
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    server.lifespan = LifespanOff(config)
    with anyio.CancelScope(shield=True):
        await server.startup([listener])
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            for each in server.servers:
                each.close()
            await _hang_up(server, requests)


async def _hang_up(server: uvicorn.Server, requests: set[anyio.CancelScope]) -> None:
    state = server.server_state
    while True:
        for connection in list(state.connections):
            connection.transport.abort()
        # uvicorn logs an error for a request that ends unanswered, unless it has seen its connection go.
        await asyncio.sleep(0.001)
        if not state.connections:
            if not state.tasks:
                return
            for request in requests:
                request.cancel()
