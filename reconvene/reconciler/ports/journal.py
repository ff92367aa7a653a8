"""An agent's durable records."""

from collections.abc import Mapping
from typing import Protocol


class Journal(Protocol):
    """An agent's durable records, by name. `load` and `write` raise `StoreError` when the disk refuses."""

    async def load(self) -> tuple[dict[str, bytes], str]:
        """Every record, and what was wrong if a damaged or empty journal had to be set aside.

        The damage is reported by every `load` until something is written. A journal that cannot be read
        just now is not damaged, and stays as it is. Raises `FormatError` for the journal of a newer release.
        """

    async def write(self, changes: Mapping[str, bytes | None]) -> None:
        """Durably set or delete all of these records, or none."""

    async def set_aside(self, why: str) -> None:
        """Keep the journal under another name and begin an empty one, whose `load` reports `why`."""
