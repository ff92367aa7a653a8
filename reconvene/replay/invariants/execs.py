"""An ad-hoc command starts at most once on a node, never late, and is answered truly."""

from collections import Counter
from collections.abc import Callable

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import Chronicle, Fail


class ExecWatch:
    def __init__(self, past: Chronicle, fail: Fail, now: Callable[[], float]) -> None:
        self.issued: dict[str, e.ExecIssued] = {}
        """By attempt."""
        self.starts: Counter[tuple[str, str]] = Counter()
        """By command and node."""
        self._past, self._fail, self._now = past, fail, now
        self._batches: dict[str, int | None] = {}
        self._turns: dict[str, dict[str, str]] = {}
        """For each command and node: `open`, or its answer."""
        self._codes: dict[tuple[str, str], int] = {}
        self._inherited: set[str] = set()

    @property
    def busy(self) -> set[str]:
        """The nodes that have been issued a command, and have not answered."""
        return {node for turns in self._turns.values() for node, turn in turns.items() if turn == "open"}

    def inherit(self, event: e.Event) -> None:
        """It happened before the simulation began."""
        if isinstance(event, e.ExecEvent):
            self._inherited.add(event.exec)
            self._record(event)

    def follow(self, event: e.Event) -> None:
        if isinstance(event, e.ExecIssued):
            turns, batch = self._turns[event.exec], self._batches[event.exec]
            if event.node in turns:
                self._fail(4, f"command {event.exec} was issued to {event.node}, which had had its turn")
            if event.node in self._past.silent or self._past.nodes[event.node].locked:
                self._fail(
                    3, f"command {event.exec} was issued to {event.node}, which is locked or not online"
                )
            if batch and list(turns.values()).count("open") >= batch:
                self._fail(8, f"command {event.exec} was issued to more than {batch} nodes at once")
        elif isinstance(event, e.ExecClosed):
            before, code = self._turns[event.exec].get(event.node), self._codes.get((event.exec, event.node))
            untrue = event.exit_code not in (None, code) and event.exec not in self._inherited
            if untrue or before != (None if event.state == "unreached" else "open"):
                self._fail(6, f"command {event.exec} is said to be {event.state} on {event.node}, and is not")
        self._record(event)

    def _record(self, event: e.Event) -> None:
        match event:
            case e.ExecRequested():
                self._batches[event.exec], self._turns[event.exec] = event.batch, {}
            case e.ExecIssued():
                self.issued[event.attempt], self._turns[event.exec][event.node] = event, "open"
            case e.ExecClosed():
                self._turns[event.exec][event.node] = event.state

    def starting(self, issued: e.ExecIssued) -> None:
        self.starts[issued.exec, issued.node] += 1
        if self.starts[issued.exec, issued.node] > 1:
            self._fail(4, f"command {issued.exec} started twice on {issued.node}")
        if self._now() > issued.lapses_at or self._turns[issued.exec][issued.node] != "open":
            self._fail(3, f"command {issued.exec} started late on {issued.node}")

    def ended(self, issued: e.ExecIssued, code: int) -> None:
        self._codes[issued.exec, issued.node] = code
