"""Messages from a controller that are rightly signed, but that make no sense."""

import json

import pytest

from reconvene.domain import wire
from reconvene.replay.rig import FLEET_KEY
from reconvene.replay.scenario import Simulation
from tests.support.tabletop import read

KEY = wire.Token.issue(FLEET_KEY, "a", 0).key
STACK = """
stack: s
nodes: {a: {}}
steps:
  one: {group: all, file: {path: f, content: "${{ secrets.key }}"}}
"""
CHALLENGE = {"type": "challenge", "nonce": "n"}
ASSIGNMENT = {
    "type": "assignment",
    "session": "s",
    "position": 1,
    "mark": "m",
    "confirm": True,
    "heard": 1,
    "heartbeat": 2,
}
TASK = {"stack": "s", "step": "one", "attempt": "a"}


@pytest.mark.parametrize(
    ("message", "field"),
    [
        (CHALLENGE | {"max_message": 1}, "max_message"),
        (CHALLENGE | {"heartbeat": 1e308}, "heartbeat"),
        (ASSIGNMENT | {"keep": [TASK | {"every": -1}]}, "every"),
        (ASSIGNMENT | {"keep": [TASK | {"attempt": "a" * 201}]}, "attempt"),
        (ASSIGNMENT | {"orders": [TASK | {"attempt": "a" * 201, "work": {}}]}, "attempt"),
        (ASSIGNMENT | {"mark": "m" * 201}, "mark"),
        (ASSIGNMENT | {"position": 2**64}, "position"),
        ({"type": "tail", "stack": "s", "step": "one", "id": "i" * 201}, "id"),
    ],
)
def test_a_value_that_the_agent_could_not_use_or_send_back_is_refused_by_name(message, field):
    found = wire.read(KEY, "topic", wire.sign_body(KEY, "topic", json.dumps(message).encode()), wire.DOWN)
    assert isinstance(found, wire.Malformed) and field in found.why


def file_of(sha256, size):
    return {"work": {"actions": [{"action": "file", "path": "f", "blob": {"sha256": sha256, "size": size}}]}}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"secrets": {"key": "not sealed"}}, "secret key is not set"),
        ({"step": "one:around:a"}, "no task to own it"),
        (file_of("0" * 65, 1), "impossible hash or size"),
        (file_of("0" * 64, -1), "impossible hash or size"),
    ],
    ids=["a secret that does not open", "a file in an around script", "no hash", "no size"],
)
def test_an_order_that_cannot_be_carried_out_fails_and_the_agent_lives(change, error):
    with Simulation() as sim:
        send, errors = sim.rig.broker.send, set()

        def tamper(topic, payload):
            message = json.loads(payload[65:])
            errors.update(
                each["result"].get("error") for each in message.get("attempts", ()) if "result" in each
            )
            if "orders" in message:
                message["orders"][0] |= change
                payload = wire.sign_body(KEY, topic, json.dumps(message).encode())
            send(topic, payload)

        sim.rig.broker.send = tamper
        sim.set_secret("key", "value")
        sim.apply(read(STACK))
        sim.until(lambda: errors, 10)
        assert error in errors.pop()
        sim.run(10)
        assert sim.node("a").link == "online"
