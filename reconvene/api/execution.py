"""Follows one ad-hoc command in the log until every node has its answer."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf

import anyio
import msgspec

from reconvene.api.follower import unseen
from reconvene.domain import events as e
from reconvene.domain import views
from reconvene.domain.errors import StoreError
from reconvene.domain.limits import EXEC_START_SECONDS
from reconvene.domain.messages import Output
from reconvene.reconciler import execs
from reconvene.reconciler.history import events_after
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.notes import exec_note
from reconvene.reconciler.ports import Store

POLL_SECONDS = 0.1
NOTES_PER_SECOND = 500
RESTART_SECONDS = 5.0
"""A controller that is back within this time still brings the answers of the nodes that are running."""


@dataclass
class Following:
    store: Store
    ledger: Ledger
    actor: str | None
    id: str
    position: int
    """One before the request."""
    on_output: Callable[[str, str], None] | None
    on_result: Callable[[str, views.Execution], None] | None
    _nodes: tuple[str, ...] = ()
    _results: dict[str, views.Execution] = field(default_factory=dict)
    shown: dict[str, int] = field(default_factory=dict)
    """How many characters of each node's output have been passed on."""
    _unled_since: float = inf

    async def to_the_end(self) -> views.Executed:
        while True:
            await self._mind_the_controller()
            record = (await self.ledger.refresh()).execs.get(self.id)
            await self._read_log()
            if record is None:
                lost = views.Execution("unknown", error="the log was restored")
                return views.Executed({node: self._results.get(node, lost) for node in self._nodes})
            running = list(record.open.values()) if self.on_output else []
            for issued in running:
                note = await self.store.get_note(exec_note(record.slot, issued.node))
                if note and (live := msgspec.json.decode(note, type=Output)).attempt == issued.attempt:
                    self._show(issued.node, live.text, live.end)
            await anyio.sleep(POLL_SECONDS + len(running) / NOTES_PER_SECOND)

    async def cancel(self) -> None:
        """Stop it, and stay until nothing more can start."""
        with anyio.move_on_after(EXEC_START_SECONDS + RESTART_SECONDS, shield=True), suppress(StoreError):
            await self.ledger.command(partial(execs.cancel, id=self.id), self.actor)
            await self.to_the_end()

    async def _mind_the_controller(self) -> None:
        if not await self.store.has_leader():
            why = "no controller is running"
        elif await self.store.leader_silence():
            why = "the controller does not answer"
        else:
            self._unled_since = inf
            return
        self._unled_since = min(self._unled_since, anyio.current_time())
        gone = anyio.current_time() >= self._unled_since + RESTART_SECONDS
        decide = partial(execs.abandon, id=self.id, why=why, now=time.time() if gone else None)
        if decide(await self.ledger.refresh()):
            await self.ledger.command(decide, self.actor)

    async def _read_log(self) -> None:
        async for event in events_after(self.store, self.position):
            self.position = event.position
            if isinstance(event, e.ExecRequested) and event.exec == self.id:
                self._nodes = event.nodes
            elif isinstance(event, e.ExecClosed) and event.exec == self.id:
                self._show(event.node, event.output, event.end)
                result = views.Execution(event.state, event.exit_code, event.output, event.error or None)
                self._results[event.node] = result
                if self.on_result:
                    self.on_result(event.node, result)

    def _show(self, node: str, tail: str, end: int) -> None:
        if self.on_output and end > (shown := self.shown.get(node, 0)):
            self.shown[node] = end
            self.on_output(node, unseen(tail, end, shown))
