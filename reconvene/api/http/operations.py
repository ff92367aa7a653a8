"""Every operation of the HTTP API, once. The routes, the OpenAPI document and the client are made from this."""

import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from types import NoneType
from typing import Any, get_type_hints

import msgspec

from reconvene.api.fleet import Fleet
from reconvene.api.http import handlers as h
from reconvene.api.http.stacks import SentStack
from reconvene.api.moments import Moment
from reconvene.domain import views
from reconvene.domain.events import Event
from reconvene.domain.limits import BODY_BYTES, STACK_BODY_BYTES, UPLOAD_BYTES
from reconvene.domain.spec import Stack
from reconvene.domain.users import Role

PREFIX = "/v1"
REQUEST_ID = "Idempotency-Key"
"""The header. Its value is percent-encoded."""
JSON, LINES, BYTES = "application/json", "application/x-ndjson", "application/octet-stream"

_NOT_SENT = ("self", "call", "request_id", "actor", "on_output", "on_result")
_SENT_AS: dict[Any, Any] = {
    Stack: SentStack,
    Moment: int | str,
    Moment | None: int | str | None,
    Iterable[str]: tuple[str, ...],
}


@dataclass(frozen=True)
class Operation:
    """Its arguments, result and description are those of the method of `Fleet` with its name, else its handler's.

    Arguments that are not in the path go in the query of a GET, and otherwise in a JSON body.
    """

    name: str
    verb: str
    path: str
    role: Role
    """The least that may call it."""
    handler: h.Handler | None = None
    item: Any = None
    """For a stream, the type of what it yields."""
    limit: int = BODY_BYTES
    takes: str = JSON
    more: tuple[tuple[str, Any, Any], ...] = ()
    """The name, type and default of arguments that only its handler has."""
    privileged: tuple[str, ...] = ()
    """Arguments that only the role `apply` may give."""

    @cached_property
    def model(self) -> Any:
        return getattr(Fleet, self.name, self.handler)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.model)

    @cached_property
    def writes(self) -> bool:
        """Whether it takes a request id."""
        return "request_id" in self.signature.parameters

    @cached_property
    def result(self) -> Any:
        return get_type_hints(self.model).get("return", NoneType)

    @cached_property
    def in_path(self) -> tuple[str, ...]:
        return tuple(re.findall(r"\{(\w+)\}", self.path))

    @cached_property
    def arguments(self) -> type[msgspec.Struct]:
        """Those that are not in the path."""
        fields = [
            (name, _SENT_AS.get(each.annotation, each.annotation), _default(each))
            for name, each in self.signature.parameters.items()
            if name not in (*_NOT_SENT, *self.in_path)
        ]
        title = self.name.title().replace("_", "") + "Arguments"
        return msgspec.defstruct(title, [*fields, *self.more], kw_only=True, forbid_unknown_fields=True)


def _default(parameter: inspect.Parameter) -> Any:
    return msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default


_STACK = "/stacks/{stack}"
_STEP = _STACK + "/steps/{step}"
_FILES = ("files", tuple[bytes, ...], ())

_TABLE = (
    Operation("me", "GET", "/me", "read", h.me),
    Operation("status", "GET", "/status", "read"),
    Operation("summary", "GET", "/summary", "read"),
    Operation("has_controller", "GET", "/controller", "read"),
    Operation("controller_silence", "GET", "/controller/silence", "read"),
    Operation("nodes", "GET", "/nodes", "read"),
    Operation("events", "GET", "/events", "read", h.events, Event),
    Operation("subscribe", "GET", "/subscription", "read", h.subscribe, tuple[Event, str]),
    Operation("history", "GET", _STACK + "/history", "read"),
    Operation("diff", "GET", _STACK + "/diff", "read"),
    Operation("why", "GET", _STACK + "/why", "read"),
    Operation("wait", "GET", _STACK + "/wait", "read", h.wait, views.StackStatus),
    Operation("watch", "GET", _STACK + "/watch", "read", h.watch, views.StackStatus),
    Operation("logs", "GET", _STEP + "/logs", "read", h.logs, str),
    Operation("plan", "POST", "/plan", "read", h.plan, limit=STACK_BODY_BYTES, more=(_FILES,)),
    Operation("pause", "POST", _STACK + "/pause", "steer"),
    Operation("resume", "POST", _STACK + "/resume", "steer"),
    Operation("cancel", "POST", _STACK + "/cancel", "steer"),
    Operation("retry", "POST", _STACK + "/retry", "steer"),
    Operation("approve", "POST", _STEP + "/approve", "steer"),
    Operation("lock_node", "POST", "/nodes/lock", "steer"),
    Operation("signal", "POST", "/signals", "steer", privileged=("outputs",)),
    Operation("apply", "POST", "/apply", "apply", h.apply, limit=STACK_BODY_BYTES),
    Operation("rollback", "POST", _STACK + "/rollback", "apply"),
    Operation("delete", "POST", _STACK + "/delete", "apply"),
    Operation("rerun", "POST", _STEP + "/rerun", "apply"),
    Operation("resolve", "POST", _STEP + "/resolve", "apply"),
    Operation("add_node", "POST", "/nodes", "apply"),
    Operation("unlock_node", "POST", "/nodes/unlock", "apply"),
    Operation("accept_node", "POST", "/nodes/accept", "apply"),
    Operation("remove_node", "POST", "/nodes/remove", "apply"),
    Operation("revoke_invitation", "POST", "/invitations/{id}/revoke", "apply"),
    Operation("set_secret", "PUT", "/secrets/{name}", "apply"),
    Operation("exec", "POST", "/execs", "apply", h.run, h.Progress),
    Operation("stop_exec", "POST", "/execs/{exec}/stop", "apply", h.stop),
    Operation("missing", "POST", "/content/missing", "apply", h.missing, list[str], STACK_BODY_BYTES),
    Operation("upload", "POST", "/content", "apply", h.upload, limit=UPLOAD_BYTES, takes=BYTES),
    Operation("gc", "POST", "/gc", "apply"),
    Operation("verify", "POST", "/verify", "apply"),
)
OPERATIONS = {each.name: each for each in _TABLE}
