"""Runs a story again and again, with the power cut at a different point each time."""

import os
import shlex
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from reconvene.domain.errors import Error
from reconvene.domain.spec import Stack
from reconvene.replay.cuts import TIMINGS, Cut, Point, Switch, cuts_at, sample
from reconvene.replay.report import (
    INVARIANTS,
    InvariantError,
    Progress,
    ReplayReport,
    Trial,
    Violation,
    tally,
)
from reconvene.replay.scenario import Simulation

Story = Callable[[Simulation], object]

EVENTS_SHOWN = 20
_HERE = os.path.dirname(__file__)


def judge(sim: Simulation, story: Story, cut: str, command: str, *, refusable: bool = False) -> Trial:
    """Run the story to its end and close `sim`. With `refusable`, a command's refusal is the caller's to see."""
    violation = None
    with sim:
        try:
            story(sim)
        except (AssertionError, Error) as error:
            if refusable and isinstance(error, Error):
                raise
            if isinstance(error, InvariantError):
                invariant, text = error.invariant, error.text
            else:
                frames = traceback.extract_tb(error.__traceback__)
                line = next((each for each in frames if not each.filename.startswith(_HERE)), frames[-1])
                said = str(error).partition("\n")[0]
                invariant, text = 0, f"line {line.lineno}, `{line.line}`: {said}"
            last = tuple(event.to_dict() for event in sim.rig.log.events[-EVENTS_SHOWN:])
            violation = Violation(invariant, INVARIANTS[invariant], text, cut, command, last)
    return Trial(tuple(sorted(sim.operator.held)), violation)


class _Telling:
    """Tells a story under one cut after another. The first run, which is uncut, sets how each must end."""

    def __init__(self, story: Story, seed: int, command: str) -> None:
        self._story, self._seed, self._command = story, seed, command
        self._ends: dict[str, str] = {}
        self.points: list[Point] = []
        self.unconverged: dict[str, str] = {}

    def __call__(self, case: tuple[Cut | None, int]) -> Trial:
        cut, again = case
        sim = Simulation(self._seed % TIMINGS)
        switch = Switch(sim.rig, cut)
        if cut is None:
            sim.rig.checks_every_commit, self.points = True, switch.points
        reproduce = self._command.replace("{seed}", str(again))
        return judge(sim, self._tell, str(cut or "with no cut at all"), reproduce, refusable=cut is None)

    def _tell(self, sim: Simulation) -> None:
        self._story(sim)
        for name, state in sim.settle().items():
            if name not in self._ends and state not in ("converged", "deleted"):
                self.unconverged[name] = ": ".join(filter(None, (state, sim.status(name).reason)))
            if (end := self._ends.setdefault(name, state)) != state:
                why = sim.status(name).reason
                raise InvariantError(10, f"stack {name} ended {state} ({why}), but uncut it ends {end}")


def sweep(
    story: Story,
    *,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    command: str = "sweep(story, cuts=1, seed={seed})",
) -> ReplayReport:
    """After the story, the fleet must come to rest with each stack in the state that it reaches uncut."""
    tell, uncut = _Telling(story, seed, command), (None, seed)
    fails_uncut = tell(uncut).violation
    possible = cuts_at(tell.points)
    cases: Sequence[tuple[Cut | None, int]] = [uncut] if fails_uncut else sample(possible, cuts, seed)
    scope = (
        f"cuts of the controller, the broker, a node, an agent or everything, at {len(tell.points)} points "
        "around each write and publish and in mid-action, some with a second cut during recovery"
    )
    report = tally(
        "stack", seed, tell, cases, jobs=jobs, possible=len(possible), scope=scope, progress=progress
    )
    return replace(report, unconverged=tell.unconverged)


def replay_stack(
    stack: Stack, *, cuts: int | None = None, seed: int = 0, jobs: int = 1, progress: Progress | None = None
) -> ReplayReport:
    """Roll the stack out on a simulated fleet, cutting the power at every point, or at `cuts` of them.

    Raises `InputError` if the stack would be refused.
    """
    story, command = partial(Simulation.apply, stack=stack), f"{command_for(stack)} --cuts 1 --seed {{seed}}"
    return sweep(story, cuts=cuts, seed=seed, jobs=jobs, progress=progress, command=command)


def command_for(stack: Stack) -> str:
    return f"reconvene replay --stack {shlex.quote(stack.origin.file) if stack.origin else 'FILE'}"
