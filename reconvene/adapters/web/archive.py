"""The past of a fleet: its timeline, and its state at any position, reached from the nearest checkpoint."""

import zlib

import anyio
import msgspec

from reconvene.adapters.web.rollouts import Rollouts
from reconvene.domain.errors import InputError
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import Cache, Survey, survey
from reconvene.projections.state import State
from reconvene.projections.views.timeline import Timeline
from reconvene.reconciler.history import events_after, fold_until
from reconvene.reconciler.ports import Store

CHECKPOINTS = 32
"""Past this many, every second one is dropped."""
CHECKPOINT_EVENTS = 2_000
"""The fewest events between two checkpoints. A large state or a long log takes them less often."""


class Archive:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._timeline, self._head = Timeline(), State()
        self.rollouts = Rollouts()
        """It covers as much of the log as the timeline does."""
        self._checkpoints = [(0, _frozen(self._head))]
        self._spacing = CHECKPOINT_EVENTS
        self._cursor, self._cache = State(), Cache()
        self._indexing, self._travelling = anyio.Lock(), anyio.Lock()

    async def timeline(self, until: int | None = None) -> Timeline:
        """The timeline, covering at least the log up to `until`, or else all of it."""
        async with self._indexing:
            async for event in events_after(self._store, self._head.position, until, self._head.time):
                fold(self._head, event)
                self._timeline.note(event, self._head)
                self.rollouts.note(event)
                if event.position % CHECKPOINT_EVENTS == 0:
                    self._keep_checkpoint()
        return self._timeline

    async def visit(self, position: int) -> tuple[State, Survey]:
        """The next visit changes what this one returns, so use it before any `await`."""
        await self.timeline(position)
        if position > self._head.position:
            raise InputError(f"the log ends at position {self._head.position}, before {position}")
        async with self._travelling:
            nearest, frozen = next(each for each in reversed(self._checkpoints) if each[0] <= position)
            if not nearest - self._spacing <= self._cursor.position <= position:
                self._cursor, self._cache = msgspec.json.decode(zlib.decompress(frozen), type=State), Cache()
            await fold_until(self._store, self._cursor, position)
            return self._cursor, survey(self._cursor, self._cache)

    def _keep_checkpoint(self) -> None:
        tasks = sum(len(each) for stack in self._head.stacks.values() for each in stack.tasks.values())
        if self._head.position - self._checkpoints[-1][0] < max(self._spacing, tasks // 4):
            return
        self._checkpoints.append((self._head.position, _frozen(self._head)))
        if len(self._checkpoints) > CHECKPOINTS:
            self._checkpoints = self._checkpoints[::2]
            self._spacing = self._head.position // (len(self._checkpoints) - 1)


def _frozen(state: State) -> bytes:
    """A copy of a large state would keep every record that it names alive; this is far smaller."""
    return zlib.compress(msgspec.json.encode(state), 1)
