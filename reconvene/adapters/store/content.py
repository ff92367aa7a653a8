"""The `Content` port, in SQL that both databases take.

Bytes are rows of `content_chunks`, written a few at a time under the name of their upload. A blob exists once
its row of `content` names the upload, which is written only after the hash has been checked.

Nothing is locked for long. A claim is recorded, and then clears the mark of each of its blobs. `drop` marks,
then reads the claims, then asks what is needed, and deletes only what still has its mark.
"""

from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, closing, suppress
from typing import Any, Protocol, TypeVar
from uuid import uuid4

import anyio

from reconvene.domain.content import Blob, Opener, pieces
from reconvene.domain.errors import ContentError, FormatError, StoreError
from reconvene.domain.limits import CLAIM_SECONDS, KIB, MIB

T = TypeVar("T")
Change = tuple[str, Sequence[Sequence[object]]]
"""A statement, and the values for each time that it runs. Running it again does no harm."""

CHUNK_BYTES = 256 * KIB
COMMIT_BYTES = 2 * MIB
_PAGE_ROWS = 500
_PAUSE_SECONDS = 0.003
"""After each commit, so that an append which waits for the database gets it."""

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS {schema}content_claims"
    " (id text PRIMARY KEY, seen bigint NOT NULL, hashes text NOT NULL)",
    "CREATE TABLE IF NOT EXISTS {schema}content_chunks (sha256 text NOT NULL, upload text NOT NULL,"
    " start bigint NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (sha256, upload, start))",
    "CREATE TABLE IF NOT EXISTS {schema}content"
    " (sha256 text PRIMARY KEY, size bigint NOT NULL, upload text NOT NULL, mark text)",
)
ADD_CHUNK = "INSERT INTO {schema}content_chunks VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
ADD_BLOB = "INSERT INTO {schema}content VALUES (?, ?, ?, NULL) ON CONFLICT DO NOTHING"
_ADD_CLAIMED_BLOB = """
    INSERT INTO {schema}content SELECT ?, ?, id, NULL FROM {schema}content_claims WHERE id = ?
    ON CONFLICT DO NOTHING
"""
_READ = """
    SELECT size, start, data FROM {schema}content AS blob LEFT JOIN {schema}content_chunks AS chunk
    ON chunk.sha256 = blob.sha256 AND chunk.upload = blob.upload AND start > ? AND start < ?
    WHERE blob.sha256 = ? ORDER BY start
"""
_STRAY_CHUNKS = """
    SELECT sha256, upload, start FROM {schema}content_chunks AS chunk
    WHERE NOT EXISTS (SELECT 1 FROM {schema}content WHERE sha256 = chunk.sha256 AND upload = chunk.upload)
    AND upload NOT IN (SELECT id FROM {schema}content_claims)
"""


class Tables(Protocol):
    """Statements have `?` for a value, and `{schema}`, `{bytes}` and `{now}` for what databases spell differently."""

    async def query_content(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """No rows, if the tables have not been made."""

    async def change_content(self, changes: Sequence[Change]) -> None:
        """One durable commit, which makes the tables if need be."""


class StoredContent:
    def __init__(self, tables: Tables, require_writable: Callable[[], None]) -> None:
        self._tables, self._require_writable = tables, require_writable
        self._query = tables.query_content
        self._claims: set[str] = set()

    async def sizes(self, hashes: Collection[str] | None = None) -> dict[str, int]:
        every = "SELECT sha256, size FROM {schema}content"
        if hashes is None:
            return dict(await self._query(every))
        found: dict[str, int] = {}
        for page in _pages(sorted(hashes), _PAGE_ROWS):
            found.update(await self._query(f"{every} WHERE sha256 IN ({','.join('?' * len(page))})", page))
        return found

    async def read(self, sha256: str, offset: int, length: int) -> bytes:
        rows = await self._query(_READ, (offset - CHUNK_BYTES, offset + length, sha256))
        if not rows:
            raise ContentError.missing(sha256)
        end, data = min(offset + length, rows[0][0]), bytearray()
        for _, start, chunk in rows:
            if isinstance(chunk, bytes) and start <= (at := offset + len(data)) < end:
                data += memoryview(chunk)[at - start : end - start]
        if offset + len(data) < end:
            raise ContentError.damaged(sha256)
        return bytes(data)

    async def put(self, blobs: Mapping[Blob, Opener]) -> None:
        if not blobs:
            return
        async with self.claim({blob.sha256 for blob in blobs}) as upload:
            with closing(_commits(blobs, upload)) as commits:
                while changes := await anyio.to_thread.run_sync(next, commits, None):
                    await self._change(*changes)
            if not await self._query("SELECT 1 FROM {schema}content_claims WHERE id = ?", (upload,)):
                raise StoreError("the upload stood still for too long, or the log was replaced; try again")

    @asynccontextmanager
    async def claim(self, hashes: Collection[str]) -> AsyncIterator[str]:
        self._claims.add(claim := uuid4().hex)
        try:
            record = "INSERT INTO {schema}content_claims VALUES (?, {now}, ?) ON CONFLICT DO NOTHING"
            await self._change((record, [(claim, " ".join(hashes))]))
            marked = await self._query("SELECT sha256 FROM {schema}content WHERE mark IS NOT NULL")
            await self._mark(None, {each for (each,) in marked}.intersection(hashes))
            yield claim
        finally:
            self._claims.remove(claim)
            with anyio.CancelScope(shield=True), suppress(StoreError, FormatError):  # it lapses
                await self._change(("DELETE FROM {schema}content_claims WHERE id = ?", [(claim,)]))

    async def drop(
        self, hashes: Collection[str], needed: Callable[[], Awaitable[Collection[str]]]
    ) -> dict[str, int]:
        await self._change(("DELETE FROM {schema}content_claims WHERE seen < {now} - ?", [(CLAIM_SECONDS,)]))
        doomed = await self.sizes(hashes)
        await self._mark(mark := uuid4().hex, doomed)
        claims = await self._query("SELECT hashes FROM {schema}content_claims")
        spared = {each for (claimed,) in claims for each in claimed.split()}.union(await needed())
        going = sorted(doomed.keys() - spared)
        for page in _pages([(each, mark) for each in going], _PAGE_ROWS):
            await self._change(("DELETE FROM {schema}content WHERE sha256 = ? AND mark = ?", page))
        left = await self.sizes(going)
        await self._sweep()
        return {each: doomed[each] for each in going if each not in left}

    async def _mark(self, mark: str | None, hashes: Iterable[str]) -> None:
        """In order, so that two of these never wait for each other."""
        for page in _pages([(mark, each) for each in sorted(hashes)], _PAGE_ROWS):
            await self._change(("UPDATE {schema}content SET mark = ? WHERE sha256 = ?", page))

    async def _sweep(self) -> None:
        """Delete the bytes of what was dropped, and of uploads that did not end."""
        delete = "DELETE FROM {schema}content_chunks WHERE sha256 = ? AND upload = ? AND start = ?"
        for page in _pages(sorted(await self._query(_STRAY_CHUNKS)), 8 * COMMIT_BYTES // CHUNK_BYTES):
            await self._change((delete, page))

    async def _change(self, *changes: Change) -> None:
        self._require_writable()
        renew = "UPDATE {schema}content_claims SET seen = {now} WHERE id = ?"
        await self._tables.change_content([(renew, [(each,) for each in sorted(self._claims)]), *changes])
        await anyio.sleep(_PAUSE_SECONDS)


def _commits(blobs: Mapping[Blob, Opener], upload: str) -> Generator[list[Change], None, None]:
    """Small blobs share a commit, and a large one takes many. This blocks."""
    chunks: list[Sequence[object]] = []
    whole: list[tuple[str, int, str]] = []
    size = 0
    for blob, opener in blobs.items():
        start = 0
        for piece in pieces(blob, opener, CHUNK_BYTES):
            if size >= COMMIT_BYTES or len(chunks) >= _PAGE_ROWS:
                yield [(ADD_CHUNK, chunks), (_ADD_CLAIMED_BLOB, sorted(whole))]
                chunks, whole, size = [], [], 0
            chunks.append((blob.sha256, upload, start, piece))
            start, size = start + len(piece), size + len(piece)
        whole.append((blob.sha256, blob.size, upload))
    yield [(ADD_CHUNK, chunks), (_ADD_CLAIMED_BLOB, sorted(whole))]


def _pages(rows: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))
