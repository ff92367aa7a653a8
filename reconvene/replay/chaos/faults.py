"""What the world does to a fleet in a chaos run."""

from collections.abc import Callable
from functools import partial

from reconvene.replay.chaos.moves import Moves
from reconvene.replay.cuts import Point, strike
from reconvene.replay.rig import BROKER, CONTROLLER
from reconvene.replay.scenario import Simulation
from reconvene.replay.story import FAULT
from reconvene.replay.world.box import Box
from reconvene.replay.world.host import Act

DAY_SECONDS = 86_400.0


class Faults:
    def __init__(self, sim: Simulation, record: Moves, gentle: bool) -> None:
        """The `gentle` moves break no service and no step by themselves."""
        self._sim, self._rig, self._chance, self._record = sim, sim.rig, sim.rig.fate.random, record
        self._cuts: float | None = None
        self._wiped: dict[str, str | None] = {}
        """The incarnation that each re-imaged node had."""
        self.moves: list[Callable[[], None]] = [
            self._strike,
            self._switch_off,
            self._partition,
            sim.heal,
            self._refuse_writes,
            self._jump_clock,
            self._kill_script,
        ]
        if not gentle:
            self.moves += [
                self._spoil_step,
                sim.mend,
                self._drift,
                self._kill_service,
                self._reimage,
                self._damage_journal,
            ]

    def begin(self) -> None:
        rig = self._rig
        for part, name, highest, words in (
            (rig.broker, "losses", 0.3, "messages are lost"),
            (rig.broker, "repeats", 0.3, "messages are repeated"),
            (rig.broker, "delays", 0.3, "messages come late"),
            (rig.fate, "stalls", 0.2, "disks stall"),
            (rig.log, "failures", 0.2, "writes to the log fail"),
        ):
            if self._record.makes(self._chance, name) and (rate := self._rate(highest)):
                setattr(part, name, rate)
                self._tell(f"from now on, some {words}")
        self._record.choose(self._chance, "cuts")
        self._cuts, rig.fate.on_point = self._rate(0.02), self._maybe_cut

    def end(self) -> None:
        rig = self._rig
        rig.broker.losses = rig.broker.repeats = rig.broker.delays = 0.0
        rig.fate.stalls, rig.log.failures, self._cuts = 0.0, 0.0, None
        for box in rig.boxes.values():
            box.journal.failures = 0.0
        for model in rig.conduct.clusters.values():
            model.failures = 0.0
        self._sim.mend()
        self._sim.heal()

    def destroyed_a_majority(self) -> bool:
        """Whether so many members have lost their data, or are down and unwanted, that no cluster can form."""
        rig = self._rig
        for group, model in rig.conduct.clusters.items():
            voters, seated = model.voters(), rig.past.seated.get(group, {})
            intact = [
                seat
                for seat in voters
                if seat.node in rig.past.nodes
                and seat.box in (None, rig.boxes[seat.node])
                and (model.is_up(seat) or seat.node in rig.past.members([group]))
                and (seat.box or seated.get(seat.node) == rig.past.incarnations.get(seat.node))
            ]
            if group in rig.past.seated and 2 * len(intact) <= len(voters):
                return True
        return False

    def _rate(self, highest: float) -> float:
        return self._chance.choice((0.0, highest * self._chance.random()))

    def _maybe_cut(self, place: str, what: str) -> None:
        if self._cuts is not None:
            point = Point(place, what)
            if self._record.strikes(self._chance, point, partial(self._rig.fate.happens, self._cuts)):
                self._strike(point)

    def _tell(self, what: str) -> None:
        self._rig.tell(FAULT + what)

    def _node(self) -> str:
        return self._chance.choice([*self._rig.past.nodes] or [""])

    def _box(self) -> Box:
        return self._rig.boxes.get(self._node()) or Box("", self._rig.fate)

    def _strike(self, point: Point | None = None) -> None:
        victim = self._chance.choice(("controller", "broker", "everything", "node", "agent"))
        strike(
            self._rig,
            victim,
            point.place if point and point.place in self._rig.boxes else self._node(),
            point,
        )

    def _switch_off(self) -> None:
        place = self._chance.choice((CONTROLLER, BROKER, self._node(), self._node()))
        self._tell(f"{place} was switched off for a while")
        self._sim.power_off(place)
        self._rig.later(self._chance.uniform(1, 40), self._sim.power_on, place)

    def _partition(self) -> None:
        place = self._chance.choice((CONTROLLER, self._node(), self._node()))
        self._tell(f"{place} was cut off from the broker for a while")
        self._sim.partition(place)
        self._rig.later(self._chance.uniform(1, 40), self._rig.broker.cut_off.discard, place)

    def _refuse_writes(self) -> None:
        rate, box = self._chance.choice((0.0, 0.3, 1.0)), self._box()
        box.journal.failures = rate
        self._tell(f"the disk of {box.name} refuses {rate:.0%} of the agent's writes")
        for model in self._rig.conduct.clusters.values():
            model.failures = self._chance.choice((0.0, 0.5))

    def _jump_clock(self) -> None:
        self._tell("the clock jumped")
        self._rig.sources.skew += self._chance.uniform(-DAY_SECONDS, DAY_SECONDS)

    def _spoil_step(self) -> None:
        chance = self._chance
        steps = [step for revision in self._rig.past.revisions.values() for step in revision.steps]
        act = chance.choice((Act(code=1), Act(code=1, seconds=2), Act(seconds=3), Act(seconds=35)))
        node = chance.choice((None, self._node()))
        undo, times = chance.random() < 0.2, chance.choice((1, 2, 100))
        self._sim.behave(step := chance.choice(steps or [""]), act, node=node, undo=undo, times=times)
        how = "fail" if act.code else "take long"
        self._tell(f"{'the undo of ' * undo}step {step} was made to {how} on {node or 'any node'}")

    def _drift(self) -> None:
        if done := [issued for issued in self._rig.past.in_effect.values() if issued and issued.holds]:
            issued = self._chance.choice(done)
            self._tell(f"somebody changed what step {issued.step} had put on {issued.node}")
            self._sim.drift(issued.stack, issued.step, issued.node)

    def _kill_service(self) -> None:
        if (box := self._box()).daemons:
            self._rig.disturb(box.name)
            name = self._chance.choice([*box.daemons])
            self._tell(f"service {name} was killed on {box.name}")
            box.end_service(name)

    def _kill_script(self) -> None:
        """The agent dies together with its scripts, and the machine stays up."""
        strike(self._rig, "agent", (box := self._box()).name)
        for script in box.scripts.values():
            if script.running:
                script.end(None)

    def _reimage(self) -> None:
        if node := self._node():
            self._wiped[node] = self._rig.past.incarnations.get(node)
            self._tell(f"{node} was re-imaged")
            self._sim.reimage(node)

    def _damage_journal(self) -> None:
        """Not before a re-imaged node has reported: nobody could then tell that the rest of its disk is gone."""
        node = self._node()
        if node in self._rig.boxes and self._wiped.get(node, "") != self._rig.past.incarnations.get(node):
            self._tell(f"the journal of {node} was damaged")
            self._sim.damage_journal(node)
