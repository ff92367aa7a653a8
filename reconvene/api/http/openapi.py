"""The OpenAPI 3.1 document, made from the table of operations and their msgspec types."""

import inspect
from functools import cache, reduce
from operator import or_
from typing import Any

import msgspec

from reconvene.api.http.errors import Failure
from reconvene.api.http.handlers import Call
from reconvene.api.http.operations import JSON, LINES, OPERATIONS, PREFIX, REQUEST_ID, Operation
from reconvene.domain.events import KINDS, Event
from reconvene.domain.version import VERSION

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_EVENT: Any = reduce(or_, KINDS.values())
_DESCRIBED_AS = {Event: _EVENT, tuple[Event, str]: tuple[_EVENT, str]}
_FAILURES = {
    "400": "The request is wrong. Nothing was stored",
    "401": "The token is missing, unknown or expired",
    "403": "The user's role does not allow it",
    "404": "There is no such route",
    "408": "The body stood still",
    "409": "The fleet's state does not allow it",
    "413": "The body passes its limit",
    "429": "Too many logins have failed",
    "500": "The log is damaged, or is from a newer release",
    "503": "The log cannot be reached at present",
}


async def _openapi(call: Call) -> dict[str, Any]:
    """This document."""
    return document()


DOCUMENT = Operation("openapi", "GET", "/openapi.json", "read", _openapi)


@cache
def document() -> Schema:
    operations = [*OPERATIONS.values(), DOCUMENT]
    replies = [_DESCRIBED_AS.get(each.item, each.item) or each.result for each in operations]
    (failure, *schemas), components = msgspec.json.schema_components(
        [Failure, *replies, *(each.arguments for each in operations)],
        ref_template="#/components/schemas/{name}",
    )
    paths: dict[str, Schema] = {}
    for operation, reply, arguments in zip(operations, schemas, schemas[len(operations) :], strict=False):
        taken = components.pop(arguments["$ref"].rpartition("/")[2])
        answer = {LINES: {"schema": _line(reply, failure)}} if operation.item else {JSON: {"schema": reply}}
        paths.setdefault(PREFIX + operation.path, {})[operation.verb.lower()] = {
            "operationId": operation.name,
            "description": f"{inspect.getdoc(operation.model) or ''}\n\nRole: {operation.role}.".strip(),
            **_request(operation, taken),
            "responses": {
                "200": {
                    "description": "Lines of JSON" if operation.item else "The result",
                    "content": answer,
                },
                **{status: {"$ref": f"#/components/responses/{status}"} for status in _FAILURES},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Reconvene", "version": VERSION},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {
                status: {"description": text, "content": {JSON: {"schema": failure}}}
                for status, text in _FAILURES.items()
            },
        },
    }


def _request(operation: Operation, taken: Schema) -> Schema:
    parameters = [_parameter(name, "path", _TEXT, True) for name in operation.in_path]
    if operation.writes:
        parameters.append(_parameter(REQUEST_ID, "header", _TEXT))
    if operation.verb == "GET":
        for name, schema in taken["properties"].items():
            parameters.append(_parameter(name, "query", _never_null(schema), name in taken["required"]))
        if operation.item:
            parameters.append(_parameter("resume", "query", _TEXT))
        return {"parameters": parameters}
    content = {
        operation.takes: {"schema": taken if operation.takes == JSON else _TEXT | {"format": "binary"}}
    }
    return {
        "parameters": parameters,
        "requestBody": {"required": bool(taken["required"]), "content": content},
    }


def _parameter(name: str, place: str, schema: Schema, required: bool = False) -> Schema:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _never_null(schema: Schema) -> Schema:
    """A query says `None` by leaving the parameter out."""
    if schema.get("default", ...) is not None:
        return schema
    return {"anyOf": [each for each in schema["anyOf"] if each != {"type": "null"}]}


def _line(item: Schema, failure: Schema) -> Schema:
    return {
        "description": "One line. An empty object only keeps the connection alive.",
        "type": "object",
        "properties": {"item": item, "resume": _TEXT, "warning": _TEXT, "end": {"const": True}},
        "if": {"required": ["error"]},
        "then": failure,
    }
