"""Nodes that stand alike are planned once: most of a large fleet differs in nothing but its names."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec.structs import replace

from reconvene.domain.reasons import Reason, TaskRef
from reconvene.projections.planner.demands import Request
from reconvene.projections.planner.requests import NodePlan, has_own_change
from reconvene.projections.planner.steps import PlannedStep, Ref, Steps
from reconvene.projections.planner.usage import Holding, Key
from reconvene.projections.planner.windows import schedule_on
from reconvene.projections.render.want import Want


class Twins:
    """Holds for one pass. The requests of the plan that it gives may be those of the node's twin."""

    def __init__(self, steps: Steps, active: Callable[[str], Sequence[Ref]]) -> None:
        self._steps, self._state, self._active = steps, steps.state, active
        self._plans: dict[str, NodePlan] = {}
        self._alike: dict[Hashable, NodePlan] = {}
        self._singular: set[str] | None = None

    def plan(self, node: str) -> NodePlan:
        if node not in self._plans:
            likeness = self._likeness(node) if self._plans else None  # most passes have only one node
            plan = self._alike.get(likeness) or NodePlan(self._steps, node, self._active(node))
            if likeness is not None:
                self._alike[likeness] = plan
            self._plans[node] = plan
        return self._plans[node]

    def _likeness(self, node: str) -> Hashable:
        """All that a node's plan depends on, but for its name. `None` for one that has no like."""
        state, steps = self._state, self._steps
        if self._singular is None:
            self._singular = {step.host for step in steps.all} | {
                *(node for cluster in state.clusters.values() for node in cluster.admissions),
                *(node for step in steps.all for node in step.canaries),
                *(found.node for step in steps.all if (found := step.classes.get(""))),
            }
        if node in self._singular or node in state.attempts or node in state.brackets:
            return None
        record, presence = state.nodes[node], state.presence[node]
        parts: list[Hashable] = [
            record.groups,
            record.state,
            presence.link,
            presence.trouble,
            presence.features,
        ]
        parts.append(node in state.unconfirmed)
        for name, each in state.services.get(node, {}).items():
            parts += (
                name,
                each.owner[:2],
                not each.owner.slot,
                each.known_as,
                each.up,
                each.stopped,
                each.in_doubt,
            )
            parts += (
                each.was_up,
                each.in_visit,
                each.in_visit and each.stopped_at < steps.revised_at,
                each.unit,
            )
        for step in steps.all:
            if step.rollout.by:
                parts.append(step.zone_of(record))
            if step.window and node in step.classes:
                parts.append(schedule_on(step, record))
            parts += (self._task(step, node), node in step.outside)
        return tuple(parts)

    @staticmethod
    def _task(step: PlannedStep, node: str) -> Hashable:
        if (found := step.classes.get(node)) is None:
            return None
        task, want = step.task(node), step.wants.slots.get(node)
        last = task.last
        return (
            found if not found.node else (found.kind, found.verdict, found.marks),
            (want.holds, want.touches, want.services) if isinstance(want, Want) else want,
            last and (last.revision, last.step, last.defined_as, last.holds, last.repeatable),
            (not task.fingerprint, task.lost, task.borrower, task.released, task.stuck, task.mending),
            step.spec.approve and want and has_own_change(step, node, want),
        )


def usage_on(plan: NodePlan, node: str) -> Mapping[Key, Holding]:
    held, twin = plan.usage.held, plan.node
    if twin == node or not held:
        return held
    return {
        key: _link_on(each, twin, node) if isinstance(each, tuple) else each for key, each in held.items()
    }


def _link_on(link: TaskRef, twin: str, node: str) -> TaskRef:
    return (link[0], link[1], node) if link[2] == twin else link


def reason_on(why: Reason, twin: str, node: str) -> Reason:
    return replace(why, on=_link_on(why.on, twin, node)) if why.on and twin != node else why


def is_shared(request: Request) -> bool:
    """Whether the request holds for a twin too, as it does unless an obstacle names the node."""
    return not any(why and why.kind == "upgrade" for why in request.obstacles)
