"""Makes the requests of a client, and makes them again while the server is away."""

import logging
import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from math import inf
from typing import Any
from urllib.parse import quote

import anyio
import httpx
import msgspec

from reconvene.adapters.listener import is_loopback
from reconvene.adapters.tls import client_context
from reconvene.api.http.errors import Failure, Problem, TooLargeError, error_of
from reconvene.api.http.operations import JSON, LINES, PREFIX, REQUEST_ID, Operation
from reconvene.domain import events as e
from reconvene.domain.errors import ClosedError, Error, FormatError, InputError, StoreError
from reconvene.reconciler.requests import check_request_id

PATIENCE_SECONDS = 60.0
"""How long a call goes on trying a server that is away. One that follows or waits never gives up."""
CONNECT_SECONDS = 10.0
SILENT_STREAM_SECONDS = 60.0
ANSWER_SECONDS = 3600.0
"""`gc` and `verify` say nothing until they are done."""
LONGEST_PAUSE_SECONDS = 1.0

log = logging.getLogger("reconvene")

Arguments = Mapping[str, Any]
Upload = Callable[[], AsyncIterator[bytes]]


class _Line(msgspec.Struct):
    item: msgspec.Raw = msgspec.Raw()
    resume: str | None = None
    warning: str | None = None
    end: bool = False
    error: Problem | None = None


class _AwayError(Exception):
    """The server gave no whole answer, and may give one if it is asked again."""


class Connection:
    def __init__(self, url: str, token: str, ca: str | os.PathLike[str] | None) -> None:
        self._base = _checked(url)
        if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token := token.strip())):
            raise InputError("a user's token is needed, as `reconvene user add` prints it")
        secure = self._base.startswith("https:")
        try:
            trust = client_context(ca) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        except OSError as error:
            raise InputError(f"cannot read the certificates in {ca}: {error.strerror}") from None
        self._http = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {token}"},
            verify=trust,
            trust_env=secure,  # a proxy would see a token that is sent in the clear
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2.0),
        )

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._http.aclose()

    async def call(
        self, operation: Operation, arguments: Arguments, upload: Upload | None = None, patient: bool = True
    ) -> Any:
        absence = _Absence(self._base, PATIENCE_SECONDS if patient else 0)
        while True:
            try:
                async with self._response(operation, arguments, upload=upload) as response:
                    return _decoded(await response.aread(), operation.result)
            except _AwayError as error:
                await absence.wait(error)

    async def stream(
        self, operation: Operation, arguments: Callable[[], Arguments], endless: bool = False
    ) -> AsyncGenerator[Any]:
        """Each request asks for `arguments` afresh, and goes on after the last item."""
        absence, resume = _Absence(self._base, inf if endless else PATIENCE_SECONDS), None
        while True:
            try:
                async with (
                    self._response(operation, arguments(), resume) as response,
                    aclosing(_lines(response)) as lines,
                ):
                    async for line in lines:
                        absence.end()
                        if line.error:
                            raise _raised(line.error)
                        if line.end:
                            return
                        if line.warning:
                            log.warning("%s", line.warning)
                        if line.item:
                            resume = line.resume
                            yield _decoded(line.item, operation.item)
                raise _AwayError("the stream was cut")
            except _AwayError as error:
                await absence.wait(error)

    @asynccontextmanager
    async def _response(
        self,
        operation: Operation,
        arguments: Arguments,
        resume: str | None = None,
        upload: Upload | None = None,
    ) -> AsyncIterator[httpx.Response]:
        if self._http.is_closed:
            raise ClosedError("the connection to the fleet has been closed")
        request = self._request(operation, dict(arguments), resume, upload)
        try:
            async with aclosing(await self._http.send(request, stream=True)) as response:
                kind = response.headers.get("content-type", "").partition(";")[0]
                if response.status_code != 200 or kind != (LINES if operation.item else JSON):
                    await response.aread()
                    raise self._refusal(response)
                yield response
        except httpx.RequestError as error:
            raise _AwayError(str(error) or type(error).__name__) from error

    def _request(
        self, operation: Operation, given: dict[str, Any], resume: str | None, upload: Upload | None
    ) -> httpx.Request:
        headers, query, body = {}, {"resume": resume} if resume else {}, None
        if (id := given.pop("request_id", None)) is not None:
            check_request_id(id)
            headers[REQUEST_ID] = quote(id)
        try:
            path = operation.path.format_map({name: _segment(given.pop(name)) for name in operation.in_path})
            if operation.verb == "GET":
                query |= {name: value for name, value in given.items() if value is not None}
            else:
                headers["Content-Type"], body = operation.takes, msgspec.json.encode(given)
                if len(body) > operation.limit:
                    raise TooLargeError.past(operation.limit)
            return self._http.build_request(
                operation.verb,
                self._base + PREFIX + path,
                params=query,
                headers=headers,
                content=upload() if upload else body,
                timeout=httpx.Timeout(
                    SILENT_STREAM_SECONDS if operation.item else ANSWER_SECONDS, connect=CONNECT_SECONDS
                ),
            )
        except UnicodeEncodeError:
            raise InputError(f"an argument of {operation.name} is not valid UTF-8") from None
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError, httpx.InvalidURL) as error:
            raise InputError(f"an argument of {operation.name} cannot be sent: {error}") from None

    def _refusal(self, response: httpx.Response) -> Exception:
        try:
            return _raised(msgspec.json.decode(response.content, type=Failure).error)
        except msgspec.DecodeError:
            answer = f"{response.status_code} {response.reason_phrase}"
        if response.status_code in (408, 502, 503, 504):
            return _AwayError(answer)
        if response.is_redirect:
            return InputError(
                f"{self._base} answers with a redirect, which is not followed; give the final URL"
            )
        kind = StoreError if response.is_server_error else InputError
        return kind(f"{self._base} answered {answer}, which is not a reply of Reconvene's API")


class _Absence:
    def __init__(self, url: str, patience: float) -> None:
        self._url, self._patience = url, patience
        self.end()

    def end(self) -> None:
        self._since, self._pause, self._told = inf, 0.05, False

    async def wait(self, error: _AwayError) -> None:
        """Until it is time to ask again. Raises `StoreError` once patience has run out."""
        self._since = min(self._since, now := anyio.current_time())
        if now >= self._since + self._patience:
            raise StoreError(f"cannot reach {self._url}: {error}") from error.__cause__
        if self._pause == LONGEST_PAUSE_SECONDS and not self._told:
            self._told = True
            log.warning("cannot reach %s: %s; still trying", self._url, error)
        await anyio.sleep(self._pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


def _checked(url: str) -> str:
    try:
        parts = httpx.URL(url)
    except (httpx.InvalidURL, TypeError, ValueError):
        parts = httpx.URL()
    plain = not (parts.userinfo or parts.query or parts.fragment) and (parts.port or 0) < 2**16
    if not (parts.scheme in ("http", "https") and parts.host and plain):
        raise InputError("the server's URL must look like https://HOST:PORT, with no login and no query")
    if parts.scheme == "http" and not is_loopback(parts.host):
        raise InputError(
            f"plain HTTP would show the token to the network; use https://{parts.netloc.decode()}"
        )
    base = str(parts).rstrip("/")
    return base.removesuffix(PREFIX).rstrip("/") if parts.path.strip("/") else base


def _segment(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E") if name in (".", "..") else quote(name, safe="")


def _raised(problem: Problem) -> Error | _AwayError:
    """The server's own fleet closes only as the server stops."""
    error = error_of(problem)
    return _AwayError("it is stopping") if isinstance(error, ClosedError) else error


async def _lines(response: httpx.Response) -> AsyncGenerator[_Line]:
    """Only whole lines, and only a line feed ends one."""
    held = bytearray()
    async for piece in response.aiter_bytes():
        held += piece
        if b"\n" in piece:
            *whole, held = held.split(b"\n")
            for line in whole:
                yield _decoded(line, _Line)


def _decoded(json: Any, shape: Any) -> Any:
    try:
        if shape == tuple[e.Event, str]:
            event, checkpoint = msgspec.json.decode(json, type=tuple[msgspec.Raw, str])
            return _event(event), checkpoint
        return _event(json) if shape is e.Event else msgspec.json.decode(json, type=shape)
    except msgspec.DecodeError as error:
        raise FormatError(
            f"the server's reply cannot be read, and may be a newer release's: {error}"
        ) from None


def _event(json: Any) -> e.Event:
    try:
        return e.decode_event(json)
    except msgspec.ValidationError:
        return e.decode_unknown(json)
