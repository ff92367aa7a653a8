"""Starts and stops services for attempts, and keeps them running between attempts and after a boot."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from typing import Any

import anyio
from msgspec.structs import replace

from reconvene.domain.errors import ActionError, StoreError
from reconvene.domain.limits import LAST_OUTPUT_BYTES
from reconvene.domain.spec import Service
from reconvene.reconciler.agent.context import AgentContext
from reconvene.reconciler.agent.records import Supervised
from reconvene.reconciler.agent.transcript import readable, with_last_words
from reconvene.reconciler.pacing import Alarm, back_off, monotonic
from reconvene.reconciler.ports import ServiceState

POLL_SECONDS = 1.0
"""Between looks at a service that is not up. Also the least time between two starts of it."""
STEADY_SECONDS = 60.0
"""A service that stays up this long is forgiven its earlier exits."""
EXITS_IN_A_ROW = 3
"""Restarting it has not helped, so it is reported as drift."""
WARM_UP_SECONDS = 300.0
"""The longest that other work waits for a service that was started again, whatever its `ready` allows."""

log = logging.getLogger("reconvene")


@dataclass
class _Watch:
    """What this agent has seen of a service since an attempt started it."""

    up: bool = False
    started: float = -inf
    failures: int = 0
    """Exits and failed starts in a row."""
    restarts: int | None = None
    """systemd's count, as last seen."""
    unknown: str = ""
    """Why it cannot be looked at, as last logged."""


class Supervisor:
    def __init__(self, agent: AgentContext) -> None:
        self._agent, self._records, self._services = agent, agent.records, agent.host.services
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._watches: dict[str, _Watch] = defaultdict(_Watch)
        self._warming: dict[str, float] = {}
        """Services that were started again and have not been seen ready since, and how long to wait for each."""
        self._tended: set[str] = set()
        self._pauses: dict[str, anyio.CancelScope] = {}
        """The latest wait between two looks at each service."""
        self._added, self._unsaved = Alarm(), Alarm()
        self._failed: Callable[[], None] = lambda: None

    def is_up(self, name: str) -> bool:
        """Whether it is running, and has been seen ready since it last started."""
        return self._watches[name].up

    async def start(self, running: Supervised) -> str:
        """It is recorded first, so that whatever was started is also kept running, or stopped.

        Returns what had to be killed to make way for it, in words.
        """
        name, killed = running.service.name, ""
        async with self._locks[name]:
            old = self._records.services.get(name)
            self._set_up(name, False)
            if old and old.service.unit != running.service.unit:
                killed = await self._services.stop(old.service)
            await self._record(running)
            self._watches[name] = _Watch(started=monotonic())
            self._warming.pop(name, None)
            self._added.ring()
            # Earlier output does not outlast a secret that the service was given.
            afresh = (
                not old or old.attempt == running.attempt or bool(self._secrets(old) - self._secrets(running))
            )
            try:
                return (
                    await self._records.retry_on_disk_error(lambda: self._launch(running, afresh)) or killed
                )
            except ActionError as error:
                self._count_failure(name, f"did not start: {self._agent.masker()(str(error))}")
                raise

    async def runs_as(self, wanted: Supervised) -> bool:
        """Whether the service is running, with this very command, environment and account."""

        def launch(each: Supervised) -> object:
            env = {name: text for name, text in each.env.items() if name not in self._agent.names("", "", "")}
            return each.service.command, each.service.unit, self._agent.context(env, each.user, each.secrets)

        async with self._locks[wanted.service.name]:
            old = self._records.services.get(wanted.service.name)
            if old is None or old.released or launch(old) != launch(wanted):
                return False
            return (await self._services.state(old.service)).is_alive

    async def take_over(self, running: Supervised) -> None:
        """Make a service that stays up the new attempt's, with no exits to its name."""
        async with self._locks[name := running.service.name]:
            await self._record(running)
            self._watches[name] = _Watch(self._watches[name].up, self._watches[name].started)

    async def _record(self, running: Supervised) -> None:
        old = self._records.services.get(name := running.service.name)
        masked = old.masked if old else ()
        self._records.services.put(name, replace(running, boot=self._agent.boot, masked=masked))
        self._agent.remember_secrets()
        await self._records.flush()

    def _secrets(self, running: Supervised) -> set[str]:
        return set(self._agent.unsealed(running.secrets.values()))

    def seen_ready(self, name: str) -> None:
        self._warming.pop(name, None)
        self._set_up(name, True)

    def seen_unready(self, name: str) -> None:
        """It is probed from now on, until it is ready."""
        if self.is_up(name) and name in self._pauses:
            self._pauses[name].cancel()
        self._set_up(name, False)

    def _set_up(self, name: str, up: bool) -> None:
        if (watch := self._watches[name]).up != up:
            watch.up = up
            self._agent.reporter.news()

    async def release(self, which: Callable[[Supervised], bool], tell: Callable[[str], None]) -> None:
        """Stop these services, and `tell` of any kill.

        The release is durable first, so that no boot brings one back.
        """
        for name in reversed([name for name, each in self._records.services.items() if which(each)]):
            async with self._locks[name]:
                if (running := self._records.services.get(name)) and which(running):
                    self._update(name, released=True)
                    await self._records.flush()
                    self._set_up(name, False)
                    tell(await self._services.stop(running.service))
                    self._records.services.drop(name)
                    self._warming.pop(name, None)
                    del self._watches[name]

    async def stop_unrecorded(
        self, holds: Sequence[str], only: Collection[str] | None, tell: Callable[[str], None]
    ) -> None:
        """Stop the services among these resources that only a lost journal knew. A unit follows its service."""
        for resource, following in pairwise([*holds, ""]):
            kind, _, name = resource.partition(":")
            if kind == "service" and name not in self._records.services and (only is None or name in only):
                unit = following.removeprefix("unit:") if following.startswith("unit:") else None
                tell(await self._services.stop(Service(name, unit=unit)))

    async def boot(self, at_work: Collection[str]) -> None:
        """Start what has ended while no agent ran, in the order in which it was first deployed.

        The tasks `at_work` may have stopped their own, so those are started only after a boot. One that died
        with the agent, and left no status, is not blamed for it: as at a boot, that is no exit.
        """
        for name, running in sorted(self._records.services.items(), key=lambda item: item[1].position):
            if running.released:
                continue
            state, booted = await self._services.state(running.service), running.boot != self._agent.boot
            if state.phase == "running":
                last = self._records.tasks.get(running.task)
                unproven = (
                    last and last.kept.attempt == running.attempt and last.kept.result.outcome != "succeeded"
                )
                self._watches[name].up = not (running.service.ready and (booted or unproven))
            elif state.phase == "changing":
                self._warm(running.service)
            elif booted or (state.no_status and not running.down and running.task not in at_work):
                await self._start_again(running)
            elif running.task not in at_work:
                await self._tend(name)
            if booted:
                self._update(name, boot=self._agent.boot)

    async def restore(self, attempt: str) -> None:
        """Start again whatever the attempt had started before it was cut short."""
        for name in list(self._records.services):
            async with self._locks[name]:
                running = self._records.services.get(name)
                if (
                    running
                    and running.attempt == attempt
                    and not (await self._services.state(running.service)).is_alive
                ):
                    await self._start_again(running)

    @property
    def is_warming(self) -> bool:
        return any(monotonic() < until for until in self._warming.values())

    async def warmed(self, task: str, attempt: str, say: Callable[[str], None]) -> None:
        """Wait until services that were started again are ready, since the attempt may rely on any of them.

        Not for those that the attempt replaces, nor for those of another task that has not succeeded.
        """
        tries = 0
        for name in list(self._warming):
            while (running := self._records.services.get(name)) and name in self._warming:
                owner = self._records.tasks.get(running.task)
                proven = running.task != task and owner and owner.kept.result.outcome == "succeeded"
                if not (proven or running.attempt == attempt):
                    break
                if monotonic() < self._warming[name] and await self._is_starting(running):
                    say(f"waits for service {name}, which was started again, to be ready")
                    await anyio.sleep(back_off(tries := tries + 1, 0.02, 0.5, 0))
                else:
                    self._warming.pop(name, None)
        say("")

    async def _is_starting(self, running: Supervised) -> bool:
        async with self._locks[running.service.name]:  # it may be in the middle of being started
            state = await self._services.state(running.service)
        if state.phase != "running":
            return state.is_alive
        try:
            return not await self._is_ready(running)
        except (ActionError, StoreError):
            return False

    async def _is_ready(self, running: Supervised) -> bool:
        if not running.service.ready:
            return True
        context = self._agent.context(running.env, running.user, running.secrets)
        return await self._services.probe(running.service, context) is None

    def complaint(self, task: str, strict: bool) -> str | None:
        """Not of a service that the task only keeps running for its heir: running the task again would not mend it."""
        holds = self._records.tasks[task].kept.holds
        for name, running in self._records.services.items():
            if f"service:{name}" not in holds and running.attempt != self._records.tasks[task].kept.attempt:
                continue
            watch = self._watches[name]
            count = 0 if watch.up and monotonic() > watch.started + STEADY_SECONDS else watch.failures
            if running.task == task and count >= (1 if strict else EXITS_IN_A_ROW):
                times = f"exited {count} times in a row; the last time, it " if count > 1 else ""
                return f"service {name} {times}{running.cause}"
        return None

    async def run(self, failed: Callable[[], None]) -> None:
        """Each service is tended apart, so that one that is slow to stop or start delays no other."""
        self._failed = failed
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._save_exits)
            while True:
                for name in [name for name in self._records.services if name not in self._tended]:
                    self._tended.add(name)
                    tasks.start_soon(self._keep, name)
                await self._added.wait()

    async def _save_exits(self) -> None:
        """Apart from the tending, so that a full disk keeps no service from being started again."""
        while True:
            await self._unsaved.wait()
            await self._records.flush()

    async def _keep(self, name: str) -> None:
        tries = 0
        while name in self._records.services:
            alive = await self._tend(name)
            running, watch = self._records.services.get(name), self._watches[name]
            if alive and running and not watch.up and not self._agent.task_locks[running.task].locked():
                with suppress(ActionError, StoreError):
                    is_ready = (
                        await self._services.state(running.service)
                    ).phase == "running" and await self._is_ready(running)
                    if is_ready and watch is self._watches[name] and not self._locks[name].locked():
                        self.seen_ready(name)
            tries = 0 if watch.up else tries + 1
            if alive and running:
                pause = inf if self.is_up(name) else back_off(tries, 0.05, 5 * POLL_SECONDS, 0)
                with anyio.move_on_after(pause) as self._pauses[name]:
                    await self._services.watch(running.service)
            else:
                await anyio.sleep(back_off(tries, 0.05, POLL_SECONDS, 0))
        self._tended.remove(name)
        self._pauses.pop(name, None)

    async def _tend(self, name: str) -> bool:
        """Start the service again if it has exited, unless its own step is at work and may have stopped it.

        Returns whether it may be running now.
        """
        async with self._locks[name]:
            running, watch = self._records.services.get(name), self._watches[name]
            if running is None or running.released:
                return False
            state = await self._services.state(running.service)
            if state.phase == "unknown":
                if state.words != watch.unknown:
                    log.warning("service %s %s", name, self._agent.masker()(state.words))
                watch.unknown = state.words
                return True
            restarted = watch.restarts is not None and state.restarts > watch.restarts
            watch.restarts, watch.unknown = state.restarts, ""
            if restarted or state.phase != "running":
                self._set_up(name, False)
            if self._agent.task_locks[running.task].locked():
                return state.is_alive
            if state.is_alive:
                if restarted and not running.down:
                    printed = await self._services.tail(running.service, LAST_OUTPUT_BYTES)
                    total = len(printed) + (len(printed) >= LAST_OUTPUT_BYTES)
                    words = "exited, and systemd started it again"
                    self._count_exit(running, ServiceState("exited", words, total=total, tail=printed))
                if self._records.services[name].down:
                    watch.started = monotonic()
                    self._update(name, down=False)
                return True
            if state.phase == "exited" and not running.down:
                self._count_exit(running, state)
            pause = back_off(max(watch.failures - 2, 0), POLL_SECONDS, STEADY_SECONDS / 2, 0)
            if monotonic() < watch.started + pause:
                return False
            log.warning("service %s has exited; starting it again", name)
            return await self._start_again(running)

    def _count_exit(self, running: Supervised, state: ServiceState) -> None:
        name, mask = running.service.name, self._agent.masker()
        if monotonic() > self._watches[name].started + STEADY_SECONDS:
            self._watches[name].failures = 0
        output = readable(mask, state.total, state.tail)
        self._update(name, exits=running.exits + 1, output=output)
        self._count_failure(name, with_last_words(mask(state.words), output))

    def _count_failure(self, name: str, cause: str) -> None:
        log.warning("service %s %s", name, cause)
        self._watches[name].failures += 1
        self._update(name, down=True, cause=cause)
        self._agent.reporter.news()
        self._failed()

    def _update(self, name: str, **changes: Any) -> None:
        self._records.services.put(name, replace(self._records.services[name], **changes))
        if "down" in changes:
            self._unsaved.ring()

    def _warm(self, service: Service) -> None:
        if service.ready:
            self._warming[service.name] = monotonic() + min(service.ready.timeout, WARM_UP_SECONDS)

    async def _start_again(self, running: Supervised) -> bool:
        name = running.service.name
        self._warm(running.service)
        self._set_up(name, False)
        self._watches[name].started, self._watches[name].restarts = monotonic(), None
        try:
            if killed := await self._launch(running):
                log.warning("%s", killed)
        except (ActionError, StoreError) as error:
            self._count_failure(name, f"did not start: {self._agent.masker()(str(error))}")
            return False
        if self._records.services[name].down:
            self._update(name, down=False)
        return True

    async def _launch(self, running: Supervised, afresh: bool = False) -> str:
        context = self._agent.context(running.env, running.user, running.secrets)
        if (cursor := self._records.cursors.get(running.attempt)) and running.boot != self._agent.boot:
            afresh |= cursor.phase == "started" and not cursor.result  # in place of the attempt's own launch
        return await self._services.start(running.service, context, afresh=afresh)
