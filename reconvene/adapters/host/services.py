"""Services: a command that the agent runs itself, or a systemd unit."""

import re
from hashlib import sha256

import anyio
from msgspec.structs import replace

from reconvene.adapters.host import units
from reconvene.adapters.host.probes import probe
from reconvene.adapters.host.runs import Runs
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Ready, Service
from reconvene.reconciler.ports import Context

SERVICE_GRACE_SECONDS = 10.0
"""From SIGTERM to SIGKILL."""
LAST_WORDS_SECONDS = 3.0


def _run_of(service: Service) -> str:
    """A file name for any service name."""
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", service.name)[:64]
    return f"{readable}-{sha256(service.name.encode()).hexdigest()[:12]}"


class LocalServices:
    def __init__(self, commands: Runs, probes: Runs) -> None:
        self._commands = commands
        self._probes = probes

    async def start(self, service: Service, context: Context) -> None:
        await self._end_command(service)
        if service.unit is not None:
            await units.restart(service.unit)
        else:
            await self._commands.start(_run_of(service), service.command or (), replace(context, sync=False))

    async def stop(self, service: Service) -> None:
        await self._end_command(service)
        if service.unit is not None:
            await units.stop(service.unit)

    async def _end_command(self, service: Service) -> None:
        if not await self._commands.end(_run_of(service)):
            raise ActionError(f"cannot stop the service {service.name!r}: it outlives SIGKILL")
        await self._commands.forget(_run_of(service))

    async def is_running(self, service: Service) -> bool:
        if service.unit is not None:
            return await units.is_active(service.unit)
        return self._commands.is_running(_run_of(service))

    async def is_ready(self, ready: Ready, context: Context) -> bool:
        return await probe(ready, context, self._probes)

    async def tail(self, service: Service, size: int) -> bytes:
        if service.unit is not None:
            printed = await units.log(service.unit)
            return printed[max(0, len(printed) - size) :]
        run = _run_of(service)
        if not self._commands.is_running(run):
            with anyio.move_on_after(LAST_WORDS_SECONDS):
                await self._commands.wait(run)
        return (await self._commands.tail(run, size))[1]
