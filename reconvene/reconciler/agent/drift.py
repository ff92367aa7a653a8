"""Watches what finished tasks have done, and notes when it no longer holds. It repairs nothing."""

from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from reconvene.domain.errors import ActionError, StoreError
from reconvene.domain.messages import Drift, Keep
from reconvene.domain.spec import Call
from reconvene.domain.work import Made
from reconvene.reconciler.agent.context import AgentContext, Invocation, task_name
from reconvene.reconciler.agent.handlers import invoke, previous_of
from reconvene.reconciler.agent.records import Installed
from reconvene.reconciler.agent.services import Supervisor
from reconvene.reconciler.agent.transcript import Transcript
from reconvene.reconciler.pacing import monotonic
from reconvene.reconciler.ports.host import TREE_STAMP

PROBATION_SECONDS = 0.5
FIRST_LOOK_SECONDS = 60.0
CHECK_SECONDS = 60.0
DETAIL_BYTES = 500
UNKNOWN = "unknown"


class DriftWatcher:
    def __init__(self, agent: AgentContext, supervisor: Supervisor, tasks: TaskGroup) -> None:
        self._agent, self._supervisor, self._tasks = agent, supervisor, tasks
        self._watched: dict[str, tuple[Keep, anyio.CancelScope]] = {}
        self._since: dict[str, float] = {}
        self.drift: dict[str, Drift] = {}
        """By task. Each is reported until the controller stops asking for that task to be kept."""

    def keep(self, keeps: Sequence[Keep]) -> None:
        wanted = {task_name(keep.stack, keep.step): keep for keep in keeps}
        for task, (keep, scope) in list(self._watched.items()):
            if wanted.get(task) != keep:
                scope.cancel()
                del self._watched[task]
                if task not in wanted or wanted[task].attempt != keep.attempt:
                    self._forget(task, keep)
        for task, keep in wanted.items():
            if task not in self._watched:
                self._since.setdefault(task, monotonic())
                self._watched[task] = (keep, anyio.CancelScope())
                self._tasks.start_soon(self._watch, task, *self._watched[task])
        self.look_at_services()

    def is_watched(self, task: str) -> bool:
        return task in self._watched

    def look_at_services(self) -> None:
        for task, (keep, _) in self._watched.items():
            if self._installed(task, keep) and (detail := self._supervisor.complaint(task, keep.probation)):
                self._found(task, keep, detail)

    def _forget(self, task: str, keep: Keep) -> None:
        del self._since[task]
        # The log has the drift now. If the operator calls the task done as it is, its files must not drift anew.
        if self.drift.pop(task, None) and (installed := self._installed(task, keep)):
            self._agent.records.tasks.put(task, replace(installed, files={}))

    def _installed(self, task: str, keep: Keep) -> Installed | None:
        """The task's record, unless a later attempt has begun."""
        installed = self._agent.records.tasks.get(task)
        return installed if installed and installed.kept.attempt == keep.attempt else None

    async def _watch(self, task: str, keep: Keep, scope: anyio.CancelScope) -> None:
        every = min(keep.every, PROBATION_SECONDS) if keep.probation else keep.every
        with scope:
            try:
                check = await self._agent.content.unpacked(keep.call or keep.check)
                if made := keep.previous:
                    made = replace(made, calls=await self._agent.content.unpacked(made.calls))
            except ActionError as error:
                self._found(task, keep, f"its check could not be fetched: {error}")
                return
            await anyio.sleep(0 if keep.probation else min(every, FIRST_LOOK_SECONDS))
            while (
                task not in self.drift
                and (installed := self._installed(task, keep))
                and (check or installed.files)
            ):
                if check:
                    await self._supervisor.warmed(task, keep.attempt, lambda _: None)
                detail = await self._files(task, installed)
                if isinstance(check, Call):
                    detail = detail or await self._ask(check, made, installed)
                elif check:
                    detail = detail or await self._check(check, installed)
                if detail and self._installed(task, keep):
                    self._found(task, keep, detail)
                await anyio.sleep(every)

    async def _files(self, task: str, installed: Installed) -> str | None:
        for path, stamp in installed.files.items():
            host, is_tree = self._agent.host, stamp.startswith(TREE_STAMP)
            now = await (host.trees if is_tree else host.files).stamp(path)
            if now != stamp and path in self._agent.records.tasks[task].files:
                return f"{'tree' if is_tree else 'file'} {path} " + (
                    "is missing" if now is None else "was changed"
                )
        return None

    async def _ask(self, check: Call, made: Made | None, installed: Installed) -> str | None:
        agent, kept = self._agent, installed.kept
        try:
            env = dict(agent.context(kept.work.env, None, installed.secrets).env)
            previous = previous_of(agent, made, installed.secrets, check.handler)
            call = Invocation(
                agent.node, kept.stack, kept.step, kept.attempt, check.arguments, env, previous, "check"
            )
            with anyio.move_on_after(CHECK_SECONDS) as limit:
                answer = await invoke(agent, check.handler, call)
        except ActionError as error:
            return agent.masker()(f"its check failed: {error}")
        if limit.cancelled_caught:
            return f"its check took more than {CHECK_SECONDS:g}s"
        if answer is False or (isinstance(answer, str) and answer != UNKNOWN):
            return agent.masker()(f"its check answered: {answer}")[:DETAIL_BYTES]
        return None

    async def _check(self, script: str, installed: Installed) -> str | None:
        agent, kept, scripts = self._agent, installed.kept, self._agent.host.scripts
        run, ended = f"{kept.attempt}-check", None
        async with agent.task_locks[f"{task_name(kept.stack, kept.step)}:check"]:
            try:
                env = kept.work.env | agent.names(kept.stack, kept.step, kept.attempt)
                with anyio.move_on_after(CHECK_SECONDS) as limit:
                    await scripts.start(run, script, agent.context(env, kept.work.user, installed.secrets))
                    ended = await scripts.wait(run)
                if limit.cancelled_caught:
                    return f"its check took more than {CHECK_SECONDS:g}s"
                if ended is None or ended.code == 0:
                    return None
                transcript = Transcript(agent.masker())
                transcript.take(*await scripts.tail(run, DETAIL_BYTES), final=True)
                said = transcript.text.strip().rpartition("\n")[2]
                return f"its check exited with {ended.code}" + (f": {said}" if said else "")
            except ActionError as error:
                return agent.masker()(f"its check did not start: {error}")
            except StoreError:
                return None
            finally:
                with anyio.CancelScope(shield=True):
                    if ended is None:
                        await scripts.stop(run)
                    await scripts.forget(run)

    def _found(self, task: str, keep: Keep, detail: str) -> None:
        if task not in self.drift:
            self.drift[task] = Drift(
                keep.stack, keep.step, keep.attempt, detail, monotonic() - self._since[task]
            )
            self._agent.reporter.news()
