"""What is done with stored content as a whole: uploading it, checking it, and dropping what is not needed."""

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Iterable, Iterator
from contextlib import asynccontextmanager, nullcontext, suppress
from hashlib import sha256

from msgspec import Struct

from reconvene.domain import events as e
from reconvene.domain.content import Blob, blobs_of, pieces
from reconvene.domain.errors import ContentError, InputError, RejectedError
from reconvene.domain.limits import MIB
from reconvene.domain.manifest import blobs_in
from reconvene.domain.spec import File, Stack
from reconvene.domain.views import Collected
from reconvene.projections.fold import fold
from reconvene.projections.render.want import work_of
from reconvene.projections.state import State
from reconvene.reconciler.history import events_after
from reconvene.reconciler.ports import Content, Store

Use = tuple[Struct, str]
"""An action, and where it stands."""


def named_in(stack: Stack) -> dict[Blob, str]:
    """The blobs that its actions name themselves, each with a step that does."""
    return {blob: name for name, step in stack.steps.items() for each in step.do for blob in blobs_of(each)}


def require_sources(stack: Stack, missing: Container[str]) -> None:
    """Raises `InputError` unless the stack can supply those of its blobs that the store is `missing`."""
    for blob, step in named_in(stack).items():
        if blob.sha256 in missing and not (stack.attached and blob in stack.attached.openers):
            raise InputError(
                "its source is neither in the store nor known to this Stack; load its stack file again",
                where=("steps", step),
            )


@asynccontextmanager
async def uploaded(content: Content, stack: Stack) -> AsyncIterator[None]:
    """Within the block the store holds all the stack's content, so that events may name it."""
    if not (named := named_in(stack)):
        yield
        return
    openers = stack.attached.openers if stack.attached else {}
    hashes = {blob.sha256 for blob in (*named, *openers)}
    async with content.claim(hashes):
        held = await content.sizes(hashes)
        require_sources(stack, hashes - held.keys())
        await content.put({blob: opener for blob, opener in openers.items() if blob.sha256 not in held})
        yield


@asynccontextmanager
async def retained(content: Content, revision: e.RevisionApplied) -> AsyncIterator[None]:
    """Within the block the store keeps an earlier revision's content. It is refused if some has gone."""
    named = await _named_by(content, _uses_in(revision))
    async with content.claim(set(named)) if named else nullcontext():
        if gone := sorted(named.keys() - (await content.sizes(named)).keys()):
            raise RejectedError(
                f"`gc` has collected the content of {named[gone[0]]}; nothing was stored. "
                "Apply that revision's files again instead"
            )
        yield


async def verified(content: Content, blob: Blob, size: int = 2 * MIB) -> AsyncIterator[bytes]:
    """The blob's bytes, `size` at a time. Ends in a `ContentError` if they are not what its hash says."""
    seen = sha256()
    for offset in range(0, blob.size, size):
        seen.update(piece := await content.read(blob.sha256, offset, size))
        yield piece
    if seen.hexdigest() != blob.sha256:
        raise ContentError.damaged(blob.sha256)


async def read_whole(content: Content, blob: Blob) -> bytes:
    """For a blob that is known to be small. Raises `ContentError`."""
    return b"".join([piece async for piece in verified(content, blob)])


async def problems_in(content: Content, newest: Callable[[], Awaitable[State]]) -> list[str]:
    """All that is damaged, and what the fleet needs and the store lacks."""
    damaged = await _damaged(content)
    needed = await _named_by(content, _uses(await newest()), damaged)
    missing = needed.keys() - (await content.sizes(needed)).keys()
    return [
        f"{error(each)}: {needed[each]}" if each in needed else str(error(each))
        for hashes, error in ((missing, ContentError.missing), (damaged, ContentError.damaged))
        for each in sorted(hashes)
    ]


async def collect(store: Store, keep: int, damaged: bool = False) -> Collected:
    if not isinstance(keep, int) or keep < 0:
        raise InputError(f"`keep` is a number of revisions, from 0, and not {keep!r}")
    content, state = store.content, State()
    latest: dict[str, deque[e.RevisionApplied]] = defaultdict(deque)

    async def needed() -> dict[str, str]:
        async for event in events_after(store, state.position, None, state.time):
            fold(state, event)
            if isinstance(event, e.RevisionApplied):
                latest[event.stack].append(event)
                if len(latest[event.stack]) > keep:
                    latest[event.stack].popleft()
        kept = (use for revisions in latest.values() for each in revisions for use in _uses_in(each))
        return await _named_by(content, [*_uses(state), *kept])

    async def nothing() -> tuple[str, ...]:
        return ()

    dropped = await content.drop(await _damaged(content), nothing) if damaged else {}
    dropped |= await content.drop((await content.sizes()).keys() - (await needed()).keys(), needed)
    left = await content.sizes()
    return Collected(len(dropped), sum(dropped.values()), len(left), sum(left.values()))


async def _damaged(content: Content) -> set[str]:
    found = set()
    for name, size in (await content.sizes()).items():
        try:
            async for _ in verified(content, Blob(name, size)):
                pass
        except ContentError:
            found.add(name)
    return set(await content.sizes(found))  # the others were dropped meanwhile


def _uses(state: State) -> Iterator[Use]:
    """What is wanted, what a rollback would want, and what nodes have or are getting, whose undo is owed."""
    for record in state.stacks.values():
        for number in (record.current.revision, *record.good):
            yield from _uses_in(record.revisions[number])
        works = {
            issued.work: issued
            for tasks in record.tasks.values()
            for task in tasks.values()
            for issued in (task.last, task.watcher, task.open and task.open.issued)
            if issued
        }
        for issued in works.values():
            for action in work_of(state, issued).actions:
                yield action, f"{issued.stack}/{issued.step}, revision {issued.revision}"


def _uses_in(revision: e.RevisionApplied) -> Iterator[Use]:
    for name, step in revision.steps.items():
        for action in step.do:
            yield action, f"{revision.stack}/{name}, revision {revision.revision}"


async def _named_by(content: Content, uses: Iterable[Use], unread: Iterable[str] = ()) -> dict[str, str]:
    """The hashes that actions and their manifests name, each with its first use in words."""
    named: dict[str, str] = {}
    manifests: dict[Blob, None] = {}
    for action, where in uses:
        for blob in blobs_of(action):
            named.setdefault(blob.sha256, f"{getattr(action, 'path', '')} of {where}")
            if not isinstance(action, File):
                manifests[blob] = None
    readable = (await content.sizes({each.sha256 for each in manifests})).keys() - unread
    for manifest in (each for each in manifests if each.sha256 in readable):
        for blob in blobs_in(await read_whole(content, manifest)):
            named.setdefault(blob.sha256, f"a file in {named[manifest.sha256]}")
    return named


async def small_ones(content: Content, stack: Stack, blobs: Iterable[Blob]) -> dict[Blob, bytes]:
    """The bytes of those that the stack's files or the store can give."""
    found: dict[Blob, bytes] = {}
    for blob in blobs:
        if stack.attached and (opener := stack.attached.openers.get(blob)):
            found[blob] = b"".join(pieces(blob, opener, MIB))
        else:
            with suppress(ContentError):
                found[blob] = await read_whole(content, blob)
    return found
