"""Decides when a quiet node may stay silent, and measures how long its answers take."""

from math import inf

from reconvene.domain.messages import LONGEST_ROUND_TRIP_SECONDS, Report
from reconvene.reconciler.pacing import monotonic

REPORTS_AWAITED = 16


class Rest:
    """A node rests only on what the controller has acknowledged, since it will not soon say it again."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.round_trip = 0.0
        self._condition: object = None
        self._unheard: int | None = None
        """The first report that told of the present condition, until it is acknowledged."""
        self._awaited: dict[int, float] = {}
        self._sent_at = -inf

    def is_unheard(self, condition: object, sequence: int) -> bool:
        """Whether the controller may not know `condition`, which report `sequence` would tell."""
        if self.seconds and condition != self._condition:
            self._condition, self._unheard = condition, sequence
        return self._unheard is not None

    def is_due(self, within: float) -> bool:
        return monotonic() + within >= self._sent_at + self.seconds

    def sent(self, report: Report) -> None:
        self._sent_at = monotonic()
        if self.seconds and report.wants_answer:
            self._awaited[report.sequence] = self._sent_at
            if len(self._awaited) > REPORTS_AWAITED:
                del self._awaited[next(iter(self._awaited))]

    def heard(self, sequence: int) -> None:
        if self._unheard is not None and sequence >= self._unheard:
            self._unheard = None
        if (sent_at := self._awaited.pop(sequence, None)) is not None:
            took = min(monotonic() - sent_at, LONGEST_ROUND_TRIP_SECONDS)
            self.round_trip = round((3 * (self.round_trip or took) + took) / 4, 2)
