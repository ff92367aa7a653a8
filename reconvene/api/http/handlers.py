"""The operations that are more than one call of `Fleet`: streams, uploads, and what takes a stack."""

from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from math import inf
from typing import Annotated, Any, Protocol

import anyio
import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from reconvene.adapters.sources import SystemSources
from reconvene.api.execution import Following
from reconvene.api.fleet import Fleet
from reconvene.api.follower import Place
from reconvene.api.http import stacks, uploads
from reconvene.api.writer import writes
from reconvene.domain import views
from reconvene.domain.checkpoints import checkpoint_of, place_of
from reconvene.domain.content import Blob
from reconvene.domain.errors import InputError, StoreError
from reconvene.domain.events import Event, SecretSet, UserEvent
from reconvene.domain.users import User, allows
from reconvene.domain.work import MASK, is_sealed, sealed_parts
from reconvene.reconciler.tasks import plain_errors

STALLED_SECONDS = 60.0
"""A command's output cannot be held back, so a client that takes none for this long is dropped."""

Hash = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$", max_length=64)]


class Stream(Protocol):
    async def item(self, item: object, resume: str | None = None) -> None:
        """`resume` is what a client sends to go on after this item."""

    async def warning(self, text: str) -> None: ...


@dataclass
class Call:
    fleet: Fleet
    user: User
    stream: Stream
    body: AsyncIterable[bytes]
    """For an upload."""
    resume: str | None
    turn: anyio.Lock
    """Shared by this user's calls of this operation."""


Handler = Callable[..., Awaitable[Any]]


async def me(call: Call) -> User:
    """The user whose token this is."""
    return call.user


# Stacks and their content


async def apply(call: Call, stack: Any, **options: Any) -> views.Applied:
    whole = await uploads.with_stored_content(call.fleet._store.content, stacks.received(stack))
    return await call.fleet.apply(whole, **options)


async def plan(call: Call, stack: Any, *, files: tuple[bytes, ...] = (), **options: Any) -> views.Plan:
    whole = stacks.with_files(stacks.received(stack), {Blob.of(data): data for data in files})
    async with call.turn:  # so that one user cannot take every thread
        return await call.fleet.plan(whole, **options)


async def missing(call: Call, hashes: tuple[Hash, ...], *, hold: bool = False) -> None:
    """Which of these blobs the store lacks. With `hold` the stream stays open, and `gc` spares them meanwhile."""
    content = call.fleet._store.content
    async with content.claim(set(hashes)):
        await call.stream.item(sorted(set(hashes) - (await content.sizes(set(hashes))).keys()))
        if hold:
            await anyio.sleep_forever()


async def upload(call: Call) -> list[str]:
    """Store blobs, each after a line with its SHA-256, a space and its size. Returns the hashes that were new."""
    return await uploads.store(call.fleet._store.content, call.body)


# Following


def _shown(event: Event, user: User) -> dict[str, Any]:
    """Only `apply`, which can have any secret printed on a node, is given tokens' hashes and sealed texts."""
    if allows(user.role, "apply"):
        return event.to_dict()
    if isinstance(event, UserEvent):
        event = replace(event, digest=MASK)
    elif isinstance(event, SecretSet):
        event = replace(event, sealed=MASK)
    shown: dict[str, Any] = _without_sealed_outputs(event.to_dict())
    return shown


def _without_sealed_outputs(value: Any, is_output: bool = False) -> Any:
    """The keyed digest stays, by which a replay tells that an output has changed."""
    if isinstance(value, dict):
        return {
            key: _without_sealed_outputs(each, is_output or key == "outputs") for key, each in value.items()
        }
    if isinstance(value, list | tuple):
        return [_without_sealed_outputs(each) for each in value]
    if is_output and isinstance(value, str) and is_sealed(value):
        return value.replace(sealed_parts(value)[0], MASK, 1)
    return value


async def events(call: Call, **wanted: Any) -> None:
    if call.resume:
        async with aclosing(call.fleet.subscribe(call.resume, follow=False)) as same_history:
            await anext(same_history, None)
        wanted["after"] = place_of(call.resume)[0]
    async with aclosing(call.fleet.events(**wanted)) as found:
        async for event in found:
            await call.stream.item(_shown(event, call.user), checkpoint_of(event))


async def subscribe(call: Call, checkpoint: str | None, follow: bool) -> None:
    async with aclosing(call.fleet.subscribe(call.resume or checkpoint, follow=follow)) as found:
        async for event, place in found:
            await call.stream.item((_shown(event, call.user), place), place)


async def watch(call: Call, stack: str, revision: int | None) -> None:
    async with aclosing(call.fleet.watch(stack, revision=revision)) as found:
        async for status in found:
            await call.stream.item(status)


async def wait(call: Call, **awaited: Any) -> None:
    await call.stream.item(await call.fleet.wait(**awaited))


async def logs(call: Call, **task: Any) -> None:
    try:
        place = msgspec.json.decode(call.resume or "{}", type=Place)
    except msgspec.DecodeError:
        raise InputError("`resume` is not one that this stream gave") from None
    async with aclosing(call.fleet._logs(place, call.stream.warning, **task)) as found:
        async for text in found:
            await call.stream.item(text, msgspec.json.encode(place).decode())


# Ad-hoc commands


class Started(Struct, tag="started", tag_field="kind"):
    """`exec` is what stops it. `repeat` means that an earlier request started it."""

    exec: str
    position: int
    repeat: bool


class Printed(Struct, tag="printed", tag_field="kind"):
    """`end` counts the characters that the node has printed so far."""

    node: str
    text: str
    end: int


class Answered(Struct, tag="answered", tag_field="kind"):
    node: str
    result: views.Execution


class Ended(Struct, tag="ended", tag_field="kind"):
    result: views.Executed


Progress = Started | Printed | Answered | Ended


@writes
async def exec(
    self: Fleet,
    selector: str,
    command: Sequence[str],
    *,
    batch: int | None = None,
    timeout: float | None = None,
    request_id: str | None = None,
    actor: str | None = None,
) -> Started:
    """The commit of `Fleet.exec`, under the same name, so that a request id means the same to both."""
    id, position = SystemSources().new_id(), (await self._ledger.refresh()).position
    first = await self._request_exec(id, position, selector, command, batch, timeout)
    return Started(*first, repeat=first[0] != id)


async def run(call: Call, **asked: Any) -> None:
    """The command outlives its connection, which a restart of the server would cut too. Only `stop` ends it."""
    started = await exec(call.fleet, **asked)
    await call.stream.item(started)
    put, taken = anyio.create_memory_object_stream[Progress](inf)
    following = _following(call, started.exec, started.position)
    following.on_output = lambda node, text: put.send_nowait(Printed(node, text, following.shown[node]))
    following.on_result = lambda node, result: put.send_nowait(Answered(node, result))

    async def follow() -> None:
        with put:
            put.send_nowait(Ended(await following.to_the_end()))

    with taken:
        async with plain_errors(), anyio.create_task_group() as tasks:
            tasks.start_soon(follow)
            async for progress in taken:
                with anyio.move_on_after(STALLED_SECONDS) as stalled:
                    await call.stream.item(progress)
                if stalled.cancelled_caught:
                    raise StoreError("the command's output was not read in time; the command goes on")


async def stop(call: Call, exec: str) -> None:
    """Stop an ad-hoc command, and answer once nothing more of it can start."""
    state = await call.fleet._ledger.refresh()
    if exec in state.execs:
        await _following(call, exec, state.position).cancel()


def _following(call: Call, id: str, position: int) -> Following:
    return Following(call.fleet._store, call.fleet._ledger, call.user.name, id, position, None, None)
