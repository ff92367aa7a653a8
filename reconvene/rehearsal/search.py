"""Finds scripts that are not safe to repeat, by running them for real and killing the whole fleet part-way."""

import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import anyio
from msgspec import Struct

from reconvene.api.local import check_local
from reconvene.domain.errors import InputError, RejectedError, WaitTimeoutError
from reconvene.domain.spec import Reboot, Service, Stack
from reconvene.projections.state import State
from reconvene.rehearsal.folders import Contents, differences, unsteady
from reconvene.rehearsal.runs import Cut, Outcome, Rehearsal
from reconvene.rehearsal.traps import Traps

RUN_SECONDS = 600.0
SLOW_SCRIPT_SECONDS = 0.25
"""A script that takes this long is also cut in the middle."""
TRIES = 3
"""For a cut that misses its mark."""
CLOCK_TICK_SECONDS = 1.0
"""Two uncut runs are at least this far apart, so that a time written to a file differs between them."""


class Unsafe(Struct, frozen=True):
    """A step that did not bear being run again. `step` is empty if the cut repeated no script."""

    step: str
    text: str
    cut: str
    nodes: tuple[str, ...] = ()
    differences: tuple[str, ...] = ()
    output: str = ""
    """The end of what a task printed as it failed."""


class RealReport(Struct, frozen=True, kw_only=True):
    """The fields that it shares with `ReplayReport` mean the same."""

    mode: str = "real"
    seed: int
    cuts: int
    resumed: int
    held: dict[str, int]
    covered: str
    exhaustive: bool
    """Every script that ran was cut at its worst point."""
    violations: tuple[Unsafe, ...]
    ignored: tuple[str, ...] = ()
    """Files, as `NODE/path`, whose content differs even when no script is repeated."""

    @property
    def ok(self) -> bool:
        return not self.violations


async def replay_real(
    stack: Stack,
    *,
    cuts: int | None = None,
    seed: int = 0,
    allow_host: bool = False,
    timeout: float = RUN_SECONDS,
    progress: Callable[[int, int], object] | None = None,
) -> RealReport:
    """Roll the stack out on this machine, in temporary folders: once uncut, and once for each cut.

    `timeout` is for each run. Raises `RejectedError` or `WaitTimeoutError` if the uncut run does not converge.
    """
    if _has(stack, Reboot):
        raise InputError("a stack with `reboot` cannot be replayed for real: it would end the replay itself")
    check_local(State(), stack, allow_host=allow_host)
    with tempfile.TemporaryDirectory(prefix="reconvene-replay-") as folder:
        rollout = Rehearsal(Traps(stack, Path(folder)), Path(folder), allow_host)
        uncut = await rollout.run(None, timeout)
        _require_convergence(uncut)
        chosen = _choose(uncut, cuts, random.Random(seed))
        patience = min(timeout, 120 + 10 * uncut.seconds)
        outcomes: list[tuple[Cut, Outcome]] = []
        for cut in chosen:
            if progress:
                progress(len(outcomes), len(chosen))
            for _ in range(TRIES):
                if not _missed(stack, cut, outcome := await rollout.run(cut, patience)):
                    break
            outcomes.append((cut, outcome))
        finished = [(cut, outcome) for cut, outcome in outcomes if not _held(outcome)]
        doubtful = [cut for cut, outcome in finished if outcome.contents != uncut.contents]
        controls = []
        for control in _controls(stack, doubtful):
            await anyio.sleep(CLOCK_TICK_SECONDS)
            if _converged(outcome := await rollout.run(control, patience)):
                controls.append(outcome.contents)
    if progress:
        progress(len(chosen), len(chosen))
    found = [unsafe for cut, outcome in finished if (unsafe := _judge(cut, outcome, uncut, controls))]
    worst = sum(cut.point == "after" and not _missed(stack, cut, outcome) for cut, outcome in outcomes)
    return RealReport(
        seed=seed,
        cuts=len(chosen),
        resumed=len(finished) - len(found),
        held=dict(Counter(f"{stack.name}/{step}" for _, outcome in outcomes for step in _held(outcome))),
        covered=f"{len(chosen)} real cut{'s' * (len(chosen) != 1)} of the whole fleet; {worst} of "
        f"{len(uncut.durations)} scripts cut after their work and before their exit was recorded.",
        exhaustive=worst == len(uncut.durations),
        violations=tuple(_first_of_each_step(found)),
        ignored=tuple(sorted(map(str, unsteady(uncut.contents, controls)))),
    )


def _has(stack: Stack, kind: type) -> bool:
    return any(isinstance(action, kind) for step in stack.steps.values() for action in step.do)


def _converged(outcome: Outcome) -> bool:
    return outcome.status.state == "converged" and outcome.status.restores is None


def _held(outcome: Outcome) -> list[str]:
    return sorted({task.step for task in outcome.status.tasks if task.state == "held"})


def _missed(stack: Stack, cut: Cut, outcome: Outcome) -> bool:
    """The cut also caught another step, which was held, so the run says nothing of the chosen script."""
    if cut.script is None or cut.point != "after":
        return False
    return stack.steps[cut.script.step].repeatable and bool(_held(outcome))


def _ending(outcome: Outcome) -> str:
    status = outcome.status
    how = (
        f"was still {status.state} after {outcome.seconds:.0f}s"
        if outcome.timed_out
        else f"ended {status.state}"
    )
    return f"the stack {how}" + (f": {status.reason}" if status.reason else "")


def _output(outcome: Outcome) -> str:
    return next((task.output for task in outcome.status.tasks if task.output), "")


def _require_convergence(uncut: Outcome) -> None:
    if not _converged(uncut):
        tail = "".join(f"\n  | {line}" for line in _output(uncut).splitlines()[-20:])
        raise (WaitTimeoutError if uncut.timed_out else RejectedError)(
            f"even with no cut, {_ending(uncut)}{tail}"
        )


def _choose(uncut: Outcome, wanted: int | None, chance: random.Random) -> list[Cut]:
    """Each script's worst point comes first, then the middle of slow ones, then any moment."""
    worst = [Cut("after", script) for script in uncut.durations]
    middles = [
        Cut("during", script, seconds * chance.uniform(0.2, 0.8))
        for script, seconds in uncut.durations.items()
        if seconds >= SLOW_SCRIPT_SECONDS
    ]
    chosen: list[Cut] = []
    wanted = max(len(worst) + len(middles), 1) if wanted is None else wanted
    for kind in (worst, middles):
        picked = chance.sample(range(len(kind)), min(len(kind), wanted - len(chosen)))
        chosen += [kind[index] for index in sorted(picked)]
    while uncut.moments and len(chosen) < wanted:
        chosen.append(Cut("anywhere", delay=chance.randrange(1, uncut.moments)))
    return chosen


def _controls(stack: Stack, doubtful: Sequence[Cut]) -> Iterator[Cut | None]:
    """Runs that repeat no script. A cut also restarts services, so one that does only that is needed too."""
    if doubtful:
        yield None
    if _has(stack, Service):
        yield from dict.fromkeys(Cut("before", cut.script) for cut in doubtful if cut.script)


def _judge(cut: Cut, outcome: Outcome, uncut: Outcome, controls: Sequence[Contents]) -> Unsafe | None:
    repeated = outcome.starts - uncut.starts
    changes = list(differences(uncut.contents, outcome.contents, controls)) if _converged(outcome) else []
    failed = [task for task in outcome.status.tasks if task.state == "failed"]
    nodes = sorted({path.parts[0] for path, _ in changes} | {task.node for task in failed if task.node})
    suspects = list(dict.fromkeys(script.step for script, node in sorted(repeated) if node in nodes))
    suspects = suspects or list(dict.fromkeys(script.step for script, _ in sorted(repeated)))
    if _converged(outcome) and not (changes and suspects):
        return None
    if changes:
        first = changes[0][0]
        what = f"{first.relative_to(first.parts[0])} on {first.parts[0]} {changes[0][1]}"
    else:
        what = _ending(outcome)
    step = cut.script.step if cut.script and cut.script.step in suspects else next(iter(suspects), "")
    others = [name for name in suspects if name != step]
    who = f"step {step}" + (f" (or {', '.join(others)}, repeated with it)" if others else "")
    text = f"{who} is not safe to repeat: after it ran again, {what}" if step else f"after a cut, {what}"
    return Unsafe(
        step, text, str(cut), tuple(nodes), tuple(f"{path} {how}" for path, how in changes), _output(outcome)
    )


def _first_of_each_step(found: Sequence[Unsafe]) -> Iterator[Unsafe]:
    told: set[str] = set()
    for unsafe in found:
        if unsafe.step not in told:
            told.add(unsafe.step)
            yield unsafe
