"""Which earlier steps a step waits for.

`after` holds across the fleet, but by node inside a visit: a step does not wait for the tasks of an earlier one
that lie in other nodes' visits. A step that must see the whole fleet first cannot go by node. If one lies between
a stop and its restart, that is a *conflict*, and every node's visit has to begin before any can end. A rollback
goes by node even then: such a step runs once the visits that have begun are ready for it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from reconvene.domain.reasons import Reason
from reconvene.projections.planner.demands import Need, Repair
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.usage import Holding, Key

Restarts = frozenset[PlannedStep]


class Conflict(Struct, frozen=True):
    """`between` must follow `first` on every node, and lies between a stop and its restart on `nodes`."""

    first: PlannedStep
    between: PlannedStep
    nodes: Collection[str]
    services: frozenset[tuple[PlannedStep, str]]
    """Those that are yet to be stopped and cannot start before `between`, each with the step that wants it."""

    @property
    def is_allowed(self) -> bool:
        return all(name in step.record.outages for step, name in self.services)

    @property
    def in_words(self) -> str:
        return (
            f"it must stop before step {self.first.name} runs, and cannot start until step {self.between.name}, "
            f"which waits for {self.first.name} on every node"
        )


class Barriers:
    def __init__(self, steps: Steps, held: Mapping[Key, Mapping[str, Holding]]) -> None:
        self._steps = steps
        self._inside: dict[PlannedStep, dict[Restarts, Mapping[str, Holding]]] = {}
        for key, nodes in held.items():
            match key:
                case ("inside", PlannedStep() as step, frozenset() as restarts):
                    self._inside.setdefault(step, {})[restarts] = nodes
        self._visited = {step.stack for step in self._inside}
        self._begun = {
            step.stack
            for step, visits in self._inside.items()
            if step.record.is_rolling_back and not all(all(nodes.values()) for nodes in visits.values())
        }
        self._blockers: dict[PlannedStep, Reason | None] = {}
        self._joining: set[PlannedStep] = set()
        for step in steps.all:
            self._blockers[step] = self._blocker(step)
        self.by_node: set[PlannedStep] = set()
        """Steps whose visits go by node from the start, since the earlier steps elsewhere wait for those visits."""
        self.conflicts: dict[Restarts, Conflict] = {}
        for first in sorted(self._inside, key=lambda step: step.index):
            for restarts in self._inside[first]:
                if restarts not in self.conflicts and (between := next(self._between(first, restarts), None)):
                    self.conflicts[restarts] = self._conflict(first, between, restarts)

    def blocker(self, step: PlannedStep) -> Reason | None:
        """What holds back all of the step's runs, but for those of visits that have begun."""
        return self._blockers[step]

    def is_clear(self, step: PlannedStep) -> bool:
        return not (self._blockers[step] or step.progress.count["pending"] or self._is_stuck(step))

    def awaited(
        self, need: Need, begun: bool, conflict: Conflict | None, wedged: Sequence[Repair]
    ) -> Reason | None:
        """What holds back this run.

        A visit in conflict begins without waiting for what follows its stop. A node whose outage has `wedged`
        earlier steps is repaired without waiting for them to finish elsewhere, since they never would.
        """
        step, ahead = need.step, [each for repair in wedged for each in repair.ahead]
        if not (begun or conflict or ahead) and (self._blockers[step] or step.stack not in self._visited):
            return self._blockers[step]
        for earlier in need.remote if begun else self._steps.ancestors(step):
            if conflict and earlier.follows(conflict.first) and not self._is_stuck(earlier):
                continue
            pending = earlier.progress.count["pending"]
            if earlier not in need.remote and any(each is earlier or earlier.follows(each) for each in ahead):
                pending = 0
            if earlier not in need.remote or conflict:
                pending -= self._in_visits(earlier, step)
            elif step.record.is_rolling_back and step.stack in self._begun:
                pending -= self._in_visits(earlier, step, begun=False)
            if pending > 0 or self._is_stuck(earlier):
                parent = next(each for each in step.parents if each is earlier or each.follows(earlier))
                return step.compiled.waits_for[parent.name]
        return None

    def _blocker(self, step: PlannedStep) -> Reason | None:
        found = None
        if step.progress.count["joining"]:
            self._joining.add(step)
        for parent in step.parents:
            outside = False
            if parent in self._joining:
                self._joining.add(step)
                outside = not any(
                    step.program.is_inside(step.compiled, group) for group in step.program.quorums
                )
            pending = parent.progress.count["pending"]
            if pending and parent in self._inside:
                pending -= sum(map(len, self._inside[parent].values()))
            if pending > 0 or outside or self._blockers[parent] or self._is_stuck(parent):
                found = found or step.compiled.waits_for[parent.name]
        return found

    @staticmethod
    def _is_stuck(step: PlannedStep) -> bool:
        return step.wants.moving or step.is_halted

    def _in_visits(self, earlier: PlannedStep, step: PlannedStep, begun: bool = True) -> int:
        """How many tasks of `earlier` lie in visits that cannot end without `step`: those `begun` too, or not."""
        return sum(
            len(nodes) if begun else sum(map(bool, nodes.values()))
            for restarts, nodes in self._inside.get(earlier, {}).items()
            if self._leads_to(step, restarts)
        )

    def _leads_to(self, step: PlannedStep, restarts: Restarts) -> bool:
        return restarts in self._inside.get(step, ()) or any(
            each is step or each.follows(step) for each in restarts
        )

    def _conflict(self, first: PlannedStep, between: PlannedStep, restarts: Restarts) -> Conflict:
        """Visits that have begun are caught in it too, however far they have got."""
        late = [
            step for step in restarts if step is between or step.follows(between) or not between.follows(step)
        ]
        nodes = dict(self._inside[first][restarts])
        stops = {each for held in set(nodes.values()) if isinstance(held, frozenset) for each in held}
        for step in late:
            for visited in self._inside.get(step, {}).values():
                nodes.update({node: held for node, held in visited.items() if not held})
        return Conflict(first, between, nodes.keys(), frozenset(each for each in stops if each[0] in late))

    def _between(self, first: PlannedStep, restarts: Restarts) -> Iterator[PlannedStep]:
        for step in self._steps.by_stack[first.stack].values():
            if step.retired or not (step.follows(first) and self._leads_to(step, restarts)):
                continue
            count, inside = step.progress.count, sum(map(len, self._inside.get(step, {}).values()))
            gathers = step.spec.once or first.name in step.compiled.gathers
            if (
                gathers and step.wants.slots and (count["pending"] or first.name in step.compiled.gathers)
            ) or (count["pending"] > inside and restarts != {step} and self._reaches_past(step, first)):
                yield step

    def _reaches_past(self, step: PlannedStep, first: PlannedStep) -> bool:
        """Whether the step is yet to run on a node on which `first` does not."""
        if step.spec.groups == first.spec.groups and first.spec.when is None:
            return False
        elsewhere = step.wants.slots.keys() - first.wants.slots.keys()
        return any("pending" in step.classes[slot].marks for slot in elsewhere)
