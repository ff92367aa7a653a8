"""Keeps a reboot and other actions out of each other's way."""

import anyio


class RebootLock:
    """Actions share the lock. A reboot waits until it has it alone, and nothing new starts meanwhile."""

    def __init__(self) -> None:
        self._users: set[str] = set()
        self._rebooting: dict[str, None] = {}
        self._changed = anyio.Event()

    @property
    def is_contested(self) -> bool:
        return bool(self._rebooting)

    def occupy(self, attempt: str) -> None:
        self._users.add(attempt)

    async def enter(self, attempt: str, alone: bool) -> None:
        if alone:
            self._rebooting[attempt] = None
        while (self._users - {attempt}) if alone else self._rebooting:
            await self._changed.wait()
        if not alone:
            self._users.add(attempt)

    def leave(self, attempt: str) -> None:
        self._users.discard(attempt)
        if self._rebooting:
            self._rebooting.pop(attempt, None)
            self._changed.set()
            self._changed = anyio.Event()
