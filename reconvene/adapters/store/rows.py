"""How events and notes are stored, and how damage to them is recognised.

An event is a row of eventsourcing's `stored_events`: the version is its position, the state is its JSON, and
the topic is its kind, a colon and the CRC-32 of that JSON. The one row of the table `head` holds the format
and the last position, and changes in the same commit; without it a log could lose its end unnoticed.
"""

from collections.abc import Sequence
from zlib import crc32

import msgspec

from reconvene.domain.errors import FormatError, HistoryChangedError
from reconvene.domain.events import Event, decode_event, decode_unknown, encode_event

FORMAT = 1
STREAM = "fleet"
NO_HEAD = "the record of where it ends is missing"

Row = tuple[int, str, bytes]
"""Position, topic and state."""


class DamageError(FormatError):
    """The database found itself damaged, and cannot say at which event."""


def damaged(name: str, position: int, how: object) -> FormatError:
    return FormatError(f"the log {name} is damaged at position {position}: {how}")


def check_stamp(name: str, rows: Sequence[Row], position: int, stamp: float | None) -> None:
    """`rows` is what the log holds at `position`, which must be the event of that time."""
    if position and stamp is not None:
        found = to_events(name, rows, position - 1, position, lenient=True) if rows else []
        if [event.time for event in found] != [stamp]:
            raise HistoryChangedError.at(position)


def check_format(name: str, found: object) -> None:
    if isinstance(found, int) and found > FORMAT:
        raise FormatError(
            f"the log {name} has format {found}, from a newer release; this one reads format {FORMAT}"
        )
    if found != FORMAT:
        raise damaged(name, 1, f"it gives its format as {found!r}")


def to_rows(events: Sequence[Event]) -> list[Row]:
    rows = []
    for position, event in enumerate(events, events[0].position):
        if event.position != position:
            raise ValueError(f"an append skips from position {position - 1} to {event.position}")
        state = encode_event(event)
        rows.append((position, _topic(event, state), state))
    return rows


def to_events(name: str, rows: Sequence[Row], after: int, last: int, lenient: bool = False) -> list[Event]:
    """The events from `after + 1` to `last`, which is exactly what `rows` must hold."""
    events = []
    for position, (stored_at, topic, state) in enumerate(rows, after + 1):
        if stored_at != position:
            raise damaged(name, position, "the event is missing")
        if position > last:
            raise damaged(name, position, "the event lies beyond the recorded end of the log")
        try:
            event = decode_event(state)
        except (msgspec.DecodeError, UnicodeDecodeError, TypeError) as error:
            if not (isinstance(state, bytes) and str(topic).endswith(f":{crc32(state):08x}")):
                raise damaged(name, position, "the event does not match its checksum") from error
            if not lenient:
                raise FormatError(
                    f"the event at position {position} of the log {name} is from a newer release: {error}"
                ) from error
            event = decode_unknown(state)
        if topic != _topic(event, state) or event.position != position:
            raise damaged(name, position, "the event does not match its checksum")
        events.append(event)
    if after + len(events) < last:
        raise damaged(name, after + len(events) + 1, "the event is missing")
    return events


def _topic(event: Event, state: bytes) -> str:
    return f"{event.kind}:{crc32(state):08x}"


def note_checksum(data: bytes) -> bytes:
    """Four bytes. The CRC is inverted so that a file of zeros, left by a power cut, does not pass."""
    return (crc32(data) ^ 0xFFFFFFFF).to_bytes(4)
