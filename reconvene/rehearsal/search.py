"""Finds scripts that are not safe to repeat, by running them for real and killing the whole fleet part-way."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import anyio
from msgspec.structs import replace

from reconvene.adapters.stackfile import read_stack
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Service, Stack
from reconvene.rehearsal.cuts import Cut, Cuts
from reconvene.rehearsal.folders import Contents, unsteady
from reconvene.rehearsal.runs import Outcome, Rehearsal
from reconvene.rehearsal.traps import Traps
from reconvene.rehearsal.upgrade import Upgrade
from reconvene.rehearsal.verdicts import RealReport, Unsafe, judge
from reconvene.replay.report import Progress, Served
from reconvene.replay.upgrades import Handlers

RUN_SECONDS = 600.0
TRIES = 3
"""For a cut that misses its mark."""
CLOCK_TICK_SECONDS = 1.0
"""Two uncut runs are at least this far apart, so that a time written to a file differs between them."""


async def replay_real(
    stack: Stack,
    *,
    start: Stack | str | os.PathLike[str] | None = None,
    handlers: Handlers | None = None,
    then: str | None = None,
    fail: str | None = None,
    min_up: Mapping[str, int] | None = None,
    prune: bool = False,
    allow_outage: bool = False,
    cuts: int | None = None,
    seed: int = 0,
    allow_host: bool = False,
    timeout: float = RUN_SECONDS,
    progress: Progress | None = None,
) -> RealReport:
    """Roll the stack out on this machine, in temporary folders: once uncut, and once for each cut.

    In each run `start` converges first, uncut, and the shell text `then` must succeed at the end. `timeout` is
    for each run. Raises `RejectedError` or `WaitTimeoutError` if the uncut run does not converge.
    """
    old = read_stack(start) if isinstance(start, str | os.PathLike) else start
    upgrade = Upgrade(stack, old, handlers, then, fail, min_up or {}, prune, allow_outage, allow_host)
    upgrade.check()
    with tempfile.TemporaryDirectory(prefix="reconvene-replay-") as folder:
        traps = Traps(Path(folder))
        rollout = await anyio.to_thread.run_sync(Rehearsal, upgrade, traps, Path(folder))
        uncut = await _uncut(upgrade, rollout, timeout)
        if uncut.complaint or uncut.breach:
            return _broken_uncut(upgrade, uncut, seed)
        possible = Cuts(traps, traps.durations(), traps.trails(), uncut.moments)
        chosen = possible.choose(cuts, seed, has_failure=fail is not None)
        patience = min(timeout, 120 + 10 * uncut.seconds)
        outcomes: dict[int, Outcome] = {}
        for number in chosen:
            if progress:
                progress(len(outcomes), len(chosen))
            for _ in range(TRIES):
                outcomes[number] = await rollout.run(possible[number], patience)
                if not _missed(traps, possible[number], outcomes[number]):
                    break
        doubtful = [
            possible[number]
            for number, outcome in outcomes.items()
            if not outcome.held and outcome.ends_as(uncut) and outcome.contents != uncut.contents
        ]
        controls: list[Contents] = []
        for control in _controls(upgrade, doubtful):
            await anyio.sleep(CLOCK_TICK_SECONDS)
            if (outcome := await rollout.run(control, patience)).ends_as(uncut):
                controls.append(outcome.contents)
    if progress:
        progress(len(chosen), len(chosen))
    found: dict[int, Unsafe] = {}
    for number in sorted(outcomes, key=lambda number: possible.rank(possible[number])):
        cut, outcome = possible[number], outcomes[number]
        step = cut.script.step if cut.script else ""
        if unsafe := judge(possible.describe(cut), step, outcome, uncut, controls, rollout.texts):
            gap = possible.line(cut)
            unsafe = replace(unsafe, line=gap.line, line_text=gap.text) if gap else unsafe
            found[number] = replace(unsafe, command=upgrade.command(number))
    hit = {possible[at] for at, outcome in outcomes.items() if not _missed(traps, possible[at], outcome)}
    return RealReport(
        seed=seed,
        cuts=len(chosen),
        resumed=sum(not (outcome.held or number in found) for number, outcome in outcomes.items()),
        held=dict(Counter(f"{stack.name}/{step}" for outcome in outcomes.values() for step in outcome.held)),
        covered=_covered(possible, hit, len(chosen)),
        exhaustive=hit.issuperset([*possible.ends, *possible.between]) and not any(possible.limits()),
        violations=_first_of_each_step(list(found.values()), stack),
        ignored=tuple(sorted(map(str, unsteady(uncut.contents, controls)))),
        services=_services([uncut, *outcomes.values()]),
    )


async def _uncut(upgrade: Upgrade, rollout: Rehearsal, timeout: float) -> Outcome:
    """Raises an error if cutting this run would test nothing."""
    if upgrade.fail is not None and upgrade.start:
        # To make a step fail is to change it, and a changed step always runs.
        _require_run(upgrade.fail, await rollout.run(None, timeout, fails=False))
    uncut = await rollout.run(None, timeout)
    if uncut.timed_out or not (uncut.has_converged or upgrade.fail is not None):
        raise uncut.error("even with no cut")
    if upgrade.fail is not None:
        _require_run(upgrade.fail, uncut)
    return uncut


def _require_run(step: str, outcome: Outcome) -> None:
    if step not in outcome.steps:
        how = "has nothing to do" if outcome.has_converged else f"is not reached ({outcome.ending})"
        raise InputError(f"step {step} cannot fail, since it {how} in this rollout")


def _broken_uncut(upgrade: Upgrade, uncut: Outcome, seed: int) -> RealReport:
    text, output = uncut.complaint or (uncut.breach, "")
    return RealReport(
        seed=seed,
        cuts=0,
        resumed=0,
        held={},
        covered="No cut was tried, since the uncut run has a violation.",
        exhaustive=False,
        violations=(Unsafe("", f"even with no cut, {text}", "", output=output, command=upgrade.command(0)),),
        services=_services([uncut]),
    )


def _missed(traps: Traps, cut: Cut, outcome: Outcome) -> bool:
    """The run says nothing of the chosen point: it never came to it, or another step was caught, and held."""
    if cut.script is None or cut.point == "during":
        return False
    return not outcome.was_cut or (traps.is_repeatable(cut.script) and bool(outcome.held))


def _controls(upgrade: Upgrade, doubtful: Sequence[Cut]) -> Iterator[Cut | None]:
    """Runs that repeat no script. A cut also restarts services, so one that does only that is needed too."""
    if doubtful:
        yield None
    if upgrade.has(Service):
        yield from dict.fromkeys(Cut("before", cut.script) for cut in doubtful if cut.script)


def _covered(possible: Cuts, hit: set[Cut], count: int) -> str:
    ends, between = (f"{len(hit.intersection(of))} of {len(of)}" for of in (possible.ends, possible.between))
    said = (
        f"{count} real cut{'s' * (count != 1)} of the whole fleet; {ends} scripts cut after their work and before "
        f"their exit was recorded, and {between} points between their commands."
    )
    return " ".join([said, *possible.limits()])


def _services(outcomes: Sequence[Outcome]) -> dict[str, Served]:
    return {
        name: Served(served.nodes, min(each.services.get(name, served).fewest_up for each in outcomes))
        for name, served in outcomes[0].services.items()
    }


def _first_of_each_step(found: Sequence[Unsafe], stack: Stack) -> tuple[Unsafe, ...]:
    first = {unsafe.step: unsafe for unsafe in reversed(found)}
    return tuple(first[step] for step in dict.fromkeys([*stack.steps, *first]) if step in first)
