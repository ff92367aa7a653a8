"""The whole fleet on one screen."""

from collections import defaultdict
from collections.abc import Sequence

from reconvene.domain.messages import Arrival
from reconvene.domain.summaries import FleetSummary, NodeGroup, NodesSummary
from reconvene.projections.planner.survey import Survey
from reconvene.projections.state import State
from reconvene.projections.views.arrivals import status_with
from reconvene.projections.views.groups import GROUPS_SHOWN, first_of, stack_summary
from reconvene.projections.views.health import down_services
from reconvene.projections.views.status import node_problem, stack_status


def fleet_summary(state: State, surveyed: Survey, arrivals: Sequence[Arrival]) -> FleetSummary:
    arriving = {each.attempt for each in arrivals}
    receivers = {node for node, attempts in state.attempts.items() if not arriving.isdisjoint(attempts)}
    stacks = {}
    for name, stack in surveyed.stacks.items():
        notable = receivers.union(each.node for each in down_services(state, name))
        stacks[name] = stack_summary(status_with(stack_status(state, stack, notable), arrivals))
    return FleetSummary(state.position, stacks, _nodes(state))


def _nodes(state: State) -> NodesSummary:
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    online = 0
    for name in sorted(state.nodes):
        standing, link = state.nodes[name].state, state.presence[name].link
        online += link == "online"
        if standing != "active":
            groups[standing, None].append(name)
        if problem := node_problem(state, name):
            groups["failed", problem].append(name)
        elif link != "online":
            groups[link, None].append(name)
    shown = tuple(NodeGroup(*key, first_of(groups[key])) for key in list(groups)[:GROUPS_SHOWN])
    return NodesSummary(len(state.nodes), online, shown, len(groups) - len(shown))
