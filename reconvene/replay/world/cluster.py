"""A cluster that behaves as etcd does, but has no guard of its own against losing its majority."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf

from reconvene.domain.errors import ActionError
from reconvene.domain.quorum import Change, Cluster, Member, Observation
from reconvene.replay.world.box import Box
from reconvene.replay.world.process import Process

START_SECONDS = 0.3
"""From the start of a member's service until it is healthy."""
BLIND_SECONDS = 5.0
"""No look at a cluster can allow for a fault, or a recovery, that comes between the look and the deed."""


@dataclass
class Seat:
    """One entry of the member list. Its data is on the `box` where it first started, and nowhere else."""

    id: str
    node: str
    peer_url: str
    learner: bool = False
    box: Box | None = None
    service: str = ""
    """What runs it. Empty for an adopted member, which is up whenever its machine is."""


class SimCluster:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.seats: list[Seat] = []
        self.failures = 0.0
        """How often a change is reported as failed, whether or not it took effect."""
        self.on_lost_majority: Callable[[str], None] = lambda cause: None
        """Told when Reconvene itself costs three or more voters their majority."""
        self.fault_at = -inf
        """When a member last went down through no doing of Reconvene's."""
        self._seen_down: dict[str, float] = {}
        """Nodes whose agent's last look since starting its member found that member down, and when."""
        self._clock = clock
        self._ids = 0
        self._leader: Seat | None = None

    def add(self, node: str, peer_url: str, *, learner: bool = False, box: Box | None = None) -> None:
        self._ids += 1
        self.seats.append(Seat(str(self._ids), node, peer_url, learner, box))

    def start(self, box: Box, service: str) -> bool:
        """Whether a member that starts on `box` stays up: it exits if it is no member, or lost its data."""
        seat = next((each for each in self.seats if each.node == box.name and each.box in (None, box)), None)
        if seat is not None:
            seat.box, seat.service = box, service
            self._seen_down.pop(box.name, None)
        return seat is not None

    def is_up(self, seat: Seat) -> bool:
        if seat.box is None or not seat.box.powered:
            return False
        daemon = seat.box.daemons.get(seat.service)
        return not seat.service or (daemon is not None and self._clock() >= daemon.since + START_SECONDS)

    def voters(self) -> list[Seat]:
        return [seat for seat in self.seats if not seat.learner]

    def has_majority(self, without: Seat | None = None) -> bool:
        voters = self.voters()
        return 2 * sum(self.is_up(seat) for seat in voters if seat is not without) > len(voters)

    def leader(self) -> Seat | None:
        up = [seat for seat in self.voters() if self.is_up(seat)]
        if not self.has_majority():
            self._leader = None
        elif self._leader not in up:
            self._leader = up[0]
        return self._leader

    def observe(self, cluster: Cluster) -> Observation:
        known = {endpoint.node for endpoint in cluster.endpoints}
        if not any(self.is_up(seat) and seat.node in known for seat in self.voters()):
            return Observation(error="no member answered")
        leader = self.leader()
        return Observation(
            tuple(
                Member(s.id, s.peer_url, s.node if s.box else "", s.learner, self.is_up(s), s is leader)
                for s in self.seats
            )
        )

    def note_look(self, node: str) -> None:
        self._seen_down.pop(node, None)
        if any(seat.node == node and seat.box and not self.is_up(seat) for seat in self.seats):
            self._seen_down[node] = self._clock()

    def apply(self, change: Change) -> None:
        if not self.has_majority():
            raise ActionError("the cluster has no leader")
        seat = next((each for each in self.seats if each.peer_url == change.peer_url), None)
        if seat is not None and change.member_id not in ("", seat.id):
            raise ActionError("member not found")
        voters = len(self.voters())
        match change.operation:
            case "add" if seat is None and len(self.voters()) == len(self.seats):
                self.add(change.node, change.peer_url, learner=True)
            case "promote" if seat and seat.learner and self.is_up(seat):
                seat.learner = False
            case "transfer" if seat and not seat.learner and self.is_up(seat):
                self._leader = seat
            case "remove" if seat and self.voters() != [seat]:
                self.seats.remove(seat)
                if seat.box is not None:
                    seat.box.daemons.pop(seat.service, None)
            case _:
                raise ActionError(f"the cluster refused to {change.operation} {change.node}")
        if not self.has_majority():
            self._blame(f"the change `{change.operation} {change.node}`", voters)

    def disrupt(self, box: Box, service: str | None) -> None:
        """Reconvene is about to stop this service, or with `None` to reboot the machine."""
        affected = [seat for seat in self.seats if seat.box is box and service in (None, seat.service)]
        if not affected or self._clock() <= self._seen_down.pop(box.name, -inf) + BLIND_SECONDS:
            return
        for seat in affected:
            if self.has_majority() and not self.has_majority(without=seat):
                self._blame(f"{'stopping' if service else 'rebooting'} {box.name}", len(self.voters()))

    def _blame(self, cause: str, voters: int) -> None:
        if voters >= 3 and self._clock() > self.fault_at + BLIND_SECONDS:
            self.on_lost_majority(cause)


class SimDriver:
    """One agent's `QuorumDriver`, for every kind of cluster."""

    def __init__(self, clusters: Mapping[str, SimCluster], process: Process) -> None:
        self._clusters = clusters
        self._process = process

    async def observe(self, cluster: Cluster) -> Observation:
        await self._process.pause(0.01)
        model = self._clusters[cluster.group]
        model.note_look(self._process.place)
        return model.observe(cluster)

    async def apply(self, cluster: Cluster, change: Change) -> None:
        model, fate = self._clusters[cluster.group], self._process.fate
        fails = fate.happens(model.failures)
        if not fails or fate.happens(0.5):
            await self._process.write("a membership change", lambda: model.apply(change))
        if fails:
            raise ActionError("the request timed out")
