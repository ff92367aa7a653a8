"""How a command reaches the log: in whose name, and only once for each request id."""

import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from contextvars import ContextVar
from functools import wraps
from types import NoneType
from typing import Any, NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import replace

from reconvene.adapters.home import Home
from reconvene.adapters.stack_content import with_content_attached
from reconvene.api.actor import checked_actor
from reconvene.api.follower import Follower
from reconvene.domain import events as e
from reconvene.domain import wire
from reconvene.domain.errors import HistoryChangedError, InputError
from reconvene.domain.spec import Stack
from reconvene.projections.state import State
from reconvene.reconciler import content
from reconvene.reconciler.ledger import Decider, Ledger
from reconvene.reconciler.notes import OUTLINE, Loss
from reconvene.reconciler.ports import Store
from reconvene.reconciler.requests import RepeatedError, Request
from reconvene.reconciler.shortcuts.keeping import UnsureError, leave
from reconvene.reconciler.shortcuts.outline import Needs, OutlineLedger, can_follow, outline_note

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])

_NOT_COMPARED = ("self", "request_id", "actor", "allow_undo")
"""A caller sets `allow_undo` once a person has agreed, and its repeat must not ask again."""


class _Call(NamedTuple):
    actor: str
    request: Request | None


_call: ContextVar[_Call] = ContextVar("call")


def writes(method: Method) -> Method:
    """Act on the `request_id` and `actor` of a `Writer`'s method, which makes one commit.

    The method also runs for a repeat, and its commit then gives it the first answer. Defaults stay out of the
    digest, so a repeat is known across a release that adds a parameter.
    """
    signature = inspect.signature(method)

    @wraps(method)
    async def call(self: "Writer", /, *positional: Any, **named: Any) -> Any:
        id, actor = named.get("request_id"), checked_actor(named.get("actor")) or self._ledger.actor
        bound, request = signature.bind(self, *positional, **named), None
        given = {name: held(value) for name, value in bound.arguments.items()}
        if id is not None:
            compared = {
                name: replace(value, origin=None, attached=None) if isinstance(value, Stack) else value
                for name, value in given.items()
                if not (
                    name in _NOT_COMPARED or callable(value) or value == signature.parameters[name].default
                )
            }
            request = Request.of(self._key(), actor, id, method.__name__, compared)
        outer = _call.set(_Call(actor, request))
        try:
            return await method(**given)
        finally:
            _call.reset(outer)

    return cast(Method, call)


def held(value: Any) -> Any:
    """An argument as it is now, in a form that can be read twice and is the same in every process."""
    match value:
        case Stack():
            return with_content_attached(value)
        case os.PathLike():
            return os.fspath(value)
        case Mapping():
            return dict(value)
        case Set():
            return tuple(sorted(value, key=str))
        case Iterable() if not isinstance(value, str | bytes):
            return tuple(value)
    return value


class Writer(Follower):
    def __init__(self, home: Home, store: Store, ledger: Ledger, identity: str) -> None:
        super().__init__(store, ledger)
        self._home, self._identity = home, identity

    async def _command(self, decide: Decider, *, rehearsed: bool = False, needs: Needs | None = None) -> None:
        await self._answered(decide, lambda state, events: None, NoneType, rehearsed=rehearsed, needs=needs)

    async def _answered(
        self,
        decide: Decider,
        answer: Callable[[State, Sequence[e.Event]], T],
        shape: type[T],
        *,
        rehearsed: bool = False,
        stack: Stack | None = None,
        needs: Needs | None = None,
    ) -> T:
        """Commit, and return the `answer` to the events and the state after them. It may be logged: no secrets.

        A `rehearsed` command is decided once before it takes the turn. With the cache warm, a large fleet's
        controller is not held up. The content of `stack` is uploaded in between, and so not for a refusal.
        One that `needs` only a part of the state is decided on the outline, unless the whole is at hand.
        """
        is_cold, loss = not self._ledger.state.position, self._loss
        if needs and is_cold:
            with suppress(UnsureError):
                short = await OutlineLedger.beside(self._ledger, needs)
                return (await self._commit(short, loss, decide, answer, shape))[0]
        result, events = await self._commit(self._ledger, loss, decide, answer, shape, rehearsed, stack)
        if is_cold or not can_follow(events):
            await leave(self._store, self._ledger.state, OUTLINE, outline_note)
        return result

    async def _commit(
        self,
        ledger: Ledger,
        loss: Loss | None,
        decide: Decider,
        answer: Callable[[State, Sequence[e.Event]], T],
        shape: type[T],
        rehearsed: bool = False,
        stack: Stack | None = None,
    ) -> tuple[T, Sequence[e.Event]]:
        actor, request = _call.get()
        decide = self._on_this_history(
            request.once(decide, answer, ledger.completed) if request else decide, loss
        )
        upload: AbstractAsyncContextManager[None]
        try:
            if rehearsed:
                decide(await ledger.refresh())
            upload = content.uploaded(self._store.content, stack) if stack else nullcontext()
            async with upload:
                events = await ledger.command(decide, actor)
        except RepeatedError as first:
            return await self._recall(ledger, first.position, shape), ()
        if request:
            return msgspec.json.decode(cast(e.RequestAnswered, events[-1]).answer, type=shape), events
        return answer(ledger.state, events), events

    async def _beside_the_log(
        self, work: Callable[[], Awaitable[T]], shape: type[T], decide: Decider | None = None
    ) -> T:
        """Do `work`, which no commit can hold and which is safe to do twice, unless the request is a repeat."""
        if (first := await self._first_answer(shape)) is not None:
            return first
        result = await work()
        if not (_call.get().request or decide):
            return result
        return await self._answered(decide or _no_events, lambda state, events: result, shape)

    async def _first_answer(self, shape: type[T]) -> T | None:
        """For a command that has work to do before its commit: the answer, if it is known to be a repeat."""
        if request := _call.get().request:
            try:
                request.require_new(await self._ledger.refresh())
            except RepeatedError as first:
                return await self._recall(self._ledger, first.position, shape)
        return None

    async def _recall(self, ledger: Ledger, position: int, shape: type[T]) -> T:
        """The first caller may have been cut off before its commit was durable, so this sees to that."""
        found = await self._store.read(position - 1, 1)
        await ledger.command(self._on_this_history(_no_events, self._loss))
        if not (found and isinstance(found[0], e.RequestAnswered)):
            raise HistoryChangedError.at(position)
        return msgspec.json.decode(found[0].answer, type=shape)

    def _on_this_history(self, decide: Decider, loss: Loss | None) -> Decider:
        """A command that is the first call to meet a replaced log is refused: its caller had another in mind."""

        def checked(state: State) -> Sequence[e.Event]:
            self._require_history(loss)
            return decide(state)

        return checked

    def _key(self) -> bytes:
        if not self._home.exists():
            raise InputError(
                f"the store holds a fleet already, and its key is not in {self._home.path}; copy fleet.key there "
                "from that fleet's home, or name an empty database for a new fleet"
            )
        if wire.fleet_id(key := self._home.key()) != self._identity:
            raise InputError(f"the key in {self._home.path} belongs to another fleet than this log")
        return key


def _no_events(state: State) -> Sequence[e.Event]:
    return ()
