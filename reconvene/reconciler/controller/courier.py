"""Takes the log's notices to the receiver, one at a time. The controller's loop never waits for it."""

from collections.abc import Callable
from hashlib import sha256

import anyio

from reconvene.domain import events as e
from reconvene.domain.checkpoints import checkpoint_of
from reconvene.projections.state import State
from reconvene.reconciler.pacing import Alarm, back_off
from reconvene.reconciler.ports import Sources
from reconvene.reconciler.ports.receiver import Receiver
from reconvene.reconciler.setbacks import Setbacks

LONGEST_PAUSE_SECONDS = 15.0


class Courier:
    def __init__(self, receiver: Receiver, kinds: tuple[e.NoticeKind, ...], sources: Sources) -> None:
        self.kinds = kinds
        self._receiver, self._sources = receiver, sources
        self._alarm = Alarm()
        self._next: e.NoticeRaised | None = None
        self._delivered: e.NoticeRaised | None = None

    def receipts(self, state: State) -> list[e.Event]:
        sent = self._delivered
        return [e.NoticeDelivered(sent.position)] if sent and state.outbox.get(sent.position) == sent else []

    def follow(self, state: State) -> None:
        """`state` must be durable, so that nobody is told what the log may yet lose."""
        self._next = next(iter(state.outbox.values()), None)
        if self._next:
            self._alarm.ring()

    async def run(self, on_delivery: Callable[[], object]) -> None:
        """For one term. A notice goes only once the receipt of the one before is in the log."""
        self._next = self._delivered = None
        setbacks, tries = Setbacks("sending a notice"), 0
        while True:
            if (notice := self._next) is None or notice == self._delivered:
                await self._alarm.wait()
            elif refusal := await self._receiver(_id_of(notice), notice):
                setbacks.note(refusal.why)
                pause = back_off(tries := tries + 1, 0.25, LONGEST_PAUSE_SECONDS, self._sources.random())
                await anyio.sleep(max(pause, refusal.wait))
            else:
                setbacks.clear()
                self._delivered, tries = notice, 0
                on_delivery()


def _id_of(notice: e.NoticeRaised) -> str:
    """A position alone would come again after a restore."""
    return sha256(f"{notice.stack}/{checkpoint_of(notice)}".encode()).hexdigest()[:24]
