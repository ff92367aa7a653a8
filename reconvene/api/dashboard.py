"""The dashboard. Until its first visitor it is one listening socket, with nothing imported."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from reconvene.adapters.listener import listen as listen_on
from reconvene.api.addresses import host_and_port, url_of
from reconvene.api.fleet import Fleet


@asynccontextmanager
async def dashboard(fleet: Fleet, *, listen: str = "127.0.0.1:8480") -> AsyncIterator[str]:
    """Serve a read-only page about `fleet` while the block runs, and yield its URL.

    Port 0 picks a free one. Raises `InputError` if the address cannot be listened on.
    """
    host, port = host_and_port(listen)
    with listen_on("the dashboard", host, port) as listener:
        address, port = listener.getsockname()[:2]
        private = ipaddress.ip_address(address).is_loopback

        async def on_first_visit() -> None:
            with scope:
                await anyio.wait_readable(listener)
                from reconvene.adapters.web.app import application
                from reconvene.adapters.web.server import serving

                app = application(fleet._store, fleet._ledger, host if private else None)
                async with serving(app, listener):
                    await anyio.sleep_forever()

        # A task group around the `yield` would wrap the caller's own errors in an `ExceptionGroup`.
        scope = anyio.CancelScope()
        task = asyncio.create_task(on_first_visit())
        try:
            yield url_of("http", host, port) + "/"
        finally:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await task
