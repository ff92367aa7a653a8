"""Reads the arguments of an operation out of a request."""

from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import asdict
from starlette.requests import Request

from reconvene.api.http.errors import TooLargeError
from reconvene.api.http.operations import JSON, Operation
from reconvene.domain.errors import InputError, Where, unknown


async def limited_body(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Ends in `TooLargeError` as soon as the body is known to pass `limit`."""
    error = TooLargeError.past(limit)
    if int(request.headers.get("content-length", 0)) > limit:
        raise error
    async for piece in request.stream():
        if (limit := limit - len(piece)) < 0:
            raise error
        yield piece


async def arguments_of(operation: Operation, request: Request) -> dict[str, Any]:
    """Raises `InputError`, which quotes no value from the body."""
    query = dict(request.query_params)
    if len(query) < len(request.query_params.multi_items()):
        raise InputError("a parameter is given twice")
    if operation.item:
        query.pop("resume", None)
    try:
        if operation.verb == "GET":
            given = msgspec.convert(query, operation.arguments, strict=False)
        elif query:
            raise InputError("the arguments of this request go in its body")
        elif operation.takes == JSON:
            body = b"".join([piece async for piece in limited_body(request, operation.limit)]) or b"{}"
            given = msgspec.json.decode(body, type=operation.arguments)
            _require_known(msgspec.json.decode(body), given, ())
        else:
            given = operation.arguments()
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise InputError(f"the request is not valid: {cause}") from None
    return asdict(given) | {name: unquote(text) for name, text in request.path_params.items()}


def _require_known(plain: Any, typed: Any, where: Where) -> None:
    """Stored values ignore keys that they do not know. In a request, that would hide a slip or a newer feature."""
    if isinstance(typed, msgspec.Struct):
        names = dict(zip(typed.__struct_encode_fields__, typed.__struct_fields__, strict=True))
        for key in plain.keys() - {typed.__struct_config__.tag_field}:
            if key not in names:
                raise unknown("key", key, names, where=where)
            if key != "origin":
                _require_known(plain[key], getattr(typed, names[key]), (*where, key))
    elif isinstance(typed, dict | tuple):
        for key, each in typed.items() if isinstance(typed, dict) else enumerate(typed):
            _require_known(plain[key], each, (*where, key))
