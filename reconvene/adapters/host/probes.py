"""Asking a service, once, whether it is ready."""

import os
from contextlib import closing, suppress
from urllib.parse import urlsplit

import anyio
from msgspec.structs import replace

from reconvene.adapters.host.runs import Runs
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Ready
from reconvene.reconciler.ports import Context

NETWORK_SECONDS = 5.0
SCRIPT_SECONDS = 30.0


async def probe(ready: Ready, context: Context, runs: Runs) -> bool:
    if ready.run is not None:
        return await _exits_zero(ready.run, replace(context, sync=False), runs)
    try:
        with anyio.move_on_after(NETWORK_SECONDS), suppress(OSError):
            if ready.tcp is not None:
                await (await anyio.connect_tcp(*_address(ready.tcp))).aclose()
            elif ready.http is not None:
                return await anyio.to_thread.run_sync(_answers_well, ready.http, abandon_on_cancel=True)
            return True
    except ValueError as error:
        raise ActionError(f"cannot probe {ready.tcp or ready.http!r}: it is not an address") from error
    return False


def _address(text: str) -> tuple[str, int]:
    """`HOST:PORT`, or a port of this machine's."""
    host, _, port = text.rpartition(":")
    if not 0 < int(port) < 2**16:
        raise ValueError(text)
    return host.strip("[]") or "localhost", int(port)


def _answers_well(url: str) -> bool:
    """Whether the status is 2xx or 3xx. The service itself is asked: no proxy, and no redirect followed."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    from reconvene.adapters.host.download import request_for

    request = request_for(url if "://" in url else f"http://{url}")
    parts = urlsplit(request.full_url)
    if not parts.hostname or parts.scheme not in ("http", "https"):
        raise ValueError(url)
    kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    port = parts.port or kind.default_port
    with suppress(HTTPException), closing(kind(parts.hostname, port, timeout=NETWORK_SECONDS)) as connection:
        connection.request("GET", request.selector or "/", headers=dict(request.header_items()))
        with connection.getresponse() as response:
            return 200 <= response.status < 400
    return False


async def _exits_zero(script: str, context: Context, runs: Runs) -> bool:
    run = os.urandom(8).hex()
    await runs.start(run, script, context)
    try:
        with anyio.move_on_after(SCRIPT_SECONDS):
            ended = await runs.wait(run)
            return ended is not None and ended.code == 0
        return False
    finally:
        with anyio.CancelScope(shield=True):
            await discard(run, runs)


async def discard(run: str, runs: Runs) -> None:
    """A probe is of no use to anyone but the caller that started it."""
    if runs.is_running(run):
        await runs.end(run, kill=True)
    await runs.forget(run)
