"""The controller's part: it keeps both notes fresh, for a small share of its time."""

from collections.abc import Callable
from math import inf

from reconvene.domain.messages import Arrival
from reconvene.projections.planner.survey import survey
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import OUTLINE, SUMMARY
from reconvene.reconciler.pacing import monotonic
from reconvene.reconciler.ports import Sources
from reconvene.reconciler.shortcuts.keeping import encoded, is_large
from reconvene.reconciler.shortcuts.outline import outline_note
from reconvene.reconciler.shortcuts.summary import Noted

SUMMARY_SHARE, OUTLINE_SHARE = 0.04, 0.01
NOTES_ON_CREDIT = 3
"""How many may be made before their time, when the last one has become useless. Later ones pay for them."""
GRACE_SECONDS = 2.0
"""How late the next summary may be, before readers give up on the last."""
CLOCKS_APART_SECONDS = 1.0


class _Budget:
    """Work that takes at most this share of the time, in the long run."""

    def __init__(self, share: float) -> None:
        self._share, self._rest = share, 0.0
        self.due = -inf

    def allows(self, is_urgent: bool) -> bool:
        return monotonic() >= self.due - is_urgent * NOTES_ON_CREDIT * self._rest

    def spend(self, began: float) -> None:
        self._rest = (monotonic() - began) / self._share
        self.due = max(self.due, began) + self._rest


class Keeper:
    def __init__(self, ledger: Ledger, sources: Sources) -> None:
        self._ledger, self._now = ledger, sources.now
        self._budgets = {OUTLINE: _Budget(OUTLINE_SHARE), SUMMARY: _Budget(SUMMARY_SHARE)}
        self._kept: dict[str, tuple[object, object]] = {}
        self._position = 0
        self._may_have_notes = True

    def due(self, arrivals: list[Arrival]) -> dict[str, bytes]:
        """Called at each tick. A note is urgent once a stack has been steered or revised, or the log rests."""
        state, notes = self._ledger.state, {}
        had_notes, self._may_have_notes = self._may_have_notes, is_large(state)
        if not is_large(state):
            return {OUTLINE: b"", SUMMARY: b""} if had_notes else {}
        rests, self._position = state.position == self._position, state.position
        revisions = [each.current.position for each in state.stacks.values()]
        switches = [(each.paused, each.cancelled, each.approved_at) for each in state.stacks.values()]

        def keep(name: str, rough: object, exact: object, make: Callable[[], bytes]) -> None:
            was_rough, was_exact = self._kept.get(name, (None, None))
            if exact != was_exact and self._budgets[name].allows(rough != was_rough):
                notes[name], self._kept[name] = make(), (rough, exact)

        keep(OUTLINE, revisions, state.position, self._outline)
        rough = (revisions, switches, state.roster_at, rests and state.position)
        keep(SUMMARY, rough, (state.position, arrivals), lambda: self._summary(arrivals))
        return notes

    def _outline(self) -> bytes:
        began = monotonic()
        note = outline_note(self._ledger.state)
        self._budgets[OUTLINE].spend(began)
        return note

    def _summary(self, arrivals: list[Arrival]) -> bytes:
        state, budget = self._ledger.state, self._budgets[SUMMARY]
        surveyed, began = survey(state, self._ledger.cache), monotonic()  # the loop needs that survey anyway
        noted = Noted.of(state, surveyed, arrivals, state.time)
        budget.spend(began)
        now = self._now()
        noted.lags = (now - CLOCKS_APART_SECONDS, now + budget.due - monotonic() + GRACE_SECONDS)
        return encoded(noted)
