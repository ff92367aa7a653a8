"""Services: a command that the agent runs itself, or a systemd unit.

Beside its run, a service has two files that outlast a restart: `RUN.json` is its `_Launch`, and `RUN.log`
has the end of what its earlier runs printed. A disk that refuses them holds up no service.
"""

import os
import re
import signal
from contextlib import suppress
from functools import partial
from hashlib import sha256

import anyio
import msgspec
from msgspec.structs import replace

from reconvene.adapters.host import sockets, units
from reconvene.adapters.host.layout import Layout
from reconvene.adapters.host.probes import probe, target_of
from reconvene.adapters.host.processes import Process, exit_in_words
from reconvene.adapters.host.runs import Runs
from reconvene.domain.errors import ActionError
from reconvene.domain.limits import EARLIER_OUTPUT_BYTES, LAST_OUTPUT_BYTES
from reconvene.domain.spec import Reload, Service, Stop, Value, signal_name
from reconvene.reconciler.ports import Context, NotReady, ServiceState

SERVICE_GRACE_SECONDS = 10.0
"""From SIGTERM to SIGKILL, for a service without `stop`."""
LAST_WORDS_SECONDS = 3.0
UNIT_POLL_SECONDS = 2.0


class _Launch(Value, frozen=True):
    name: str = ""
    stop: Stop | None = None
    older: list[int] = []
    """The sockets that already listened on the port of its probe."""
    stopped: bool = False
    attempt: str = ""
    """Written only once no earlier run is left."""


def _run_of(service: Service) -> str:
    """A file name for any service name."""
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", service.name)[:64]
    return f"{readable}-{sha256(service.name.encode()).hexdigest()[:12]}"


class LocalServices:
    def __init__(self, layout: Layout, commands: Runs, probes: Runs) -> None:
        self._notes, self._commands, self._probes = layout.service_notes, commands, probes

    async def start(self, service: Service, context: Context, *, afresh: bool = False) -> str:
        run = _run_of(service)
        killed = await self._end_command(service)
        await self._keep_output(run, killed, afresh)
        await self._commands.forget(run)
        try:
            target = service.ready and target_of(service.ready)
            older = await anyio.to_thread.run_sync(sockets.listening_on, target[1]) if target else []
            launch = _Launch(
                service.name, service.stop, older, attempt=context.env.get("RECONVENE_ATTEMPT", "")
            )
            if service.unit is not None:
                self._note(run, replace(launch, attempt=""))
                killed = await units.restart(service.unit) or killed
                self._note(run, launch)
                return killed
            self._note(run, launch)
            env = context.env | {"RECONVENE_SERVICE": service.name}
            await self._commands.start(run, service.command or (), replace(context, env=env, sync=False))
        except ActionError as error:
            if killed:
                raise ActionError(f"{error} (before that, {killed})") from error
            raise
        return killed

    async def stop(self, service: Service) -> str:
        run = _run_of(service)
        killed = await self._end_command(service)
        await self._commands.forget(run)
        for name in (f"{run}.json", f"{run}.log"):
            with suppress(OSError):
                (self._notes / name).unlink()
        return killed if service.unit is None else await units.stop(service.unit) or killed

    async def reload(self, service: Service, context: Context) -> None:
        word = signal_name(service.reload.signal or "") if isinstance(service.reload, Reload) else ""
        if service.unit is None:
            await self._commands.send(_run_of(service), signal.Signals[f"SIG{word}"])
        elif word:
            await units.send(service.unit, word)
        else:
            await units.reload(service.unit)

    async def shut_down(self, run: str) -> None:
        """Stop a command that the next agent is to start again, and is not to take for one that failed."""
        launch = self._launch(run)
        if self._commands.is_running(run):
            self._note(run, replace(launch, stopped=True))
        with suppress(ActionError):
            if killed := await self._end(run, launch.name or run, launch.stop):
                await self._keep_output(run, killed, afresh=False)
                await self._commands.forget(run)

    async def _end_command(self, service: Service) -> str:
        run = _run_of(service)
        return await self._end(run, service.name, self._launch(run).stop or service.stop)

    async def _end(self, run: str, name: str, stop: Stop | None) -> str:
        grace, word = (stop.timeout, signal_name(stop.signal)) if stop else (SERVICE_GRACE_SECONDS, "TERM")
        ending = await self._commands.end(run, grace, signal.Signals[f"SIG{word}"] if stop else None)
        if not ending.gone:
            raise ActionError(f"cannot stop the service {name!r}: it outlives SIGKILL")
        if not ending.killed:
            return ""
        programs = ", ".join(sorted({each.name.decode(errors="replace") for each in ending.killed}))
        return f"service {name} did not stop within {grace:g}s of SIG{word}, and was killed ({programs})"

    async def state(self, service: Service) -> ServiceState:
        run = _run_of(service)
        if service.unit is not None:
            state = await units.state(service.unit)
            if state.phase != "exited":
                return replace(state, attempt=self._launch(run).attempt)
            printed = await units.log(service.unit)
            return replace(state, total=len(printed), tail=printed[-LAST_OUTPUT_BYTES:])
        if self._commands.is_running(run):
            return ServiceState("running", attempt=self._launch(run).attempt)
        if self._launch(run).stopped:
            return ServiceState("stopped", "was stopped")
        with anyio.move_on_after(LAST_WORDS_SECONDS):
            await self._commands.wait(run)
        words = exit_in_words(code := self._commands.code(run))
        if code == 0:
            words += " (a command must stay in the foreground)"
        total, tail = await self._commands.tail(run, LAST_OUTPUT_BYTES)
        return ServiceState("exited", words, total=total, tail=tail, no_status=code is None)

    async def watch(self, service: Service) -> None:
        if service.unit is not None:
            await anyio.sleep(UNIT_POLL_SECONDS)
        else:
            await self._commands.await_end(_run_of(service))

    async def probe(self, service: Service, context: Context) -> NotReady | None:
        if (ready := service.ready) is None:
            return None
        answer, run = await probe(ready, context, self._probes), _run_of(service)
        if answer.local is None or (target := target_of(ready)) is None:
            return answer.problem
        members = partial(self._commands.members, run)
        if service.unit is not None:
            unit = await units.properties(service.unit)
            if ".socket" in unit.get("TriggeredBy", "") or not unit.get("Id", "").endswith(".service"):
                return answer.problem
            members = partial(_in_unit, unit["Id"])
        look = partial(sockets.stranger_on, may_be_proxy=ready.http is not None)
        held = await anyio.to_thread.run_sync(look, answer.local, target[1], members, self._launch(run).older)
        return NotReady(f"found that {held}") if held else answer.problem

    async def tail(self, service: Service, size: int) -> bytes:
        if service.unit is not None:
            printed = await units.log(service.unit)
        else:
            if not self._commands.is_running(run := _run_of(service)):
                with anyio.move_on_after(LAST_WORDS_SECONDS):
                    await self._commands.wait(run)
            printed = await self._printed(run, size)
        return printed[max(0, len(printed) - size) :]

    async def _printed(self, run: str, size: int) -> bytes:
        total, tail = await self._commands.tail(run, size)
        return tail if total > len(tail) else self._read(f"{run}.log") + tail

    async def _keep_output(self, run: str, killed: str, afresh: bool) -> None:
        kept = b"" if afresh else await self._printed(run, EARLIER_OUTPUT_BYTES)
        if kept and not kept.endswith(b"\n"):
            kept += b"\n"
        if killed:
            kept += f"[{killed}]\n".encode()
        self._write(f"{run}.log", kept[-EARLIER_OUTPUT_BYTES:])

    def _launch(self, run: str) -> _Launch:
        try:
            return msgspec.json.decode(self._read(f"{run}.json"), type=_Launch)
        except msgspec.DecodeError:
            return _Launch()

    def _note(self, run: str, launch: _Launch) -> None:
        self._write(f"{run}.json", msgspec.json.encode(launch))

    def _read(self, name: str) -> bytes:
        try:
            return (self._notes / name).read_bytes()
        except OSError:
            return b""

    def _write(self, name: str, data: bytes) -> None:
        with suppress(OSError), open(self._notes / name, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(data)


def _in_unit(unit: str, everyone: list[Process]) -> list[Process]:
    return [process for process in everyone if process.is_in_control_group(unit.encode())]
