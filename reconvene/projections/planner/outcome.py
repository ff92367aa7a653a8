"""What follows from the verdicts for a whole stack: its state, its rollback and its timers."""

from collections.abc import Iterator, Sequence

from reconvene.domain import events as e
from reconvene.domain.limits import SETTLE_PERIODS
from reconvene.domain.reasons import Reason, Stance
from reconvene.domain.views import StackState
from reconvene.projections.obstacles import unreachable
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.render.program import Program
from reconvene.projections.render.roster import Roster
from reconvene.projections.state import Open, State, TaskKey
from reconvene.projections.verdicts import Timer


def at_rest(steps: Sequence[PlannedStep], stances: set[Stance], deleted: bool) -> StackState:
    """The state of a stack in which nothing is moving."""
    attended = any(step.progress.count["attended"] for step in steps)
    failed = "failed" in stances or any(
        step.has_failed or step.progress.count["undo_failed"] for step in steps
    )
    if failed and not attended:
        return "failed"
    if "outside" in stances or "behind" in stances:
        return "blocked"
    if deleted:
        return "deleted"
    return "degraded" if any(step.progress.count["lost"] for step in steps) else "converged"


def followed(state: State, stack: str, waits: Sequence[Reason]) -> Iterator[str]:
    """The other stacks that have a task, itself in no trouble, for which this one waits."""
    for why in waits:
        if why.on and why.on[0] != stack:
            other, name, slot = why.on
            tasks = state.stacks[other].tasks.get(name, {})
            if any(
                not (task.failure or task.hold or (task.open and _is_stalled(state, task.open)))
                for task in (tasks.values() if slot is None else [state.task(TaskKey(other, name, slot))])
            ):
                yield other


def _is_stalled(state: State, current: Open) -> bool:
    return bool(current.note) or state.presence[current.issued.node].link != "online"


def step_timers(state: State, step: PlannedStep) -> Iterator[Timer]:
    """The soak runs from the last canary's success, and only while every canary is online."""
    for slot in step.progress.slots("timer") if step.progress.count["timer"] else ():
        if timer := step.classes[slot].timer:
            yield timer
    canaries = step.progress.slots("soaking") if step.progress.count["soaking"] else ()
    if canaries and not any(unreachable(state, node) for node in canaries):
        seconds, since = step.rollout.soak or 0.0, max(step.task(node).closed_at for node in canaries)
        yield Timer(seconds, since, e.StepSoaked(step.stack, step.name), tuple(canaries) if seconds else ())


def group_timers(state: State, roster: Roster, program: Program) -> Iterator[Timer]:
    for group in program.reads_groups:
        if group in state.unsettled:
            settle = state.declaration(group)[1].settle
            first, last = state.unsettled[group]
            yield Timer(settle, last, e.GroupSettled(group))
            yield Timer(settle * SETTLE_PERIODS, first, e.GroupSettled(group))
    for group, settings in program.revision.groups.items():
        if settings.lost_after is not None:
            for node in sorted(state.offline):
                presence = state.presence[node]
                if presence.heard and group not in presence.lost and roster.is_member(node, (group,)):
                    yield Timer(settings.lost_after, presence.link_at, e.NodeLost(node, group))
