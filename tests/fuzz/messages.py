"""Rightly signed messages with hostile content, given to the production controller and agent in the simulator.

An input is a number, a newline and a body. The body takes the place of that message of a rollout, in its direction.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from random import Random

from msgspec import inspect

import reconvene
from reconvene.domain import messages, wire
from reconvene.projections.fold import fold_all
from reconvene.replay.rig import FLEET_KEY, Rig
from reconvene.replay.scenario import Simulation
from tests.fuzz.mutations import invent, places, spoil_bytes, vary

STACK = """
stack: s
nodes: {a: {}}
steps:
  first: {group: all, run: x, check: x, outputs: [port], env: {LONG: LONG_TEXT}}
  second:
    group: all
    after: [first]
    env: {PORT: "${{ steps.first.outputs.port }}", KEY: "${{ secrets.key }}"}
    do:
      - file: {path: attached, source: attached}
      - service: {name: app, command: [app]}
"""
_ROLLOUT_SECONDS = 1.0
_AFTERMATH_SECONDS = 6.0
_CRASH = 10
_TOKEN = wire.Token.issue(FLEET_KEY, "a", 0)


def _fail_on_a_crash(rig, invariant, text):
    """The other invariants hold both sides to the truth, which these messages do not tell."""
    if invariant == _CRASH:
        rig.broken = rig.broken or sys.exception() or AssertionError(text)


class Messages:
    def __init__(self):
        Path("attached").write_bytes(Random(0).randbytes(3000))
        Path("stack.yaml").write_text(STACK.replace("LONG_TEXT", "x" * 1100))
        self._stack, self._topic = reconvene.load("stack.yaml"), wire.topic(_TOKEN.fleet, self.way, "a")
        Rig.fail = _fail_on_a_crash
        self._bodies, self._kind = self._play(None, b""), inspect.type_info(self.type)
        self.examples = [b"%d\n%s" % each for each in enumerate(self._bodies)]
        self._heads = [json.loads(body.partition(b"\n")[0]) for body in self._bodies]
        words = defaultdict(list)
        for container, index in places(self._heads):
            words[type(container[index])].append(container[index])
        self._words = words[str]

    def _play(self, at, body):
        with Simulation() as sim:
            sent, send = [], sim.rig.broker.send

            def tamper(topic, payload):
                if topic == self._topic:
                    if len(sent) == at:
                        payload = wire.sign_body(_TOKEN.key, topic, body)
                    sent.append(payload[65:])
                send(topic, payload)

            sim.rig.broker.send = tamper
            sim.set_secret("key", "value")
            sim.apply(self._stack)
            sim.run(_ROLLOUT_SECONDS + _AFTERMATH_SECONDS * (at is not None))
            if at is None:
                sim.wait("s", "converged")
            json.dumps([sim.status("s").to_dict(), sim.node("a").to_dict()], allow_nan=False)
            assert fold_all(sim.events) and all(event.summary() for event in sim.events)
            return list(sent)

    def make(self, random):
        at, way = random.randrange(len(self._bodies)), random.random()
        head, (_, newline, raw) = self._heads[at], self._bodies[at].partition(b"\n")
        if way < 0.15:
            return b"%d\n%s" % (at, spoil_bytes(random, self._bodies[at], self._bodies))
        if way < 0.3:
            head = invent(random, self._kind, self._words)
        elif raw and way < 0.7:
            raw = spoil_bytes(random, raw[:40], self._bodies) + raw[40:]
            head = head | {"size": len(raw)}
        else:
            for _ in range(random.choice([1, 1, 2, 3])):
                head = vary(random, head, self._kind, self._words)
        return b"%d\n%s" % (at, json.dumps(head, separators=(",", ":")).encode() + newline + raw)

    def read(self, data):
        at, _, body = data.partition(b"\n")
        signed = wire.sign_body(_TOKEN.key, self._topic, body)
        assert wire.read(bytes(32), self._topic, signed, self.decoder) is None
        assert wire.read(_TOKEN.key, self._topic, body, self.decoder) is None
        self._play(int(at), body)
        return not isinstance(wire.read(_TOKEN.key, self._topic, signed, self.decoder), wire.Malformed)


class ToController(Messages):
    way, type, decoder = "up", messages.Up, wire.UP


class ToAgent(Messages):
    way, type, decoder = "down", messages.Down, wire.DOWN
