"""Starts and stops services for attempts, and keeps them running between attempts and after a boot."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

import anyio
from msgspec.structs import replace

from reconvene.domain.errors import ActionError, StoreError
from reconvene.domain.spec import Service
from reconvene.reconciler.agent.records import Running
from reconvene.reconciler.agent.site import Site
from reconvene.reconciler.pacing import Alarm, back_off, monotonic

POLL_SECONDS = 1.0
UNIT_POLL_SECONDS = 5.0
STEADY_SECONDS = 60.0
"""A service that stays up this long is forgiven its earlier exits."""
EXITS_IN_A_ROW = 3
"""Restarting it has not helped, so it is reported as drift."""
WARM_UP_SECONDS = 300.0
"""The longest that other work waits for a service that was started again, whatever its `ready` allows."""

log = logging.getLogger("reconvene")


class Supervisor:
    def __init__(self, site: Site) -> None:
        self._site, self._records, self._services = site, site.records, site.host.services
        self._locks: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._exits: dict[str, tuple[int, float]] = {}
        """How often each has exited, and when it was last started again."""
        self._warming: dict[str, float] = {}
        """Services that were started again and have not been seen ready since, and how long to wait for each."""
        self._alarm = Alarm()

    async def start(self, running: Running) -> None:
        """It is recorded first, so that whatever was started is also kept running, or stopped."""
        name = running.service.name
        async with self._locks[name]:
            if (old := self._records.services.get(name)) and old.service.unit != running.service.unit:
                await self._services.stop(old.service)
            self._records.services.put(name, replace(running, boot=self._site.boot))
            await self._records.flush()
            self._exits.pop(name, None)
            self._warming.pop(name, None)
            self._alarm.ring(POLL_SECONDS)
            await self._records.insist(lambda: self._launch(running))

    async def release(self, task: str, keep: Collection[str] = ()) -> None:
        """Stop the task's services. The release is durable first, so that no boot brings one back."""
        for name in reversed([name for name, each in self._records.services.items() if each.task == task]):
            async with self._locks[name]:
                if (
                    name not in keep
                    and (running := self._records.services.get(name))
                    and running.task == task
                ):
                    self._records.services.put(name, replace(running, released=True))
                    await self._records.flush()
                    await self._services.stop(running.service)
                    self._records.services.drop(name)
                    self._warming.pop(name, None)

    async def stop_unrecorded(self, holds: Sequence[str]) -> None:
        """Stop the services among these resources that only a lost journal knew. A unit follows its service."""
        for resource, following in pairwise([*holds, ""]):
            kind, _, name = resource.partition(":")
            if kind == "service" and name not in self._records.services:
                unit = following.removeprefix("unit:") if following.startswith("unit:") else None
                await self._services.stop(Service(name, unit=unit))

    async def boot(self, at_work: Collection[str]) -> None:
        """Start what has ended while no agent ran, in the order in which it was first deployed.

        The tasks `at_work` may have stopped their own, so those are started only after a boot.
        """
        for name, running in sorted(self._records.services.items(), key=lambda item: item[1].position):
            if running.boot != self._site.boot and not running.released:
                if not await self._services.is_running(running.service):
                    await self._revive(running)
                self._records.services.put(name, replace(running, boot=self._site.boot))
            elif running.task not in at_work:
                await self._tend(name)

    async def restore(self, attempt: str) -> None:
        """Start again whatever the attempt had started before it was cut short."""
        for name in list(self._records.services):
            async with self._locks[name]:
                running = self._records.services.get(name)
                if (
                    running
                    and running.attempt == attempt
                    and not await self._services.is_running(running.service)
                ):
                    await self._revive(running)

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

    async def _is_starting(self, running: Running) -> bool:
        async with self._locks[running.service.name]:  # it may be in the middle of being started
            if not (running.service.ready and await self._services.is_running(running.service)):
                return False
        try:
            context = self._site.context(running.env, running.user, running.secrets)
            return not await self._services.is_ready(running.service.ready, context)
        except (ActionError, StoreError):
            return False

    def complaint(self, task: str, strict: bool) -> str | None:
        for name, (count, _) in self._exits.items():
            running = self._records.services.get(name)
            if running and running.task == task and count >= (1 if strict else EXITS_IN_A_ROW):
                return f"service {name} exited" + (f" {count} times in a row" if count > 1 else "")
        return None

    async def run(self, exited: Callable[[], None]) -> None:
        while True:
            if services := self._records.services:
                self._alarm.ring(
                    UNIT_POLL_SECONDS
                    if all(each.service.unit for each in services.values())
                    else POLL_SECONDS
                )
            await self._alarm.wait()
            for name in list(self._records.services):
                if await self._tend(name):
                    exited()

    async def _tend(self, name: str) -> bool:
        """Start the service again if it has exited, unless its own step is at work and may have stopped it."""
        async with self._locks[name]:
            running = self._records.services.get(name)
            if running is None or running.released or self._site.task_locks[running.task].locked():
                return False
            count, started = self._exits.get(name, (0, -STEADY_SECONDS))
            if await self._services.is_running(running.service):
                if monotonic() > started + STEADY_SECONDS:
                    self._exits.pop(name, None)
                return False
            if count and monotonic() < started + back_off(count - 1, POLL_SECONDS / 2, STEADY_SECONDS / 2, 0):
                return False
            log.warning("service %s has exited; starting it again", name)
            self._exits[name] = (count + 1, monotonic())
            await self._revive(running)
            return True

    async def _revive(self, running: Running) -> None:
        if ready := running.service.ready:
            self._warming[running.service.name] = monotonic() + min(ready.timeout, WARM_UP_SECONDS)
        try:
            await self._launch(running)
        except (ActionError, StoreError) as error:
            log.error("service %s did not start: %s", running.service.name, self._site.masker()(str(error)))

    async def _launch(self, running: Running) -> None:
        await self._services.start(
            running.service, self._site.context(running.env, running.user, running.secrets)
        )
