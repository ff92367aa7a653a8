"""Whether a cluster can spare a member for an attempt, and what the member's agent must check first."""

from collections.abc import Sequence

from msgspec.structs import replace

from reconvene.domain.quorum import Observation, majority, may_disrupt
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.work import Guard
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.quorum.changes import at_risk
from reconvene.projections.quorum.planner import QuorumPlanner


def guards(
    clusters: Sequence[QuorumPlanner], step: PlannedStep, node: str, disturbs: bool, starts: bool
) -> tuple[Guard, ...] | Reason:
    """An attempt that `starts` its step's services may mend a member that runs and is not healthy."""
    found = []
    for cluster in clusters:
        if (disturbs or _starts_members(step, cluster)) and (guard := cluster.guard(node)):
            founding = is_founding(clusters, step, node)
            if not (founding and cluster.busy != cluster.key) and (why := _spare(cluster, guard, step, node)):
                return why
            mends = starts and _starts_members(step, cluster)
            if not mends and _is_short(cluster, step, node) and cluster.is_running(node):
                return reason("cluster_busy", cluster.key, group=cluster.group)
            again = founding and step.task(node).last is not None
            found.append(replace(guard, while_down=again or _is_short(cluster, step, node)))
    return tuple(found)


def is_founding(clusters: Sequence[QuorumPlanner], step: PlannedStep, node: str) -> bool:
    """Founders start together, whatever the limits: alone, none of them can become ready."""
    for cluster in clusters:
        admission = cluster.admissions.get(node)
        if (
            admission
            and admission.state == "new"
            and _starts_members(step, cluster)
            and not cluster.has_run(node)
        ):
            if step.task(node).last is None:
                return True
            if cluster.observed:
                member = cluster.observed.at(admission.endpoint.peer_url)
                return member is None or not member.healthy
    return False


def _starts_members(step: PlannedStep, cluster: QuorumPlanner) -> bool:
    return (step.stack, step.name) == (cluster.stack, cluster.quorum.step)


def _spare(cluster: QuorumPlanner, guard: Guard, step: PlannedStep, node: str) -> Reason | None:
    if cluster.busy:
        return reason("cluster_busy", cluster.busy, group=cluster.group)
    observed = cluster.observed
    if (
        observed is None
        and _starts_members(step, cluster)
        and step.task(node).last
        and not cluster.has_run(node)
    ):
        return reason("observing", group=cluster.group)
    if observed and _starts_members(step, cluster) and _is_out(cluster, observed, guard):
        return reason("cluster_busy", cluster.key, group=cluster.group)
    if observed and not may_disrupt(observed, guard.peer_url):
        return at_risk(f"restarting {node}", observed, min(majority(observed.voters), observed.voters - 1))
    if _is_short(cluster, step, node):
        member = observed.at(guard.peer_url) if observed else None
        if observed is None or (member and member.healthy):
            return reason("cluster_busy", cluster.key, group=cluster.group)
    return None


def _is_out(cluster: QuorumPlanner, observed: Observation, guard: Guard) -> bool:
    """A member that has been removed cannot start, and its failure would halt the repair of the others."""
    listed = sum(seat.member(observed) is not None for seat in cluster.seats)
    return 0 < listed == len(observed.members) and observed.at(guard.peer_url) is None


def _is_short(cluster: QuorumPlanner, step: PlannedStep, node: str) -> bool:
    """Whether the member may be disturbed only if it is down, since a join is about to leave more to spare."""
    return (
        cluster.has_run(node)
        and cluster.expects_back(node)
        and not cluster.holds_up_joins(step.stack, step.name)
    )
