"""Has the controller take and load snapshots on a log as short as a simulated one."""

from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.ports import Sources, Store
from reconvene.reconciler.snapshots import SnapshotWriter

EVENTS_BETWEEN = 30
PIECE_ROWS = 4


class EagerLedger(Ledger):
    loaded = False
    """Whether its state began as a snapshot."""

    def __init__(self, store: Store, sources: Sources, actor: str) -> None:
        super().__init__(store, sources, actor)
        self._snapshots = SnapshotWriter(store, PIECE_ROWS, PIECE_ROWS)

    def _events_between_snapshots(self) -> int:
        return EVENTS_BETWEEN

    async def _fold_the_rest(self) -> None:
        if not self.state.position:
            self.loaded = await self._load_snapshot()
        await super()._fold_the_rest()
