"""Makes parcels from the store, and keeps the latest, since nodes mostly want the same ones."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any, Generic, TypeVar

import anyio

from reconvene.domain.errors import ContentError
from reconvene.domain.limits import MIB
from reconvene.domain.manifest import blobs_in
from reconvene.domain.messages import Span
from reconvene.domain.splices import text_of
from reconvene.domain.values import PREFIX
from reconvene.reconciler.controller import likeness
from reconvene.reconciler.parcels import PREFIX_BYTES, Label, wrap
from reconvene.reconciler.ports import Content

KEPT_PARCEL_BYTES = 64 * MIB
KEPT_HASHES = 200_000
"""Of the chunks of bases, and again of the files of manifests."""
WRAPPED_AT_ONCE = 2
INDEXED_BYTES = 8 * MIB
"""Of a base, at a time."""

Offload = Callable[[Callable[[], Any]], Awaitable[Any]]
"""Does heavy work without holding up the event loop."""
S = TypeVar("S", bound=Sized)


async def inline(work: Callable[[], Any]) -> Any:
    return work()


@dataclass(frozen=True)
class Wrapped:
    data: bytes
    edition: str

    def __len__(self) -> int:
        return len(self.data) + 20_000  # for its spans, which are its key


class _Recent(Generic[S]):
    """The values that were last used, up to a total length. Each is made once, however many wait for it."""

    def __init__(self, most: int) -> None:
        self._most, self._length = most, 0
        self._values: dict[Hashable, S] = {}
        self._making: dict[Hashable, anyio.Event] = {}

    async def get(self, key: Hashable, make: Callable[[], Awaitable[S]]) -> S:
        while key in self._making:
            await self._making[key].wait()
        if (value := self._values.pop(key, None)) is None:
            self._making[key] = anyio.Event()
            try:
                value = await make()
            finally:
                self._making.pop(key).set()
            self._length += len(value)
            while self._values and self._length > self._most:
                self._length -= len(self._values.pop(next(iter(self._values))))
        self._values[key] = value
        return value


class Wrapper:
    """Its methods raise `ContentError` for a blob that the store lacks, and `StoreError`."""

    def __init__(self, content: Content, offload: Offload) -> None:
        self._content, self._offload = content, offload
        self._parcels = _Recent[Wrapped](KEPT_PARCEL_BYTES)
        self._indexes = _Recent[dict[bytes, int]](KEPT_HASHES)
        self._listings = _Recent[frozenset[str]](KEPT_HASHES)
        self._turns = anyio.Semaphore(WRAPPED_AT_ONCE)

    async def listed_in(self, manifest: str, size: int) -> frozenset[str]:
        async def make() -> frozenset[str]:
            data = await self._content.read(manifest, 0, size)
            return frozenset(await self._offload(lambda: [blob.sha256 for blob in blobs_in(data)]))

        return await self._listings.get(manifest, make)

    async def parcel(self, spans: tuple[Span, ...], texts: Mapping[str, str]) -> Wrapped:
        return await self._parcels.get(spans, partial(self._wrap, spans, texts))

    async def _wrap(self, spans: tuple[Span, ...], texts: Mapping[str, str]) -> Wrapped:
        sizes = await self._content.sizes(
            {name for span in spans for name in (span.sha256, span.base) if name}
        )
        based = [span for span in spans if span.base in sizes and span.length]
        # How many bytes of its base each byte of a span may have in the prefix.
        share = PREFIX_BYTES / max(sum(span.length for span in based), 1)
        indexes = {
            span.base: await self._indexes.get(span.base, partial(self._index, span.base, sizes[span.base]))
            for span in based
            if sizes[span.base] > span.length * share
        }
        async with self._turns:
            label, prefix, content = Label([], []), bytearray(), bytearray()
            for number, span in enumerate(spans):
                size, data = await self._read(span, sizes, texts)
                label.sizes.append(size)
                content += data
                if span not in based:
                    continue
                ranges = [(0, sizes[span.base])]
                if (index := indexes.get(span.base)) is not None:
                    most = int(span.length * share)
                    ranges = await self._offload(
                        partial(likeness.alike, data, span.offset, index, sizes[span.base], most)
                    )
                for offset, length in ranges:
                    label.prefix.append((number, offset, length))
                    prefix += await self._content.read(span.base, offset, length)

            def finish() -> Wrapped:
                data = wrap(label, bytes(prefix), bytes(content))
                return Wrapped(data, sha256(data).hexdigest()[:12])

            wrapped: Wrapped = await self._offload(finish)
            return wrapped

    async def _read(
        self, span: Span, sizes: Mapping[str, int], texts: Mapping[str, str]
    ) -> tuple[int, bytes]:
        if (size := sizes.get(span.sha256)) is not None:
            length = min(span.length, size - span.offset)
            return size, await self._content.read(span.sha256, span.offset, length) if length > 0 else b""
        if PREFIX + span.sha256 not in texts:
            raise ContentError(f"the store lacks the content {span.sha256}")
        data = text_of(PREFIX + span.sha256, texts).encode()
        return len(data), data[span.offset : span.offset + span.length]

    async def _index(self, base: str, size: int) -> dict[bytes, int]:
        index: dict[bytes, int] = {}
        for offset in range(0, size, INDEXED_BYTES):
            data = await self._content.read(base, offset, INDEXED_BYTES)
            index |= await self._offload(partial(likeness.index_of, data, offset))
        return index
