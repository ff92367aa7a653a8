"""Carries out each kind of action."""

import inspect
from base64 import b64decode
from collections.abc import Mapping
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from reconvene.domain.errors import ActionError, unknown
from reconvene.domain.limits import OUTPUT_TAIL_BYTES, OUTPUTS_BYTES
from reconvene.domain.messages import Order, Output
from reconvene.domain.spec import Call, File, Service
from reconvene.domain.work import as_outputs
from reconvene.reconciler.agent.records import Running
from reconvene.reconciler.agent.services import Supervisor
from reconvene.reconciler.agent.site import Invocation, Site, task_name
from reconvene.reconciler.agent.transcript import Transcript
from reconvene.reconciler.pacing import back_off, monotonic
from reconvene.reconciler.ports import Exit
from reconvene.reconciler.tasks import is_failure

FIRST_BREATH_SECONDS = 0.25
"""A service with no `ready` must still be running this long after it started."""


class ScriptError(ActionError):
    def __init__(self, code: int) -> None:
        super().__init__(f"exit code {code}")
        self.code = code


class Actions:
    """The actions of one attempt. Each raises `ActionError` if it fails."""

    def __init__(self, site: Site, supervisor: Supervisor, order: Order, transcript: Transcript) -> None:
        self._site, self._supervisor, self._order, self._transcript = site, supervisor, order, transcript
        self._scripts, self._work = site.host.scripts, order.work
        self._task = task_name(order.stack, order.step)
        self._env = order.work.env | site.names(order.stack, order.step, order.attempt)

    async def start_script(self, run: str, script: str) -> None:
        context = self._site.context(self._env, self._work.user, self._order.secrets, self._work.sync)
        await self._site.records.insist(lambda: self._scripts.start(run, script, context))

    async def follow_script(self, run: str) -> Exit | None:
        """Wait for the script, passing its output on as it comes."""
        self._transcript.begin()
        sent, resend_at = self._transcript.end, 0.0
        while True:
            with anyio.move_on_after(max(0.5, self._site.voice.heartbeat / 4)):
                ended = await self._scripts.wait(run)
                break
            await self.read_output(run)
            # Any message may be lost, and the last words of a script that hangs matter most.
            if self._transcript.end != sent or (sent and monotonic() >= resend_at):
                sent, resend_at = self._transcript.end, monotonic() + 2 * self._site.voice.heartbeat
                await self._site.voice.send(Output(self._order.attempt, sent, self._transcript.text))
        await self.read_output(run, final=True)
        return ended

    async def read_output(self, run: str, final: bool = False) -> None:
        self._transcript.take(*await self._scripts.tail(run, 2 * OUTPUT_TAIL_BYTES), final)

    async def write(self, file: File) -> None:
        data = None
        if file.content is not None:
            data = self._site.fill(file.content, self._order.secrets).encode()
        elif file.base64 is not None:
            data = b64decode(file.base64)
        tasks = self._site.records.tasks
        for name, other in list(tasks.items()):
            if file.path in other.files:
                tasks.put(
                    name, replace(other, files={p: s for p, s in other.files.items() if p != file.path})
                )
        stamp = await self._site.records.insist(
            lambda: self._site.host.files.write(file, data, self._work.sync)
        )
        tasks.put(self._task, replace(tasks[self._task], files={**tasks[self._task].files, file.path: stamp}))

    async def launch(self, service: Service) -> None:
        position = self._site.records.identity.position
        await self._supervisor.start(
            Running(service, self._task, self._env, self._work.user, self._order.secrets, position)
        )

    async def await_ready(self, service: Service) -> None:
        services, ready = self._site.host.services, service.ready
        context = self._site.context(self._env, self._work.user, self._order.secrets)
        problem = f"service {service.name} exited"
        if ready is None:
            await anyio.sleep(FIRST_BREATH_SECONDS)
        deadline, tries = monotonic() + (ready.timeout if ready else 0), 0
        while await services.is_running(service):
            if ready is None or (
                await self._site.records.insist(partial(services.is_ready, ready, context))
                and await services.is_running(service)
            ):
                return
            if monotonic() >= deadline:
                problem = f"service {service.name} was not ready within {ready.timeout:g}s"
                break
            await anyio.sleep(back_off(tries := tries + 1, 0.02, 0.5, 0))
        printed = await services.tail(service, OUTPUT_TAIL_BYTES)
        self._transcript.begin()
        self._transcript.take(len(printed) + (len(printed) >= OUTPUT_TAIL_BYTES), printed, final=True)
        raise ActionError(problem)

    async def call(self, call: Call) -> dict[str, str]:
        site, order = self._site, self._order
        if call.handler not in site.handlers:
            raise ActionError(unknown("handler", call.handler, site.handlers).cause)
        handler, arguments = site.handlers[call.handler], dict(call.arguments)
        if "call" not in arguments and _takes_call(handler):
            env = site.context(self._work.env, None, order.secrets).env
            arguments["call"] = Invocation(
                site.node, order.stack, order.step, order.attempt, call.arguments, env
            )
        try:
            given = await handler(**arguments)
        except BaseException as error:
            if not is_failure(error):
                raise
            raise ActionError(f"handler {call.handler} raised {type(error).__name__}: {error}") from error
        if self._work.sync:
            await site.host.machine.flush()
        outputs = as_outputs(given) if isinstance(given, Mapping) else {}
        return {name: text.encode(errors="replace").decode() for name, text in outputs.items()}


def outputs_of(ended: Exit) -> dict[str, str]:
    if ended.code:
        raise ScriptError(ended.code)
    if len(ended.outputs) > OUTPUTS_BYTES:
        raise ActionError(f"its outputs are larger than {OUTPUTS_BYTES:,} bytes")
    outputs = {}
    for number, line in enumerate(ended.outputs.decode(errors="replace").split("\n"), 1):
        name, equals, value = line.removesuffix("\r").partition("=")
        if equals and name.strip():
            outputs[name.strip()] = value
        elif line.strip():
            raise ActionError(f"line {number} of $RECONVENE_OUTPUTS is not name=value")
    return outputs


def _takes_call(handler: Any) -> bool:
    code = getattr(handler, "__code__", None)
    if code and not hasattr(handler, "__wrapped__"):
        return "call" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return "call" in inspect.signature(handler).parameters
