"""Takes one attempt from its order to its result, from wherever the journal says it had got to.

One write marks an action as finished and the next as started. After a crash, an action that was started is
therefore either found again (a script, a reboot, a wait), or cut short.
"""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

import anyio
from msgspec.structs import replace

from reconvene.domain.errors import ActionError, FormatError, StoreError
from reconvene.domain.limits import RESUMES_PER_ATTEMPT
from reconvene.domain.messages import Order, Progress
from reconvene.domain.quorum import Observation
from reconvene.domain.spec import Call, File, Reboot, Run, Service, Tree, WaitForSignal
from reconvene.domain.work import (
    WAITING_FOR_SIGNAL,
    Halt,
    Job,
    Outcome,
    Release,
    Result,
    Signal,
    Steer,
    masked,
    outputs_problem,
    tighter,
)
from reconvene.reconciler.agent import attachments, clusters, trees
from reconvene.reconciler.agent.actions import Actions, Pairs, ScriptError, outputs_of
from reconvene.reconciler.agent.context import AgentContext, task_name
from reconvene.reconciler.agent.kept import is_of_a_task, remember
from reconvene.reconciler.agent.live_output import LiveOutput
from reconvene.reconciler.agent.records import Cursor, Supervised
from reconvene.reconciler.agent.services import Supervisor
from reconvene.reconciler.agent.transcript import NO_SECRETS, SECRET_IN_OUTPUT, Transcript
from reconvene.reconciler.pacing import Alarm, monotonic

UNREPEATABLE_SUFFIX = "-once"
"""Ends the name of a run that must not be cut short, even by an agent that has lost its journal."""

STOP_RECORD_SECONDS = 1.0
"""A disk that refuses to record a stop delays it no longer than this."""

REBOOT_SECONDS = 120.0
"""A reboot that has been asked for cannot be taken back, so a stop waits this long for it."""

log = logging.getLogger("reconvene")


class _InterruptedError(Exception):
    pass


class Attempt:
    def __init__(
        self, agent: AgentContext, supervisor: Supervisor, order: Order, lapses_at: float = inf
    ) -> None:
        """`lapses_at` is on the monotonic clock."""
        self._lapses_at = lapses_at
        self._agent, self._supervisor, self._records = agent, supervisor, agent.records
        self.order, self.task = order, task_name(order.stack, order.step)
        self._begun = order.attempt in agent.records.cursors
        self._cursor = agent.records.cursors.get(order.attempt) or Cursor(
            position=agent.records.identity.position
        )
        self.result = self._cursor.result
        """Set only once it is durable."""
        self.reported: int | None = None
        """The first report that carried the result."""
        self.signals = {signal.id: signal for signal in (*self._cursor.signals, *order.signals)}
        self._halt, self._note = order.halt, ""
        self._observed: dict[str, Observation] = {}
        self._guards = clusters.Guards(agent, order)
        self._scope = anyio.CancelScope()
        self._signalled = Alarm()
        self._transcript = Transcript(NO_SECRETS, self._cursor.output, self._cursor.end)
        self._live = LiveOutput(agent.reporter, agent.tasks, order.attempt, self._transcript)
        self._runs: list[str] = []
        self._given: set[tuple[str, str]] = set()
        """Each value that a secret output has had in this attempt, by name."""
        self._is_rebooting = False
        self._held_up = ""
        """What a service is waiting for, in case the attempt's time runs out."""
        if self._begun and not self.result and self._cursor.phase != "pending":
            agent.reboot_lock.occupy(order.attempt)

    @property
    def run_name(self) -> str:
        suffix = "" if self.order.work.repeatable else UNREPEATABLE_SUFFIX
        return f"{self.order.attempt}-{self._cursor.index}{suffix}"

    @property
    def wants_signal(self) -> bool:
        waits = sum(isinstance(action, WaitForSignal) for action in self.order.work.actions)
        return self._begun and not self._cursor.result and self._halt != "stop" and len(self.signals) < waits

    def progress(self) -> Progress:
        return Progress(self.order.attempt, self.order.stack, self.order.step, self._note, self.result)

    def halt(self, level: Halt) -> None:
        self._halt = tighter(self._halt, level)
        if self._halt == "stop" and self._is_rebooting:
            # Called stopped at once, the node would pass for one that serves just as it goes down.
            self._scope.deadline = min(self._scope.deadline, monotonic() + REBOOT_SECONDS)
        elif self._halt == "stop" or (self._halt == "hold" and not self._begun):
            self._scope.cancel()

    def signal(self, signal: Signal) -> None:
        self.signals.setdefault(signal.id, signal)
        self._signalled.ring()

    async def keep_signal(self, signal: Signal) -> None:
        """Take a signal that came from this machine, which the log does not hold yet."""
        self.signal(signal)
        await self._save()

    async def run(self) -> None:
        async with self._agent.task_locks[self.task]:
            try:
                with self._live, self._lapsing():
                    result = await self._outcome()
                await self._finish(result)
            finally:
                self._agent.reboot_lock.leave(self.order.attempt)
        if self.order.is_exec:
            self._agent.task_locks.pop(self.task, None)
        await self._forget_runs()

    async def _forget_runs(self) -> None:
        for run in self._runs:
            await self._agent.host.scripts.forget(run)
        self._runs.clear()

    @contextmanager
    def _lapsing(self) -> Iterator[None]:
        if self._lapses_at == inf:
            yield
            return
        timer = asyncio.get_running_loop().call_at(self._lapses_at, self.halt, "hold")
        try:
            yield
        finally:
            timer.cancel()

    async def _outcome(self) -> Result:
        try:
            with self._scope:
                if (
                    remaining := self._cursor.remaining if self._begun else self.order.work.timeout
                ) is not None:
                    self._scope.deadline = monotonic() + remaining
                if not self._begun and not await self._prepare():
                    return self._result("withdrawn")
                self._learn(self._agent.sealer.open(self._cursor.outputs).items())
                if not (self._begun and (self._halt == "stop" or self._scope.deadline <= monotonic())):
                    return await self._perform()
        except clusters.GaveWayError as error:
            self._observed = error.risked
            return self._result("stopped")
        except _InterruptedError:
            if self.order.is_exec or self.order.work.secret_outputs:
                self._runs.append(self.run_name)
            if self.order.work.repeatable:
                return self._result("failed", f"it was cut short more than {RESUMES_PER_ATTEMPT} times")
            return self._result("interrupted", "it was cut short, and is not repeatable")
        except (ActionError, FormatError, StoreError, OSError) as error:
            return self._result("failed", str(error), error.code if isinstance(error, ScriptError) else None)
        return await self._cut_short()

    async def _cut_short(self) -> Result:
        """A halt or the timeout has ended the attempt."""
        scripts = self._agent.host.scripts
        if self._begun and await scripts.find(self.run_name) == "present":
            # A crash in mid-stop must not pass for a power cut, after which the script would be resumed.
            with anyio.move_on_after(STOP_RECORD_SECONDS):
                self._records.orders.put(self.order.attempt, replace(self.order, halt=self._halt))
                await self._save()
            await scripts.stop(self.run_name)
            await self._actions().read_output(self.run_name, final=True)
            self._runs.append(self.run_name)
        if not self._begun and self._halt != "go":
            return self._result("withdrawn")
        if self._halt == "stop":
            return self._result("stopped")
        error = f"timed out after {self.order.work.timeout:g}s"
        if self._held_up and isinstance(service := self.order.work.actions[self._cursor.index], Service):
            await self._actions().read_service(service)
            error += f"; {self._held_up}"
        return self._result("failed", error)

    async def _prepare(self) -> bool:
        """Gather what the attempt needs, and say whether it may start."""
        if self._halt != "go":
            return False
        actions = self.order.work.actions
        if any(isinstance(each, File | Tree | Service) for each in actions) and not is_of_a_task(self.order):
            raise ActionError("the order has a file, tree or service, but no task to own it")
        self.order = replace(
            self.order, work=await self._agent.content.unpacked(self.order.work, self.order.attempt)
        )
        if made := self.order.previous:
            calls = await self._agent.content.unpacked(made.calls, self.order.attempt)
            self.order = replace(self.order, previous=replace(made, calls=calls))
        await self._gather_content()
        self._observed = await self._guards.at_risk(begun=False)
        self._records.orders.put(self.order.attempt, self.order)
        return not self._observed

    async def _gather_content(self) -> None:
        """The timeout is for the work, and stands still meanwhile: a slow link may need days."""
        left, self._scope.deadline = self._scope.deadline - monotonic(), inf
        actions, attempt = self.order.work.actions, self.order.attempt
        releases = await trees.needs_of(self._agent, actions, attempt)
        await attachments.fetch(self._agent, self.task, actions, attempt, also=releases)
        self._scope.deadline = monotonic() + left

    async def _perform(self) -> Result:
        actions = self.order.work.actions
        while self._cursor.index < len(actions):
            action, resumed = actions[self._cursor.index], self._cursor.phase != "pending"
            if not resumed:
                await self._begin_action(action)
            elif isinstance(action, WaitForSignal | Steer):
                self._agent.reboot_lock.leave(self.order.attempt)
            if self._cursor.index == 0 and not isinstance(action, Steer):
                await self._supervisor.release(self._dropped, self._record_kill)
            outputs = self._with(await self._do(action, resumed))
            self._advance(index=self._cursor.index + 1, phase="pending", outputs=outputs)
            if self.order.work.secret_outputs:
                await self._save()
                await self._forget_runs()  # their files hold the values in clear
        outputs = self._cursor.outputs
        if problem := outputs_problem(outputs, self.order.work.outputs, self.order.work.secret_outputs):
            raise ActionError(problem)
        return replace(self._result("succeeded"), outputs=outputs, action=max(len(actions) - 1, 0))

    def _learn(self, outputs: Pairs) -> None:
        """Mask the secret ones from now on. Until all are known, nothing that was printed can be shown."""
        secret = self.order.work.secret_outputs
        self._given.update(
            (name, text.encode(errors="replace").decode()) for name, text in outputs if name in secret
        )
        unknown = set(secret).difference(name for name, text in self._given if text)
        self._transcript.mask = self._agent.masker((text for _, text in self._given), bool(unknown))

    def _with(self, given: dict[str, str]) -> dict[str, str]:
        """The outputs so far and an action's, with the secret ones sealed."""
        if secret := self.order.work.secret_outputs:
            self._learn(given.items())
            self._agent.remember_secrets()
        if problem := outputs_problem(given, ()):
            raise ActionError(problem)
        outputs = self._cursor.outputs | self._agent.sealer.seal(given, secret)
        if self._transcript.mask.reveals(
            {name: text for name, text in outputs.items() if name not in secret}
        ):
            raise ActionError(SECRET_IN_OUTPUT)
        return outputs

    def _dropped(self, running: Supervised) -> bool:
        """Whether the attempt stops this service before it does anything else."""
        name, actions = running.service.name, self.order.work.actions
        if self.order.stops is not None:
            return name in self.order.stops
        return running.task == self.task and not any(
            isinstance(a, Service) and a.name == name for a in actions
        )

    async def _begin_action(self, action: Job) -> None:
        """Wait for whatever must come before the action, then record that it starts."""
        reboot_lock, attempt = self._agent.reboot_lock, self.order.attempt
        guarded = self._begun and self._guards.cover(action)
        idle = isinstance(action, WaitForSignal | Steer)
        warming = self._supervisor.is_warming and not (idle or self.order.is_exec)
        if self._begun and (
            guarded or idle or warming or reboot_lock.is_contested or isinstance(action, Reboot)
        ):
            await self._save()
            reboot_lock.leave(attempt)
        if warming:
            await self._supervisor.warmed(self.task, attempt, self._say)
        if guarded:
            await self._guards.until_spared(self._say)
        if not idle:
            await reboot_lock.enter(attempt, alone=isinstance(action, Reboot))
        if self._begun:
            await self._save(phase="started", boot=self._agent.boot)
        else:
            await self._begin()
        # Any of the waits above, or a disk that refused the write, may have outdated the look.
        if self._guards.cover(action) and self._guards.is_outdated:
            await self._guards.until_spared(self._say)

    async def _begin(self) -> None:
        """Record that the attempt starts, and take that back if the order lapsed before the disk had it."""
        if monotonic() >= self._lapses_at:
            self.halt("hold")
        await anyio.lowlevel.checkpoint_if_cancelled()
        earlier = self._records.tasks.get(self.task)
        remember(self._records, self.order, self._cursor, Result("interrupted"), files={})
        self._begun = True
        await self._save(phase="started", boot=self._agent.boot)
        if monotonic() >= self._lapses_at:
            self._records.tasks.drop(self.task)
            if earlier:
                self._records.tasks.put(self.task, earlier)
            self._begun = False
            self.halt("hold")
            await anyio.lowlevel.checkpoint_if_cancelled()

    async def _do(self, action: Job, resumed: bool) -> dict[str, str]:
        same_boot = self._cursor.boot == self._agent.boot
        actions = self._actions()
        match action:
            case Run():
                return await self._script(actions, action.script, resumed)
            case WaitForSignal():
                return await self._wait()
            case Steer():
                self._observed = await clusters.steer(self._agent, action, self._say)
            case Release():
                await self._supervisor.release(self._dropped, self._record_kill)
                if self._records.identity.damaged:
                    await self._supervisor.stop_unrecorded(
                        self.order.holds, self.order.stops, self._record_kill
                    )
            case Reboot():
                if same_boot:
                    await self._agent.reboot_lock.enter(self.order.attempt, alone=True)
                    self._is_rebooting = True
                    await self._agent.host.machine.reboot()
                    await anyio.sleep_forever()
            case Service():
                if not (resumed and await self._has_launched(action)):
                    await self._resume(resumed)
                    if await actions.can_reload(action, self._hold_up):
                        self._hold_up(f"service {action.name} was still being reloaded")
                        await actions.reload(action)
                    else:
                        self._hold_up(f"service {action.name} was still being stopped or started")
                        self._record_kill(await actions.launch(action))
                    await self._save(phase="launched")
                self._hold_up(f"service {action.name} was not ready, and no probe had ended")
                await actions.await_ready(action, self._hold_up)
                self._hold_up("")
            case File():
                await self._resume(resumed)
                await actions.write(action)
            case Tree():
                await self._resume(resumed)
                await actions.switch(action)
            case Call():
                await self._resume(resumed)
                return await actions.call(action, self._cursor.index)
        return {}

    async def _has_launched(self, service: Service) -> bool:
        """The journal may lack the launch, and a second one would stop a service that already serves."""
        state = await self._agent.host.services.state(service)
        earlier = self.order.work.actions[: self._cursor.index]
        is_first = not any(isinstance(each, Service) and each.name == service.name for each in earlier)
        is_ours = is_first and state.attempt == self.order.attempt
        return state.is_alive and (is_ours or self._cursor.phase == "launched")

    async def _script(self, actions: Actions, script: str, resumed: bool) -> dict[str, str]:
        scripts, run = self._agent.host.scripts, self.run_name
        same_boot = self._cursor.boot == self._agent.boot
        if not resumed or (same_boot and await scripts.find(run) == "absent"):
            if resumed and self.order.is_exec:
                raise _InterruptedError  # this process cannot tell whether it is still in time
            await actions.start_script(run, script, self._lapses_at if self.order.is_exec else inf)
        elif same_boot and self._cursor.deadline is not None and await self._agent.is_running(run):
            self._scope.deadline = self._cursor.deadline  # it ran on while no agent counted the time
        learn = self._learn if self.order.work.secret_outputs else None
        while (ended := await actions.follow_script(run, learn)) is None:
            await self._resume(True)
            await actions.start_script(run, script)
        self._runs.append(run)
        return outputs_of(ended)

    async def _resume(self, cut_short: bool) -> None:
        if cut_short:
            if not self.order.work.repeatable or self._cursor.resumes >= RESUMES_PER_ATTEMPT:
                raise _InterruptedError
            if not isinstance(self.order.work.actions[self._cursor.index], Service):
                await self._supervisor.restore(self.order.attempt)
                await self._supervisor.warmed(self.task, self.order.attempt, self._say)
            await self._save(resumes=self._cursor.resumes + 1, boot=self._agent.boot)

    async def _wait(self) -> dict[str, str]:
        earlier = sum(
            isinstance(each, WaitForSignal) for each in self.order.work.actions[: self._cursor.index]
        )
        while len(self.signals) <= earlier:
            self._say(WAITING_FOR_SIGNAL)
            await self._signalled.wait()
        self._say("")
        if (signal := list(self.signals.values())[earlier]).failed:
            said = ", ".join(f"{name}={value}" for name, value in masked(signal.outputs).items())
            raise ActionError("it was signalled to fail" + (f": {said}" if said else ""))
        return self._agent.sealer.open(signal.outputs)

    def _actions(self) -> Actions:
        return Actions(self._agent, self._supervisor, self.order, self._transcript)

    def _hold_up(self, words: str) -> None:
        self._held_up = words

    def _record_kill(self, words: str) -> None:
        """Put it in the attempt's output, and in its result."""
        if words := self._transcript.mask(words):
            log.warning("%s: %s", self.task, words)
            self._transcript.remark(words)
            self._advance(killed="; ".join(filter(None, (self._cursor.killed, words))))

    def _say(self, note: str) -> None:
        if note != self._note:
            self._note = note
            self._agent.reporter.news()

    def _result(self, outcome: Outcome, error: str = "", code: int | None = None) -> Result:
        transcript = self._transcript
        return Result(
            outcome,
            {},
            self._cursor.index,
            code,
            transcript.mask(error),
            transcript.text,
            transcript.end,
            self._observed,
            self._cursor.killed,
        )

    def _advance(self, **changes: Any) -> None:
        self._cursor = replace(self._cursor, **changes)
        if changes.get("phase") == "pending":
            self._cursor = replace(self._cursor, output=self._transcript.text, end=self._transcript.end)

    async def _save(self, **changes: Any) -> None:
        deadline = None if self._scope.deadline == inf else self._scope.deadline
        left = None if deadline is None else deadline - monotonic()
        self._advance(remaining=left, deadline=deadline, signals=tuple(self.signals.values()), **changes)
        self._records.cursors.put(self.order.attempt, self._cursor)
        await self._records.flush()

    async def _finish(self, result: Result) -> None:
        if self._begun:
            remember(self._records, self.order, self._cursor, result)
        self._records.orders.put(
            self.order.attempt, replace(self.order, work=replace(self.order.work, actions=()), previous=None)
        )
        await self._save(result=result, output="")
        self.result, self._note = result, ""
        self._agent.reporter.news()
        log.info("%s: attempt %s %s %s", self.task, self.order.attempt, result.outcome, result.error)
