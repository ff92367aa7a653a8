"""Content on its way to the server. An upload is a run of blobs, each after a line `SHA256 SIZE`."""

import re
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterator, Mapping
from contextlib import closing
from functools import partial
from hashlib import file_digest
from io import BufferedReader
from typing import IO, NoReturn

import anyio
from msgspec.structs import replace

from reconvene.adapters.tree_sources import Span
from reconvene.api.http.errors import MissingContentError, TooLargeError
from reconvene.api.http.stacks import trees_in
from reconvene.domain import manifest
from reconvene.domain.content import Attached, Blob, Opener, pieces
from reconvene.domain.errors import ContentError, InputError, StoreError
from reconvene.domain.limits import KIB, MIB, UPLOAD_BLOBS
from reconvene.domain.spec import Stack
from reconvene.reconciler.content import named_in, read_whole
from reconvene.reconciler.ports import Content

BATCH_BYTES = 32 * MIB
"""What a client puts in one upload, unless one blob is larger."""
PIECE_BYTES = 256 * KIB

_HEADING = re.compile(rb"([0-9a-f]{64}) ([0-9]{1,12})\n")
_UNREAD = Blob("the files of a missing manifest", 0)
"""No store holds it, so an apply cannot succeed on a manifest that arrives just too late to be checked."""


def batches(blobs: Mapping[Blob, Opener]) -> Iterator[dict[Blob, Opener]]:
    batch, size = dict[Blob, Opener](), 0
    for blob, opener in blobs.items():
        if batch and (size + blob.size > BATCH_BYTES or len(batch) == UPLOAD_BLOBS):
            yield batch
            batch, size = {}, 0
        batch[blob], size = opener, size + blob.size
    if batch:
        yield batch


async def body_of(blobs: Mapping[Blob, Opener]) -> AsyncIterator[bytes]:
    def gathered() -> Generator[bytes]:
        held = bytearray()
        for blob, opener in blobs.items():
            held += f"{blob.sha256} {blob.size}\n".encode()
            for piece in pieces(blob, opener, PIECE_BYTES):
                if len(held) >= PIECE_BYTES:
                    yield bytes(held)
                    held.clear()
                held += piece
        yield bytes(held)

    with closing(gathered()) as source:
        while piece := await anyio.to_thread.run_sync(next, source, b""):
            yield piece


async def store(content: Content, body: AsyncIterable[bytes]) -> list[str]:
    """Add the blobs of an upload, or none if one is wrong. Returns the hashes of those that were missing."""
    try:
        with tempfile.TemporaryFile() as spool:
            async for piece in body:
                await anyio.to_thread.run_sync(spool.write, piece)
            blobs = await anyio.to_thread.run_sync(_verified, spool)
            held = await content.sizes({blob.sha256 for blob in blobs})
            new = {blob: opener for blob, opener in blobs.items() if blob.sha256 not in held}
            await content.put(new)
    except OSError as error:
        raise StoreError(
            f"the server cannot keep the upload in a temporary file: {error.strerror}"
        ) from error
    return [blob.sha256 for blob in new]


def _verified(spool: IO[bytes]) -> dict[Blob, Opener]:
    def opened(start: int, end: int) -> BufferedReader:
        return BufferedReader(Span("the upload", spool.fileno(), start, end))

    blobs, length, count = dict[Blob, Opener](), spool.tell(), 0
    spool.seek(0)
    while line := spool.readline(100):
        if (count := count + 1) > UPLOAD_BLOBS:
            raise TooLargeError(f"an upload may have at most {UPLOAD_BLOBS:,} blobs")
        if not (heading := _HEADING.fullmatch(line)):
            raise InputError("each blob of an upload comes after a line with its SHA-256 and its size")
        blob, start = Blob(heading[1].decode(), int(heading[2])), spool.tell()
        blobs[blob] = partial(opened, start, end := start + blob.size)
        if end > length or file_digest(opened(start, end), "sha256").hexdigest() != blob.sha256:
            raise InputError(f"the bytes that were sent as {blob.sha256} have another hash or size")
        spool.seek(end)
    return blobs


async def with_stored_content(content: Content, stack: Stack) -> Stack:
    """The stack, with a source for each of its blobs that raises `MissingContentError` when it is opened.

    So `Fleet.apply` refuses and repeats as ever, keeps all the blobs from `gc`, and only then finds what it lacks.
    """
    blobs = set(named_in(stack))
    for where, tree in trees_in(stack).items():
        if tree.manifest:
            try:
                listed = await read_whole(content, tree.manifest)
                entries = await anyio.to_thread.run_sync(manifest.checked, listed)
            except ContentError:
                if await content.sizes([tree.manifest.sha256]):
                    raise InputError("its manifest is damaged, or has another size", where=where) from None
                blobs.add(_UNREAD)
            except InputError as error:
                raise InputError(error.cause, where=where) from None
            else:
                blobs.update(entry.blob for entry in entries if entry.kind == "file")
    sizes = await content.sizes({blob.sha256 for blob in blobs})
    for blob in blobs:
        if sizes.get(blob.sha256, blob.size) != blob.size:
            raise InputError(f"the content {blob.sha256} has {sizes[blob.sha256]:,} bytes, not {blob.size:,}")
    attached = Attached()
    attached.openers = dict.fromkeys(blobs, _missing)
    return replace(stack, attached=attached)


def _missing() -> NoReturn:
    raise MissingContentError("the server lacks some of the stack's content; upload it, and apply again")
