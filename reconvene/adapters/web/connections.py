"""Connections from anyone: their TLS, and how long they may stay without asking anything."""

import asyncio
import logging
import os
import socket
import ssl

from uvicorn.protocols.http.h11_impl import H11Protocol

from reconvene.domain.errors import InputError
from reconvene.domain.limits import REQUEST_HEAD_SECONDS, STALL_SECONDS, WAITING_CONNECTIONS

_log = logging.getLogger("reconvene.http")
_log.setLevel(logging.ERROR)  # anyone can cause a warning, with a malformed request


def tls_context(cert: str | os.PathLike[str], key: str | os.PathLike[str]) -> ssl.SSLContext:
    def no_password() -> bytes:
        raise InputError("the key is encrypted; give one that needs no password", file=str(key))

    for what, file in (("certificate", cert), ("key", key)):
        try:
            open(file, "rb").close()
        except OSError as error:
            raise InputError(f"cannot read the {what}: {error.strerror}", file=str(file)) from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cert)
    except ssl.SSLError:
        raise InputError("this is not a certificate in PEM form", file=str(cert)) from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, no_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise InputError(f"this is not the key of the certificate {cert}", file=str(key)) from None
        if error.reason and "TOO_" in error.reason:
            raise InputError(f"the certificate is too weak: {error.reason}", file=str(cert)) from None
        raise InputError("this is not a private key in PEM form", file=str(key)) from None
    return context


class QuietConnection(H11Protocol):
    """uvicorn's own would log each request, and each bad one."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.logger, self.access_log = _log, False
        super().connection_made(transport)


def limited(listener: socket.socket) -> type[H11Protocol]:
    """The class of the connections to `listener`. uvicorn's own would wait for ever for a request."""
    # Connections inherit these. The kernel drops one whose peer takes nothing of what is sent.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    waiting: dict[H11Protocol, asyncio.TimerHandle] = {}

    class Connection(QuietConnection):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self._await_request()

        def handle_events(self) -> None:
            super().handle_events()
            if self.cycle and not self.cycle.response_complete:
                self._stop_waiting()

        def on_response_complete(self) -> None:
            self._await_request()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def _await_request(self) -> None:
            self._stop_waiting()
            waiting[self] = self.loop.call_later(REQUEST_HEAD_SECONDS, self._hang_up)
            if len(waiting) > WAITING_CONNECTIONS:
                Connection._hang_up(next(iter(waiting)))  # type: ignore[arg-type]

        def _stop_waiting(self) -> None:
            if timer := waiting.pop(self, None):
                timer.cancel()

        def _hang_up(self) -> None:
            self._stop_waiting()
            if not self.transport.is_closing():
                self.transport.close()

    return Connection
