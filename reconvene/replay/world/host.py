"""An agent's `Host` ports over a simulated machine."""

import asyncio
from collections.abc import Sequence
from math import inf
from typing import Literal, Protocol

from reconvene.domain.facts import Facts
from reconvene.domain.spec import File, Service, Stop, Tree, Value
from reconvene.domain.work import Signal
from reconvene.reconciler.ports import Context, Exit, Host, NotReady, ServiceState, Vet
from reconvene.replay.world.blobs import SimBlobs
from reconvene.replay.world.box import Box, Daemon, Script
from reconvene.replay.world.process import Process
from reconvene.replay.world.trees import SimTrees

WATCH_SECONDS = 1.0
"""A fault may take a service away unannounced, which is noticed within this time."""


class Act(Value, frozen=True):
    """What a script or a handler does. With infinite `seconds` it hangs."""

    code: int = 0
    seconds: float = 0.05
    outputs: dict[str, str] = {}
    spared: int = 0
    """So many of the attempt's first actions succeed, whatever `code` is."""


class Stage(Protocol):
    """Says what each action does, and sees it just before it takes effect. May raise `ActionError`."""

    def script_starts(self, box: Box, script: Script) -> Act: ...

    def script_ends(self, box: Box, script: Script, code: int) -> None: ...

    def file_is_written(self, box: Box, file: File | Tree, sync: bool) -> None: ...

    def service_starts(self, box: Box, service: Service, context: Context) -> bool:
        """Whether it stays up."""

    def service_runs(self, box: Box, service: Service, daemon: Daemon) -> None: ...

    def service_reloads(self, box: Box, service: Service, context: Context) -> None: ...

    def service_stops(self, box: Box, service: Service) -> None: ...

    def reboots(self, box: Box) -> None: ...


class _Port:
    def __init__(self, box: Box, process: Process, stage: Stage) -> None:
        self._box = box
        self._process = process
        self._stage = stage


class _Scripts(_Port):
    async def start(self, run: str, script: str, context: Context) -> None:
        await self._process.write("the start of a script", lambda: self._launch(Script(run, script, context)))

    def _launch(self, script: Script) -> None:
        act = self._stage.script_starts(self._box, script)
        self._box.scripts[script.name] = script
        if act.seconds < inf:
            script.timer = asyncio.get_running_loop().call_later(act.seconds, self._finish, script, act)

    def _finish(self, script: Script, act: Act) -> None:
        box = self._box
        self._stage.script_ends(box, script, act.code)
        box.fate.on_point(box.name, "in the middle of a script")
        if script.running:
            if script.context.sync:
                box.disk.flush()
            lines = "".join(f"{name}={value}\n" for name, value in act.outputs.items())
            script.end(Exit(act.code, lines.encode()))
            box.fate.on_point(box.name, "after the end of a script")

    async def find(self, run: str) -> Literal["absent", "present"]:
        await self._process.pause()
        return "present" if run in self._box.scripts else "absent"

    async def wait(self, run: str) -> Exit | None:
        self._process.check()
        script = self._box.scripts.get(run)
        await (script.ended.wait() if script and script.running else self._process.pause())
        self._process.check()
        return script.exit if script else None

    async def stop(self, run: str) -> None:
        await self._process.pause(0.01)
        if (script := self._box.scripts.get(run)) and script.running:
            script.end(Exit(143))

    async def tail(self, run: str, size: int) -> tuple[int, bytes]:
        await self._process.pause()
        return 0, b""

    async def forget(self, run: str) -> None:
        await self._process.pause()
        if (script := self._box.scripts.get(run)) and not script.running:
            del self._box.scripts[run]

    async def runs(self) -> Sequence[str]:
        await self._process.pause()
        return list(self._box.scripts)


class _Files(_Port):
    async def write(self, file: File, data: bytes | None, sync: bool, vet: Vet | None = None) -> str:
        stamps = []
        if file.blob:
            data = await SimBlobs(self._box.content, self._process).read(file.blob.sha256)
        if vet:
            await vet(file.path)

        def land() -> None:
            self._stage.file_is_written(self._box, file, sync)
            stamps.append(self._box.put_file(file, data, sync))

        await self._process.write("a file write", land)
        return stamps[0]

    async def stamp(self, path: str) -> str | None:
        await self._process.pause()
        return self._box.disk.seen.get(f"file:{path}")


class _Services(_Port):
    async def start(self, service: Service, context: Context, *, afresh: bool = False) -> str:
        def land() -> None:
            if service.name in self._box.daemons:
                self._stop(service)
            self._box.unrecorded.discard(service.name)
            if self._stage.service_starts(self._box, service, context):
                loop = asyncio.get_running_loop()
                daemon = Daemon(context, loop.time(), loop.time() + self._box.lifetime(service, context))
                probed = service.ready and (service.ready.tcp or service.ready.http or service.ready.run)
                daemon.ready = (
                    daemon.since + self._box.start_up + (self._box.warm_up(service, context) if probed else 0)
                )
                self._box.daemons[service.name] = daemon
                self._box.load(service.name)
                self._stage.service_runs(self._box, service, daemon)
                loop.call_at(daemon.ready, self._serve, service.name, daemon)
                if daemon.until < inf:
                    loop.call_at(daemon.until, self._exit, service.name, daemon)
            else:
                self._box.end_service(service.name)

        killed = await self._wind_down(service)
        await self._process.write("the start of a service", land)
        return killed

    def _serve(self, name: str, daemon: Daemon) -> None:
        if self._box.daemons.get(name) is daemon:
            self._box.due_back.discard(name)
            self._box.fate.on_change(self._box.name)

    def _exit(self, name: str, daemon: Daemon) -> None:
        if self._box.daemons.get(name) is daemon:
            self._box.end_service(name)

    async def stop(self, service: Service) -> str:
        killed = await self._wind_down(service)
        await self._process.write("the stop of a service", lambda: self._stop(service))
        return killed

    async def reload(self, service: Service, context: Context) -> None:
        await self._process.write(
            "the reload of a service", lambda: self._stage.service_reloads(self._box, service, context)
        )

    async def _wind_down(self, service: Service) -> str:
        needed = self._box.shutdown(service) if service.name in self._box.daemons else 0.0
        allowed = (service.stop or Stop()).timeout
        if needed:
            await self._process.pause(min(needed, allowed))
        return f"service {service.name} did not stop within {allowed:g}s, and was killed" * (needed > allowed)

    def _stop(self, service: Service) -> None:
        if service.name in self._box.daemons:
            self._stage.service_stops(self._box, service)
        self._box.end_service(service.name)

    async def state(self, service: Service) -> ServiceState:
        await self._process.pause()
        if daemon := self._box.daemons.get(service.name):
            return ServiceState("running", attempt=daemon.context.env.get("RECONVENE_ATTEMPT", ""))
        return ServiceState("exited", "exited with code 1", no_status=service.name in self._box.unrecorded)

    async def watch(self, service: Service) -> None:
        daemon = self._box.daemons.get(service.name)
        left = daemon.until - asyncio.get_running_loop().time() if daemon else 0.0
        await self._process.pause(min(max(left, 0.001), WATCH_SECONDS))

    async def probe(self, service: Service, context: Context) -> NotReady | None:
        await self._process.pause(0.02)
        daemon = self._box.daemons.get(service.name)
        return (
            None
            if daemon and asyncio.get_running_loop().time() >= daemon.ready
            else NotReady("got no answer")
        )

    async def tail(self, service: Service, size: int) -> bytes:
        await self._process.pause()
        return b""


class _Machine(_Port):
    def boot_id(self) -> str:
        return f"boot-{self._box.boots}"

    def facts(self) -> Facts:
        return self._box.facts

    async def reboot(self) -> None:
        await self._process.write("a request to reboot", lambda: self._stage.reboots(self._box))

    async def flush(self) -> None:
        await self._process.write("a flush", self._box.disk.flush)


class _Mailbox(_Port):
    def __init__(self, box: Box, process: Process, stage: Stage) -> None:
        super().__init__(box, process, stage)
        self._collected: set[str] = set()

    async def collect(self) -> Sequence[Signal]:
        while not (new := [each for each in self._box.mail.values() if each.id not in self._collected]):
            await self._box.mail_came.wait()
        self._process.check()
        self._collected.update(signal.id for signal in new)
        return new

    async def answer(self, signal: Signal, rejection: str | None) -> None:
        await self._process.pause()
        self._box.mail.pop(signal.id, None)
        self._box.answers[signal.id] = rejection


def host_of(box: Box, process: Process, stage: Stage) -> Host:
    parts = (box, process, stage)
    return Host(
        _Scripts(*parts),
        _Files(*parts),
        _Services(*parts),
        _Machine(*parts),
        _Mailbox(*parts),
        SimBlobs(box.content, process),
        SimTrees(box, process, lambda tree: stage.file_is_written(box, tree, True)),
    )
