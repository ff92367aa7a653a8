"""Decides what each simulated action does, and shows it to the invariants."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import anyio
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import ActionError
from reconvene.domain.spec import Call, File, Service, Tree
from reconvene.domain.values import unpack
from reconvene.domain.work import Job, Work, as_outputs
from reconvene.reconciler.agent.actions import ASIDE_SUFFIX
from reconvene.reconciler.agent.context import Answer, Handler, Invocation
from reconvene.reconciler.ports import Context
from reconvene.replay.invariants.chronicle import LOOKING, Chronicle, Fail, Key
from reconvene.replay.invariants.execs import ExecWatch
from reconvene.replay.invariants.judge import Judge
from reconvene.replay.invariants.machines import MachineWatch, effect
from reconvene.replay.world.box import Box, Daemon, Script
from reconvene.replay.world.calls import Calls
from reconvene.replay.world.cluster import SimCluster
from reconvene.replay.world.host import Act
from reconvene.replay.world.process import Process

Rule = Callable[[e.AttemptIssued, Work], Act | None]
"""What an attempt's actions do, or `None` to leave that to an earlier rule. Asked once for each attempt."""


class Conduct:
    """The `Stage` of every machine. With no rule to the contrary, each action succeeds."""

    def __init__(
        self,
        past: Chronicle,
        judge: Judge,
        fail: Fail,
        clock: Callable[[], float],
        reboot: Callable[[Box], None],
        tell: Callable[[str], None],
        execs: ExecWatch,
    ) -> None:
        self._execs = execs
        self.exec_acts: dict[str, Act] = {}
        """What each ad-hoc command does."""
        self.rules: list[Rule] = []
        self.lasting_rules: list[Rule] = []
        """Those that mending does not drop."""
        self.crashed: set[str] = set()
        """The attempts from before the run whose services do not stay up."""
        self.outputs_vary = False
        """Whether a step that has changed gives other outputs, so that their readers run again."""
        self.calls = Calls()
        self.ends: dict[Key, Counter[int]] = defaultdict(Counter)
        """For each step and node, how often each script, handler and file write has come to its end."""
        self._through: set[tuple[str, int]] = set()
        self.watch = MachineWatch(past, fail)
        self.clusters: dict[str, SimCluster] = {}
        self.runs: Counter[Key] = Counter()
        """How many attempts of each step have begun on each node. Undo does not count."""
        self._past, self._fail, self._clock, self._reboot = past, fail, clock, reboot
        self._judge, self._tell = judge, tell
        self._acts: dict[str, Act] = {}
        self._given: dict[str, list[e.AttemptIssued]] = {}

    def issued(self, issued: e.AttemptIssued) -> None:
        self._given.setdefault(issued.node, []).append(issued)

    def cluster(self, group: str) -> SimCluster:
        """A new, empty cluster for the group."""
        model = self.clusters[group] = SimCluster(self._clock)
        model.on_lost_majority = lambda cause: self._fail(8, f"{cause} cost group {group} its majority")
        return model

    def act(self, box: Box, issued: e.AttemptIssued) -> Act:
        if issued.attempt not in self._acts:
            self._judge.windows.acts(issued)
            work = self._past.work(issued)
            rules = () if issued.purpose in LOOKING else reversed([*self.lasting_rules, *self.rules])
            act = next(filter(None, (rule(issued, work) for rule in rules)), Act())
            version = f"-{issued.fingerprint[:6]}" * self.outputs_vary
            outputs = {name: f"{name}-of-{issued.step}{version}" for name in work.outputs} | act.outputs
            self._acts[issued.attempt] = replace(act, outputs=outputs)
            if issued.purpose in ("run", "retake"):
                self.runs[issued.stack, issued.step, issued.node] += 1
                box.disk.write(_spoiled(issued.stack, issued.step), "", sync=True)
        return self._acts[issued.attempt]

    def act_of(self, box: Box, issued: e.AttemptIssued, is_it: Callable[[Job], bool]) -> Act:
        """What one of the attempt's actions does."""
        act = self.act(box, issued)
        is_spared = act.spared and not any(map(is_it, self._actions(issued)[act.spared :]))
        return replace(act, code=0) if is_spared else act

    def lingers(self, issued: e.AttemptIssued) -> bool:
        return self._acts.get(issued.attempt, Act()).seconds > 1

    def services(self, issued: e.AttemptIssued) -> list[str]:
        return [action.name for action in self._actions(issued) if isinstance(action, Service)]

    def spoil(self, box: Box, stack: str, step: str) -> None:
        """Make the step's check fail, and edit its files, until it runs again."""
        box.disk.write(_spoiled(stack, step), "yes", sync=True)
        for issued in self._given.get(box.name, ()):
            for action in self._actions(issued) if self._past.key(issued)[:2] == (stack, step) else ():
                if isinstance(action, File | Tree):
                    box.disk.write(f"file:{action.path}", "edited", sync=True)

    def is_spoiled(self, box: Box, stack: str, step: str) -> bool:
        return bool(box.disk.seen.get(_spoiled(stack, step)))

    def script_starts(self, box: Box, script: Script) -> Act:
        if command := self._exec_of(script):
            self._execs.starting(command)
            return self.exec_acts.get(command.exec, Act())
        issued, index = self._origin(script)
        if issued is None:
            return Act()
        if script.name.endswith(ASIDE_SUFFIX):
            return self._aside(box, issued, script)
        if index is None:
            return Act(code=int(self.is_spoiled(box, *self._past.key(issued)[:2])))
        self.watch.starting(box, issued, index, script)
        self._judge.brackets.started(issued, script)
        act = self.act(box, issued)
        return replace(act, code=0) if index < act.spared else act

    def _aside(self, box: Box, issued: e.AttemptIssued, script: Script) -> Act:
        """A `validate` or a `reload` does as its action does."""
        env = script.context.env

        def is_it(action: Job) -> bool:
            if isinstance(action, File):
                return action.path == env.get("RECONVENE_FILE")
            return isinstance(action, Service) and action.name == env.get("RECONVENE_SERVICE")

        return self.act_of(box, issued, is_it)

    def script_ends(self, box: Box, script: Script, code: int) -> None:
        if command := self._exec_of(script):
            self._execs.ended(command, code)
        if script.name.endswith(ASIDE_SUFFIX) and not code:
            box.load(script.context.env.get("RECONVENE_SERVICE", ""))
        issued, index = self._origin(script)
        if issued is not None and index is not None:
            self._judge.brackets.ended(issued, code)
            self._ended(box, issued, index, code)

    def file_is_written(self, box: Box, file: File | Tree, sync: bool) -> None:
        for issued in reversed(self._given.get(box.name, ())):
            if file in self._actions(issued):
                for index in self._begin(box, issued, lambda action: action == file):
                    code = self.act_of(box, issued, lambda action: action == file).code
                    self._ended(box, issued, index, code, sync)
                    if code:
                        raise ActionError(f"{file.path} cannot be written")
                return

    def service_starts(self, box: Box, service: Service, context: Context) -> bool:
        issued = self._past.issued.get(context.env.get("RECONVENE_ATTEMPT", ""))
        if issued is None:
            return True
        is_judged = issued.attempt in self._acts or self._past.is_open(issued.attempt)

        def is_it(action: Job) -> bool:
            return isinstance(action, Service) and action.name == service.name

        if issued.attempt in self.crashed or (is_judged and self.act_of(box, issued, is_it).code):
            return False
        for group, settings in self._past.revisions[issued.stack].groups.items():
            if (
                settings.quorum
                and settings.quorum.step == self._past.key(issued)[1]
                and group in self.clusters
            ):
                is_member = service.name == self.services(issued)[-1]
                return not is_member or self.clusters[group].start(box, service.name)
        return True

    def service_runs(self, box: Box, service: Service, daemon: Daemon) -> None:
        self._judge.started(box, service, daemon)

    def service_reloads(self, box: Box, service: Service, context: Context) -> None:
        issued = self._past.issued.get(context.env.get("RECONVENE_ATTEMPT", ""))
        if issued and self.act_of(box, issued, lambda action: action == service).code:
            raise ActionError("it was made to fail")
        box.load(service.name)

    def service_stops(self, box: Box, service: Service) -> None:
        self._judge.stops(box, service)
        for group, model in self.clusters.items():
            if group in self._past.seated:
                model.disrupt(box, service.name)

    def reboots(self, box: Box) -> None:
        for group, model in self.clusters.items():
            if group in self._past.seated:
                model.disrupt(box, None)
        self._reboot(box)

    def handlers(self, box: Box, process: Process) -> Mapping[str, Handler]:
        if self.calls.handlers is None:
            return EveryName(partial(self._call, box, process, None))
        return {name: partial(self._call, box, process, each) for name, each in self.calls.handlers.items()}

    async def _call(
        self, box: Box, process: Process, handler: Handler | None, /, call: Any = None, **_: object
    ) -> Answer:
        if not isinstance(call, Invocation) or not (issued := self._past.issued.get(call.attempt)):
            return {}
        process.check()
        if call.purpose == "check":
            if self.is_spoiled(box, *self._past.key(issued)[:2]):
                return False
            return await self.calls.make(handler, call, process) if handler else True

        def is_it(action: Job) -> bool:
            return isinstance(action, Call) and action.arguments == call.arguments

        indexes, act = self._begin(box, issued, is_it), self.act_of(box, issued, is_it)
        await anyio.sleep(act.seconds)
        outputs: Answer = act.outputs
        if handler and not act.code:
            outputs = await self.calls.make(handler, call, process)
            given = as_outputs(outputs) if isinstance(outputs, Mapping) else {}
            self._acts[issued.attempt] = replace(self._acts[issued.attempt], outputs=act.outputs | given)
        for index in indexes if process.alive else ():
            self._ended(box, issued, index, act.code)
        process.point("in the middle of a handler")
        if act.code:
            raise RuntimeError("it was made to fail")
        return outputs

    def _ended(self, box: Box, issued: e.AttemptIssued, index: int, code: int, sync: bool = False) -> None:
        if (issued.attempt, index) in self._through:
            self._tell(f"step {issued.step} does action {index + 1} a second time on {box.name}")
        if not code:
            box.disk.write(effect(issued.attempt, index), "done", sync)
            self._through.add((issued.attempt, index))
        if issued.purpose in ("run", "retake"):
            self.ends[(*self._past.key(issued)[:2], box.name)][index] += 1
            box.fate.on_change(box.name)

    def is_through(self, issued: e.AttemptIssued) -> bool:
        """Whether the attempt has done all its work, though it may not have recorded that."""
        return (issued.attempt, len(self._past.work(issued).actions) - 1) in self._through

    def _exec_of(self, script: Script) -> e.ExecIssued | None:
        return self._execs.issued.get(script.context.env.get("RECONVENE_ATTEMPT", ""))

    def _origin(self, script: Script) -> tuple[e.AttemptIssued | None, int | None]:
        """The script's attempt, and its place among that attempt's actions, which a check has not."""
        attempt = script.context.env.get("RECONVENE_ATTEMPT", "")
        place = script.name.removeprefix(f"{attempt}-").partition("-")[0]
        return self._past.issued.get(attempt), int(place) if place.isdigit() else None

    def _actions(self, issued: e.AttemptIssued) -> tuple[Job, ...]:
        return unpack(self._past.work(issued).actions, self._past.values)

    def _begin(self, box: Box, issued: e.AttemptIssued, is_it: Callable[[Job], bool]) -> list[int]:
        """Note the start of an action that only its content identifies. Identical ones cannot be told apart."""
        indexes = [index for index, action in enumerate(self._actions(issued)) if is_it(action)]
        if len(indexes) == 1:
            self.watch.starting(box, issued, indexes[0])
        else:
            self.watch.starts.update((issued.attempt, index) for index in indexes)
        return indexes


class EveryName(Mapping[str, Any]):
    """Stands in for whatever is registered on a real agent, under any name."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __getitem__(self, name: str) -> Any:
        return self._value

    def __iter__(self) -> Iterator[str]:
        return iter(())

    def __len__(self) -> int:
        return 0


def _spoiled(stack: str, step: str) -> str:
    return f"spoiled:{stack}/{step}"
