"""The limits that reach across steps and stacks: open attempts on a node, `max_disrupted`, and quorum."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.quorum import majority, may_disrupt
from reconvene.domain.reasons import Link, Reason, reason
from reconvene.domain.spec import count_of
from reconvene.domain.work import Guard
from reconvene.projections.render.roster import Roster
from reconvene.projections.state import ALL, State
from reconvene.projections.survey.quorum import at_risk
from reconvene.projections.survey.steering import Steering
from reconvene.projections.survey.steps import StepSurvey
from reconvene.projections.survey.verdicts import Start


class Traffic:
    """What is in flight, together with what this survey has decided to start."""

    def __init__(
        self, state: State, roster: Roster, steps: Sequence[StepSurvey], steerings: Sequence[Steering]
    ) -> None:
        self._state = state
        self._steerings = steerings
        self._starting: dict[str, int] = {}
        self._limits: dict[str, int] = {
            group: max(1, count_of(settings.max_disrupted, len(roster.members(group))))
            for stack in state.stacks.values()
            for group, settings in stack.current.groups.items()
            if settings.max_disrupted is not None
        }
        self._disrupted: dict[str, dict[str, Link]] = {group: {} for group in self._limits}
        if self._limits:
            for current in state.open_attempts():
                if (issued := current.issued).purpose not in ("probe", "change"):
                    self._disrupt(issued.node, (issued.stack, issued.step, issued.slot))
            for step in steps:
                for node in (*step.classes.cycles, *step.classes.resting):
                    self._disrupt(node, step.link(node))

    def crowded(self, node: str) -> Reason | None:
        if len(self._state.attempts.get(node, ())) + self._starting.get(node, 0) >= ATTEMPTS_PER_NODE:
            return reason("node_full", limit=ATTEMPTS_PER_NODE)
        for group, limit in self._limits.items():
            nodes = self._disrupted[group]
            if len(nodes) >= limit and node not in nodes and self._is_in(node, group):
                return reason("disrupted", next(iter(nodes.values())), group=group, limit=limit)
        return None

    def guards(self, step: StepSurvey, node: str, disruptive: bool) -> tuple[Guard, ...] | Reason:
        """What must be checked on the node before it is disrupted, or why it may not be."""
        guards = []
        for steering in self._steerings:
            starts_member = (step.stack, step.name) == (steering.stack, steering.quorum.step)
            if (disruptive or starts_member) and (guard := steering.guard(node)):
                if why := self._spare(steering, guard, step, node):
                    return why
                again = step.task_on(node).last is not None
                guards.append(replace(guard, while_down=again and self.is_founding(step, node)))
        return tuple(guards)

    def is_founding(self, step: StepSurvey, node: str) -> bool:
        """Founders start together, whatever the limits: alone, none of them can become ready."""
        for steering in self._steerings:
            admission = steering.admissions.get(node)
            if (
                admission
                and admission.state == "new"
                and (step.stack, step.name) == (steering.stack, steering.quorum.step)
            ):
                task = step.task_on(node)
                if task.last is None:
                    return True
                if not task.ever_done and steering.observed:
                    member = steering.observed.at(admission.endpoint.peer_url)
                    return member is None or not member.healthy
        return False

    def start(self, step: StepSurvey, slot: str, start: Start) -> None:
        step.put(slot, start)
        self._starting[start.node] = self._starting.get(start.node, 0) + 1
        self._disrupt(start.node, step.link(start.node))
        for steering in self._steerings:
            if any(guard.cluster.group == steering.group for guard in start.guards):
                steering.busy = step.link(start.node)

    def _spare(self, steering: Steering, guard: Guard, step: StepSurvey, node: str) -> Reason | None:
        if self.is_founding(step, node) and steering.busy != steering.key:
            return None
        if steering.busy:
            return reason("cluster_busy", steering.busy, group=steering.group)
        observed, task = steering.observed, step.task_on(node)
        if observed is None and task.last and not task.ever_done and step.name == steering.quorum.step:
            why = reason("observing", group=steering.group)
        elif observed and not may_disrupt(observed, guard.peer_url):
            why = at_risk(f"restarting {node}", observed, min(majority(observed.voters), observed.voters - 1))
        else:
            return None
        steering.asker = steering.asker or node
        return why

    def _disrupt(self, node: str, by: Link) -> None:
        for group, nodes in self._disrupted.items():
            if self._is_in(node, group):
                nodes.setdefault(node, by)

    def _is_in(self, node: str, group: str) -> bool:
        return node in self._state.nodes and (group == ALL or group in self._state.nodes[node].groups)
