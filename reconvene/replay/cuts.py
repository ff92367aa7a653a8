"""Where the power can be cut in a run, and how a chosen cut is made."""

from collections.abc import Sequence
from math import gcd
from random import Random
from typing import Literal, NamedTuple, TypeVar

from reconvene.replay.rig import BROKER, CONTROLLER, OPERATOR, Rig
from reconvene.replay.story import FAULT

T = TypeVar("T")

EXHAUSTIVE_CUTS = 10_000
"""With no number given, every cut is tried if there are at most this many, and otherwise this many."""
TIMINGS = 1_000
"""A seed's last three digits choose a run's timing, and the digits before them the first cut."""
LONG_OUTAGE_SECONDS = 12.0
"""Long enough for a node to be declared offline."""


class Point(NamedTuple):
    place: str
    what: str


class Cut(NamedTuple):
    """A loss of power at point number `at` of a run, and with `again`, that many points into the recovery."""

    at: int
    point: Point
    victim: Literal["controller", "broker", "node", "agent", "everything"]
    node: str = ""
    again: int = 0

    @property
    def size(self) -> int:
        """How much it does: least to one process, and most to everything twice."""
        return {"agent": 0, "everything": 2}.get(self.victim, 1) + bool(self.again)

    def __str__(self) -> str:
        again = ", and again during the recovery" if self.again else ""
        return f"{_blow(self.victim, self.node)} {self.point.what} by {self.point.place} (point {self.at}){again}"


def _blow(victim: str, node: str) -> str:
    if victim == "agent":
        return f"the agent of {node} was killed"
    return {"node": node, "everything": "everything"}.get(victim, f"the {victim}") + " lost power"


def cuts_at(points: Sequence[Point]) -> list[Cut]:
    """Each point is cut for each kind of victim. A point that is on no node takes the nodes in turn."""
    nodes = sorted({point.place for point in points} - {CONTROLLER, OPERATOR})
    chance = Random(len(points))
    cuts = []
    for at, point in enumerate(points):
        on_node = point.place not in (CONTROLLER, OPERATOR)
        cuts += [Cut(at, point, "controller"), Cut(at, point, "broker"), Cut(at, point, "everything")]
        if nodes:
            cuts.append(Cut(at, point, "node", point.place if on_node else nodes[at % len(nodes)]))
        if on_node:
            cuts.append(Cut(at, point, "agent", point.place))
        cuts.append(Cut(at, point, "everything", again=chance.randint(1, 20 + 15 * len(nodes))))
    return cuts


def sample(possible: Sequence[T], cuts: int | None, seed: int) -> list[tuple[T, int]]:
    """Distinct cuts, evenly spread, each with the seed that makes it the first."""
    total, (first, timing) = len(possible), divmod(seed, TIMINGS)
    stride = next(each for each in range(int(total * 0.618) + 1, total + 2) if gcd(each, total) == 1)
    offset = Random(timing).randrange(total or 1)
    turns = range(first, first + min(total, EXHAUSTIVE_CUTS if cuts is None else cuts))
    return [(possible[(offset + turn * stride) % total], turn * TIMINGS + timing) for turn in turns]


class Switch:
    """Counts a run's points as they pass, and makes the cut when its point comes."""

    def __init__(self, rig: Rig, cut: Cut | None) -> None:
        self.points: list[Point] = []
        self.made = False
        self._rig, self._cut = rig, cut
        self._next = cut.at if cut else -1
        rig.fate.on_point = self._pass

    def _pass(self, place: str, what: str) -> None:
        self.points.append(Point(place, what))
        if self._cut and len(self.points) == self._next + 1:
            if not self.made:
                self._next += self._cut.again
            self.made = True
            strike(self._rig, self._cut.victim, self._cut.node, Point(place, what))


def strike(rig: Rig, victim: str, node: str = "", point: Point | None = None, long_rate: float = 0.1) -> None:
    """Cut the power, and have each part come back in its own time, which at `long_rate` is a long one."""
    rig.tell(FAULT + _blow(victim, node) + (f" (at {point.place}: {point.what})" if point else ""))
    places = {"controller": [CONTROLLER], "broker": [BROKER], "everything": [CONTROLLER, BROKER, *rig.boxes]}
    chance = rig.fate.random
    slow = chance.random() < long_rate
    for place in places.get(victim, [node] if node in rig.boxes else []):
        (rig.kill_agent if victim == "agent" else rig.cut)(place)
        long = slow and (victim != "everything" or chance.random() < 0.5)
        rig.later(LONG_OUTAGE_SECONDS if long else chance.uniform(0.01, 0.3), rig.start, place)
