"""The dashboard's web server. Until its first visitor it is one listening socket, with nothing imported."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from reconvene.adapters.listener import listen
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.ports import Store


@asynccontextmanager
async def serve(store: Store, ledger: Ledger, host: str, port: int) -> AsyncIterator[str]:
    with listen("the dashboard", host, port) as listener:
        address, port = listener.getsockname()[:2]
        private = ipaddress.ip_address(address).is_loopback

        async def on_first_visit() -> None:
            with scope:
                await anyio.wait_readable(listener)
                from reconvene.adapters.web.app import application
                from reconvene.adapters.web.server import serving

                async with serving(application(store, ledger, host if private else None), listener):
                    await anyio.sleep_forever()

        # A task group around the `yield` would wrap the caller's own errors in an `ExceptionGroup`.
        scope = anyio.CancelScope()
        task = asyncio.create_task(on_first_visit())
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        finally:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await task
