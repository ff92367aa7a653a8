"""Runs a story again and again, with the power cut at a different point each time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Unpack

from msgspec.structs import replace

from reconvene.domain.spec import Stack
from reconvene.replay.cuts import TIMINGS, Cut, Point, Switch, cuts_at, sample
from reconvene.replay.report import InvariantError, Progress, ReplayReport, Trial, Violation, tally
from reconvene.replay.scenario import Simulation
from reconvene.replay.trials import Story, judge
from reconvene.replay.upgrades import Options, Start, Upgrade, unconverged

Case = tuple[Cut | None, int]
"""A cut, and the seed that makes it the first."""


class _Telling:
    """Tells a story under one cut after another. The first run, which is uncut, sets how each must end."""

    def __init__(self, story: Story, seed: int, command: str, upgrade: Upgrade | None) -> None:
        self._story, self._seed, self._command, self._upgrade = story, seed, command, upgrade
        self._ends: dict[str, str] = {}
        self.points: list[Point] = []
        self.unconverged: dict[str, str] = {}

    def __call__(self, case: Case) -> Trial:
        cut, again = case
        prepare: Callable[[int], Simulation] = self._upgrade.prepare if self._upgrade else Simulation
        sim = prepare(self._seed % TIMINGS)
        switch = Switch(sim.rig, cut)
        if cut is None:
            sim.rig.checks_every_commit, self.points = True, switch.points
        reproduce, tell = self._command.replace("{seed}", str(again)), partial(self._tell, cut)
        return judge(sim, tell, str(cut or "with no cut at all"), reproduce, refusable=cut is None)

    def _tell(self, cut: Cut | None, sim: Simulation) -> None:
        self._story(sim)
        states = sim.settle()
        if self._upgrade and cut is None:
            self._upgrade.check_uncut(sim)
        if not self._ends:
            self.unconverged = unconverged(sim, states)
        for name, state in states.items():
            if (end := self._ends.setdefault(name, state)) != state:
                why = sim.status(name).reason
                raise InvariantError(10, f"stack {name} ended {state} ({why}), but uncut it ends {end}")

    def shrink(self, case: Case, found: Violation) -> Violation:
        """The least of the cuts at that point which breaks the same invariant."""
        if (cut := case[0]) is None:
            return found
        possible = cuts_at(self.points)
        alike = [
            each for each in sample(possible, len(possible), self._seed % TIMINGS) if each[0].at == cut.at
        ]
        for lesser in sorted(alike, key=lambda each: each[0].size):
            if (
                lesser[0].size < cut.size
                and (also := self(lesser).violation)
                and also.invariant == found.invariant
            ):
                return also
        return found


def sweep(
    story: Story,
    *,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    command: str = "sweep(story, cuts=1, seed={seed})",
    upgrade: Upgrade | None = None,
) -> ReplayReport:
    """After the story, the fleet must come to rest with each stack in the state that it reaches uncut."""
    tell = _Telling(story, seed, command, upgrade)
    uncut = tell((None, seed))
    possible = cuts_at(tell.points)
    cases: Sequence[Case] = [(None, seed)] if uncut.violation else sample(possible, cuts, seed)
    scope = (
        f"cuts of the controller, the broker, a node, an agent or everything, at {len(tell.points)} points "
        "around each write and publish and in mid-action, some with a second cut during recovery"
    )
    report = tally(
        "stack",
        seed,
        tell,
        cases,
        jobs=jobs,
        possible=len(possible),
        scope=scope,
        progress=progress,
        shrink=tell.shrink,
    )
    if uncut.violation:
        report = replace(report, covered="No cut was tried, since the rollout breaks even without one.")
    return replace(report, unconverged=tell.unconverged, services=uncut.services | report.services)


def replay_stack(
    stack: Stack,
    *,
    start: Start | None = None,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> ReplayReport:
    """Roll the stack out on a simulated fleet, cutting the power at every point, or at `cuts` of them.

    Raises `InputError` if the stack would be refused.
    """
    upgrade = Upgrade(stack, start, **options)
    return sweep(
        upgrade.apply,
        cuts=cuts,
        seed=seed,
        jobs=1 if upgrade.is_python else jobs,
        progress=progress,
        command=upgrade.command(),
        upgrade=upgrade,
    )
