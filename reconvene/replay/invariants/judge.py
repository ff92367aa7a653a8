"""Shows each event, and each start and stop of a service, to the checks that keep a memory of their own."""

from collections.abc import Callable, Mapping

from reconvene.domain import events as e
from reconvene.domain.spec import Service
from reconvene.replay.invariants.brackets import BracketWatch
from reconvene.replay.invariants.chronicle import Chronicle, Fail
from reconvene.replay.invariants.outages import OutageWatch
from reconvene.replay.invariants.outcome import OutcomeWatch
from reconvene.replay.invariants.pools import PoolWatch
from reconvene.replay.invariants.versions import VersionWatch
from reconvene.replay.invariants.windows import WindowWatch
from reconvene.replay.invariants.zones import ZoneWatch
from reconvene.replay.world.box import Box, Daemon
from reconvene.replay.world.loop import VirtualLoop


class Judge:
    """What the chronicle holds when the judge is made is taken on trust."""

    def __init__(
        self,
        past: Chronicle,
        fail: Fail,
        boxes: Mapping[str, Box],
        loop: VirtualLoop,
        wall: Callable[[], float],
    ) -> None:
        self.outages = OutageWatch(past, fail, boxes, loop)
        self.outcome = OutcomeWatch(past, fail, boxes)
        self.versions = VersionWatch(past, fail, loop.time)
        self.brackets = BracketWatch(past, fail)
        self.windows = WindowWatch(past, fail, loop.time, wall)
        self._others = (
            self.versions,
            self.brackets,
            self.windows,
            ZoneWatch(past, fail, boxes),
            PoolWatch(past, fail),
        )

    def before(self, event: e.Event) -> None:
        self.outages.follow(event)
        for watch in self._others:
            watch.follow(event)

    def started(self, box: Box, service: Service, daemon: Daemon) -> None:
        self.outages.started(box, service.name, daemon)
        self.outcome.started(box, service, daemon)

    def stops(self, box: Box, service: Service) -> None:
        self.outages.stops(box, service.name)
        self.outcome.stops(box, service.name)

    def reboots(self, box: Box) -> None:
        for name in box.daemons:
            self.outages.stops(box, name, rebooting=True)
