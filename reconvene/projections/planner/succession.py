"""The last copy of a service that moves stays until one of its new nodes has it, or is starting it.

Where that start may itself have to wait for the stop, it is enough that a new node is at hand.
"""

from collections.abc import Iterator

from reconvene.domain.reasons import Reason, reason
from reconvene.projections.obstacles import unreachable
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.totals import Totals


class Succession:
    def __init__(self, steps: Steps, totals: Totals) -> None:
        self._steps, self._state, self._totals = steps, steps.state, totals

    def awaited(self, step: PlannedStep, name: str, in_visit: bool) -> Reason | None:
        """Why the last copy must stay. `step` is one that wants the service elsewhere."""
        if self._totals.count("successor", step.stack, name):
            return None
        away = None
        for heir, node in self._new_nodes(step, name):
            if node in heir.outside:
                away = away or reason("wanted_outside", name=name, who=node)
            elif why := unreachable(self._state, node):
                away = away or reason("wanted_away", None, why.stance, name=name, who=node, why=why.text)
            elif in_visit or self._may_wait_for_a_stop(heir):
                return None
            else:
                return reason("wanted_first", heir.link(node), name=name, who=node)
        return away

    def _new_nodes(self, step: PlannedStep, name: str) -> Iterator[tuple[PlannedStep, str]]:
        """The unlocked nodes that want the service, or that may be chosen for it."""
        roster, serving = self._steps.roster, self._steps.serving
        others = (each for each in serving if each.stack == step.stack and name in each.compiled.services)
        for heir in dict.fromkeys((step, *others)):
            anywhere = heir.spec.once and (heir.wants.slots or heir.wants.moving)
            nodes = roster.members(*heir.spec.groups) if anywhere else heir.wants.slots
            yield from ((heir, node) for node in nodes if node not in roster.locked)

    def _may_wait_for_a_stop(self, heir: PlannedStep) -> bool:
        """A `once` service never runs twice. And a node may have to be rid of a service before it runs a step."""
        if heir.spec.once:
            return True
        unwanted = [nodes for key, nodes in self._totals.held.items() if key[0] == "extra"]
        return any(
            (found := step.classes.get(step.slot(node))) and "pending" in found.marks
            for step in (heir, *self._steps.ancestors(heir))
            if step.progress.count["pending"]
            if step.compiled.disruptive or step.compiled.owning or step.spec.touches
            for nodes in unwanted
            for node in nodes
        )
