"""One step as a survey sees it, and the cache that spares work on steps that have not changed."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar, cast

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Link, Stance
from reconvene.domain.spec import count_of
from reconvene.projections.render.program import CompiledStep, Program
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.want import Want
from reconvene.projections.render.wants import Renderer, Wants, stamp
from reconvene.projections.state import NO_TASK, State, Task
from reconvene.projections.survey.classify import Barrier, Classes
from reconvene.projections.survey.verdicts import Start, Verdict, reason_of

T = TypeVar("T")

_UNWANTED = Wants()
_OPEN = Barrier()


class StepSurvey:
    """A step's classes, with the verdicts that the gates add in this one survey."""

    def __init__(
        self,
        state: State,
        program: Program,
        step: CompiledStep,
        wants: Wants,
        barrier: Barrier,
        classes: Classes,
    ) -> None:
        self.stack, self.name = program.revision.stack, step.name
        self.program, self.step, self.wants, self.classes = program, step, wants, classes
        self.tasks = state.stacks[self.stack].tasks.get(step.name, {})
        self.retired = wants is _UNWANTED
        self.clear = not (classes.pending or barrier.blocker)
        self.gated: dict[str, Verdict] = {}
        self.starts: list[tuple[str, Start]] = []

    @property
    def label(self) -> str:
        return f"{self.stack}/{self.name}"

    @cached_property
    def flying(self) -> set[str]:
        return set(self.classes.flying)

    @cached_property
    def stances(self) -> set[Stance]:
        return set(self.classes.stances)

    @cached_property
    def batch(self) -> int:
        return max(1, count_of(self.step.rollout.batch or 1, len(self.wants.slots) or len(self.tasks)))

    def verdicts(self) -> dict[str, Verdict]:
        return self.classes.verdicts | self.gated

    def verdict(self, slot: str) -> Verdict | None:
        return self.gated.get(slot) or self.classes.verdicts.get(slot)

    def put(self, slot: str, verdict: Verdict) -> None:
        self.gated[slot] = verdict
        why = reason_of(verdict)
        self.stances.add(why.stance if why else "passing")
        if isinstance(verdict, Start):
            self.starts.append((slot, verdict))
            self.flying.add(verdict.node)

    def slot(self, node: str) -> str:
        return ONCE if self.step.step.once else node

    def link(self, node: str | None = None) -> Link:
        return (self.stack, self.name, None if node is None else self.slot(node))

    def want_on(self, node: str) -> Want | None:
        want = self.wants.slots.get(self.slot(node))
        return want if isinstance(want, Want) else None

    def task_on(self, node: str) -> Task:
        """The task that has run, or is running, on this node."""
        task = self.tasks.get(node) or self.tasks.get(ONCE, NO_TASK)
        issued = task.open.issued if task.open else task.last
        return task if issued and issued.node == node else NO_TASK


class Cache:
    """Remembers work between surveys of one state as it is folded onwards. It changes no result."""

    def __init__(self) -> None:
        self._roster: Roster | None = None
        self._latest: tuple[object, object] | None = None
        self._programs: dict[str, dict[int, Program]] = {}
        self._wants: dict[tuple[str, str], tuple[list[object], Wants]] = {}
        self._classes: dict[tuple[str, str], tuple[list[object], int, Classes]] = {}

    def remember(self, stamp: object, compute: Callable[[], T]) -> T:
        """The latest result of some costly question, for as long as its `stamp` stays equal."""
        if self._latest is None or self._latest[0] != stamp:
            self._latest = (stamp, compute())
        return cast(T, self._latest[1])

    def roster(self, state: State) -> Roster:
        if self._roster is None or self._roster.at != state.roster_at:
            self._roster = Roster(state)
        return self._roster

    def program(self, state: State, stack: str, revision: int | None = None) -> Program:
        record = state.stacks[stack]
        packed = record.current if revision is None else record.revisions[revision]
        programs = self._programs.setdefault(stack, {})
        if packed.revision not in programs:
            self._drop_outdated(state, stack)
            programs[packed.revision] = Program(packed, state.values)
        return programs[packed.revision]

    def _drop_outdated(self, state: State, stack: str) -> None:
        record = state.stacks[stack]
        for number in [number for number in self._programs[stack] if number not in record.revisions]:
            del self._programs[stack][number]
        for memo in (self._wants, self._classes):
            for key in [key for key in memo if key[0] == stack and key[1] not in record.defined]:
                del memo[key]

    def steps(self, state: State, stack: str) -> Iterator[StepSurvey]:
        """The stack's current steps in order, then those that are gone but still have tasks."""
        program, record = self.program(state, stack), state.stacks[stack]
        standing = (program, record.paused, record.cancelled, record.is_rolling_back, state.roster_at)
        wants: dict[str, Wants] = {}
        earlier: dict[str, StepSurvey] = {}
        for name, step in program.steps.items():
            wants[name] = self._wants_of(state, program, step, wants)
            earlier[name] = self._classify(
                state, program, step, wants[name], _barrier(program, step, earlier), standing
            )
            yield earlier[name]
        for name, revision in record.defined.items():
            if name not in earlier and name in record.tasks:
                former = self.program(state, stack, revision)
                yield self._classify(state, former, former.steps[name], _UNWANTED, _OPEN, standing)

    def _wants_of(
        self, state: State, program: Program, step: CompiledStep, earlier: dict[str, Wants]
    ) -> Wants:
        key, now = (program.revision.stack, step.name), stamp(state, program, step, earlier)
        then, wants = self._wants.get(key, ([None], None))
        if wants is None or then != now:
            before = wants if then[0] is program else None
            wants = Renderer(state, self.roster(state), program, step, earlier).wants(before)
            self._wants[key] = (now, wants)
        return wants

    def _classify(
        self,
        state: State,
        program: Program,
        step: CompiledStep,
        wants: Wants,
        barrier: Barrier,
        standing: object,
    ) -> StepSurvey:
        """`standing` stands for all that the classes depend on and that every step of the stack shares."""
        name = program.revision.stack
        stack = state.stacks[name]
        now = [wants, barrier, standing, stack.tasks_at.get(step.name), stack.approvals.get(step.name)]
        if step.reads_groups:
            now += [group in state.unsettled for group in step.reads_groups]
        then, presence_at, classes = self._classes.get((name, step.name), ([], 0, None))
        if classes is None or then != now or not (classes.finished or presence_at == state.presence_at):
            classes = Classes(state, self.roster(state), name, step, wants, barrier)
            self._classes[name, step.name] = (now, state.presence_at, classes)
        return StepSurvey(state, program, step, wants, barrier, classes)


def _barrier(program: Program, step: CompiledStep, earlier: dict[str, StepSurvey]) -> Barrier:
    barrier = _OPEN
    for parent in map(earlier.__getitem__, step.after):
        joining = parent.classes.joining
        outside = joining and not any(program.is_inside(step, group) for group in program.quorums)
        if outside or not parent.clear:
            return Barrier(step.waits_for[parent.name])
        if joining or parent.classes.skipped:
            barrier = Barrier(
                None, barrier.skipped | parent.classes.skipped, (*barrier.joining, *joining.items())
            )
    return barrier
