"""A simulated receiver of notices."""

import anyio

from reconvene.domain.events import NoticeKind, NoticeRaised
from reconvene.reconciler.ports.receiver import Refusal

ANSWER_SECONDS = 0.1


class SimReceiver:
    def __init__(self) -> None:
        self.kinds: tuple[NoticeKind, ...] = ()
        """With which the controller starts. With none, it has no receiver."""
        self.is_down = False
        self.taken: dict[str, NoticeRaised] = {}
        """By id, in the order in which they first came."""

    async def __call__(self, id: str, notice: NoticeRaised, /) -> Refusal | None:
        if self.is_down:
            return Refusal("the simulated receiver is down")
        self.taken[id] = notice
        await anyio.sleep(ANSWER_SECONDS)
        return None
