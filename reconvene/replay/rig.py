"""Wires the production controller and agents to a simulated world, and works its power switches."""

import asyncio
import logging
import traceback
from collections import ChainMap
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime

import msgspec

from reconvene.domain import events as e
from reconvene.domain.limits import DEFAULT_PACKET_BYTES
from reconvene.domain.wire import Token
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.planner.survey import Cache, Survey, survey
from reconvene.projections.state import State
from reconvene.reconciler.agent.loop import AgentLoop
from reconvene.reconciler.controller.courier import Courier
from reconvene.reconciler.controller.loop import ControllerLoop
from reconvene.replay.conduct import Conduct, EveryName
from reconvene.replay.invariants.chronicle import Chronicle
from reconvene.replay.invariants.closures import unjust_closures
from reconvene.replay.invariants.execs import ExecWatch
from reconvene.replay.invariants.judge import Judge
from reconvene.replay.invariants.log import breaches
from reconvene.replay.invariants.wire import WireWatch
from reconvene.replay.report import InvariantError
from reconvene.replay.world.box import START_SECONDS, Box
from reconvene.replay.world.cluster import SimDriver
from reconvene.replay.world.host import host_of
from reconvene.replay.world.loop import SpinError, VirtualLoop
from reconvene.replay.world.network import SimBroker, SimTransport
from reconvene.replay.world.process import Fate, Process
from reconvene.replay.world.receiver import SimReceiver
from reconvene.replay.world.snapshots import EagerLedger
from reconvene.replay.world.sources import SimCipher, SimSources
from reconvene.replay.world.stand_ins import StandIns
from reconvene.replay.world.store import SimJournal, SimLog, SimStore

FLEET_KEY = bytes(32)
CIPHER = SimCipher()

# Places where things run. Any other place is a node, whose name has no space in it.
CONTROLLER = "the controller"
BROKER = "the broker"
OPERATOR = "the operator"

REBOOT_SECONDS = (0.1, 1.0)
"""From the request to reboot until the machine goes down, and from then until it is up."""
BOOT_SECONDS = 10.0
"""A service that is not back when its agent has run for this long is no longer down because of the cut."""


def _is_real(record: logging.LogRecord) -> bool:
    return not isinstance(asyncio._get_running_loop(), VirtualLoop)


logging.getLogger("reconvene").addFilter(_is_real)


def _as_stored(state: State) -> object:
    return msgspec.json.decode(msgspec.json.encode(state))


class Rig:
    """Everything is off at first. `history` is taken on trust; all that follows it is checked."""

    def __init__(self, seed: int, history: Sequence[e.Event]) -> None:
        self.loop = VirtualLoop()  # type: ignore[abstract]
        self.fate = Fate(seed)
        self.sources = SimSources(self.fate.random, self.loop.time)
        self.log = SimLog(history)
        self.stand_ins = StandIns(self.log.blobs)
        self.broker = SimBroker(self.fate)
        self.receiver = SimReceiver()
        self.boxes: dict[str, Box] = {}
        self.controller: ControllerLoop | None = None
        self.broken: InvariantError | None = None
        self.kept_off: set[str] = set()
        """Places that stay off until they are started by name."""
        self.absent: set[str] = set()
        """Nodes that were off before the run began, and stay off."""
        self.start_up = START_SECONDS
        """That of each machine."""
        self.heartbeats: dict[str, float] = {}
        """The `--heartbeat` with which each of these nodes' agents starts."""
        self.max_message = DEFAULT_PACKET_BYTES
        """With which the controller and the agents start."""
        self.diary: list[tuple[float, str | e.Event]] = []
        """The events, and the faults in words, each with its time."""
        self.checks_every_commit = False
        self.sessions: dict[str, str] = {}
        """The session in which each running agent last spoke."""
        self.past = Chronicle()
        self.execs = ExecWatch(self.past, self.fail, self.sources.now)
        self.wire = WireWatch(self.past, self.fail, self.execs)
        self._ledger: EagerLedger | None = None
        self._processes: list[Process] = []
        self._acknowledged: list[e.Event] = []
        self._state, self._cache = State(), Cache()
        self._surveyed: tuple[int, Survey] | None = None
        for event in history:
            self.past.follow(event)
            self.execs.inherit(event)
            if isinstance(event, e.RevisionApplied):
                self.stand_ins.add(event.steps.values())
        self.judge = Judge(self.past, self.fail, self.boxes, self.loop, self.sources.now)
        self.conduct = Conduct(
            self.past, self.judge, self.fail, self.loop.time, self._reboot, self.tell, self.execs
        )
        for issued in self.past.issued.values():
            self.conduct.issued(issued)
        self.log.on_commit = self._committed
        self.broker.on_publish = self._published

    # Running

    def fail(self, invariant: int, text: str) -> None:
        self.broken = self.broken or InvariantError(invariant, text)

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Let up to `seconds` pass. Raises `InvariantError` as soon as an invariant is broken."""
        try:
            reached = self.loop.run(lambda: self.broken or until(), seconds)
        except SpinError as error:
            self.fail(10, str(error))
        if self.broken:
            raise self.broken
        return reached

    def spawn(self, place: str, main: Callable[[Process], Awaitable[object]]) -> Process:
        def crashed(error: Exception) -> None:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            self.fail(10, f"{place} crashed in {frame.name}, line {frame.lineno}: {error!r}")

        process = Process(place, self.fate)
        self._processes = [*(each for each in self._processes if not each.finished), process]
        process.start(self.loop, lambda: main(process), crashed)
        return process

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        self.fate.on_point, self.fate.on_change = lambda place, what: None, lambda node: None
        self.kept_off.update([CONTROLLER, BROKER, *self.boxes])
        self.loop.run(lambda: all(process.finished for process in self._processes), 60)
        self.conduct.calls.close()

    def set_clock(self, time: float) -> None:
        self.tell(f"the clocks are set to {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC")
        self.sources.skew += time - self.sources.now()

    def tell(self, what: str) -> None:
        self.diary.append((self.loop.now, what))

    # Power

    def start(self, place: str) -> None:
        """Switch on whatever is off there, unless it is being kept off."""
        if place in self.kept_off:
            return
        if place == BROKER:
            self.broker.start()
        elif place == CONTROLLER:
            if not any(each.alive and each.place == CONTROLLER for each in self._processes):
                self.spawn(CONTROLLER, self._control)
        elif (box := self.boxes.get(place)) and box.agent is None and place in self.state.nodes:
            box.powered, box.was_cut = True, False
            token = Token.issue(FLEET_KEY, place, self.state.generations.get(place, 0))
            box.agent = self.spawn(place, lambda process: self._serve(box, token, process))
            if box.due_back:
                self.later(BOOT_SECONDS, self._booted, box, box.agent)
            self.fate.on_change(place)

    def is_on(self, place: str) -> bool:
        """Whether a process there has begun to run, and has not ended."""
        return any(each.place == place and each.alive and each.has_begun for each in self._processes)

    def _booted(self, box: Box, agent: Process) -> None:
        if box.agent is agent and box.due_back:
            box.due_back.clear()
            self.fate.on_change(box.name)

    def cut(self, place: str) -> None:
        """Cut the power there. The controller's machine also holds the log and the operator's shell."""
        if place == BROKER:
            self.broker.stop()
        elif place == CONTROLLER:
            for process in self._processes:
                if process.place in (CONTROLLER, OPERATOR):
                    process.kill()
            self.controller = None
            self.log.lose_power()
            self.check_acknowledged()
        elif (box := self.boxes.get(place)) and box.powered:
            box.was_cut = True
            box.due_back |= box.serving(self.loop.now)
            self.disturb(place)
            self.kill_agent(place)
            box.lose_power()

    def kill_agent(self, node: str) -> None:
        self.boxes[node].kill_agent()
        self.sessions.pop(node, None)

    def disturb(self, node: str) -> None:
        for model in self.conduct.clusters.values():
            if any(seat.node == node for seat in model.seats):
                model.fault_at = self.loop.now

    def later(self, seconds: float, action: Callable[..., object], *arguments: object) -> None:
        self.loop.call_later(seconds, action, *arguments)

    def install(self, node: str) -> None:
        """Put a blank machine in the node's place."""
        self.cut(node)
        self.rack(node)
        self.start(node)

    def rack(self, node: str) -> Box:
        box = self.boxes[node] = Box(node, self.fate)
        box.start_up = self.start_up
        box.content.whole = ChainMap({}, self.stand_ins.held)
        return box

    def _reboot(self, box: Box) -> None:
        def go_down(boot: int) -> None:
            if box.boots == boot:
                self.judge.reboots(box)
                box.disk.flush()
                self.kill_agent(box.name)
                box.lose_power()
                self.later(REBOOT_SECONDS[1], self.start, box.name)

        self.later(REBOOT_SECONDS[0], go_down, box.boots)

    async def _control(self, process: Process) -> None:
        store, transport = SimStore(self.log, process), SimTransport(self.broker, process)
        self.controller = ControllerLoop(
            store, transport, FLEET_KEY, self.sources, CIPHER, max_message=self.max_message
        )
        self.controller.ledger = self._ledger = EagerLedger(store, self.sources, e.CONTROLLER)
        if self.receiver.kinds:
            self.controller.courier = Courier(self.receiver, self.receiver.kinds, self.sources)
        await self.controller.run()

    async def _serve(self, box: Box, token: Token, process: Process) -> None:
        await AgentLoop(
            token,
            SimTransport(self.broker, process),
            SimJournal(box.journal, process, self.judge.windows.written),
            host_of(box, process, self.conduct),
            self.sources,
            CIPHER,
            self.conduct.handlers(box, process),
            EveryName(SimDriver(self.conduct.clusters, process)),
            max_message=self.max_message,
            rest=self.heartbeats.get(box.name, 0),
        ).run()

    # Looking on

    @property
    def state(self) -> State:
        return self._state_at(len(self.log.events))

    def _state_at(self, position: int) -> State:
        for event in self.log.events[self._state.position : position]:
            fold(self._state, event)
        return self._state

    @property
    def survey(self) -> Survey:
        if self._surveyed is None or self._surveyed[0] != len(self.log.events):
            self._surveyed = (len(self.log.events), survey(self.state, self._cache))
        return self._surveyed[1]

    def acknowledge(self, events: Sequence[e.Event]) -> None:
        self._acknowledged += events[-1:]
        self.check_acknowledged()

    def check_acknowledged(self) -> None:
        events = self.log.events
        if len(events) < self.past.position:
            self.fail(1, f"the log had reached position {self.past.position}, and now ends at {len(events)}")
        for event in self._acknowledged:
            if [each.time for each in events[event.position - 1 : event.position]] != [event.time]:
                self.fail(1, f"{event.kind} was acknowledged at position {event.position}, and is not there")

    def check_live_state(self) -> None:
        if self.controller:
            position = self.controller.ledger.state.position
            self._compare(self.controller, fold_all(self.log.events[:position]), Cache())

    def _compare(self, controller: ControllerLoop, fresh: State, cache: Cache) -> None:
        live = controller.ledger.state
        if live != fresh and _as_stored(live) != _as_stored(fresh):
            self.fail(9, f"the controller's state at position {live.position} is not the fold of the log")
            return
        ours, theirs = survey(fresh, cache), survey(live, controller.cache)
        wanted, found = ours.verdicts(), theirs.verdicts()
        for key in wanted | found if wanted != found else ():
            if wanted.get(key) != found.get(key):
                self.fail(9, f"the verdict on {'/'.join(key)} is {found.get(key)}, not {wanted.get(key)}")
        if ours.timers != theirs.timers or any(
            stack.state != theirs.stacks[name].state for name, stack in ours.stacks.items()
        ):
            self.fail(9, f"the controller's timers or stack states at position {live.position} are stale")

    def _committed(self, events: Sequence[e.Event]) -> None:
        forced: list[e.AttemptClosed] = []
        for event in events:
            for invariant, text in breaches(self.past, event):
                self.fail(invariant, text)
            self.diary.append((self.loop.now, event))
            if isinstance(event, e.AttemptClosed) and event.forced_by:
                forced.append(event)  # The checks work out for themselves what its cause ends.
                if event is events[-1]:
                    self.fail(6, f"attempt {event.attempt} was closed by force, with no cause")
                continue
            for text in unjust_closures(self.past, forced, event):
                self.fail(6, text)
            forced.clear()
            if isinstance(event, e.AttemptClosed):
                self.wire.closed(event)
            self.judge.before(event)
            self.execs.follow(event)
            self.past.follow(event)
            self.judge.outcome.follow(event)
            if isinstance(event, e.AttemptIssued):
                self.conduct.issued(event)
            self._provide(event)
        self.judge.outages.committed()
        resumes = isinstance(events[-1], e.ControllerStarted) and self._ledger and self._ledger.loaded
        if self.checks_every_commit:
            self.check_live_state()
        elif resumes and self.controller:
            # Its cache is new, so the rig's own need not be.
            self._compare(self.controller, self._state_at(events[0].position - 1), self._cache)

    def _provide(self, event: e.Event) -> None:
        """Do what people would around this event: rack a machine, hand it a token, or take it away."""
        match event:
            case e.NodeAdded():
                self.later(0, self.install, event.node)
            case e.NodeRemoved():
                self.cut(event.node)
                self.rack(event.node).powered = False
                self.fate.on_change(event.node)
            case e.TokenRotated():
                self.kill_agent(event.node)
                self.later(0.1, self.start, event.node)
            case e.ClusterFounded(admissions=admissions) if admissions:
                model = self.conduct.cluster(event.group)
                for admission in admissions:
                    model.add(admission.endpoint.node, admission.endpoint.peer_url)
            case e.ClusterFounded() if event.group not in self.conduct.clusters:
                self.later(0, self.discover_cluster, event.stack, event.group)

    def discover_cluster(self, stack: str, group: str) -> None:
        model, program = self.conduct.cluster(group), self.survey.stacks[stack].program
        for node in self.past.members([group]):
            model.add(node, program.endpoint(group, self.state.nodes[node]).peer_url, box=self.boxes[node])

    def _published(self, topic: str, payload: bytes) -> None:
        if report := self.wire.published(topic, payload):
            node = topic.rpartition("/")[2]
            self.sessions[node] = report.session
            self.judge.outcome.reported(self.boxes[node], report.incarnation)
            for progress in report.attempts:
                if progress.result and (issued := self.past.issued.get(progress.attempt)):
                    self.conduct.watch.ended(self.boxes[node], issued, progress.result.outcome == "succeeded")
