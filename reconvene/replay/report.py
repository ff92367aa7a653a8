"""What a replay found."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, Literal, TypeVar

from msgspec import Struct

from reconvene.adapters.workers import spread
from reconvene.domain.views import View

T = TypeVar("T")

Progress = Callable[[int, int], object]
"""Called with the number of runs done, and the number there will be."""

VIOLATIONS_REPORTED = 10
"""A replay stops once it has found this many."""

INVARIANTS = {
    0: "what the test itself expects holds",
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
    14: "every `enter` is followed by its `leave`, and an attempt lies between them",
}


class InvariantError(AssertionError):
    """A simulated run broke an invariant. Test runners show it as a failed assertion."""

    def __init__(self, invariant: int, text: str) -> None:
        super().__init__(f"invariant {invariant} ({INVARIANTS[invariant]}): {text}")
        self.invariant = invariant
        self.text = text


class Violation(View, frozen=True):
    """One broken run. `cut` says what was done to it, `story` how it went, and `events` end its log."""

    invariant: int
    rule: str
    text: str
    cut: str
    command: str
    events: tuple[dict[str, Any], ...]
    story: tuple[str, ...] = ()

    def __str__(self) -> str:
        rule = f"invariant {self.invariant} ({self.rule}): " if self.invariant else ""
        story = (f"  {line}" for line in self.story)
        return "\n".join([rule + self.text, f"  when: {self.cut}", *story, f"  reproduce: {self.command}"])


class Served(View, frozen=True):
    """How many nodes want a service, and how few served it at the worst moment of any run."""

    nodes: int
    fewest_up: int

    def __str__(self) -> str:
        return f"at worst {self.fewest_up} of {self.nodes} serving"


class Trial(Struct, frozen=True):
    """One simulated run, with the steps that were held in it."""

    held: tuple[str, ...] = ()
    violation: Violation | None = None
    services: dict[str, Served] = {}


class ReplayReport(View, frozen=True):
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
    services: dict[str, Served] = {}

    @property
    def ok(self) -> bool:
        return not self.violations

    def __str__(self) -> str:
        lines = [self.covered, f"{self.resumed} of {self.cuts} resumed by themselves."]
        lines += [f"{step} was held for an operator in {runs}." for step, runs in self.held.items()]
        lines += [f"Even with no cut, stack {name} ends {how}." for name, how in self.unconverged.items()]
        lines += [f"Service {name} had {served}." for name, served in self.services.items()]
        for first, others in self.by_rule():
            lines += [str(first), *[f"  {others} more of the runs broke in this way."] * bool(others)]
        return "\n".join(lines)

    def by_rule(self) -> Iterator[tuple[Violation, int]]:
        """The first violation of each invariant, which has been shrunk, and how many more there are."""
        for invariant, count in Counter(each.invariant for each in self.violations).items():
            yield next(each for each in self.violations if each.invariant == invariant), count - 1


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
    shrink: Callable[[T, Violation], Violation] = lambda case, violation: violation,
) -> ReplayReport:
    """Run `cases`, which are some of the `possible` ones that `scope` describes. `jobs` changes no result."""
    services: dict[str, Served] = {}
    held: Counter[str] = Counter()
    violations: list[Violation] = []
    done = resumed = 0
    with closing(spread(run, cases, jobs)) as trials:
        for done, trial in enumerate(trials, 1):
            held.update(trial.held)
            resumed += not (trial.held or trial.violation)
            for name, served in trial.services.items():
                so_far = services.get(name, served)
                services[name] = Served(
                    max(so_far.nodes, served.nodes), min(so_far.fewest_up, served.fewest_up)
                )
            if found := trial.violation:
                is_first = all(each.invariant != found.invariant for each in violations)
                violations.append(shrink(cases[done - 1], found) if is_first else found)
            if progress:
                progress(done, len(cases))
            if len(violations) == VIOLATIONS_REPORTED:
                break
    share = f"{done}" if possible is None else f"All {done}" if done == possible else f"{done} of {possible}"
    by_step = dict(sorted(held.items()))
    return ReplayReport(
        mode,
        seed,
        done,
        resumed,
        by_step,
        f"{share} {scope}.",
        done == possible,
        tuple(violations),
        services=dict(sorted(services.items())),
    )
