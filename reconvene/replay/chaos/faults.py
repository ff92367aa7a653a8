"""What the world does to a fleet in a chaos run."""

from collections.abc import Callable

from reconvene.replay.cuts import strike
from reconvene.replay.rig import BROKER, CONTROLLER
from reconvene.replay.scenario import Simulation
from reconvene.replay.world.box import Box
from reconvene.replay.world.host import Act

DAY_SECONDS = 86_400.0


class Faults:
    def __init__(self, sim: Simulation) -> None:
        self._sim, self._rig, self._chance = sim, sim.rig, sim.rig.fate.random
        self._cuts = 0.0
        self._wiped: dict[str, str | None] = {}
        """The incarnation that each re-imaged node had."""
        self.moves: list[Callable[[], None]] = [
            self._strike,
            self._switch_off,
            self._partition,
            sim.heal,
            self._refuse_writes,
            self._jump_clock,
            self._spoil_step,
            sim.mend,
            self._drift,
            self._kill_service,
            self._kill_script,
            self._reimage,
            self._damage_journal,
        ]

    def begin(self) -> None:
        rig = self._rig
        rig.broker.losses, rig.broker.repeats, rig.broker.delays = (self._rate(0.3) for _ in range(3))
        rig.fate.stalls, rig.log.failures, self._cuts = self._rate(0.2), self._rate(0.2), self._rate(0.02)
        rig.fate.on_point = self._maybe_cut

    def end(self) -> None:
        rig = self._rig
        rig.broker.losses = rig.broker.repeats = rig.broker.delays = 0.0
        rig.fate.stalls = rig.log.failures = self._cuts = 0.0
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
        if self._rig.fate.happens(self._cuts):
            self._strike(place)

    def _node(self) -> str:
        return self._chance.choice([*self._rig.past.nodes] or [""])

    def _box(self) -> Box:
        return self._rig.boxes.get(self._node()) or Box("", self._rig.fate)

    def _strike(self, place: str = "") -> None:
        victim = self._chance.choice(("controller", "broker", "everything", "node", "agent"))
        strike(self._rig, victim, place if place in self._rig.boxes else self._node())

    def _switch_off(self) -> None:
        place = self._chance.choice((CONTROLLER, BROKER, self._node(), self._node()))
        self._sim.power_off(place)
        self._rig.later(self._chance.uniform(1, 40), self._sim.power_on, place)

    def _partition(self) -> None:
        place = self._chance.choice((CONTROLLER, self._node(), self._node()))
        self._sim.partition(place)
        self._rig.later(self._chance.uniform(1, 40), self._rig.broker.cut_off.discard, place)

    def _refuse_writes(self) -> None:
        self._box().journal.failures = self._chance.choice((0.0, 0.3, 1.0))
        for model in self._rig.conduct.clusters.values():
            model.failures = self._chance.choice((0.0, 0.5))

    def _jump_clock(self) -> None:
        self._rig.sources.skew += self._chance.uniform(-DAY_SECONDS, DAY_SECONDS)

    def _spoil_step(self) -> None:
        chance = self._chance
        steps = [step for revision in self._rig.past.revisions.values() for step in revision.steps]
        act = chance.choice((Act(code=1), Act(code=1, seconds=2), Act(seconds=3), Act(seconds=35)))
        node = chance.choice((None, self._node()))
        undo, times = chance.random() < 0.2, chance.choice((1, 2, 100))
        self._sim.behave(chance.choice(steps or [""]), act, node=node, undo=undo, times=times)

    def _drift(self) -> None:
        if done := [issued for issued in self._rig.past.in_effect.values() if issued and issued.holds]:
            issued = self._chance.choice(done)
            self._sim.drift(issued.stack, issued.step, issued.node)

    def _kill_service(self) -> None:
        if (box := self._box()).daemons:
            self._rig.disturb(box.name)
            del box.daemons[self._chance.choice([*box.daemons])]

    def _kill_script(self) -> None:
        """The agent dies together with its scripts, and the machine stays up."""
        strike(self._rig, "agent", (box := self._box()).name)
        for script in box.scripts.values():
            if script.running:
                script.end(None)

    def _reimage(self) -> None:
        if node := self._node():
            self._wiped[node] = self._rig.past.incarnations.get(node)
            self._sim.reimage(node)

    def _damage_journal(self) -> None:
        """Not before a re-imaged node has reported: nobody could then tell that the rest of its disk is gone."""
        node = self._node()
        if node in self._rig.boxes and self._wiped.get(node, "") != self._rig.past.incarnations.get(node):
            self._sim.damage_journal(node)
