"""A cluster that votes."""

from typing import Protocol

from reconvene.domain.quorum import Change, Cluster, Observation


class QuorumDriver(Protocol):
    """Reads and changes the membership of one kind of cluster, from a member's node."""

    async def observe(self, cluster: Cluster) -> Observation:
        """Read the real member list and each member's health, within seconds, whichever endpoints are dead.

        An unchanged cluster must give an equal observation.
        """

    async def apply(self, cluster: Cluster, change: Change) -> None:
        """Try the change once. After any exception the cluster is observed again, and the change retried."""
