"""`Fleet` from another machine, over the HTTP API."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from functools import partial, wraps
from math import inf
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar, cast
from uuid import uuid4

import anyio

from reconvene.api.fleet import Fleet
from reconvene.api.follower import deadline_after, unseen
from reconvene.api.http import handlers, stacks, uploads
from reconvene.api.http.connection import Connection
from reconvene.api.http.errors import MissingContentError
from reconvene.api.http.operations import OPERATIONS, Operation
from reconvene.api.moments import Moment, moment
from reconvene.api.writer import held
from reconvene.domain import views
from reconvene.domain.errors import Error, InputError, StoreError, WaitTimeoutError
from reconvene.domain.spec import Stack
from reconvene.domain.users import User
from reconvene.reconciler.content import named_in, require_sources

P = ParamSpec("P")
R = TypeVar("R")
Way = Callable[[Connection, Operation, dict[str, Any]], Any]

UPLOAD_ROUNDS = 5
LATE_ANSWER_SECONDS = 5.0
"""How long after its timeout a `wait` still listens for the server's own account."""
STOP_SECONDS = 20.0
"""How long a cancelled `exec` tries to stop its command."""


# The ways to carry out a method


async def _ask(server: Connection, operation: Operation, given: dict[str, Any]) -> Any:
    return await server.call(operation, given)


def _follow(server: Connection, operation: Operation, given: dict[str, Any]) -> AsyncGenerator[Any]:
    return server.stream(operation, lambda: given, endless=given.get("follow", True))


async def _plan(server: Connection, operation: Operation, given: dict[str, Any]) -> Any:
    sent = stacks.sent(given["stack"])
    files = await anyio.to_thread.run_sync(stacks.files_for_diffs, given["stack"])
    return await server.call(operation, given | {"stack": sent, "files": files})


async def _apply(server: Connection, operation: Operation, given: dict[str, Any]) -> Any:
    """Content is sent only once the server has found nothing else wrong."""
    apply = partial(server.call, operation, given | {"stack": stacks.sent(given["stack"])})
    with suppress(MissingContentError):
        return await apply()
    for _ in range(UPLOAD_ROUNDS):
        with suppress(MissingContentError):  # the hold ends if the server restarts, and `gc` may then run
            async with _uploaded(server, given["stack"]):
                return await apply()
    raise StoreError(f"the server still lacks some of the stack's content after {UPLOAD_ROUNDS} uploads")


@asynccontextmanager
async def _uploaded(server: Connection, stack: Stack) -> AsyncIterator[None]:
    openers = stack.attached.openers if stack.attached else {}
    asked = {"hashes": sorted({blob.sha256 for blob in (*named_in(stack), *openers)}), "hold": True}
    async with aclosing(server.stream(OPERATIONS["missing"], lambda: asked)) as hold:
        require_sources(stack, missing := set(await anext(hold)))
        for batch in uploads.batches(
            {blob: each for blob, each in openers.items() if blob.sha256 in missing}
        ):
            await server.call(OPERATIONS["upload"], {}, partial(uploads.body_of, batch))
        yield


async def _wait(server: Connection, operation: Operation, given: dict[str, Any]) -> Any:
    timeout = left = inf if given["timeout"] is None else given["timeout"]
    deadline = deadline_after(timeout)

    def arguments() -> dict[str, Any]:
        nonlocal left
        left = max(0.0, deadline - anyio.current_time())
        return given | {"timeout": None if left == inf else left}

    with anyio.move_on_after(max(timeout, 0) + LATE_ANSWER_SECONDS):
        try:
            async with aclosing(server.stream(operation, arguments, endless=True)) as answers:
                return await anext(answers)
        except WaitTimeoutError as error:
            raise WaitTimeoutError(str(error).replace(f"after {left:g}s", f"after {timeout:g}s", 1)) from None
    raise WaitTimeoutError(f"the server has not said how stack {given['stack']} stands after {timeout:g}s")


async def _exec(server: Connection, operation: Operation, given: dict[str, Any]) -> views.Executed:
    """After a cut the server tells everything again, so what has been passed on is left out."""
    on_output, on_result = given.pop("on_output"), given.pop("on_result")
    shown, answered = dict[str, int](), set[str]()
    async with aclosing(server.stream(operation, lambda: given)) as told:
        starting = asyncio.ensure_future(anext(told))  # so that a cancelled call still learns what to stop
        try:
            await asyncio.shield(starting)
            async for progress in told:
                match progress:
                    case handlers.Printed(node, text, end) if on_output and end > shown.get(node, 0):
                        text, shown[node] = unseen(text, end, shown.get(node, 0)), end
                        on_output(node, text)
                    case handlers.Answered(node, result) if on_result and node not in answered:
                        answered.add(node)
                        on_result(node, result)
                    case handlers.Ended(executed):
                        return executed
            raise StoreError("the server did not say how the command ended")
        except BaseException:
            with anyio.move_on_after(STOP_SECONDS, shield=True), suppress(Error):
                started = await starting
                if not started.repeat or isinstance(given["request_id"], _OwnId):
                    await server.call(OPERATIONS["stop_exec"], {"exec": started.exec})
            raise


class _OwnId(str):
    """A request id that the client made, so that no other caller shares it."""


def _arguments(operation: Operation, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
    bound = operation.signature.bind(None, *positional, **named)
    bound.apply_defaults()
    given = {name: held(value) for name, value in bound.arguments.items() if name not in ("self", "actor")}
    for name, value in given.items():
        kind = operation.signature.parameters[name].annotation
        if kind in (Moment, Moment | None) and value is not None:
            given[name] = when.isoformat() if isinstance(when := moment(value), datetime) else when
        elif kind == Iterable[str] and isinstance(value, str):
            given[name] = (value,)
    # With `if_changed` a repeat is safe as it is, and an id would add an event each time that nothing changed.
    if operation.writes and given["request_id"] is None and not given.get("if_changed"):
        given["request_id"] = _OwnId(uuid4().hex)
    return given


def _remote(
    method: Callable[Concatenate[Fleet, P], R], way: Way = _ask
) -> Callable[Concatenate["RemoteFleet", P], R]:
    operation = OPERATIONS[method.__name__]

    async def call(self: "RemoteFleet", /, *positional: Any, **named: Any) -> Any:
        return await way(self._server, operation, _arguments(operation, positional, named))

    async def stream(self: "RemoteFleet", /, *positional: Any, **named: Any) -> AsyncGenerator[Any]:
        async with aclosing(way(self._server, operation, _arguments(operation, positional, named))) as items:
            async for item in items:
                yield item

    return cast(Any, wraps(method)(stream if way is _follow else call))  # type: ignore[no-any-return]


def _needs_home(method: Callable[Concatenate[Fleet, P], R]) -> Callable[Concatenate["RemoteFleet", P], R]:
    async def refuse(*positional: Any, **named: Any) -> NoReturn:
        raise InputError(f"{method.__name__} needs the fleet's home, and cannot be done over the HTTP API")

    return cast(Any, wraps(method)(refuse))  # type: ignore[no-any-return]


class RemoteFleet:
    """Made by `reconvene.connect`. It has the methods, results and errors of `Fleet`.

    The actor of each command is the token's user, whatever `actor` says.
    """

    def __init__(self, server: Connection, user: User) -> None:
        self._server = server
        self.user = user

    status = _remote(Fleet.status)
    summary = _remote(Fleet.summary)
    has_controller = _remote(Fleet.has_controller)
    controller_silence = _remote(Fleet.controller_silence)
    nodes = _remote(Fleet.nodes)
    history = _remote(Fleet.history)
    diff = _remote(Fleet.diff)
    why = _remote(Fleet.why)
    wait = _remote(Fleet.wait, _wait)
    watch = _remote(Fleet.watch, _follow)
    events = _remote(Fleet.events, _follow)
    subscribe = _remote(Fleet.subscribe, _follow)
    logs = _remote(Fleet.logs, _follow)
    plan = _remote(Fleet.plan, _plan)

    apply = _remote(Fleet.apply, _apply)
    rollback = _remote(Fleet.rollback)
    delete = _remote(Fleet.delete)
    cancel = _remote(Fleet.cancel)
    pause = _remote(Fleet.pause)
    resume = _remote(Fleet.resume)
    retry = _remote(Fleet.retry)
    approve = _remote(Fleet.approve)
    rerun = _remote(Fleet.rerun)
    resolve = _remote(Fleet.resolve)
    signal = _remote(Fleet.signal)
    add_node = _remote(Fleet.add_node)
    lock_node = _remote(Fleet.lock_node)
    unlock_node = _remote(Fleet.unlock_node)
    remove_node = _remote(Fleet.remove_node)
    accept_node = _remote(Fleet.accept_node)
    revoke_invitation = _remote(Fleet.revoke_invitation)
    exec = _remote(Fleet.exec, _exec)
    set_secret = _remote(Fleet.set_secret)
    gc = _remote(Fleet.gc)
    verify = _remote(Fleet.verify)

    token = _needs_home(Fleet.token)
    tokens = _needs_home(Fleet.tokens)
    invite = _needs_home(Fleet.invite)
    init_broker = _needs_home(Fleet.init_broker)
    backup = _needs_home(Fleet.backup)
    add_user = _needs_home(Fleet.add_user)
    users = _needs_home(Fleet.users)
    remove_user = _needs_home(Fleet.remove_user)


@asynccontextmanager
async def connect(
    url: str, token: str, *, ca: str | os.PathLike[str] | None = None
) -> AsyncIterator[RemoteFleet]:
    """Reach the fleet that `reconvene serve` answers for at `url`, as the user whose token this is.

    `ca` is a file of certificates to trust instead of the system's. Raises `AccessError` for a bad token, and
    `StoreError` if the server cannot be reached.
    """
    async with aclosing(Connection(url, token, ca)) as server:
        yield RemoteFleet(server, await server.call(OPERATIONS["me"], {}, patient=False))
