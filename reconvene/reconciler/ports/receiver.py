"""Whoever is sent the notices."""

from typing import NamedTuple, Protocol

from reconvene.domain.events import NoticeRaised


class Refusal(NamedTuple):
    why: str
    """Fit for a log: it gives away nothing of the receiver's address."""
    wait: float = 0.0
    """The least pause before another try, in seconds."""


class Receiver(Protocol):
    async def __call__(self, id: str, notice: NoticeRaised, /) -> Refusal | None:
        """Try once, for a bounded time. `None` means that the receiver has it."""
