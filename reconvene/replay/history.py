"""Replays a recorded log: at each commit the whole fleet loses power, and must carry on from there."""

import shlex
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import get_args

from reconvene.domain import events as e
from reconvene.domain.work import Result, Work, masked
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.state import State
from reconvene.replay.conduct import Rule
from reconvene.replay.cuts import TIMINGS, sample
from reconvene.replay.invariants.chronicle import key_of
from reconvene.replay.machines import Stage, after_a_cut, with_stand_ins
from reconvene.replay.properties import Watcher
from reconvene.replay.report import Progress, ReplayReport, Trial, tally
from reconvene.replay.scenario import Simulation
from reconvene.replay.trials import judge
from reconvene.replay.world.host import Act


def replay_log(
    events: Sequence[e.Event],
    *,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    file: str | None = None,
) -> ReplayReport:
    """Cut the power after every commit of a history, or after `cuts` of them. No script is run.

    `file` is where the events came from, for the command that reproduces a violation. Raises `FormatError`
    if they are not a whole log.
    """
    fold_all(events)
    history = with_stand_ins(events)
    possible = list(_cuts(history))
    results = {
        each.attempt: each.result
        for each in history
        if isinstance(each, e.AttemptClosed) and not each.forced_by
    }
    command = f"reconvene replay {shlex.quote(file)}" if file else "reconvene replay"
    commits = len({position for position, _ in possible})
    scope = f"cuts of everything at once, after {commits} commits, with open attempts unsent, running and finished"
    run, cases = partial(_trial, history, results, command), sample(possible, cuts, seed)
    return tally("log", seed, run, cases, jobs=jobs, possible=len(possible), scope=scope, progress=progress)


def _trial(
    history: Sequence[e.Event],
    results: dict[str, Result],
    command: str,
    case: tuple[tuple[int, Stage | None], int],
) -> Trial:
    (position, stage), seed = case
    sim = Simulation(seed % TIMINGS + position * TIMINGS, history[:position])
    sim.rig.conduct.rules.append(_as_recorded(history[position:], results))
    after_a_cut(sim.rig, stage, results)
    cut = f"everything lost power after position {position}" + (f"; attempts {stage}" if stage else "")
    if all(
        stack.good for stack in sim.rig.state.stacks.values()
    ):  # in a first rollout, nothing has served yet
        sim.watcher = Watcher(sim.rig)
    return judge(sim, Simulation.settle, cut, f"{command} --cuts 1 --seed {seed}")


def _cuts(history: Sequence[e.Event]) -> Iterator[tuple[int, Stage | None]]:
    state = State()
    for event, following in zip(history, [*history[1:], None], strict=False):
        fold(state, event)
        if following is None or following.cause != event.cause:
            for stage in get_args(Stage) if state.attempts else [None]:
                yield event.position, stage


def _as_recorded(future: Sequence[e.Event], results: dict[str, Result]) -> Rule:
    """Attempts end as the history's own next attempts at the same work did, and otherwise succeed."""
    queues: dict[object, deque[Result]] = defaultdict(deque)
    for event in future:
        result = results.get(event.attempt) if isinstance(event, e.AttemptIssued) else None
        if isinstance(event, e.AttemptIssued) and result and result.outcome in ("succeeded", "failed"):
            queues[key_of(event), event.purpose, event.fingerprint].append(result)

    def rule(issued: e.AttemptIssued, work: Work) -> Act | None:
        result = results.get(issued.attempt)
        if result is None and (queue := queues[key_of(issued), issued.purpose, issued.fingerprint]):
            result = queue.popleft()
        if result and result.outcome == "failed":
            return Act(code=result.exit_code or 1)
        return Act(outputs=masked(result.outputs)) if result else None

    return rule
