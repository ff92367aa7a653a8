"""Looks at a cluster, and changes it, through a quorum driver. Holds back an attempt that it cannot spare."""

from collections.abc import Callable
from math import inf

import anyio

from reconvene.domain.errors import ActionError
from reconvene.domain.messages import Order
from reconvene.domain.quorum import Cluster, Observation, may_disrupt
from reconvene.domain.work import DISRUPTIVE, Job, Steer
from reconvene.reconciler.agent.context import AgentContext
from reconvene.reconciler.pacing import monotonic
from reconvene.reconciler.tasks import is_failure

DRIVER_SECONDS = 30.0
RETRY_SECONDS = 0.5
LOOK_SECONDS = 1.0
PATIENCE_SECONDS = 15.0
"""A cluster refuses changes for a few seconds after the last one; only a longer refusal is worth acting on."""


async def observe(agent: AgentContext, cluster: Cluster) -> Observation:
    """Raises `ActionError` if the driver itself does not work."""
    if cluster.driver not in agent.drivers:
        raise ActionError(f"no quorum driver named {cluster.driver!r} is registered on {agent.node}")
    try:
        with anyio.fail_after(DRIVER_SECONDS):
            return await agent.drivers[cluster.driver].observe(cluster)
    except BaseException as error:
        if not is_failure(error):
            raise
        raise ActionError(f"driver {cluster.driver} failed: {_describe(error)}") from error


class GaveWayError(Exception):
    """An open attempt keeps its group from being mended, so one that can be run again does not wait for long."""

    def __init__(self, risked: dict[str, Observation]) -> None:
        self.risked = risked


class Guards:
    """The clusters that must be able to spare this node before an attempt disrupts it."""

    def __init__(self, agent: AgentContext, order: Order) -> None:
        self._agent, self._guards, self._repeatable = agent, order.guards, order.work.repeatable
        self._looked_at = -inf

    def cover(self, action: Job) -> bool:
        return bool(self._guards) and isinstance(action, DISRUPTIVE)

    @property
    def is_outdated(self) -> bool:
        return monotonic() > self._looked_at + LOOK_SECONDS

    async def at_risk(self, *, begun: bool) -> dict[str, Observation]:
        """The clusters that cannot spare this node just now."""
        risked = {}
        for guard in self._guards:
            observed = await observe(self._agent, guard.cluster)
            member = observed.at(guard.peer_url)
            came_up = guard.while_down and not begun and member and member.healthy
            if came_up or not may_disrupt(observed, guard.peer_url):
                risked[guard.cluster.group] = observed
        self._looked_at = monotonic()
        return risked

    async def until_spared(self, note: Callable[[str], None]) -> None:
        began = monotonic()
        while risked := await self.at_risk(begun=True):
            if self._repeatable and monotonic() > began + PATIENCE_SECONDS:
                raise GaveWayError(risked)
            note(f"group {', '.join(risked)} cannot spare this node without losing its majority")
            await anyio.sleep(LOOK_SECONDS)
        note("")


async def steer(agent: AgentContext, action: Steer, note: Callable[[str], None]) -> dict[str, Observation]:
    began = monotonic()
    while True:
        try:
            observed = await observe(agent, action.cluster)
        except ActionError as error:
            observed = Observation(error=str(error))
        if observed != action.expected:
            return {action.cluster.group: observed}
        if change := action.change:
            try:
                # A halt waits for the answer. Else an `add` could land after the look that found it undone.
                with anyio.fail_after(DRIVER_SECONDS, shield=True):
                    await agent.drivers[action.cluster.driver].apply(action.cluster, change)
            except BaseException as error:
                if not is_failure(error):
                    raise
                if monotonic() > began + PATIENCE_SECONDS:
                    note(f"the cluster refuses to {change.operation} {change.node}: {_describe(error)}")
        await anyio.sleep(RETRY_SECONDS if action.change else LOOK_SECONDS)


def _describe(error: BaseException) -> str:
    return str(error) or type(error).__name__
