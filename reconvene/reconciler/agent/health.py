"""What an agent tells the controller of its services: whether each is up, and what it has printed."""

from collections.abc import Collection

import anyio

from reconvene.domain.limits import OUTPUT_TAIL_BYTES
from reconvene.domain.messages import ServiceHealth, Tail, Tailed
from reconvene.domain.spec import Ready
from reconvene.reconciler.agent.context import AgentContext, task_name
from reconvene.reconciler.agent.services import STEADY_SECONDS, Supervisor
from reconvene.reconciler.pacing import Alarm, monotonic

OUTPUT_CHARS = 2_000
TAILS_WAITING = 8
TAIL_GAP_SECONDS = 0.2


class HealthReporter:
    def __init__(self, agent: AgentContext, supervisor: Supervisor) -> None:
        self._agent, self._supervisor = agent, supervisor
        self._back: dict[str, tuple[str, int, float]] = {}
        """For each service that has exited: its attempt and count of exits, and since when it is up again."""
        self._starting: dict[str, float] = {}
        """Since when each has not been up."""
        self._asked: dict[str, Tail] = {}
        self._alarm = Alarm()

    def report(self, at_work: Collection[str]) -> tuple[ServiceHealth, ...]:
        """Every service, but for those of the tasks `at_work`, whose results will tell.

        One that has exited is up again once it has lasted a time that doubles with each exit, so that one
        which keeps exiting comes to be called down instead of filling the log.
        """
        found, back, starting = [], {}, {}
        for name, running in self._agent.records.services.items():
            if running.released:
                continue
            up = is_ready = self._supervisor.is_up(name)
            if up and running.exits:
                run = (running.attempt, running.exits)
                known = self._back.get(name)
                back[name] = known if known and known[:2] == run else (*run, monotonic())
                up = monotonic() >= back[name][2] + min(2.0 ** min(running.exits, 10), STEADY_SECONDS)
            if running.task not in at_work:
                ready, late = running.service.ready, False
                if not is_ready:
                    starting[name] = self._starting.get(name, monotonic())
                    late = monotonic() > starting[name] + (ready or Ready()).timeout
                output = "" if up else running.output[-OUTPUT_CHARS:]
                cause = running.cause or ("has not become ready since it was started again" if late else "")
                found.append(ServiceHealth(name, running.attempt, up, running.exits, cause, output))
        self._back, self._starting = back, starting
        return tuple(found)

    def asked(self, tail: Tail) -> None:
        if len(self._asked) < TAILS_WAITING:
            self._asked[tail.id] = tail
            self._alarm.ring()

    async def keep_answering(self) -> None:
        """At a measured pace, since a question can be recorded and played back."""
        while True:
            await self._alarm.wait()
            while self._asked:
                await self._answer(self._asked.pop(next(iter(self._asked))))
                await anyio.sleep(TAIL_GAP_SECONDS)

    async def _answer(self, tail: Tail) -> None:
        agent, printed = self._agent, {}
        for name, running in list(agent.records.services.items()):
            if running.task == task_name(tail.stack, tail.step):
                data = await agent.host.services.tail(running.service, OUTPUT_TAIL_BYTES)
                mask, text = agent.masker(), data.decode(errors="replace").replace("\0", "\ufffd")
                text = mask.after_cut(text) if len(data) >= OUTPUT_TAIL_BYTES else mask(text)
                printed[name] = text[: len(text) - mask.unfinished(text)]
        await agent.reporter.send(Tailed(tail.id, printed))
