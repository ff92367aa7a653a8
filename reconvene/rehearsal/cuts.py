"""The moments at which a rollout can be cut. Each has a number, by which a command repeats it."""

import random
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from reconvene.rehearsal.shell import Gap
from reconvene.rehearsal.traps import PASSES, Passage, Script, Traps

SLOW_SCRIPT_SECONDS = 0.25
"""A script that takes this long is also cut in the middle."""
MOMENTS = 20
"""A halt or a rollback may run no script, so it is also cut at up to this many starts and ends of attempts."""


class Cut(NamedTuple):
    """`delay` counts seconds into the script for `during`, and attempts' events for `anywhere`."""

    point: Literal["before", "after", "during", "anywhere"] | Passage
    script: Script | None = None
    delay: float = 0


class Cuts:
    """What an uncut run offers: each script's end, the gaps between its commands, its middle, and any moment."""

    def __init__(
        self,
        traps: Traps,
        durations: Mapping[Script, float],
        trails: Mapping[Script, list[Passage]],
        moments: int,
    ) -> None:
        self._traps, self._durations, self._trails, self._moments = traps, durations, trails, moments
        passed = [
            (script, each)
            for script, trail in trails.items()
            for each in trail
            if traps.is_repeatable(script) and not (script in durations and self._gap(script, each).is_last)
        ]
        self.ends = [Cut("after", script) for script in durations]
        self.between = [Cut(each, script) for script, each in passed if each.time <= PASSES]
        self.long_loops = len({script for script, each in passed if each.time > PASSES})
        self.opaque = sum(traps.sources[script.source].gaps is None for script in durations)
        self._exact = [*self.ends, *self.between]
        self._width = len(self._exact) + len(durations) + 1

    def __getitem__(self, number: int) -> Cut:
        lap, slot = divmod(number, self._width)
        if slot < len(self._exact):
            return self._exact[slot]
        if slot == self._width - 1:
            return Cut("anywhere", delay=1 + lap % max(self._moments - 1, 1))
        script, seconds = list(self._durations.items())[slot - len(self._exact)]
        return Cut("during", script, seconds * random.Random(number).uniform(0.2, 0.8))

    def choose(self, wanted: int | None, seed: int, *, has_failure: bool) -> list[int]:
        """The ends come first, then the gaps, then the middle of slow scripts, then any moment."""
        if not self._moments:
            return []
        if wanted == 1:
            return [seed]
        chance, exact = random.Random(seed), len(self._exact)
        middles = [
            seed * self._width + exact + at
            for at, seconds in enumerate(self._durations.values())
            if seconds >= SLOW_SCRIPT_SECONDS
        ]
        if wanted is None:
            wanted = max(exact + len(middles) + has_failure * min(self._moments - 1, MOMENTS), 1)
        laps = range(max(self._moments - 1, wanted))
        anywhere = [(lap + 1) * self._width - 1 for lap in laps]
        chosen: list[int] = []
        for kind in (range(len(self.ends)), range(len(self.ends), exact), middles, anywhere):
            chosen += sorted(chance.sample(kind, min(len(kind), wanted - len(chosen))))
        return chosen

    def _gap(self, script: Script, passage: Passage) -> Gap:
        return (self._traps.sources[script.source].gaps or [])[passage.gap]

    def line(self, cut: Cut) -> Gap | None:
        """The gap after the last command that had run."""
        if cut.script and isinstance(cut.point, Passage):
            return self._gap(cut.script, cut.point)
        if cut.script and cut.point == "after" and (trail := self._trails.get(cut.script)):
            return self._gap(cut.script, trail[-1])
        return None

    def rank(self, cut: Cut) -> int:
        """Of the cuts that show a step to be unsafe, the earliest gap says most about why."""
        return self.between.index(cut) if cut in self.between else len(self.between) + (cut not in self.ends)

    def describe(self, cut: Cut) -> str:
        if cut.script is None:
            return f"after {cut.delay:.0f} starts and ends of attempts"
        which = f"{self._traps.sources[cut.script.source].name} of step {cut.script.step}"
        which += f" (its run {cut.script.run})" * (cut.script.run > 1)
        if isinstance(cut.point, Passage):
            gap = self._gap(cut.script, cut.point)
            where = "after" if gap.operator == ";" else f"at the `{gap.operator}` in"
            return f"{where} line {gap.line} of {which}" + f", on pass {cut.point.time}" * (
                cut.point.time > 1
            )
        if cut.point == "during":
            return f"{cut.delay:.2f}s into {which}"
        return f"once {which} had done its work, before its exit was recorded"

    def limits(self) -> Iterator[str]:
        if self.long_loops:
            yield f"Loops were cut in their first {PASSES} passes only."
        if self.opaque:
            yield f"{self.opaque} of the scripts and handlers could not be cut between commands."
