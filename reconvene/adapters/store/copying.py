"""Copies a log's content into another store."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, cast

import anyio

from reconvene.adapters.store.content import CHUNK_BYTES
from reconvene.domain.content import Blob
from reconvene.domain.errors import ContentError
from reconvene.reconciler.content import verified
from reconvene.reconciler.ports import Content


async def copy_content(source: Content, target: Content) -> None:
    """Copy what `target` lacks, passing over what is dropped meanwhile. Raises `ContentError` at damage."""
    while lacking := (await source.sizes()).items() - (await target.sizes()).items():
        blobs = [Blob(*each) for each in sorted(lacking)]
        try:
            await target.put({blob: partial(_opened, source, blob) for blob in blobs})
        except ContentError:
            if len(await source.sizes([blob.sha256 for blob in blobs])) == len(blobs):
                raise
        else:
            return


class _Stream:
    """For the thread in which a store reads what it is given."""

    def __init__(self, pieces: AsyncIterator[bytes]) -> None:
        self._pieces = pieces

    def read(self, _size: int) -> bytes:
        return anyio.from_thread.run(self._next)

    async def _next(self) -> bytes:
        return await anext(self._pieces, b"")


@contextmanager
def _opened(content: Content, blob: Blob) -> Iterator[IO[bytes]]:
    yield cast(IO[bytes], _Stream(verified(content, blob, CHUNK_BYTES)))
