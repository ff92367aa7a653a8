"""The last copy of a service that moves stays until one of its new nodes has it, or is starting it.

It is enough that a new node is at hand for a `once` service, which never runs twice, and for a stop that keeps
other services down while it waits.
"""

from collections.abc import Iterator

from reconvene.domain.reasons import Reason, reason
from reconvene.projections.obstacles import unreachable
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.planner.totals import Totals


class Succession:
    """Holds for one pass."""

    def __init__(self, steps: Steps, totals: Totals) -> None:
        self._steps, self._state, self._totals = steps, steps.state, totals
        self._in_vain: set[Reason] = set()

    def awaited(self, step: PlannedStep, name: str, cannot_wait: bool) -> Reason | None:
        """Why the last copy must stay. `step` is one that wants the service elsewhere."""
        if self._totals.count("successor", step.stack, name):
            return None
        away = failed = None
        for heir, node in self._new_nodes(step, name):
            if node in heir.outside:
                away = away or reason("wanted_outside", name=name, who=node)
            elif why := unreachable(self._state, node):
                away = away or reason("wanted_away", None, why.stance, name=name, who=node, why=why.text)
            elif cannot_wait or heir.spec.once:
                return None
            elif (found := heir.classes[node]).kind == "failed" or "excused" in found.marks:
                failed = failed or reason("wanted_first", heir.link(node), "excused", name=name, who=node)
            else:
                why = reason("wanted_first", heir.link(node), name=name, who=node)
                return None if why in self._in_vain else why
        return away or failed

    def give_up(self, wait: Reason) -> None:
        self._in_vain.add(wait)

    def _new_nodes(self, step: PlannedStep, name: str) -> Iterator[tuple[PlannedStep, str]]:
        """The unlocked nodes that want the service, or that may be chosen for it."""
        roster, serving = self._steps.roster, self._steps.serving
        others = (each for each in serving if each.stack == step.stack and name in each.compiled.services)
        for heir in dict.fromkeys((step, *others)):
            anywhere = heir.spec.once and (heir.wants.slots or heir.wants.moving)
            nodes = roster.members(*heir.spec.groups) if anywhere else heir.wants.slots
            yield from ((heir, node) for node in nodes if node not in roster.locked)
