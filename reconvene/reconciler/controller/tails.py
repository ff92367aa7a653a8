"""Passes a command's question for a service's output on to the node, and leaves the answer as a note.

Neither is an event, so looking at output never writes to the log.
"""

from collections.abc import Iterator

from reconvene.domain.messages import Tail, Tailed
from reconvene.domain.values import canonical
from reconvene.reconciler.notes import Question, service_note

TRIES = 10


class Tails:
    def __init__(self) -> None:
        self._open: dict[str, tuple[Question, int]] = {}
        """Each question in the note, and how often it may yet be sent."""

    def due(self, questions: list[Question]) -> Iterator[tuple[str, Tail]]:
        self._open = {each.id: self._open.get(each.id, (each, TRIES)) for each in questions}
        for question, tries in list(self._open.values()):
            if tries:
                self._open[question.id] = (question, tries - 1)
                yield question.node, Tail(question.id, question.stack, question.step)

    def answered(self, node: str, tailed: Tailed) -> dict[str, bytes]:
        question, _ = self._open.get(tailed.id, (None, 0))
        if question is None or question.node != node:
            return {}
        self._open[question.id] = (question, 0)
        return {service_note(question.stack, question.step, node): canonical(tailed)}
