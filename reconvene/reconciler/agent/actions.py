"""Carries out each kind of action."""

from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import inf

import anyio
from msgspec.structs import replace

from reconvene.domain.errors import ActionError
from reconvene.domain.limits import LAST_OUTPUT_BYTES, OUTPUT_TAIL_BYTES, OUTPUTS_BYTES
from reconvene.domain.messages import Order
from reconvene.domain.spec import Call, File, Ready, Reload, Service, Tree
from reconvene.domain.work import Release, as_outputs
from reconvene.reconciler.agent import attachments, trees
from reconvene.reconciler.agent.context import AgentContext, Invocation, task_name
from reconvene.reconciler.agent.handlers import invoke, previous_of
from reconvene.reconciler.agent.records import Supervised
from reconvene.reconciler.agent.services import Supervisor
from reconvene.reconciler.agent.transcript import Transcript, readable, with_last_words
from reconvene.reconciler.pacing import back_off, monotonic
from reconvene.reconciler.ports import Exit, ServiceState

STARTUP_SECONDS = 0.25
"""A service with no `ready` must still be running this long after it started. Any has as long to act on a reload."""
PROBE_PAUSE_SECONDS = 0.5
"""The longest."""
ASIDE_SUFFIX = "-aside"
"""Ends the name of the run of a `validate` or a `reload`."""

Pairs = Iterable[tuple[str, str]]


class ScriptError(ActionError):
    def __init__(self, code: int, words: str = "") -> None:
        super().__init__(words or f"exit code {code}")
        self.code = code


class Actions:
    """The actions of one attempt. Each raises `ActionError` if it fails."""

    def __init__(
        self, agent: AgentContext, supervisor: Supervisor, order: Order, transcript: Transcript
    ) -> None:
        self._agent, self._supervisor, self._order, self._transcript = agent, supervisor, order, transcript
        self._scripts, self._work = agent.host.scripts, order.work
        self._task = task_name(order.stack, order.step)
        self._env = order.work.env | agent.names(order.stack, order.step, order.attempt)

    async def start_script(self, run: str, script: str, by: float = inf, /, **variables: str) -> None:
        """A full disk is waited for, though only until `by` on the monotonic clock."""
        if self._order.was:
            variables["RECONVENE_WAS"] = " ".join(self._order.was)
        context = self._agent.context(
            self._env | variables, self._work.user, self._order.secrets, self._work.sync
        )

        async def start() -> None:
            if monotonic() >= by:
                raise ActionError("it never started: its order lapsed")
            await self._scripts.start(run, script, context)

        await self._agent.records.retry_on_disk_error(start)

    async def follow_script(self, run: str, learn: Callable[[Pairs], None] | None = None) -> Exit | None:
        """Wait for the script, reading its output as it comes; or with `learn`, once that has seen its outputs."""
        self._transcript.begin()
        while True:
            with anyio.move_on_after(max(0.5, self._agent.reporter.heartbeat / 4)):
                ended = await self._scripts.wait(run)
                break
            if not learn:
                await self.read_output(run)
        if learn and ended:
            learn((name.strip(), value) for name, equals, value in _lines(ended) if equals)
        await self.read_output(run, final=True)
        return ended

    async def read_output(self, run: str, final: bool = False) -> None:
        self._transcript.take(*await self._scripts.tail(run, 2 * OUTPUT_TAIL_BYTES), final)

    async def _run_aside(self, what: str, script: str, **variables: str) -> None:
        """Run a script that is only part of an action. No later agent takes it over: the action begins anew."""
        run = self._order.attempt + ASIDE_SUFFIX
        try:
            await self._scripts.stop(run)
            await self.start_script(run, script, **variables)
            ended = await self.follow_script(run)
            if ended is None:
                raise ActionError(f"{what} ended with no status")
            if ended.code:
                said = readable(self._transcript.mask, *await self._scripts.tail(run, LAST_OUTPUT_BYTES))
                raise ScriptError(ended.code, with_last_words(f"{what} exited with code {ended.code}", said))
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await self._scripts.stop(run)
                await self.read_output(run, final=True)
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await self._scripts.forget(run)

    async def write(self, file: File) -> None:
        data = None
        if file.content is not None:
            data = self._agent.fill(file.content, self._order.secrets).encode()
        elif file.base64 is not None:
            data = b64decode(file.base64)
        await attachments.fetch(self._agent, self._task, [file], self._order.attempt)
        self._take_over(file.path)

        async def vet(path: str) -> None:
            what = f"{file.path} was not written, since its `validate`"
            await self._run_aside(what, file.validate or "", RECONVENE_FILE=path)

        stamp = await self._agent.records.retry_on_disk_error(
            lambda: self._agent.host.files.write(file, data, self._work.sync, vet if file.validate else None)
        )
        self._watch(file.path, stamp)
        await attachments.keep(self._agent, self._task, file)

    async def switch(self, tree: Tree) -> None:
        self._take_over(tree.path)
        self._watch(tree.path, await trees.make_current(self._agent, tree, self._order.attempt))
        owner = attachments.owner_of(self._task, tree)
        await self._agent.content.keep(owner, await trees.content_of(self._agent, tree))

    def _take_over(self, path: str) -> None:
        """No task goes on watching what it has put there."""
        tasks = self._agent.records.tasks
        for name, other in list(tasks.items()):
            if path in other.files:
                tasks.put(name, replace(other, files={p: s for p, s in other.files.items() if p != path}))

    def _watch(self, path: str, stamp: str) -> None:
        tasks = self._agent.records.tasks
        tasks.put(self._task, replace(tasks[self._task], files={**tasks[self._task].files, path: stamp}))

    def _supervised(self, service: Service) -> Supervised:
        position = self._agent.records.identity.position
        return Supervised(service, self._task, self._env, self._work.user, self._order.secrets, position)

    async def can_reload(self, service: Service, waiting: Callable[[str], None]) -> bool:
        """One that is still starting, as after a boot, is waited for: a signal might end it."""
        if service.name not in self._order.reloads or not await self._supervisor.runs_as(
            self._supervised(service)
        ):
            return False
        try:
            if not self._supervisor.is_up(service.name):
                await self._until_stable(service, waiting)
        except ActionError:
            return False
        return True

    async def reload(self, service: Service) -> None:
        await self._supervisor.take_over(self._supervised(service))
        if isinstance(service.reload, Reload) and service.reload.run:
            what = f"the reload of service {service.name}"
            await self._run_aside(what, service.reload.run, RECONVENE_SERVICE=service.name)
        else:
            context = self._agent.context(self._env, self._work.user, self._order.secrets)
            try:
                await self._agent.host.services.reload(service, context)
            except ActionError as error:
                await self.read_service(service)
                raise ActionError(f"service {service.name} was not reloaded: {error}") from error
        await anyio.sleep(STARTUP_SECONDS)

    async def launch(self, service: Service) -> str:
        """Returns what had to be killed to make way for it, in words."""
        try:
            return await self._supervisor.start(self._supervised(service))
        except ActionError as error:
            if service.unit is None:
                raise
            state = await self._agent.host.services.state(service)
            await self.read_service(service)
            ending = f"; it {self._ending(state)}" if state.phase == "exited" else ""
            raise ActionError(f"{' '.join(self._transcript.mask(str(error)).split())}{ending}") from error

    async def await_ready(self, service: Service, waiting: Callable[[str], None]) -> None:
        """`waiting` is told what keeps the service from being ready, whenever that is known."""
        try:
            await self._until_stable(service, waiting)
        except ActionError:
            await self.read_service(service)
            raise
        self._supervisor.seen_ready(service.name)

    async def _until_stable(self, service: Service, waiting: Callable[[str], None]) -> None:
        """A probe that fails starts `stable` anew, for as long as `timeout` allows."""
        services, ready, name = self._agent.host.services, service.ready or Ready(), f"service {service.name}"
        context = self._agent.context(self._env, self._work.user, self._order.secrets)
        first = await services.state(service)
        if not (ready.tcp or ready.http or ready.run):
            await anyio.sleep(STARTUP_SECONDS)
        deadline, tries, seen = monotonic() + ready.timeout, 0, ""
        since: float | None = None
        failure = f"was not ready within {ready.timeout:g}s"
        while True:
            state, problem = await services.state(service), None
            if state.phase == "running" and service.ready:
                problem = await self._agent.records.retry_on_disk_error(
                    partial(services.probe, service, context)
                )
                state = await services.state(service)
            if not state.is_alive:
                raise ActionError(
                    f"{name} {self._ending(state)}" + (f"; before that, {seen}" if seen else "")
                )
            if state.restarts > first.restarts:
                raise ActionError(
                    await self._quoting(service, f"{name} exited, and systemd started it again")
                )
            if problem or state.phase == "changing":
                self._supervisor.seen_unready(service.name)
                seen = f"it {state.words}"
                if problem:
                    told = readable(self._transcript.mask, problem.total, problem.tail)
                    seen = with_last_words(f"the last probe {problem.words}", told)
                if since is not None:
                    since, failure = None, f"did not stay ready for {ready.stable:g}s"
                if service.ready and monotonic() >= deadline:
                    raise ActionError(await self._quoting(service, f"{name} {failure}: {seen}"))
                waiting(f"{name} was not ready: {seen}")
            else:
                since, seen = monotonic() if since is None else since, ""
                if monotonic() >= since + ready.stable:
                    return
                waiting(f"{name} had not yet been ready for {ready.stable:g}s")
            await anyio.sleep(back_off(tries := tries + 1, 0.02, PROBE_PAUSE_SECONDS, 0))

    def _ending(self, state: ServiceState) -> str:
        return with_last_words(state.words, readable(self._transcript.mask, state.total, state.tail))

    async def _service_output(self, service: Service) -> tuple[int, bytes]:
        printed = await self._agent.host.services.tail(service, OUTPUT_TAIL_BYTES)
        return len(printed) + (len(printed) >= OUTPUT_TAIL_BYTES), printed

    async def _quoting(self, service: Service, error: str) -> str:
        output = readable(self._transcript.mask, *await self._service_output(service))
        return with_last_words(f"{error}; it last printed", output) if output.strip() else error

    async def read_service(self, service: Service) -> None:
        self._transcript.begin()
        self._transcript.take(*await self._service_output(service), final=True)

    async def call(self, call: Call, index: int) -> dict[str, str]:
        agent, order, actions = self._agent, self._order, self._work.actions
        nth = sum(isinstance(each, Call) and each.handler == call.handler for each in actions[:index])
        invocation = Invocation(
            agent.node,
            order.stack,
            order.step,
            order.attempt,
            call.arguments,
            dict(agent.context(self._work.env, None, order.secrets).env),
            previous_of(agent, order.previous, order.secrets, call.handler, nth),
            "undo" if isinstance(actions[0], Release) else "run",
        )
        given = await invoke(agent, call.handler, invocation, self._transcript.mask.withholds)
        if self._work.sync:
            await agent.host.machine.flush()
        gives = invocation.purpose == "run"
        return _only_text(as_outputs(given)) if gives and isinstance(given, Mapping) else {}


def _lines(ended: Exit) -> list[tuple[str, str, str]]:
    lines = ended.outputs.decode(errors="surrogateescape").split("\n")
    return [line.removesuffix("\r").partition("=") for line in lines]


def outputs_of(ended: Exit) -> dict[str, str]:
    if ended.code:
        raise ScriptError(ended.code)
    if len(ended.outputs) > OUTPUTS_BYTES:
        raise ActionError(f"its outputs are larger than {OUTPUTS_BYTES:,} bytes")
    outputs = {}
    for number, (name, equals, value) in enumerate(_lines(ended), 1):
        if equals and name.strip():
            outputs[name.strip()] = value
        elif equals or name.strip():
            raise ActionError(f"line {number} of $RECONVENE_OUTPUTS is not name=value")
    return _only_text(outputs)


def _only_text(outputs: dict[str, str]) -> dict[str, str]:
    for name, value in outputs.items():
        try:
            (name + value).encode()
        except UnicodeEncodeError:
            shown = name.encode(errors="replace").decode()
            raise ActionError(f"its output {shown} is not UTF-8; encode it, as with base64") from None
    return outputs
