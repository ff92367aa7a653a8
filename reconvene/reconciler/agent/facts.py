"""Decides which reports carry the machine's facts."""

from math import inf

from reconvene.domain.facts import Facts
from reconvene.reconciler.pacing import monotonic
from reconvene.reconciler.ports import Machine

LOOK_SECONDS = 10.0
"""A change counts once two looks in a row, this far apart, agree on it."""


class FactsReporter:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._facts: Facts | None = None
        self._last_look: Facts | None = None
        self._looked_at = -inf
        self._offered: tuple[str, Facts | None] = ("", None)
        self._first: int | None = None
        """The first report that carried them, until it is acknowledged."""

    def report(self, nonce: str, sequence: int) -> Facts | None:
        """They go after each challenge and each change. Before the first challenge the network may not be up."""
        if nonce and monotonic() >= self._looked_at + LOOK_SECONDS:
            seen = self._machine.facts()
            if self._last_look in (None, seen):
                self._facts = seen
            self._last_look, self._looked_at = seen, monotonic()
        if self._offered != (nonce, self._facts):
            self._offered, self._first = (nonce, self._facts), sequence
        return None if self._first is None else self._facts

    def heard(self, sequence: int) -> None:
        if self._first is not None and sequence >= self._first:
            self._first = None
