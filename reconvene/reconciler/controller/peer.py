"""Which agent process speaks for one node.

A session is live once it has echoed the current challenge, and each of its reports must then carry a higher
sequence than the last. Whenever a session is forgotten the challenge changes, so nothing recorded can be
played back. A second session starts a contest: all are challenged afresh, and one that alone answers in time
takes over. Two that answer twice running are a conflict.
"""

from math import inf

from reconvene.domain.features import PARTS
from reconvene.domain.limits import CHANGES_PER_SECOND, DEFAULT_PACKET_BYTES, MESSAGES_PER_SECOND
from reconvene.domain.messages import HEARTBEAT_SECONDS, Report
from reconvene.domain.wire import Token, topic
from reconvene.reconciler.listings import keep_listing, service_listing
from reconvene.reconciler.ports import Sources

CONTEST_SECONDS = 1.0
SESSIONS_PER_NODE = 8
MISSED_HEARTBEATS = 3
LONGEST_HEARTBEAT_SECONDS = 600.0


class Peer:
    def __init__(self, token: Token, generation: int, sources: Sources, expected: str) -> None:
        """`expected` is the session that the log last knew, which may still be alive."""
        self.token, self.generation, self._sources = token, generation, sources
        self.down = topic(token.fleet, "down", token.node)
        self.nonce = sources.new_id()
        self.sessions: dict[str, tuple[Report, float]] = {}
        """Each live session's latest report, and when that came on the listening clock."""
        self.contest_ends: float | None = None
        self.silent_after = 0.0
        self.heard_at = 0.0
        self.seen = 0.0
        self.logged: Report | None = None
        """The latest report whose facts are all in the log."""
        self.send_at: float | None = None
        self.wants_answer = False
        self.challenged_at = -LONGEST_HEARTBEAT_SECONDS
        self.tries = 0
        self.output_ends: dict[str, int] = {}
        self.keeps, self.services = keep_listing(), service_listing()
        self.max_message, self.joins = DEFAULT_PACKET_BYTES, False
        self.oversize = 0
        """The bytes of an assignment that is not yet confirmed, and that this node can only take whole."""
        self.assigned_at = -inf
        """When it was last sent one, on the listening clock."""
        self.rest = self.round_trip = 0.0
        self.is_resting = False
        """Whether it is a quiet node of which nothing is expected but its heartbeats."""
        self.is_asked = False
        self.answered_at = -inf
        self._expected = expected
        self._contests = 0
        self._second, self._messages = 0, dict[str, int]()

    @property
    def report(self) -> Report | None:
        """The latest word of the one session that may speak for the node."""
        if len(self.sessions) == 1 and self.contest_ends is None:
            return next(iter(self.sessions.values()))[0]
        return None

    @property
    def in_conflict(self) -> bool:
        return len(self.sessions) > 1 and self.contest_ends is None

    def is_flooding(self, now: float, kind: str, limit: int = MESSAGES_PER_SECOND) -> bool:
        """Kinds are counted apart, so that played-back messages of one cannot crowd out fresh reports."""
        if int(now) != self._second:
            self._second = int(now)
            self._messages.clear()
        self._messages[kind] = self._messages.get(kind, 0) + 1
        return self._messages[kind] > limit

    def hear(self, report: Report, now: float, listened: float) -> bool:
        """Take in a report that echoes the challenge. False if it is a repeat."""
        known = self.sessions.get(report.session)
        if (known and report.sequence <= known[0].sequence) or (
            not known and len(self.sessions) >= SESSIONS_PER_NODE
        ):
            return False
        changes = known and _condition(report) != _condition(known[0])
        if self.is_flooding(now, "report") or (
            changes and self.is_flooding(now, "change", CHANGES_PER_SECOND)
        ):
            return False
        self.heard_at, self.seen = now, self._sources.now()
        self.max_message, self.joins = report.max_message, PARTS in report.features
        self.rest, self.round_trip = report.rest, report.round_trip
        if self.is_asked:
            self.is_asked, self.answered_at = False, now
        rivalled = self.sessions or self._expected not in ("", report.session)
        self._expected = ""
        if report.goodbye:
            self._forget([report.session])
        elif not known and rivalled and self.contest_ends is None:
            self._contests = 0
            self._contest(now)
        else:
            self.sessions[report.session] = (report, listened)
        self.is_resting = bool(report.rest) and not report.attempts and self.report is report
        self.wait_anew(listened, report.heartbeat)
        return True

    def wait_anew(self, listened: float, heartbeat: float) -> None:
        self.silent_after = listened + max(
            patience(heartbeat), MISSED_HEARTBEATS * self.rest * self.is_resting
        )

    def expect_answer(self, listened: float, heartbeat: float) -> None:
        """A quiet node that has been spoken to has no longer to answer than any other."""
        if self.is_resting:
            self.is_resting = False
            self.silent_after = min(self.silent_after, listened + patience(heartbeat) + 2 * self.round_trip)

    def ask_afresh(self) -> None:
        """With a new challenge, no report that is already on its way can pass for the answer."""
        if not self.is_asked:
            self.is_asked, self.nonce, self.challenged_at = True, self._sources.new_id(), -inf

    def end_contest(self, now: float) -> None:
        self.contest_ends = None
        if len(self.sessions) > 1 and self._contests < 2:
            self._contest(now)

    def expire(self, listened: float) -> bool:
        """Forget the sessions that have gone silent, and say whether there were any."""
        alone = len(self.sessions) == 1
        silent = [
            name
            for name, (report, at) in self.sessions.items()
            if listened >= (self.silent_after if report.rest and alone else at + patience(report.heartbeat))
        ]
        if silent:
            self._forget(silent)
        return bool(silent)

    def _contest(self, now: float) -> None:
        self._forget(list(self.sessions))
        self._contests += 1
        self.contest_ends = now + CONTEST_SECONDS

    def _forget(self, sessions: list[str]) -> None:
        for name in sessions:
            self.sessions.pop(name, None)
        self.logged = (
            None  # so that the next report wakes the planner, which may pass the node over until then
        )
        self.nonce = self._sources.new_id()


def _condition(report: Report) -> object:
    """What is logged each time that it changes."""
    unwell = [(each.name, each.up) for each in report.services or () if not each.up]
    return (report.trouble, report.incarnation, report.features, unwell, report.facts)


def patience(heartbeat: float) -> float:
    """How long a silence must last to mean offline."""
    return MISSED_HEARTBEATS * min(max(heartbeat, HEARTBEAT_SECONDS), LONGEST_HEARTBEAT_SECONDS) + 2
