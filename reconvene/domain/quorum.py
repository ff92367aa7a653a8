"""What is known about a cluster, the changes it can undergo, and the arithmetic of its majority."""

from typing import Literal

from reconvene.domain.spec import Tls, Value


class Endpoint(Value, frozen=True):
    """Where one node's member listens."""

    node: str
    peer_url: str
    client_url: str


class Cluster(Value, frozen=True):
    """All that a driver needs in order to reach a cluster. Any of the endpoints may be dead."""

    group: str
    driver: str
    endpoints: tuple[Endpoint, ...]
    tls: Tls | None = None


class Member(Value, frozen=True):
    """One entry of the real member list. `name` is empty until it has started; unknown is unhealthy."""

    id: str
    peer_url: str
    name: str = ""
    learner: bool = False
    healthy: bool = False
    leader: bool = False


class Observation(Value, frozen=True):
    """A cluster as a driver saw it. No members means that none answered, and `error` says why.

    Beside members, `error` says what kept the driver from seeing some that may well be healthy.
    """

    members: tuple[Member, ...] = ()
    error: str = ""

    @property
    def voters(self) -> int:
        return sum(not member.learner for member in self.members)

    @property
    def healthy(self) -> int:
        return sum(member.healthy and not member.learner for member in self.members)

    @property
    def has_quorum(self) -> bool:
        return self.healthy >= majority(self.voters)

    def at(self, peer_url: str) -> Member | None:
        return next((m for m in self.members if same_url(m.peer_url, peer_url)), None)


class Change(Value, frozen=True):
    """One membership change. `add` makes a learner; `transfer` makes the named member the leader."""

    operation: Literal["add", "promote", "transfer", "remove"]
    node: str
    peer_url: str
    member_id: str = ""


class Admission(Value, frozen=True):
    """One incarnation's place in a cluster. It is `joining` from before the first try at adding it."""

    endpoint: Endpoint
    incarnation: str
    phase: Literal["joining", "learner", "voter"]
    initial_cluster: str = ""
    state: Literal["new", "existing"] = "existing"


def same_url(one: str, other: str) -> bool:
    return one.rstrip("/") == other.rstrip("/")


def majority(voters: int) -> int:
    return voters // 2 + 1


def may_disrupt(observed: Observation, peer_url: str) -> bool:
    """Whether the member at `peer_url` may go down for a while.

    One or two voters have no majority to spare, so they go singly, each while the other is healthy.
    """
    member = observed.at(peer_url)
    if member is None or member.learner or not member.healthy:
        return True
    return observed.healthy - 1 >= min(majority(observed.voters), observed.voters - 1)
