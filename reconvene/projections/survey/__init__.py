"""Surveys a state: one verdict for every task, and what follows for each stack.

It reads no clock. Going offline and a timer running out are events, so the survey only says which
timers it wants.
"""

from collections.abc import Iterator

from reconvene.domain import events as e
from reconvene.domain.limits import SETTLE_PERIODS
from reconvene.domain.reasons import Stance
from reconvene.domain.views import StackState
from reconvene.projections.render.program import Program
from reconvene.projections.render.roster import Roster
from reconvene.projections.state import Open, State, TaskKey
from reconvene.projections.survey.classify import DONE
from reconvene.projections.survey.gates import Gates
from reconvene.projections.survey.steering import Steering
from reconvene.projections.survey.steps import Cache, StepSurvey
from reconvene.projections.survey.verdicts import Forget, Start, Stop, Timer, Verdict, reason_of

__all__ = ["Cache", "StackSurvey", "Survey", "rollback_target", "survey"]


class StackSurvey:
    def __init__(self, state: State, cache: Cache, name: str) -> None:
        self.name = name
        self.program: Program = cache.program(state, name)
        self.steps = {step.name: step for step in cache.steps(state, name)}
        self.steerings = [
            Steering(state, cache.roster(state), self.program, group) for group in self.program.quorums
        ]
        self.unsettled = [group for group in self.program.reads_groups if group in state.unsettled]
        self.state: StackState = "converging"
        self.rolls_back_to: int | None = None
        self.moving = False
        self.follows: set[str] = set()
        """Other stacks whose work is all that this one waits for."""

    @property
    def untried(self) -> tuple[str, ...]:
        """The steps whose work is all for nodes that are locked or deferred."""
        return tuple(
            name
            for name, step in self.steps.items()
            if not step.retired
            and "excused" in step.classes.stances
            and DONE not in step.classes.verdicts.values()
        )

    def verdicts(self) -> Iterator[tuple[TaskKey, Verdict]]:
        for steering in self.steerings:
            if steering.verdict:
                yield steering.key, steering.verdict
        for step in self.steps.values():
            for slot, verdict in sorted(step.verdicts().items()):
                yield TaskKey(self.name, step.name, slot), verdict

    def verdict(self, step: str, slot: str) -> Verdict | None:
        if step in self.steps:
            return self.steps[step].verdict(slot)
        return next((steering.verdict for steering in self.steerings if steering.key.step == step), None)


class Survey:
    def __init__(self, position: int, roster: Roster, stacks: dict[str, StackSurvey]) -> None:
        self.position = position
        self.roster = roster
        self.stacks = stacks
        self.timers: list[Timer] = []

    def verdicts(self) -> dict[TaskKey, Verdict]:
        return {key: verdict for stack in self.stacks.values() for key, verdict in stack.verdicts()}

    def acts(self) -> Iterator[tuple[TaskKey, Verdict]]:
        """The verdicts that call for an event."""
        for stack in self.stacks.values():
            for steering in stack.steerings:
                if isinstance(steering.verdict, Start | Stop | Forget):
                    yield steering.key, steering.verdict
            for step in stack.steps.values():
                for slot, verdict in (*step.classes.acts, *step.starts):
                    yield TaskKey(stack.name, step.name, slot), verdict


def survey(state: State, cache: Cache | None = None) -> Survey:
    cache = cache or Cache()
    roster = cache.roster(state)
    result = Survey(state.position, roster, {name: StackSurvey(state, cache, name) for name in state.stacks})
    steps = [step for stack in result.stacks.values() for step in stack.steps.values()]
    steerings = [steering for stack in result.stacks.values() for steering in stack.steerings]
    gates = Gates(state, roster, steps, steerings)
    unfinished = [step for step in steps if not step.classes.finished]
    for step in unfinished:
        result.timers += step.classes.timers
        if step.classes.undo:
            gates.undoing.begin(step, result.stacks[step.stack].steps)
    for step in unfinished:
        if step.classes.soaking and (timer := gates.soak(step)):
            result.timers.append(timer)
        if step.classes.due:
            gates.run(step, result.stacks[step.stack].steps)
    for step in unfinished:
        for slot in step.classes.lent:
            gates.ownership.retake(step, slot)
    for steering in steerings:
        steering.conclude()
    for stack in result.stacks.values():
        _conclude(state, cache, stack)
        result.timers += _group_timers(state, roster, stack)
    while followers := [
        stack
        for stack in result.stacks.values()
        if not stack.moving and any(result.stacks[name].moving for name in stack.follows)
    ]:
        for stack in followers:
            stack.state, stack.moving = "converging", True
    return result


def _conclude(state: State, cache: Cache, stack: StackSurvey) -> None:
    record = state.stacks[stack.name]
    steps = [step for step in stack.steps.values() if step.gated or not step.classes.finished]
    stances: set[Stance] = {"passing"} if stack.unsettled else set()
    for step in steps:
        stances |= step.stances if step.gated else step.classes.stances
    for steering in stack.steerings:
        if steering.verdict:
            why = reason_of(steering.verdict)
            stances.add(why.stance if why else "passing")
    if any(
        cluster.stack == stack.name and group not in stack.program.quorums
        for group, cluster in state.clusters.items()
    ):
        stances.add("passing")
    broken = [step for step in steps if step.classes.broken]
    stack.moving = "passing" in stances
    if record.cancelled or record.paused:
        stack.state = "cancelled" if record.cancelled else "paused"
    elif broken and (target := _retreat(state, cache, stack.name, broken)):
        stack.rolls_back_to = target
    elif "passing" not in stances:
        stack.state = _at_rest(state, steps, stances, record.current.deleted)
        if stack.state == "blocked" and "outside" not in stances:
            stack.follows = set(_followed(state, steps))


def _at_rest(state: State, steps: list[StepSurvey], stances: set[Stance], deleted: bool) -> StackState:
    """The state of a stack in which nothing is moving."""
    attended = any(
        current.issued.stack == step.stack
        for step in steps
        for node in step.classes.flying
        for current in state.open_on(node)
    )
    if any(step.classes.broken or step.classes.undo_failed for step in steps) and not attended:
        return "failed"
    if "outside" in stances or "behind" in stances:
        return "blocked"
    if deleted:
        return "deleted"
    return "degraded" if any(step.classes.failed or step.classes.silent for step in steps) else "converged"


def _followed(state: State, steps: list[StepSurvey]) -> Iterator[str]:
    """The other stacks that have a task, itself in no trouble, for which one of these steps waits."""
    for step in steps:
        for verdict in step.gated.values():
            why = reason_of(verdict)
            if why and why.on and why.on[0] != step.stack:
                stack, name, slot = why.on
                tasks = state.stacks[stack].tasks.get(name, {})
                if any(
                    not (task.failure or task.hold or (task.open and _is_stalled(state, task.open)))
                    for task in (tasks.values() if slot is None else [state.task(TaskKey(stack, name, slot))])
                ):
                    yield stack


def _is_stalled(state: State, current: Open) -> bool:
    return bool(current.note) or state.presence[current.issued.node].link != "online"


def rollback_target(state: State, name: str) -> int | None:
    """The last converged revision with other steps or variables."""
    record = state.stacks[name]
    return next(
        (each for each in reversed(record.good) if not record.is_alike(each, record.current.revision)), None
    )


def _retreat(state: State, cache: Cache, name: str, broken: list[StepSurvey]) -> int | None:
    """Where `on_failure` goes back to. A rollback never sets off another, nor does what has worked before."""
    record = state.stacks[name]
    if record.current.on_failure != "rollback" or record.current.restores is not None:
        return None
    if (target := rollback_target(state, name)) is None or target == record.good[-1]:
        return target
    before = cache.program(state, name, target).steps
    first_tries = (step for step in broken if step.name in record.untried)
    changed = any(
        step.name not in before or before[step.name].basis != step.step.basis for step in first_tries
    )
    return target if changed else None


def _group_timers(state: State, roster: Roster, stack: StackSurvey) -> Iterator[Timer]:
    for group in stack.unsettled:
        settle = state.declaration(group)[1].settle
        first, last = state.unsettled[group]
        yield Timer(settle, last, e.GroupSettled(group))
        yield Timer(settle * SETTLE_PERIODS, first, e.GroupSettled(group))
    for group, settings in stack.program.revision.groups.items():
        if settings.lost_after is not None:
            for node in roster.members(group):
                presence = state.presence[node]
                if presence.link == "offline" and presence.heard and group not in presence.lost:
                    yield Timer(settings.lost_after, presence.link_at, e.NodeLost(node, group))
