"""systemd units. An agent that is not root uses its own account's service manager."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from subprocess import DEVNULL, CalledProcessError

import anyio

from reconvene.adapters.host.machine import administer
from reconvene.adapters.host.processes import exit_in_words
from reconvene.domain.errors import ActionError
from reconvene.reconciler.ports import ServiceState

LOG_LINES = 200
_UNIT_FAILED = "d9b373ed55a64feb8242e02dbe79a49c"
"""The id, in systemd's catalog, of the message that gives a unit's failure and its result."""
_KILLED = "unit {} did not stop within its TimeoutStopSec, and was killed by systemd"
_PROPERTIES = (
    "Id,LoadState,ActiveState,SubState,Job,Result,ConditionResult,ConditionTimestampMonotonic,"
    "ExecMainCode,ExecMainStatus,NRestarts,TriggeredBy"
)


def _scope() -> str:
    return "--system" if os.geteuid() == 0 else "--user"


async def _systemctl(verb: str, unit: str, *options: str) -> str:
    if not unit or any(character in unit for character in "*?["):
        raise ActionError(f"{unit!r} is not the name of one unit")
    return await administer(["systemctl", _scope(), "--no-ask-password", *options, verb, "--", unit])


async def properties(unit: str) -> dict[str, str]:
    printed = await _systemctl("show", unit, f"--property={_PROPERTIES}")
    return dict(line.partition("=")[::2] for line in printed.splitlines())


async def _read_unit_files() -> None:
    # systemd's NeedDaemonReload misses a changed file whose time is not newer, so it is not asked.
    await administer(["systemctl", _scope(), "--no-ask-password", "daemon-reload"])


async def reload(unit: str) -> None:
    await _read_unit_files()
    await _systemctl("reload", unit)


async def send(unit: str, signal: str) -> None:
    """To its main process alone."""
    await _systemctl("kill", unit, "--kill-who=main", f"--signal=SIG{signal}")


async def restart(unit: str) -> str:
    """Returns what systemd had to kill, in words."""
    await _read_unit_files()
    with suppress(ActionError):  # a bad release may have used up the unit's start limit
        await _systemctl("reset-failed", unit)
    began = time.time()
    await _systemctl("restart", unit)
    # The start wipes out the result of the stop, and a stop apart from it would not bring dependents back.
    timed_out = await log(unit, f"--since=@{began:.6f}", f"MESSAGE_ID={_UNIT_FAILED}", "UNIT_RESULT=timeout")
    return _KILLED.format(unit) if timed_out else ""


async def stop(unit: str) -> str:
    """Returns what systemd had to kill, in words. A start that is still queued is called off."""
    before = await properties(unit)
    if _is_at_rest(before):
        return ""
    await _systemctl("stop", unit)
    if before.get("Result") != "timeout" and (await properties(unit)).get("Result") == "timeout":
        return _KILLED.format(unit)
    return ""


def _is_at_rest(unit: Mapping[str, str]) -> bool:
    return unit.get("ActiveState") in ("inactive", "failed") and unit.get("Job", "") in ("", "0")


async def state(name: str) -> ServiceState:
    try:
        unit = await properties(name)
    except ActionError as error:
        return ServiceState("unknown", f"cannot be looked at: {error}")
    restarts = int(unit.get("NRestarts") or 0)
    if unit.get("ActiveState") in ("active", "reloading", "refreshing"):
        return ServiceState("running", restarts=restarts)
    if _is_at_rest(unit) or unit.get("SubState") == "auto-restart":
        return ServiceState("exited", _ending(unit), restarts)
    return ServiceState("changing", f"is {unit.get('ActiveState')} ({unit.get('SubState')})", restarts)


def _ending(unit: Mapping[str, str]) -> str:
    if (load := unit.get("LoadState", "loaded")) != "loaded":
        return f"did not start: its unit is {load}"
    if unit.get("ConditionResult") == "no" and unit.get("ConditionTimestampMonotonic", "0") != "0":
        return "did not start: a condition in its unit is not met"
    how, status = int(unit.get("ExecMainCode") or 0), int(unit.get("ExecMainStatus") or 0)
    words = exit_in_words(status if how == os.CLD_EXITED else 128 + status) if how else "exited"
    return f"{words} (systemd's result: {unit.get('Result')})"


async def log(unit: str, *filters: str) -> bytes:
    option = "--unit" if _scope() == "--system" else "--user-unit"
    form = ["--quiet", "--no-pager", "--output=cat", f"--lines={LOG_LINES}"]
    try:
        done = await anyio.run_process(["journalctl", *form, *filters, f"{option}={unit}"], stdin=DEVNULL)
    except (OSError, ValueError, CalledProcessError):
        return b""
    return done.stdout.strip()
