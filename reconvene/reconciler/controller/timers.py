"""Runs the timers that the survey asks for."""

from collections.abc import Iterator, Sequence
from math import inf

from reconvene.domain.events import Event
from reconvene.projections.verdicts import Timer
from reconvene.reconciler.controller.exchange import Exchange

ASK_AGAIN_SECONDS = 0.25


class Timers:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._ends: dict[Timer, float] = {}
        self.next_due = inf

    def reset(self) -> None:
        """Only time during which the controller is connected counts."""
        self._ends, self.next_due = {}, inf

    def elapsed(self, wanted: Sequence[Timer], now: float) -> list[Event]:
        """Start the timers that are new, drop those no longer wanted, and give the events of those run out."""
        self._ends = {timer: self._ends.get(timer, now + timer.seconds) for timer in wanted}
        self.next_due = min(
            (end if end > now else now + ASK_AGAIN_SECONDS for end in self._ends.values()), default=inf
        )
        over = [
            timer
            for timer, end in self._ends.items()
            if end <= now and not list(self._unheard(timer, end, now))
        ]
        return list(dict.fromkeys(timer.event for timer in over))

    def _unheard(self, timer: Timer, end: float, now: float) -> Iterator[str]:
        """Witnesses whose word since the end is not in the log yet. Each is asked for it."""
        for node in timer.witnesses:
            peer = self._exchange.peers.get(node)
            report = peer.logged if peer and peer.logged is peer.report and peer.heard_at >= end else None
            if report is None or report.position < timer.since:
                if peer and now >= peer.challenged_at + ASK_AGAIN_SECONDS:
                    self._exchange.expect_answer(peer)
                    self._exchange.challenge(peer, now)
                yield node
