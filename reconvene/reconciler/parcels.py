"""A parcel is a few spans of content, compressed together against what the node already has.

Its bytes are one line of JSON, the `Label`, and one Zstandard frame. Zstandard is loaded only once it is needed.
"""

import sys
from typing import Any

import msgspec

from reconvene.domain.limits import PARCEL_BYTES

PREFIX_BYTES = 2 * PARCEL_BYTES
_WINDOW_LOG = 23
"""Reaches from a parcel's end to the start of its prefix."""
_SHORTEST_PREFIX = 8


class Label(msgspec.Struct, frozen=True):
    sizes: list[int]
    """The size of each span's whole blob."""
    prefix: list[tuple[int, int, int]]
    """What the frame refers to: for each range, the index of a span, and an offset and a length in its base."""


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def _dictionary(prefix: bytes) -> object:
    return _zstd().ZstdDict(prefix, is_raw=True).as_prefix if len(prefix) >= _SHORTEST_PREFIX else None


def wrap(label: Label, prefix: bytes, content: bytes) -> bytes:
    zstd = _zstd()
    options = {
        zstd.CompressionParameter.compression_level: 6,
        zstd.CompressionParameter.window_log: _WINDOW_LOG,
        zstd.CompressionParameter.enable_long_distance_matching: bool(prefix),
    }
    compressor = zstd.ZstdCompressor(options=options, zstd_dict=_dictionary(prefix))
    frame: bytes = compressor.compress(content, compressor.FLUSH_FRAME)
    return msgspec.json.encode(label) + b"\n" + frame


class Unwrapper:
    """Turns a frame's bytes into content as they come."""

    def __init__(self, prefix: bytes) -> None:
        self._decompressor = _zstd().ZstdDecompressor(_dictionary(prefix))

    def take(self, data: bytes) -> bytes:
        """Raises `ValueError`."""
        try:
            content: bytes = self._decompressor.decompress(data, PARCEL_BYTES + 1)
        except (_zstd().ZstdError, EOFError) as error:
            raise ValueError(str(error)) from error
        return content
