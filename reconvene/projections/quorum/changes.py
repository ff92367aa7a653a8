"""Decides the next membership change of a cluster, from what is observed and what is wanted."""

from collections.abc import Sequence

from reconvene.domain.quorum import Admission, Change, Endpoint, Member, Observation, majority
from reconvene.domain.reasons import Reason, TaskRef, reason
from reconvene.domain.spec import Value

COMFORTABLE_VOTERS = 3


class Seat(Value, frozen=True):
    """A member that is admitted, or a node that wants to be."""

    endpoint: Endpoint
    admission: Admission | None = None
    staying: bool = True
    deployed: bool = False
    obstacle: Reason | None = None
    """Why a newcomer cannot join yet."""
    task: TaskRef | None = None
    awaits: str = ""
    """Another node, whose member still has the address at which this one is to join."""

    def member(self, observed: Observation) -> Member | None:
        return None if self.staying and self.awaits else observed.at(self.endpoint.peer_url)


def next_change(observed: Observation, wanted: Sequence[Seat]) -> Change | Reason | None:
    """The one change to make now, or why none can be made, or `None` when the cluster is as wanted.

    The dead leave first, since they count against the majority without adding to it. The living leave
    last, once their replacements vote, unless a replacement needs their address.
    """
    if not observed.has_quorum:
        return quorum_lost(observed)
    present = [(seat, member) for seat in wanted if (member := seat.member(observed))]
    leaving = [(seat, member) for seat, member in present if not seat.staying]
    for seat, member in leaving:
        if member.learner or not member.healthy:
            return Change("remove", seat.endpoint.node, member.peer_url, member.id)
    for seat, member in present:
        if member.learner:
            return _promotion(seat, member)
    absent = [seat for seat in wanted if seat.staying and not seat.member(observed)]
    strangers = [member.name for member in observed.members if all(member != each for _, each in present)]
    for seat in sorted(absent, key=lambda seat: seat.admission is None):
        # Adding a node that is a member already, under another spelling of its address, would seat it twice.
        if seat.endpoint.node in strangers or (seat.admission and seat.admission.phase != "joining"):
            return reason("mismatch", url=seat.endpoint.peer_url)
        if not (seat.obstacle or seat.awaits):
            if observed.healthy < observed.voters:
                return at_risk(f"adding {seat.endpoint.node}", observed, observed.voters)
            return Change("add", seat.endpoint.node, seat.endpoint.peer_url)
    awaited = {seat.awaits for seat in absent if not seat.obstacle}
    if in_the_way := [(seat, member) for seat, member in leaving if seat.endpoint.node in awaited]:
        leaving = in_the_way
    elif absent and not (leaving and observed.voters > COMFORTABLE_VOTERS):
        return next((seat.obstacle for seat in absent if seat.obstacle), None)
    if not leaving:
        return next((seat.obstacle for seat, _ in present if seat.obstacle), None)
    seat, member = min(leaving, key=lambda pair: (bool(pair[0].awaits), pair[1].leader))
    return _departure(observed, seat, member, present)


def _promotion(seat: Seat, learner: Member) -> Change | Reason:
    node = seat.endpoint.node
    if not seat.deployed:
        return reason("learner", seat.task, who=node)
    return (
        Change("promote", node, learner.peer_url, learner.id)
        if learner.healthy
        else reason("catching_up", who=node)
    )


def _departure(
    observed: Observation, seat: Seat, member: Member, present: list[tuple[Seat, Member]]
) -> Change | Reason:
    node = seat.endpoint.node
    if observed.voters == 1:
        return reason("last_member", who=node)
    if observed.healthy - 1 < majority(observed.voters - 1):
        return at_risk(f"removing {node}", observed, majority(observed.voters - 1))
    if member.leader:
        for heir, candidate in present:
            if heir.staying and candidate.healthy:
                return Change("transfer", heir.endpoint.node, candidate.peer_url, candidate.id)
    return Change("remove", node, member.peer_url, member.id)


def at_risk(action: str, observed: Observation, needed: int) -> Reason:
    return reason(
        "quorum_risk",
        action=action,
        healthy=observed.healthy,
        voters=observed.voters,
        needed=needed,
        error=f" ({observed.error})" if observed.error else "",
    )


def quorum_lost(observed: Observation, voters: int = 0) -> Reason:
    """`voters` is how many are believed to exist, for when no member answered."""
    voters = observed.voters or voters
    if observed.error:
        return reason("cluster_unseen", seen=observed.healthy, voters=voters, error=observed.error)
    return reason("quorum_lost", healthy=observed.healthy, voters=voters, needed=majority(voters))
