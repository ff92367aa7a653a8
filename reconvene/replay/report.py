"""What a replay found."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Literal, TypeVar

from msgspec import Struct

from reconvene.adapters.workers import spread

T = TypeVar("T")

Progress = Callable[[int, int], object]
"""Called with the number of runs done, and the number there will be."""

VIOLATIONS_REPORTED = 10
"""A replay stops once it has found this many."""

INVARIANTS = {
    0: "a story's own expectations hold",
    1: "what was acknowledged survives any crash",
    2: "nothing is sent before it is committed",
    3: "attempts keep to the order of steps and to the rollout limits",
    4: "a finished action never runs again, and a non-repeatable one starts at most once",
    5: "a task never runs twice at once, and is done only when its effect is on disk",
    6: "a stale, repeated or foreign message changes nothing",
    7: "nothing is issued after a cancel or a pause",
    8: "a cluster keeps its majority, and a resource has one holder",
    9: "live state equals a fresh fold of the log",
    10: "once faults stop, every stack finishes or says what it waits for, and the log falls silent",
    11: "no service is taken down on more nodes than its rollout allows, unless that was allowed",
    12: "a version that fails gets no further than its canaries, batch and tolerance allow",
    13: "when a stack has converged, just its services run, and its files match it",
}


class InvariantError(AssertionError):
    """A simulated run broke an invariant. Test runners show it as a failed assertion."""

    def __init__(self, invariant: int, text: str) -> None:
        super().__init__(f"invariant {invariant} ({INVARIANTS[invariant]}): {text}")
        self.invariant = invariant
        self.text = text


class Violation(Struct, frozen=True):
    """One broken run. `cut` says what was done to it, and `events` are the last ones in its log."""

    invariant: int
    rule: str
    text: str
    cut: str
    command: str
    events: tuple[dict[str, Any], ...]

    def __str__(self) -> str:
        lines = [f"invariant {self.invariant} ({self.rule}): {self.text}", f"  when: {self.cut}"]
        lines.append(f"  reproduce: {self.command}")
        for event in self.events:
            about = " ".join(str(event[key]) for key in ("stack", "step", "node", "attempt") if key in event)
            detail = event.get("purpose") or event.get("result", {}).get("outcome", "")
            lines.append(f"  {event['position']:>6} {event['kind']} {about} {detail}".rstrip())
        return "\n".join(lines)


class Trial(Struct, frozen=True):
    """One simulated run, with the steps that were held in it."""

    held: tuple[str, ...] = ()
    violation: Violation | None = None


class ReplayReport(Struct, frozen=True):
    """The outcome of a replay. Each cut, or each chaos seed, is one simulated run."""

    mode: Literal["log", "stack", "chaos"]
    seed: int
    cuts: int
    resumed: int
    """Runs that ended well with no task held for an operator."""
    held: dict[str, int]
    """For each `stack/step` that was ever held for an operator, in how many runs."""
    covered: str
    exhaustive: bool
    violations: tuple[Violation, ...]
    unconverged: dict[str, str] = {}
    """Stacks that do not converge even with no cut, each with its state and the reason."""

    @property
    def ok(self) -> bool:
        return not self.violations

    def __str__(self) -> str:
        lines = [self.covered, f"{self.resumed} of {self.cuts} resumed by themselves."]
        lines += [f"{step} was held for an operator in {runs}." for step, runs in self.held.items()]
        lines += [f"Even with no cut, stack {name} ends {how}." for name, how in self.unconverged.items()]
        return "\n".join([*lines, *map(str, self.violations)])


def tally(
    mode: Literal["log", "stack", "chaos"],
    seed: int,
    run: Callable[[T], Trial],
    cases: Sequence[T],
    *,
    jobs: int,
    possible: int | None,
    scope: str,
    progress: Progress | None,
) -> ReplayReport:
    """Run `cases`, which are some of the `possible` ones that `scope` describes. `jobs` changes no result."""
    held: Counter[str] = Counter()
    violations: list[Violation] = []
    done = resumed = 0
    with closing(spread(run, cases, jobs)) as trials:
        for done, trial in enumerate(trials, 1):
            held.update(trial.held)
            resumed += not (trial.held or trial.violation)
            if trial.violation:
                violations.append(trial.violation)
            if progress:
                progress(done, len(cases))
            if len(violations) == VIOLATIONS_REPORTED:
                break
    share = f"{done}" if possible is None else f"All {done}" if done == possible else f"{done} of {possible}"
    by_step = dict(sorted(held.items()))
    return ReplayReport(
        mode, seed, done, resumed, by_step, f"{share} {scope}.", done == possible, tuple(violations)
    )
