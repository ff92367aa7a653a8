"""The class of a task, and the classes of one step counted."""

from collections import defaultdict
from typing import Literal

from reconvene.domain.reasons import Reason, Stance
from reconvene.domain.spec import Value
from reconvene.projections.verdicts import Timer, Verdict

Kind = Literal[
    "current", "soaking", "open", "due", "lent", "surplus", "backing_off", "failed", "held", "waiting"
]
Mark = (
    Stance
    | Literal[
        "done",
        "pending",  # the steps after it wait for it
        "proven",  # it counts as a canary that has passed
        "soaking",
        "sound",  # it is due, on a node that is fit to be a canary
        "in_flight",  # it has a place in the batch
        "attended",  # an attempt is open on a node that is not silent
        "undoing",
        "owed",  # its undo is yet to come, and is not excused
        "lost",  # failed, or silent
        "run_failed",
        "bad_canary",
        "canary_away",  # silent, lent out in mid-soak, or yet to leave
        "undo_failed",
        "joining",  # its node waits to join or leave a cluster
        "limited",  # only the stack's limit keeps it from being made or undone
        "acts",  # its verdict calls for an event
        "timer",
    ]
)

_LISTED: tuple[Mark, ...] = ("soaking", "lost", "acts", "timer")


class TaskClass(Value, frozen=True):
    """What a task is, judged without the rest of the fleet.

    A task with no `verdict` has a move to make, unless its `obstacle` stands in the way. `node` is given where
    the task bears on what else may happen on that node.
    """

    kind: Kind
    verdict: Verdict | None = None
    marks: tuple[Mark, ...] = ()
    node: str = ""
    obstacle: Reason | None = None
    timer: Timer | None = None
    urgent: bool = False
    """It is not in effect on its node, which therefore goes before a sound one is touched."""

    @property
    def is_done(self) -> bool:
        return self.kind in ("current", "soaking")


class Progress:
    def __init__(self) -> None:
        self.count: dict[Mark, int] = defaultdict(int)
        self._slots: dict[Mark, set[str]] = {mark: set() for mark in _LISTED}

    def slots(self, mark: Mark) -> list[str]:
        return sorted(self._slots[mark])

    def change(self, slot: str, before: TaskClass | None, after: TaskClass | None) -> None:
        for mark in before.marks if before else ():
            self.count[mark] -= 1
            if mark in _LISTED:
                self._slots[mark].remove(slot)
        for mark in after.marks if after else ():
            self.count[mark] += 1
            if mark in _LISTED:
                self._slots[mark].add(slot)
