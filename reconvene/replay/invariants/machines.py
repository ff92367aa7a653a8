"""What may happen on a machine, and what must be on its disk."""

from collections import Counter

from reconvene.domain.events import AttemptIssued
from reconvene.domain.spec import Call, File, Run, Tree
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label
from reconvene.replay.world.box import Box, Script


def effect(attempt: str, index: int) -> str:
    """The name, on a disk, of whatever one action of one attempt writes."""
    return f"effect:{attempt}:{index}"


class MachineWatch:
    def __init__(self, past: Chronicle, fail: Fail) -> None:
        self.starts: Counter[tuple[str, int]] = Counter()
        """How often each action of each attempt has started."""
        self._past = past
        self._fail = fail
        self._reached: dict[str, int] = {}
        self._ended: set[str] = set()
        self._scripts: list[tuple[Box, AttemptIssued, int, int, Script]] = []
        """The latest script of each task on each machine, with its index and boot."""

    def starting(self, box: Box, issued: AttemptIssued, index: int, script: Script | None = None) -> None:
        what = f"action {index + 1} of {label(issued)}"
        self.starts[issued.attempt, index] += 1
        if issued.attempt in self._ended or index < self._reached.get(issued.attempt, 0):
            self._fail(4, f"{what} ran again after it had finished")
        if self.starts[issued.attempt, index] > 1 and not issued.repeatable:
            self._fail(4, f"{what} is not repeatable, and started twice")
        self._reached[issued.attempt] = index
        key_of = self._past.key
        for entry in [entry for entry in self._scripts if key_of(entry[1]) == key_of(issued)]:
            where, other, other_index, boot, earlier = entry
            if not earlier.running:
                self._scripts.remove(entry)
                if earlier.exit and (other.attempt, other_index, boot) == (issued.attempt, index, box.boots):
                    self._fail(4, f"{what} ran again after it had finished")
            elif self._past.is_open(other.attempt) or (where is box and other.repeatable):
                self._fail(5, f"{what} started while a script of {label(other)} was still running")
        for name in issued.touches if self._past.is_open(issued.attempt) else ():
            if name.startswith("service:") and (daemon := box.daemons.get(name.removeprefix("service:"))):
                owner = self._past.issued.get(daemon.context.env.get("RECONVENE_ATTEMPT", ""))
                if owner and key_of(owner) != key_of(issued) and name in owner.holds:
                    self._fail(8, f"{what} touched {name} while {label(owner)} was running it")
        if script:
            self._scripts.append((box, issued, index, box.boots, script))

    def ended(self, box: Box, issued: AttemptIssued, succeeded: bool) -> None:
        """The machine's agent has reported the attempt's result."""
        if issued.attempt in self._ended:
            return
        self._ended.add(issued.attempt)
        work = self._past.work(issued)
        for index, action in enumerate(work.actions if succeeded else ()):
            if isinstance(action, Run | File | Tree | Call):
                what = f"action {index + 1} of {label(issued)}"
                if not self.starts[issued.attempt, index]:
                    self._fail(5, f"{what} never ran, yet the attempt succeeded")
                if work.sync and effect(issued.attempt, index) not in box.disk.durable:
                    self._fail(5, f"the attempt succeeded before the effect of {what} was on disk")

    def inherit(self, attempt: str) -> None:
        """The attempt ended before the simulation began."""
        self._ended.add(attempt)
