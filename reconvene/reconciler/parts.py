"""Keeps messages within what the broker takes: finds that size, splits larger ones, and joins them again."""

import logging
from hashlib import sha256
from math import inf

from reconvene.domain import wire
from reconvene.domain.errors import InputError
from reconvene.domain.limits import DEFAULT_PACKET_BYTES, JOINING_BYTES, MESSAGE_BYTES, SMALLEST_PACKET_BYTES
from reconvene.domain.messages import Part

HEADER_BYTES = 16
"""Of an MQTT packet, beside its topic and payload."""
ENVELOPE_BYTES = 256
"""The signature and the other fields of a message that is mostly data."""
JOINING_SECONDS = 120.0
"""A message is given up when none of its parts has come for this long."""
BLAME_SECONDS = 3.0
"""A connection that ends this soon after a message may have ended because of it."""

log = logging.getLogger("reconvene")


def checked_size(max_message: int | None) -> int:
    if max_message is not None and not SMALLEST_PACKET_BYTES <= max_message <= MESSAGE_BYTES:
        raise InputError(
            f"--max-message must be from {SMALLEST_PACKET_BYTES} to {MESSAGE_BYTES} bytes, not {max_message}"
        )
    return max_message or DEFAULT_PACKET_BYTES


def payload_room(packet: int, topic: str) -> int:
    """The bytes of payload that fit in a packet of this size."""
    return packet - len(topic.encode()) - HEADER_BYTES


def data_room(room: int) -> int:
    """The bytes of data that fit, as base64, in a payload of `room` bytes."""
    return (room - ENVELOPE_BYTES) // 4 * 3


def split(key: bytes, topic: str, payload: bytes, room: int) -> list[tuple[str, bytes]]:
    if len(payload) <= room or len(payload) > MESSAGE_BYTES:
        return [(topic, payload)]
    name, size = sha256(payload).hexdigest()[:16], data_room(room)
    pieces = [payload[start : start + size] for start in range(0, len(payload), size)]
    parts = (Part(name, index, len(pieces), piece) for index, piece in enumerate(pieces))
    return [(topic, wire.sign(key, topic, part)) for part in parts]


class Joiner:
    """When it holds too much, the message that has waited longest for a part is given up."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str, int], tuple[dict[int, bytes], float]] = {}
        self._bytes = 0

    def join(self, topic: str, part: Part, now: float) -> bytes | None:
        """The whole payload, if this part completes it. That has a signature of its own to be checked."""
        if not 0 <= part.index < part.count:
            return None
        name = (topic, part.id, part.count)
        pieces, _ = self._open.pop(name, ({}, now))
        self._open[name] = (pieces, now)
        if part.index not in pieces:
            pieces[part.index] = part.data
            self._bytes += len(part.data) + ENVELOPE_BYTES
        if len(pieces) == part.count:
            self._drop(name)
            return b"".join(pieces[index] for index in range(part.count))
        while self._open:
            oldest, (_, at) = next(iter(self._open.items()))
            if self._bytes <= JOINING_BYTES and now < at + JOINING_SECONDS:
                break
            self._drop(oldest)
        return None

    def _drop(self, name: tuple[str, str, int]) -> None:
        self._bytes -= sum(len(piece) + ENVELOPE_BYTES for piece in self._open.pop(name)[0].values())


class PacketSize:
    """The largest packet to send. A broker gives no reason when it hangs up on a larger one than it allows.

    So the size is blamed, and lowered, when two connections in a row end just after their largest packet.
    """

    def __init__(self, limit: int = DEFAULT_PACKET_BYTES) -> None:
        self.limit = limit
        self.refused = 0
        """The smallest size that has been blamed."""
        self._largest: tuple[float, int] | None = None
        """When the largest packet of this connection was first sent, and its size."""
        self._suspected = False

    def sent(self, topic: str, payload: bytes, now: float) -> None:
        size = len(topic.encode()) + len(payload) + HEADER_BYTES
        if size > (self._largest[1] if self._largest else SMALLEST_PACKET_BYTES):
            self._largest = (now, size)

    def lost(self, now: float) -> None:
        largest, self._largest = self._largest, None
        before, self._suspected = self._suspected, bool(largest and now < largest[0] + BLAME_SECONDS)
        if largest and before and self._suspected and largest[1] < (self.refused or inf):
            self.refused = largest[1]
            self.limit = max(SMALLEST_PACKET_BYTES, min(self.limit, self.refused // 2))
            log.warning(
                "the broker drops the connection after a message of %d bytes, which is probably too large "
                "for it; set --max-message to its maximum packet size. Trying %d bytes meanwhile",
                self.refused,
                self.limit,
            )
