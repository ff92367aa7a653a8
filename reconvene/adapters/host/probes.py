"""Asking a service, once, whether it is ready."""

import os
import socket
from contextlib import closing, suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import anyio
from anyio.abc import SocketAttribute
from msgspec.structs import replace

from reconvene.adapters.host.processes import exit_in_words
from reconvene.adapters.host.runs import Runs
from reconvene.adapters.host.sockets import Address, plain_address
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import LAST_OUTPUT_BYTES
from reconvene.domain.spec import Ready
from reconvene.reconciler.ports import Context, NotReady

NETWORK_SECONDS = 5.0
SCRIPT_SECONDS = 30.0


class Probed(NamedTuple):
    problem: NotReady | None = None
    local: Address | None = None
    """The address that answered, if it is this machine's."""


async def probe(ready: Ready, context: Context, runs: Runs) -> Probed:
    if ready.run is not None:
        return Probed(await _run(ready.run, replace(context, sync=False), runs))
    if (target := target_of(ready)) is None:
        return Probed()
    where = f"{target[0]} port {target[1]}"
    with anyio.move_on_after(NETWORK_SECONDS):
        try:
            if ready.http is not None:
                return await anyio.to_thread.run_sync(_get, ready.http, *target, abandon_on_cancel=True)
            async with await anyio.connect_tcp(*target) as stream:
                return Probed(None, _local(stream.extra(SocketAttribute.raw_socket)))
        except TimeoutError:
            pass
        except OSError as error:
            return Probed(NotReady(f"could not reach {where}: {_in_words(error)}"))
        except ValueError as error:
            raise _no_address(ready) from error
    return Probed(NotReady(f"got no answer from {where} within {NETWORK_SECONDS:g}s"))


def _in_words(error: BaseException) -> str:
    """What the system said. A failed connection comes wrapped, with one error for each address tried."""
    if isinstance(error, BaseExceptionGroup):
        return _in_words(error.exceptions[0])
    if error.__cause__:
        return _in_words(error.__cause__)
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return getattr(error, "strerror", None) or str(error)


def _no_address(ready: Ready) -> ActionError:
    return ActionError(f"cannot probe {ready.tcp or ready.http!r}: it is not an address")


def _whole(url: str) -> str:
    return url if "://" in url else f"http://{url}"


def target_of(ready: Ready) -> tuple[str, int] | None:
    """The host and port that the probe connects to. A `tcp` without a host means this machine."""
    with suppress(ValueError):
        if ready.tcp is not None:
            host, _, port = ready.tcp.rpartition(":")
            if 0 < int(port) < 2**16:
                return host.strip("[]") or "localhost", int(port)
        elif ready.http is not None:
            parts = urlsplit(_whole(ready.http))
            if parts.hostname and parts.scheme in ("http", "https"):
                return parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        else:
            return None
    raise _no_address(ready)


def _local(connected: socket.socket) -> Address | None:
    peer, own = plain_address(connected.getpeername()[0]), plain_address(connected.getsockname()[0])
    return peer if peer.is_loopback or peer == own else None


def _get(url: str, host: str, port: int) -> Probed:
    """Ready is 2xx or 3xx. The service itself is asked: no proxy, and no redirect followed."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    from reconvene.adapters.host.http import FinalResponse, request_for

    request = request_for(_whole(url))
    kind = HTTPSConnection if request.type == "https" else HTTPConnection
    try:
        with closing(kind(host, port, timeout=NETWORK_SECONDS)) as connection:
            connection.response_class = FinalResponse
            connection.connect()
            local, body = _local(connection.sock), b""
            connection.request("GET", request.selector or "/", headers=dict(request.header_items()))
            with connection.getresponse() as response:
                if 200 <= response.status < 400:
                    return Probed(None, local)
                # Only a whole body is shown, since a secret that is cut in two cannot be masked.
                with suppress(OSError, HTTPException):
                    if response.length is not None and response.length <= LAST_OUTPUT_BYTES:
                        body = response.read()
                status = f"got HTTP {response.status} {response.reason}".strip()
                return Probed(NotReady(status, len(body), body), local)
    except HTTPException as error:
        return Probed(NotReady(f"got no HTTP answer from {host} port {port} ({type(error).__name__})"))


async def _run(script: str, context: Context, runs: Runs) -> NotReady | None:
    run, what = os.urandom(8).hex(), f"did not end within {SCRIPT_SECONDS:g}s"
    await runs.start(run, script, context)
    try:
        with anyio.move_on_after(SCRIPT_SECONDS):
            ended = await runs.wait(run)
            if ended and ended.code == 0:
                return None
            what = exit_in_words(ended.code if ended else None)
        return NotReady(what, *await runs.tail(run, LAST_OUTPUT_BYTES))
    finally:
        with anyio.CancelScope(shield=True):
            await discard(run, runs)


async def discard(run: str, runs: Runs) -> None:
    """A probe is of no use to anyone but the caller that started it."""
    if runs.is_running(run):
        await runs.end(run, grace=0)
    await runs.forget(run)
