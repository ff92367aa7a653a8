"""What each message must satisfy, and what the log owes to the messages."""

import re

from reconvene.domain import events as e
from reconvene.domain.messages import Assignment, Part, Report
from reconvene.domain.wire import DOWN, UP, decode
from reconvene.domain.work import Result
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label
from reconvene.replay.invariants.execs import ExecWatch


def _gist(result: Result) -> object:
    """The simulator's cipher writes a text in hex after a dot, whatever the key."""
    outputs = {
        name: ("sealed", re.split("[.:]", text)[1:2]) if text.startswith("\0") else text
        for name, text in result.outputs.items()
    }
    return result.outcome, outputs


def _read(direction: str, payload: bytes) -> object:
    body = payload.partition(b"\n")[2]
    return decode(body, UP) if direction == "up" else decode(body, DOWN)


class WireWatch:
    def __init__(self, past: Chronicle, fail: Fail, execs: ExecWatch) -> None:
        self._execs = execs
        self.results: dict[tuple[str, str], Result] = {}
        """What each node has said of each attempt."""
        self.sent: list[tuple[str, bytes]] = []
        self._parts: dict[str, bytes] = {}
        self._past = past
        self._fail = fail
        self._unheard: dict[str, dict[str, int]] = {}
        """For each session, the results that it has reported, and the first report that held each."""

    def published(self, topic: str, payload: bytes) -> Report | None:
        self.sent.append((topic, payload))
        _, direction, node = topic.rsplit("/", 2)
        message = _read(direction, payload)
        if isinstance(message, Part):  # a sender publishes them in order
            earlier = self._parts.pop(message.id, b"") if message.index else b""
            if message.index + 1 < message.count:
                self._parts[message.id] = earlier + message.data
                return None
            message = _read(direction, earlier + message.data)
        if isinstance(message, Assignment):
            self._assigned(node, message)
        elif isinstance(message, Report):
            self._reported(node, message)
            return message
        return None

    def _assigned(self, node: str, assignment: Assignment) -> None:
        past = self._past
        if assignment.position > past.position:
            self._fail(2, f"{node} was sent position {assignment.position} of a log of {past.position}")
        for order in assignment.orders:
            issued = past.issued.get(order.attempt) or self._execs.issued.get(order.attempt)
            if issued is None or issued.node != node:
                self._fail(2, f"{node} was sent attempt {order.attempt}, which the log does not give it")
            for signal in order.signals:
                if signal.id not in past.signals:
                    self._fail(2, f"{node} was sent signal {signal.id}, which is not in the log")
        unheard = self._unheard.get(assignment.session, {})
        for attempt in [attempt for attempt, sequence in unheard.items() if sequence <= assignment.heard]:
            del unheard[attempt]
            if past.is_open(attempt):
                self._fail(1, f"the result of {label(past.issued[attempt])} was acknowledged, but not logged")

    def _reported(self, node: str, report: Report) -> None:
        for progress in report.attempts:
            issued = self._past.issued.get(progress.attempt)
            if issued is None or issued.incarnation != report.incarnation:
                continue
            said = self.results.get((node, progress.attempt))
            now = progress.result
            if said and said.outcome != "withdrawn" and (now is None or now.outcome != said.outcome):
                self._fail(1, f"{node} reported that {label(issued)} {said.outcome}, and then forgot it")
            if now:
                self.results[node, progress.attempt] = now
                self._unheard.setdefault(report.session, {}).setdefault(progress.attempt, report.sequence)

    def closed(self, event: e.AttemptClosed) -> None:
        said = self.results.get((event.node, event.attempt))
        if said is None or _gist(said) != _gist(event.result):
            self._fail(6, f"attempt {event.attempt} closed as {event.result.outcome} without its node's word")
