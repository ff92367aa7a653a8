"""Answers the nodes' requests for content. It sends nothing unasked, and a restart loses nothing that matters."""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio

from reconvene.domain import messages as m
from reconvene.domain.content import blobs_of
from reconvene.domain.errors import ContentError, InputError, StoreError
from reconvene.domain.limits import PARCEL_BYTES, PIECE_BYTES
from reconvene.domain.spec import File
from reconvene.domain.values import PREFIX, references
from reconvene.projections.assignment import keeps, orders
from reconvene.projections.state import State
from reconvene.reconciler.controller.wrapping import Wrapper
from reconvene.reconciler.pacing import Alarm, monotonic
from reconvene.reconciler.setbacks import Setbacks

PARCELS_PER_NODE = 32
REQUESTS_PER_PARCEL = 64
REMEMBERED_SECONDS = 60.0
"""A parcel that nobody has asked for in this long must be described again."""


@dataclass
class _Counter:
    """Where one node collects one parcel. Its requests are answered in order, and each only once."""

    spans: tuple[m.Span, ...] = ()
    allowed: bool = False
    waiting: deque[m.Pull] = field(default_factory=deque)
    seen: deque[int] = field(default_factory=lambda: deque(maxlen=REQUESTS_PER_PARCEL))
    used_at: float = 0.0


class Depot:
    def __init__(
        self,
        state: State,
        wrapper: Wrapper,
        send: Callable[[str, m.Piece], Awaitable[None]],
        room: Callable[[str], int],
    ) -> None:
        """`room` gives the bytes of content that fit in one packet to a node."""
        self._room = room
        self._state, self._wrapper, self._send = state, wrapper, send
        self._counters: dict[str, dict[int, _Counter]] = {}
        self._woken: list[tuple[str, _Counter]] = []
        self._alarm = Alarm()
        self._arrivals: dict[str, tuple[str, m.Arrival]] = {}
        self._setbacks = Setbacks("sending content")

    def hear(self, node: str, pull: m.Pull) -> None:
        if pull.progress and pull.progress.attempt in self._state.attempts.get(node, ()):
            self._arrivals[pull.progress.attempt] = (node, pull.progress)
        if pull.progress and pull.progress.done >= pull.progress.total:
            return
        counters = self._counters.setdefault(node, {})
        counter = counters.pop(pull.parcel, _Counter())
        counters[pull.parcel] = counter
        counter.used_at = monotonic()
        if len(counters) > PARCELS_PER_NODE:
            idle = next(name for name, each in counters.items() if not each.waiting or each is counter)
            if counters.pop(idle) is counter:
                return
        if pull.serial in counter.seen or len(counter.waiting) >= REQUESTS_PER_PARCEL:
            return
        if not counter.waiting:
            self._woken.append((node, counter))
            self._alarm.ring()
        counter.seen.append(pull.serial)
        counter.waiting.append(pull)

    def arrivals(self) -> list[m.Arrival]:
        """The last word on each transfer whose attempt is open and has not gone on to run."""
        self._arrivals = {
            attempt: (node, arrival)
            for attempt, (node, arrival) in self._arrivals.items()
            if attempt in self._state.attempts.get(node, ()) and arrival.done < arrival.total
        }
        return [arrival for _, arrival in self._arrivals.values()]

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._keep_forgetting)
            while True:
                await self._alarm.wait()
                woken, self._woken = self._woken, []
                for node, counter in woken:
                    tasks.start_soon(self._serve, node, counter)

    async def _keep_forgetting(self) -> None:
        while True:
            await anyio.sleep(REMEMBERED_SECONDS)
            since = monotonic() - REMEMBERED_SECONDS
            self._counters = {
                node: recent
                for node, counters in self._counters.items()
                if (
                    recent := {
                        n: each for n, each in counters.items() if each.waiting or each.used_at > since
                    }
                )
            }

    async def _serve(self, node: str, counter: _Counter) -> None:
        while counter.waiting:
            pull = counter.waiting[0]
            try:
                await self._send(node, await self._answer(node, counter, pull))
            except (ContentError, InputError) as error:
                self._setbacks.note(error)
                await self._send(node, m.Piece(pull.serial, pull.parcel, refusal="missing"))
            except StoreError as error:
                self._setbacks.note(error)
            counter.waiting.popleft()

    async def _answer(self, node: str, counter: _Counter, pull: m.Pull) -> m.Piece:
        if pull.spans and pull.spans != counter.spans:
            counter.spans, counter.allowed = pull.spans, False
        if not counter.spans:
            return m.Piece(pull.serial, pull.parcel, refusal="undescribed")
        counter.allowed = counter.allowed or await self._is_ordered(node, counter.spans)
        if not counter.allowed:
            return m.Piece(pull.serial, pull.parcel, refusal="unordered")
        parcel = await self._wrapper.parcel(counter.spans, self._state.values)
        data = parcel.data[pull.offset : pull.offset + min(pull.length, PIECE_BYTES, self._room(node))]
        return m.Piece(pull.serial, pull.parcel, pull.offset, len(parcel.data), parcel.edition, data=data)

    async def _is_ordered(self, node: str, spans: tuple[m.Span, ...]) -> bool:
        """Whether the node's orders name all of it, or their manifests do."""
        if node not in self._state.nodes or sum(span.length for span in spans) > PARCEL_BYTES:
            return False
        ordered, asked = orders(self._state, node, str), {span.sha256 for span in spans}
        named = [
            (action, blob) for order in ordered for action in order.work.actions for blob in blobs_of(action)
        ]
        asked -= {blob.sha256 for _, blob in named}
        asked -= {ref.removeprefix(PREFIX) for ref in references(ordered)}
        for action, blob in named:
            if asked and not isinstance(action, File):
                asked -= await self._wrapper.listed_in(blob.sha256, blob.size)
        return all(PREFIX + name in references(keeps(self._state, node)) for name in asked)
