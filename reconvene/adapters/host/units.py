"""systemd units. An agent that is not root uses its own account's service manager."""

import os
from contextlib import suppress

from reconvene.adapters.host.machine import administer
from reconvene.domain.errors import ActionError

LOG_LINES = 200


def _scope() -> str:
    return "--system" if os.geteuid() == 0 else "--user"


async def _systemctl(verb: str, unit: str, *options: str) -> str:
    if not unit or any(character in unit for character in "*?["):
        raise ActionError(f"{unit!r} is not the name of one unit")
    return await administer(["systemctl", _scope(), "--no-ask-password", *options, verb, "--", unit])


async def _state(unit: str) -> str:
    """The last line, since warnings may come before it."""
    return (await _systemctl("show", unit, "--property=ActiveState", "--value")).rpartition("\n")[2]


async def restart(unit: str) -> None:
    # systemd's NeedDaemonReload misses a changed file whose time is not newer, so it is not asked.
    await administer(["systemctl", _scope(), "--no-ask-password", "daemon-reload"])
    with suppress(ActionError):  # a bad release may have used up the unit's start limit
        await _systemctl("reset-failed", unit)
    await _systemctl("restart", unit)


async def stop(unit: str) -> None:
    if await _state(unit) not in ("inactive", "failed"):
        await _systemctl("stop", unit)


async def is_active(unit: str) -> bool:
    try:
        return await _state(unit) in ("active", "reloading")
    except ActionError:
        return False


async def log(unit: str) -> bytes:
    option = "--unit" if _scope() == "--system" else "--user-unit"
    try:
        printed = await administer(
            [
                "journalctl",
                "--quiet",
                "--no-pager",
                "--output=cat",
                f"--lines={LOG_LINES}",
                f"{option}={unit}",
            ]
        )
    except ActionError:
        return b""
    return printed.encode()
