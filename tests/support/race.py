"""Two machines that ask for an invitation's last use, on the production loops in the simulator."""

from functools import partial
from random import Random

from reconvene import RejectedError
from reconvene.adapters.joining.authority import FleetAuthority
from reconvene.adapters.joining.replies import MachineKeys
from reconvene.domain import events as e
from reconvene.domain.invitations import JoinRequest
from reconvene.domain.wire import Token
from reconvene.reconciler.controller.joins import Joins
from reconvene.reconciler.controller.loop import ControllerLoop
from reconvene.reconciler.joining import join_fleet
from reconvene.reconciler.ledger import stamped
from reconvene.replay.world.loop import VirtualLoop
from reconvene.replay.world.network import SimBroker, SimTransport
from reconvene.replay.world.process import Fate, Process
from reconvene.replay.world.sources import SimCipher, SimSources
from reconvene.replay.world.store import SimLog, SimStore

KEY = bytes(range(32))
AUTHORITY = FleetAuthority(KEY)
INVITATION = AUTHORITY.invitation("i" * 16, "mqtts://broker:8883")
MACHINES = ("a", "b")


class Disk:
    def __init__(self, files, process):
        self.files, self.process = files, process

    def read(self, name):
        return self.files.get(name, "")

    async def write(self, name, text):
        await self.process.write(name, lambda: self.files.update({name: text}))


class Race:
    def __init__(self, cut=None, victims=(), seed=0, faults=0.0):
        self.loop, self.fate = VirtualLoop(), Fate(seed)
        self.sources, self.broker = SimSources(Random(seed), self.loop.time), SimBroker(self.fate)
        self.log = SimLog(
            stamped([e.FleetCreated(AUTHORITY.fleet), e.InvitationIssued(INVITATION.id, uses=1)], 0)
        )
        self.broker.losses = self.broker.repeats = self.broker.delays = self.log.failures = faults
        self.files, self.refusals = {name: {} for name in MACHINES}, {}
        self.processes, self.points, self.crashes = {}, [], []

        def at_point(place, what):
            self.points.append(what)
            if len(self.points) == cut:
                for victim in victims:
                    self.processes[victim].kill()
                    self.loop.call_later(0.5, self.start, victim)

        self.fate.on_point = at_point
        for place in ("controller", *MACHINES):
            self.start(place)
        ended = self.loop.run(
            lambda: all(self.processes[name].finished for name in MACHINES) and self.decided(), 600
        )
        self.fate.on_point = lambda place, what: None
        self.loop.run(lambda: False, 1)
        for process in self.processes.values():
            process.kill()
        self.loop.run(lambda: False, 1)
        assert (ended, self.crashes) == (True, [])

    def decided(self):
        return all("node.token" in self.files[name] or name in self.refusals for name in MACHINES)

    def start(self, place):
        self.processes[place] = process = Process(place, self.fate)
        main = self.control if place == "controller" else self.join
        process.start(
            self.loop, partial(main, process, SimTransport(self.broker, process)), self.crashes.append
        )

    async def control(self, process, transport):
        loop = ControllerLoop(SimStore(self.log, process), transport, KEY, self.sources, SimCipher())
        loop.joins = Joins(KEY, AUTHORITY, self.sources)
        await loop.run()

    async def join(self, process, transport):
        disk = Disk(self.files[process.place], process)
        try:
            if not disk.read("node.token"):
                await join_fleet(INVITATION, process.place, transport, disk, MachineKeys(), self.sources)
        except RejectedError as error:
            self.refusals[process.place] = str(error)

    def check(self):
        [winner] = [event.node for event in self.log.events if event.kind == "invitation_used"]
        [(loser, why)] = self.refusals.items()
        assert loser != winner and "used up" in why and "node.token" not in self.files[loser]
        assert [event.node for event in self.log.events if event.kind == "node_added"] == [winner]
        files = self.files[winner]
        assert Token.parse(files["node.token"]) == Token.issue(KEY, winner, 0)
        assert files["node.crt"] == AUTHORITY.certify(
            JoinRequest(winner, MachineKeys().public(files["node.key"]), "")
        )
        assert files["ca.crt"] and files["broker"]
