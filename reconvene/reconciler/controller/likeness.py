"""Finds the ranges of a base that resemble a span, wherever in the base they have moved to.

Both are cut where their content says, so that equal runs give equal chunks. A chunk that the base lacks is taken to
lie where its neighbours do. This only has to come near: the compressor finds the very bytes within the ranges.
"""

from collections.abc import Iterator, Mapping
from hashlib import blake2b

from reconvene.domain.limits import KIB

CHUNK_BYTES = 32 * KIB
MARGIN_BYTES = 64 * KIB


def chunks(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The offset, length and digest of each."""
    from pyfastcdc import FastCDC

    for chunk in FastCDC(CHUNK_BYTES).cut_buf(data):
        yield chunk.offset, chunk.length, blake2b(chunk.data, digest_size=8).digest()


def index_of(data: bytes, offset: int) -> dict[bytes, int]:
    """Where each chunk lies, for the part of a base that begins at `offset`."""
    return {digest: offset + at for at, _, digest in chunks(data)}


def alike(
    data: bytes, offset: int, index: Mapping[bytes, int], size: int, most: int
) -> list[tuple[int, int]]:
    """Offsets and lengths, of `most` bytes in all, in a base of `size`. `data` begins at `offset` of its blob."""
    cut = list(chunks(data))
    shift = next((index[digest] - at for at, _, digest in cut if digest in index), offset)
    near = []
    for at, length, digest in cut:
        shift = index[digest] - at if digest in index else shift
        margin = 0 if digest in index else MARGIN_BYTES
        near.append((max(at + shift - margin, 0), min(at + shift + length + margin, size)))
    ranges: list[tuple[int, int]] = []
    reached = 0
    for start, end in sorted(near):
        start = max(start, reached)
        if (length := min(end - start, most)) > 0:
            joined = ranges.pop()[0] if ranges and start == reached else start
            reached, most = start + length, most - length
            ranges.append((joined, reached - joined))
    return ranges
