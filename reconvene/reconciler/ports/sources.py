"""Time, ids, chance and encryption."""

from typing import Protocol


class Sources(Protocol):
    """Everything that differs from one run to the next."""

    def now(self) -> float:
        """Seconds since 1970. The log's clock. An agent never decides by it."""

    def new_id(self) -> str:
        """Text that is never given out twice, and is safe in a file name or a command line."""

    def random(self) -> float:
        """A number from 0 up to 1."""


class Cipher(Protocol):
    """Authenticated encryption under a 32-byte key."""

    def seal(self, key: bytes, text: str) -> str: ...

    def unseal(self, key: bytes, sealed: str) -> str:
        """Raises `FormatError` if `sealed` was not made with `key`."""
