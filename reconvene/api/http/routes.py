"""The routes under /v1. Each denies a request unless `scope["user"]` has a role that allows it."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

import anyio
import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from reconvene.api.fleet import Fleet
from reconvene.api.http.errors import failure_of, status_of
from reconvene.api.http.handlers import Call
from reconvene.api.http.openapi import DOCUMENT
from reconvene.api.http.operations import JSON, OPERATIONS, PREFIX, REQUEST_ID, Operation
from reconvene.api.http.requests import arguments_of, limited_body
from reconvene.api.http.streams import LineStream
from reconvene.domain.errors import AccessError, Error, InputError
from reconvene.domain.users import Role, User, allows


def routes(fleet: Fleet) -> list[Route]:
    return [
        _EncodedRoute(PREFIX + each.path, _Endpoint(fleet, each), methods=[each.verb], name=each.name)
        for each in (*OPERATIONS.values(), DOCUMENT)
    ]


async def no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    error = InputError(f"there is no route {scope['path']!r:.200}; {PREFIX}{DOCUMENT.path} lists them")
    await error_response(error, 404)(scope, receive, send)


def error_response(error: Error, status: int | None = None) -> Response:
    return _json(failure_of(error), status or status_of(error))


class _EncodedRoute(Route):
    """Matches the path as it was sent, so that a name may hold an encoded slash, or be empty."""

    def __init__(self, *positional: Any, **named: Any) -> None:
        super().__init__(*positional, **named)
        self.path_regex = re.compile(self.path_regex.pattern.replace("[^/]+", "[^/]*"))

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        return super().matches({**scope, "path": scope["raw_path"].decode(errors="replace")})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in (verbs := self.methods or ()):
            await super().handle(scope, receive, send)
            return
        response = error_response(InputError(f"{self.path} does not take {scope['method']}"), 405)
        response.headers["Allow"] = ", ".join(sorted(verbs))
        await response(scope, receive, send)


@dataclass
class _Endpoint:
    fleet: Fleet
    operation: Operation
    turns: defaultdict[str, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        user, response = scope.get("user"), None
        try:
            if isinstance(user, User):
                with suppress(ClientDisconnect):
                    response = await self._answer(user, Request(scope, receive), LineStream(receive, send))
            else:
                response = error_response(AccessError("this needs a user's token"), 401)
        except Error as error:
            response = error_response(error)
        if response:
            await response(scope, receive, send)

    async def _answer(self, user: User, request: Request, stream: LineStream) -> Response | None:
        operation = self.operation
        _require(user, operation.role, operation.name)
        arguments = await arguments_of(operation, request)
        for name in operation.privileged:
            if arguments[name]:
                _require(user, "apply", f"{operation.name} with {name}")
        if operation.writes:
            id = request.headers.get(REQUEST_ID)
            arguments |= {"actor": user.name, "request_id": id and unquote(id)}
        if operation.handler:
            body, resume = limited_body(request, operation.limit), request.query_params.get("resume")
            call = Call(self.fleet, user, stream, body, resume, self.turns[user.name])
            work = partial(operation.handler, call, **arguments)
        else:
            work = partial(getattr(self.fleet, operation.name), **arguments)
        if not operation.item:
            return _json(await work())
        await stream.run(work)
        return None


def _require(user: User, role: Role, what: str) -> None:
    if not allows(user.role, role):
        raise AccessError(f"{what} needs the role {role}, and {user.name} has the role {user.role}")


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, {"Cache-Control": "no-store"}, JSON)
