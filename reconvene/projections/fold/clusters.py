"""Folds the founding of clusters, and who is admitted to them."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.projections.fold.services import doubt
from reconvene.projections.state import ALL, ClusterRecord, State, TaskKey


def fold_cluster(
    state: State, event: e.ClusterFounded | e.MemberAdmitted | e.MemberLeft | e.ClusterDissolved
) -> None:
    state.roster_at = state.position
    match event:
        case e.ClusterFounded():
            admissions = {admission.endpoint.node: admission for admission in event.admissions}
            state.clusters[event.group] = ClusterRecord(event.stack, admissions)
        case e.MemberAdmitted():
            cluster = state.clusters[event.group]
            state.clusters[event.group] = replace(
                cluster,
                admissions={**cluster.admissions, event.node: event.admission},
                left=tuple(node for node in cluster.left if node != event.node),
            )
        case e.MemberLeft():
            cluster = state.clusters[event.group]
            state.clusters[event.group] = replace(
                cluster,
                admissions={node: each for node, each in cluster.admissions.items() if node != event.node},
                left=tuple(node for node in (*cluster.left, event.node) if node in state.nodes),
            )
        case e.ClusterDissolved():
            del state.clusters[event.group]


def outdate(state: State, *, stack: str = "", node: str = "") -> None:
    """What is wanted of the stack's or the node's clusters has changed, so each needs a fresh look.

    On an old one, a change could go to a member that has just died; unlike a probe, it cannot be taken back.
    """
    for group, cluster in state.clusters.items():
        current = state.task(TaskKey(cluster.stack, f"quorum:{group}", e.ONCE)).open
        concerned = node in cluster.admissions or (node and group in (*state.nodes[node].groups, ALL))
        if (concerned or stack == cluster.stack) and not (current and current.issued.purpose == "change"):
            state.clusters[group] = replace(cluster, observed=None)


def readmit(state: State, node: str, old: str, new: str) -> None:
    """A damaged journal leaves the rest of the disk as it was, so the member keeps its place.

    Its agent no longer watches it, so only the cluster can say whether it is up, and may be spared.
    """
    for group, cluster in state.clusters.items():
        if (admission := cluster.admissions.get(node)) and admission.incarnation == old:
            admissions = {**cluster.admissions, node: replace(admission, incarnation=new)}
            state.clusters[group] = replace(cluster, admissions=admissions)
            if (settings := state.stacks[cluster.stack].current.groups.get(group)) and settings.quorum:
                doubt(state, TaskKey(cluster.stack, settings.quorum.step, node), "its journal was damaged")
