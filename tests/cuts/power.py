"""Cuts a fleet's power again and again while it works, and counts the cuts."""

from collections import Counter
from random import Random

from reconvene.replay.cuts import Point, strike
from reconvene.replay.rig import CONTROLLER, OPERATOR

AT_A_NODE = {"node": 47, "agent": 38, "bystander": 5, "controller": 4, "broker": 4, "everything": 2}
ELSEWHERE = {"controller": 36, "node": 25, "agent": 20, "bystander": 5, "broker": 10, "everything": 4}
"""How often each is the victim, by where the point is. A bystander is any node, with or without work."""
COMMON = {"a publish": 0.15, "a commit": 0.5, "a journal write": 0.6}
"""These points are passed more often than others, and so are chosen less readily."""
BURSTS = (1, 2, 4, 6, 8, 12)
LONGEST_GAP_POINTS = 10
LONG_OUTAGES = 0.002


class Power:
    """Cuts come in bursts, a few points apart. A burst begins only once the work has got further.

    A cut is made, and counted, only if its victim is running and work is under way.
    """

    def __init__(self, rig, seed):
        self.counts = Counter()
        self._rig, self._chance = rig, Random(f"power {seed}")
        self._rate = self._chance.uniform(0.2, 1.0)
        self._left = self._gap = 0
        self._reached = None
        self._were_cut = set()

    def passes(self, place, what):
        if self._left:
            self._gap -= 1
            if self._gap > 0:
                return
        elif not self._begins_burst(what):
            return
        if self._cut(Point(place, what)):
            self._left -= 1
            self._gap, self._reached = self._chance.randint(1, LONGEST_GAP_POINTS), self._progress()

    def _begins_burst(self, what):
        chosen = self._chance.random() < self._rate * COMMON.get(what.partition(" ")[2], 1)
        if chosen and self._progress() != self._reached and (self._busy() or self._rig.is_on(OPERATOR)):
            self._left, self._gap = self._chance.choice(BURSTS), 0
        return self._left

    def _progress(self):
        """Nothing that a recovery does over again changes this."""
        rig = self._rig
        content = sum(len(box.content.whole) for box in rig.boxes.values())
        begun = len(rig.conduct.watch.starts) + len(rig.execs.starts)
        return len(rig.past.issued), len(rig.past.open), begun, content, len(rig.log.blobs.held)

    def _busy(self):
        """The nodes with an open attempt or ad-hoc command."""
        rig = self._rig
        return sorted({each.node for each in rig.past.open.values()} | rig.execs.busy)

    def _cut(self, point):
        rig, chance, busy = self._rig, self._chance, self._busy()
        if not (busy or rig.is_on(OPERATOR)):
            return False
        on_node = point.place not in (CONTROLLER, OPERATOR)
        odds = AT_A_NODE if on_node else ELSEWHERE
        (victim,) = chance.choices([*odds], odds.values())
        node = ""
        if victim == "bystander":
            victim, node = "node", chance.choice([*rig.boxes] or [""])
        elif victim in ("node", "agent"):
            node = point.place if point.place in busy else chance.choice(busy or [""])
        if not self._is_running(victim, node):
            return False
        self.counts.update(["cuts", ("victim", victim), ("point", point.what)])
        self.counts["in a recovery"] += self._is_recovering(victim, node)
        self.counts["of a node with no work of its own"] += bool(node) and node not in busy
        strike(rig, victim, node, point, LONG_OUTAGES)
        return True

    def _is_running(self, victim, node):
        rig = self._rig
        if victim == "everything":
            return self._is_running("controller", "") and any(map(rig.is_on, rig.boxes))
        return (
            rig.broker.up if victim == "broker" else rig.is_on(CONTROLLER if victim == "controller" else node)
        )

    def _is_recovering(self, victim, node):
        """Whether the victim has been cut before, and is not yet back in touch."""
        rig = self._rig
        running = [name for name in rig.boxes if rig.is_on(name)]
        if victim == "everything":
            parts = [("controller", ""), ("broker", ""), *(("node", name) for name in running)]
            return any([self._is_recovering(*each) for each in parts])  # noqa: C419 - each is marked as cut
        if (node or victim) not in self._were_cut:
            self._were_cut.add(node or victim)
            return False
        if victim == "broker":
            return not any(rig.broker.subscribers.values())
        if victim == "controller":
            return not (rig.controller.leading and any(map(rig.controller.exchange.is_live, running)))
        presence = rig.state.presence.get(node)
        return bool(presence) and presence.session != rig.sessions.get(node)
