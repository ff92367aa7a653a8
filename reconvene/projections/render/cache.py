"""Spares the compiling and rendering of what has not changed."""

from collections.abc import Iterable

from reconvene.projections.render.program import CompiledStep, Program
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.wants import Renderer, Wants, stamp
from reconvene.projections.state import State


class RenderCache:
    def __init__(self) -> None:
        self._roster: Roster | None = None
        self._programs: dict[str, dict[int, Program]] = {}
        self._wants: dict[str, dict[str, Wants]] = {}
        self._renderers: dict[tuple[str, str], tuple[list[object], Renderer, int]] = {}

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

    def wants(
        self, state: State, program: Program, step: CompiledStep, nodes: Iterable[str], afresh: bool
    ) -> tuple[Wants, set[str]]:
        """The step's wants. If they are the same object as before, the slots that have changed in it.

        Steps must be asked for in order. Unless `afresh`, only the tasks of `nodes` have changed since last time.
        """
        earlier = self._wants.setdefault(stack := program.revision.stack, {})
        now, wants = stamp(state, program, step, earlier), earlier.get(step.name)
        then, renderer, position = self._renderers.get((stack, step.name), ([None], None, 0))
        outputs_at = state.stacks[stack].outputs_at
        stale = any(outputs_at.get(name, 0) > position for name in step.reads_steps)
        stale = stale or any(earlier[name].changed_at > position for name in step.spec.watch)
        stale = stale or (step.reads_facts and state.facts_at > position)
        changed: set[str] | None = set()
        if wants and renderer and then == now and stale:
            changed = None if afresh else renderer.refresh(wants, nodes)
        if wants is None or renderer is None or then != now or changed is None:
            renderer = Renderer(state, self.roster(state), program, step, earlier)
            wants = earlier[step.name] = renderer.wants(wants if then[0] is program else None)
        self._renderers[stack, step.name] = (now, renderer, state.position)
        return wants, changed or set()

    def _drop_outdated(self, state: State, stack: str) -> None:
        record = state.stacks[stack]
        for number in [number for number in self._programs[stack] if number not in record.revisions]:
            del self._programs[stack][number]
        for name in [name for name in self._wants.get(stack, ()) if name not in record.current.steps]:
            del self._wants[stack][name], self._renderers[stack, name]
