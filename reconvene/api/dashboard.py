"""The dashboard."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from reconvene.adapters.web import serve
from reconvene.api.addresses import host_and_port
from reconvene.api.fleet import Fleet


@asynccontextmanager
async def dashboard(fleet: Fleet, *, listen: str = "127.0.0.1:8480") -> AsyncIterator[str]:
    """Serve a read-only page about `fleet` while the block runs, and yield its URL.

    Port 0 picks a free one. Raises `InputError` if the address cannot be listened on.
    """
    async with serve(fleet._store, fleet._ledger, *host_and_port(listen)) as url:
        yield url
