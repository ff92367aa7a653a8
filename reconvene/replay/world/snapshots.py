"""Has the controller take and load snapshots on a log as short as a simulated one."""

import sys

from reconvene.reconciler.ledger import Ledger

EVENTS_BETWEEN = 30


class EagerLedger(Ledger):
    loaded = False
    """Whether its state began as a snapshot."""

    def snapshot(self) -> bytes | None:
        if self.state.position >= self._snapshot_at + EVENTS_BETWEEN:
            self._snapshot_at = -sys.maxsize
        return super().snapshot()

    async def _fold_the_rest(self) -> None:
        if not self.state.position:
            self.loaded = await self._load_snapshot()
        await super()._fold_the_rest()
