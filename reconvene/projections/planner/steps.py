"""The steps of every stack, each with its wants and the classes of its tasks."""

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, TaskRef
from reconvene.domain.spec import count_of
from reconvene.domain.values import unpack
from reconvene.projections.planner.progress import Progress, TaskClass
from reconvene.projections.render.program import CompiledStep, Program
from reconvene.projections.render.roster import Roster, outside_limit
from reconvene.projections.render.want import Want
from reconvene.projections.render.wants import Wants
from reconvene.projections.render.windows import StepWindow
from reconvene.projections.selectors import matching
from reconvene.projections.state import NO_TASK, NodeRecord, State, Task, TaskKey


class PlannedStep:
    """A `retired` step is gone from its stack, and is wanted nowhere. Only the engine changes one."""

    def __init__(self, state: State, program: Program, name: str, index: int, retired: bool) -> None:
        self.stack, self.name, self.index, self.retired = program.revision.stack, name, index, retired
        self.program, self.record = program, state.stacks[self.stack]
        self.compiled: CompiledStep = program.steps[name]
        self.spec, self.rollout = self.compiled.spec, self.compiled.rollout
        self.label = f"{self.stack}/{name}"
        self.window = self._window(state)
        self.parents: tuple[PlannedStep, ...] = ()
        self.wants = Wants()
        self.classes: dict[str, TaskClass] = {}
        self.progress = Progress()
        self.canaries: dict[str, None] = {}
        """The nodes that `canary` selects, unless it is an amount."""
        self.outside: frozenset[str] = frozenset()
        """The nodes that its stack's limit leaves as they are."""
        self.host = ""
        """The node that has, or is to have, its `once` task."""

    def _window(self, state: State) -> StepWindow | None:
        """A step that is gone keeps its own window. Without one it has the stack's, or a deleted stack's last."""
        revision, current = self.program.revision, self.record.current
        if window := self.spec.rollout.window:
            return StepWindow(window, revision.vars, ("steps", self.name, "rollout", "window"))
        if not (window := (source := revision if current.deleted else current).rollout.window):
            return None
        return StepWindow(
            unpack(window, state.values), unpack(source.vars, state.values), ("rollout", "window")
        )

    def __repr__(self) -> str:
        return f"<{self.label}>"

    @property
    def tasks(self) -> dict[str, Task]:
        return self.record.tasks.get(self.name, {})

    @property
    def batch(self) -> int:
        return max(1, count_of(self.rollout.batch or 1, len(self.wants.slots) or len(self.tasks)))

    @property
    def tolerate(self) -> int:
        return count_of(self.rollout.tolerate or 0, len(self.wants.slots))

    @property
    def allowance(self) -> int:
        """On how many nodes each of its services may be down."""
        return self.batch + self.tolerate

    @property
    def has_failed(self) -> bool:
        """It has a failure that no tolerance covers."""
        count = self.progress.count
        return bool(count["run_failed"]) and (
            bool(count["bad_canary"]) or count["run_failed"] > self.tolerate
        )

    @property
    def is_halted(self) -> bool:
        lost = self.progress.count["lost"]
        return bool(lost) and (self.has_failed or lost > self.tolerate)

    def task(self, slot: str) -> Task:
        tasks = self.record.tasks.get(self.name)
        return tasks.get(slot, NO_TASK) if tasks else NO_TASK

    def key(self, slot: str) -> TaskKey:
        return TaskKey(self.stack, self.name, slot)

    def slot(self, node: str) -> str:
        return ONCE if self.spec.once else node

    def zone_of(self, node: NodeRecord) -> str:
        return str(node.vars.get(self.rollout.by, "")) if self.rollout.by else ""

    def link(self, slot: str | None = None) -> TaskRef:
        return (self.stack, self.name, slot)

    def want_on(self, node: str) -> Want | Reason | None:
        if self.spec.once:
            return self.wants.slots.get(ONCE) if self.host == node else None
        return self.wants.slots.get(node)

    def follows(self, other: "PlannedStep") -> bool:
        return other.name in self.compiled.ancestors and other.stack == self.stack


Ref = tuple[PlannedStep, str]
"""A task: its step and its slot."""


class Steps:
    """All of them, in order, for as long as no revision or membership changes."""

    def __init__(self, state: State, roster: Roster, programs: dict[tuple[str, str], Program]) -> None:
        self.state, self.roster = state, roster
        self.all = [
            PlannedStep(state, program, name, index, name not in state.stacks[stack].current.steps)
            for index, ((stack, name), program) in enumerate(programs.items())
        ]
        self.by_stack: dict[str, dict[str, PlannedStep]] = {name: {} for name in state.stacks}
        outside = {name: outside_limit(state, name) for name in state.stacks}
        for step in self.all:
            self.by_stack[step.stack][step.name] = step
            step.outside = outside[step.stack]
            self._choose_canaries(step)
        current = [step for step in self.all if not step.retired]
        for step in current:
            step.parents = tuple(self.by_stack[step.stack][name] for name in step.compiled.after)
        self.serving = [step for step in current if step.compiled.services]
        self.owning = [step for step in current if step.compiled.owning]
        self.touching = [step for step in current if step.spec.touches]
        self.holding = [step for step in self.all if step.retired or step.compiled.owning or step.tasks]
        self.revised_at = max((stack.current.position for stack in state.stacks.values()), default=0)
        self.max_disrupted: dict[str, int] = {}
        self.min_available: dict[str, int] = {}
        for stack in state.stacks.values():
            for group, settings in stack.current.groups.items():
                size = len(roster.members(group))
                if settings.max_disrupted is not None:
                    self.max_disrupted[group] = max(1, count_of(settings.max_disrupted, size))
                if settings.min_available is not None:
                    self.min_available[group] = count_of(settings.min_available, size)
        self.setbacks: dict[str, dict[PlannedStep, Reason]] = {}
        """By node, the steps whose trouble there is passed on to the steps after them."""

    def _choose_canaries(self, step: PlannedStep) -> None:
        """If the limit leaves out all that are named, one node within it goes first instead."""
        if step.compiled.named_canaries:
            selected = matching(self.state, *step.compiled.named_canaries)
            members = [node for node in selected if self.roster.is_member(node, step.spec.groups)]
            step.canaries = dict.fromkeys(node for node in members if node not in step.outside)
            if members and not step.canaries:
                step.rollout = replace(step.rollout, canary=1)

    def of(self, key: TaskKey) -> Ref | None:
        step = self.by_stack[key.stack].get(key.step)
        return (step, key.slot) if step else None

    def ancestors(self, step: PlannedStep) -> list[PlannedStep]:
        names = step.compiled.ancestors
        return [each for each in self.by_stack[step.stack].values() if each.name in names] if names else []

    def remote(self, step: PlannedStep, slot: str) -> tuple[PlannedStep, ...]:
        """The earlier steps that must be through on every node before this task, even inside a visit."""
        return tuple(
            earlier
            for earlier in self.ancestors(step)
            if slot not in earlier.wants.slots or slot == ONCE or earlier.name in step.compiled.gathers
        )
