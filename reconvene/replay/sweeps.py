"""Runs a story again and again, with the power cut at a different point each time."""

import os
import shlex
import traceback
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from reconvene.domain.errors import Error
from reconvene.domain.spec import Stack
from reconvene.replay.cuts import TIMINGS, Cut, Switch, cuts_at, planned, sample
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


def sweep(
    story: Story,
    *,
    cuts: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    command: str = "sweep(story, cuts=1, seed={seed})",
) -> ReplayReport:
    """After the story, the fleet must come to rest with each stack in the state that it reaches uncut."""
    ends: dict[str, str] = {}
    unconverged: dict[str, str] = {}

    def run(cut: Cut | None, again: int) -> tuple[Trial, Switch]:
        sim = Simulation(seed % TIMINGS)
        sim.rig.checks_every_commit = cut is None
        switch = Switch(sim.rig, cut)

        def told(sim: Simulation) -> None:
            story(sim)
            for name, state in sim.settle().items():
                if cut is None and state not in ("converged", "deleted"):
                    unconverged[name] = ": ".join(filter(None, (state, sim.status(name).reason)))
                if ends.setdefault(name, state) != state:
                    why = sim.status(name).reason
                    raise InvariantError(
                        10, f"stack {name} ended {state} ({why}), but uncut it ends {ends[name]}"
                    )

        reproduce = command.replace("{seed}", str(again))
        return judge(sim, told, str(cut or "with no cut at all"), reproduce, refusable=cut is None), switch

    uncut, switch = run(None, seed)
    possible = cuts_at(switch.points)

    def trials() -> Iterator[Trial]:
        for number, again in sample(len(possible), cuts, seed):
            yield run(possible[number], again)[0]

    scope = (
        f"cuts of the controller, the broker, a node, an agent or everything, at {len(switch.points)} points "
        "around each write and publish and in mid-action, some with a second cut during recovery"
    )
    report = tally(
        "stack",
        seed,
        [uncut] if uncut.violation else trials(),
        planned=planned(len(possible), cuts),
        possible=len(possible),
        scope=scope,
        progress=progress,
    )
    return replace(report, unconverged=unconverged)


def replay_stack(
    stack: Stack, *, cuts: int | None = None, seed: int = 0, progress: Progress | None = None
) -> ReplayReport:
    """Roll the stack out on a simulated fleet, cutting the power at every point, or at `cuts` of them.

    Raises `InputError` if the stack would be refused.
    """
    command = f"{command_for(stack)} --cuts 1 --seed {{seed}}"
    return sweep(lambda sim: sim.apply(stack), cuts=cuts, seed=seed, progress=progress, command=command)


def command_for(stack: Stack) -> str:
    return f"reconvene replay --stack {shlex.quote(stack.origin.file) if stack.origin else 'FILE'}"
