"""How much content an agent may have on its way at once, judged from the round trips that it measures."""

from math import inf

from reconvene.domain.limits import KIB, MIB, PIECE_BYTES

QUEUE_SECONDS = 0.5
"""The delay that content may add to a round trip. With none the line would fall idle between pieces."""
SMALLEST_BYTES = 8 * KIB
LARGEST_BYTES = 1 * MIB
SMALLEST_PIECE_BYTES = 4 * KIB
STALE_SECONDS = 10.0
"""A line that has been idle for this long is measured afresh."""


class Window:
    """It grows by what arrives while answers are prompt, and shrinks to what the line carries once they are not."""

    def __init__(self) -> None:
        self.size = SMALLEST_BYTES
        self.flying = 0
        """Bytes that were asked for, and have neither arrived nor been given up."""
        self.arrived = 0
        """Bytes that have ever arrived."""
        self.round_trip = 0.0
        self.largest_piece = PIECE_BYTES
        self._shortest = inf
        self._used_at = -inf

    @property
    def piece(self) -> int:
        return min(max(self.size // 4, SMALLEST_PIECE_BYTES), self.largest_piece)

    @property
    def has_room(self) -> bool:
        return self.flying < self.size

    def ask(self, length: int, now: float) -> None:
        if not self.flying and now > self._used_at + STALE_SECONDS:
            self.size, self._shortest = SMALLEST_BYTES, inf
        self.flying += length
        self._used_at = now

    def measure(self, length: int, asked_at: float, arrived_then: int, now: float) -> None:
        self.arrived += length
        self.round_trip, self._used_at = max(now - asked_at, 1e-6), now
        self._shortest = min(self._shortest, self.round_trip)
        allowed = self._shortest + QUEUE_SECONDS
        carried = int((self.arrived - arrived_then) * allowed / self.round_trip)
        if self.round_trip <= allowed:
            self.size = min(self.size + length, max(self.size, carried), LARGEST_BYTES)
        elif self.size > SMALLEST_BYTES:
            self.size = max(min(self.size, carried), SMALLEST_BYTES)
        else:  # it is not our queue, so the line itself has become slower
            self._shortest += (self.round_trip - allowed) / 4
