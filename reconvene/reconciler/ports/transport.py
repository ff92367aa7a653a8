"""The broker."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

Receipt = Literal["accepted", "unheard", "denied", "unknown"]
"""`accepted` means that someone is subscribed, though perhaps not allowed to read; `unheard`, that nobody is."""


class Connection(Protocol):
    """One stay at the broker. Both methods raise `LinkError` once it has broken."""

    async def publish(self, messages: Sequence[tuple[str, bytes]]) -> None:
        """Send each (topic, payload) at most once."""

    async def receive(self) -> Sequence[tuple[str, bytes]]:
        """Wait for a message, and return all that have arrived."""


class Transport(Protocol):
    def connect(self, subscription: str) -> AbstractAsyncContextManager[Connection]:
        """Connect and subscribe, or raise `LinkError`. The filter's last level may be `+`."""

    async def inquire(self, messages: Sequence[tuple[str, bytes]]) -> Sequence[Receipt]:
        """Publish each (topic, payload) if the broker can tell what becomes of it, and return what it tells."""
