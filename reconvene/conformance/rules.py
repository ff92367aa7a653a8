"""The rules that are checked, in the words of docs/protocol.md, and what can be said of each."""

from typing import Literal

import msgspec

RULES = {
    1: "Sign every message, and give each field its type.",
    2: "Ignore whatever is wrongly signed.",
    3: "Ignore malformed messages, and fields and types that you do not know.",
    4: "Answer every challenge with a report that carries its `nonce`.",
    5: "Raise `sequence` with every report.",
    6: "Ignore an assignment or a refusal for another session.",
    7: "Ignore an assignment whose `position` is lower than the one that you hold.",
    8: "Run an `attempt` id once, however many assignments list it.",
    9: "Report a result until an assignment has `heard` it and no longer lists it.",
    10: "Do not start an order whose `halt` is `hold` or `stop`.",
    11: "Begin a new `session` in each process, and keep `incarnation` only with your records.",
    12: "Set `wants_answer` until the first assignment, and while you hold a result, drift or a signal.",
    13: "Repeat a `fetch` that gets no answer, and take only the `chunk` that you asked for.",
    14: "Reconnect to a broker that has gone away, and go on reporting.",
}

Verdict = Literal["kept", "broken", "undecided"]


class Finding(msgspec.Struct, frozen=True):
    rule: int
    words: str
    verdict: Verdict
    detail: str = ""


class Conformance(msgspec.Struct, frozen=True):
    ok: bool
    rules: tuple[Finding, ...]
    error: str = ""
    """Why the check ended before it had tried every rule."""


class BreachError(Exception):
    """A message or an effect proves that a rule is broken: `rule`, or else the one on trial."""

    def __init__(self, detail: str, rule: int | None = None) -> None:
        super().__init__(detail)
        self.rule = rule


class UndecidedError(Exception):
    """Something has not happened yet. That proves nothing, since the machine may be slow."""


class ExitedError(Exception):
    """The program ended by itself."""
