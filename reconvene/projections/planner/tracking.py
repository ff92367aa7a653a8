"""Keeps every task's want and class up to date, and says on which nodes anything has changed."""

from collections.abc import Iterable

from reconvene.domain.events import ONCE
from reconvene.projections.planner.classify import AFTER_FAILURE, classify
from reconvene.projections.planner.progress import TaskClass
from reconvene.projections.planner.steps import PlannedStep, Ref, Steps
from reconvene.projections.render.cache import RenderCache
from reconvene.projections.render.wants import is_fixed
from reconvene.projections.verdicts import reason_of


class Tracker:
    def __init__(self, steps: Steps, renderings: RenderCache) -> None:
        self._steps, self._state, self._renderings = steps, steps.state, renderings
        self._position = -1
        self._unsettled: dict[PlannedStep, list[bool]] = {}
        self._active: dict[str, set[Ref]] = {}
        self._dirty: dict[str, None] = {}
        self._set_back: dict[str, None] = {}
        self.unasked: dict[PlannedStep, set[str]] = {step: set() for step in steps.all}
        """Tasks that are due, and have made no request since their node last changed."""

    def is_active(self, node: str) -> bool:
        return node in self._active

    def active(self, node: str) -> list[Ref]:
        return sorted(self._active.get(node, ()), key=lambda ref: (ref[0].index, ref[1]))

    def advance(self) -> Iterable[str]:
        """Returns the nodes on which anything may have changed."""
        state, since = self._state, self._position
        worked, changed = [], []
        for node, (position, own) in reversed(state.changed_at.items()) if since >= 0 else ():
            if position <= since:
                break
            worked.append(node)
            changed += [node] if own > since else []
        self._dirty = dict.fromkeys(worked if since >= 0 else state.nodes)
        self._position, self._set_back = state.position, {}
        # Where a `once` task is placed depends on the wants of later steps too.
        for step, slots in [(step, self._render(step, worked)) for step in self._steps.all]:
            if slots is None:
                slots = dict.fromkeys([*step.wants.slots, *step.tasks, *step.classes])
                self._dirty.update(slots)
            else:
                slots |= dict.fromkeys(worked if step.record.tasks_at.get(step.name, 0) > since else changed)
                slots |= self._set_back
                if ONCE in step.classes or ONCE in step.tasks:
                    slots[ONCE] = None
            for slot in slots:
                self._put(step, slot, classify(self._steps, step, slot))
            if ONCE in slots:
                self._move_host(step, since)
        return [node for node in self._dirty if node in state.nodes]

    def _render(self, step: PlannedStep, nodes: Iterable[str]) -> dict[str, None] | None:
        """The slots whose wants have changed, or `None` if any may have."""
        first = step not in self._unsettled
        if not first and is_fixed(step.program, step.compiled):
            return {}
        unsettled = [group in self._state.unsettled for group in step.compiled.reads_groups]
        same = self._unsettled.get(step) == unsettled
        self._unsettled[step] = unsettled
        if step.retired:
            return None if first else {}
        before = step.wants
        step.wants, slots = self._renderings.wants(self._state, step.program, step.compiled, nodes, first)
        if step.spec.once and not first:
            self._dirty.update({step.host: None} if step.wants is not before else {})
            return {ONCE: None}
        return dict.fromkeys(sorted(slots)) if same and step.wants is before else None

    def _put(self, step: PlannedStep, slot: str, found: TaskClass | None) -> None:
        before = step.classes.get(slot)
        if found == before:
            return
        step.progress.change(slot, before, found)
        if found is None:
            del step.classes[slot]
        else:
            step.classes[slot] = found
        if found and found.kind == "due":
            self.unasked[step].add(slot)
        elif before:
            self.unasked[step].discard(slot)
        self._dirty[slot] = None
        if slot == ONCE and step.spec.touches:
            self._dirty.update(dict.fromkeys(self._steps.roster.members(*step.spec.groups)))
        if before and before.node:
            self._dirty[before.node] = None
            self._active[before.node].remove((step, slot))
            if not self._active[before.node]:
                del self._active[before.node]
        if found and found.node:
            self._dirty[found.node] = None
            self._active.setdefault(found.node, set()).add((step, slot))
        if slot != ONCE and (self._steps.setbacks or (found and found.kind in ("failed", "waiting"))):
            self._pass_on(step, slot, found)

    def _pass_on(self, step: PlannedStep, node: str, found: TaskClass | None) -> None:
        """The steps after this one skip a node on which it has failed, or which waits to join or leave."""
        setbacks, why = self._steps.setbacks, None
        if found and found.kind == "failed" and "lost" in found.marks:
            why = AFTER_FAILURE
        elif found and found.verdict and "joining" in found.marks:
            why = reason_of(found.verdict)
        if why != setbacks.get(node, {}).get(step):
            self._set_back[node] = None
            if why:
                setbacks.setdefault(node, {})[step] = why
            elif setbacks[node].pop(step) and not setbacks[node]:
                del setbacks[node]

    def _move_host(self, step: PlannedStep, since: int) -> None:
        found, last = step.classes.get(ONCE), step.task(ONCE).last
        host = (found and found.kind != "current" and found.node) or (last and last.node) or ""
        if host != step.host or step.record.tasks_at.get(step.name, 0) > since:
            self._dirty.update(dict.fromkeys((step.host, host)))
        step.host = host
