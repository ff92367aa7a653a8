"""Access to the broker gives no control: only a node's current token speaks for it, or to it."""

import json
import random

from msgspec.structs import replace

from reconvene.domain import messages as m
from reconvene.domain import wire
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.domain.spec import Run
from reconvene.domain.work import Result, Work

STACK = """
    stack: s
    vars: {version: 1}
    nodes: {a: {}, b: {locked: true}}
    steps:
      work:
        group: all
        env: {VERSION: "${{ vars.version }}"}
        run: gate "work-$VERSION"
"""


def token(fleet, node):
    return wire.Token.parse(fleet.api.token(node))


def topics(token):
    return [wire.topic(token.fleet, way, token.node) for way in ("up", "down")]


def latest(client, topic, decoder, kind):
    """Messages are not encrypted, so anyone can read what a convincing one would have to say."""
    heard = [decoder.decode(payload[65:]) for on, payload in list(client.heard) if on == topic]
    return next((message for message in reversed(heard) if isinstance(message, kind)), None)


def without_the_key(fleet, topic, message):
    """The message unsigned, and signed with an empty key, a made-up one and that of node `b`."""
    signed = [wire.sign(key, topic, message) for key in (b"", bytes(32), token(fleet, "b").key)]
    as_b = [wire.sign(token(fleet, "b").key, other, message) for other in topics(token(fleet, "b"))]
    return [(topic, payload) for payload in (signed[0][65:], signed[0][64:], *signed, *as_b)]


def start(fleet, bystander):
    fleet.apply(STACK)
    fleet.start_controller()
    client = bystander(fleet)
    fleet.start_agent("a")
    fleet.wait_for_marks("work-1")
    return client


def finish_with_another_version(fleet):
    """Whatever was published earlier has been delivered by the time this has gone through."""
    fleet.open_gate("work-2")
    fleet.apply(STACK, {"version": 2})
    fleet.wait("s")


def test_an_order_runs_only_if_it_is_signed_with_the_nodes_own_key(any_fleet, bystander):
    fleet, client = any_fleet, start(any_fleet, bystander)
    _, down = topics(a := token(fleet, "a"))
    real = fleet.until(lambda: latest(client, down, wire.DOWN, m.Assignment))

    def ordering(name):
        order = m.Order(name, "s", name, Work(actions=(Run(f"mark {name}"),), sync=False))
        return replace(real, position=fleet.api.status().position, orders=(*real.orders, order))

    client.publish(without_the_key(fleet, down, ordering("unsigned")))
    # The same order with the right key does run, so only the key stood in the way.
    fleet.until(
        lambda: client.publish([(down, wire.sign(a.key, down, ordering("signed")))]) or fleet.marks("signed")
    )
    finish_with_another_version(fleet)
    assert fleet.marks("unsigned") == []


def test_a_result_counts_only_from_the_node_that_ran_it(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    client = start(fleet, bystander)
    up, _ = topics(token(fleet, "a"))
    attempt = fleet.task("s", "work", "a").attempt
    real = latest(client, up, wire.UP, m.Report)
    claim = (m.Progress(attempt, "s", "work", result=Result("succeeded", {"by": "another"})),)
    client.publish(without_the_key(fleet, up, replace(real, sequence=real.sequence + 1000, attempts=claim)))

    # Node b, properly signed in as itself, claims the attempt too.
    b_up, b_down = topics(b := token(fleet, "b"))
    sequences = iter(range(1, 100_000))

    def claim_as_b():
        challenge = latest(client, b_down, wire.DOWN, m.Challenge)
        report = m.Report(
            "session", next(sequences), "one", challenge.nonce if challenge else "", attempts=claim
        )
        client.publish([(b_up, wire.sign(b.key, b_up, report))])
        return fleet.events("result_rejected", node="b", attempt=attempt)

    fleet.until(claim_as_b)
    assert fleet.task("s", "work", "a").state == "running"
    fleet.open_gate("work-1")
    assert fleet.wait_for_task("s", "work", "a").outputs == {}


def test_a_recording_of_all_traffic_changes_nothing_even_after_restarts(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    fleet.open_gate("work-1")
    client = start(fleet, bystander)
    fleet.wait("s")
    recording = list(client.heard)
    assert any(b"work-$VERSION" in payload for _, payload in recording)
    finish_with_another_version(fleet)
    client.publish(recording)
    fleet.controller.restart()
    fleet.agents["a"].restart()
    fleet.until(lambda: client.publish(recording) or len(fleet.events("node_online")) > 1)
    client.publish(recording + recording[::-1])
    fleet.api.rerun("s", "work")
    fleet.wait("s")
    assert (fleet.marks("work-1"), fleet.marks("work-2")) == (["a"], ["a", "a"])
    assert not fleet.events("node_conflicted") and not fleet.events("result_rejected")
    assert len({event.session for event in fleet.events("node_online")}) == 2


def test_garbage_on_any_topic_disturbs_nothing(any_fleet, bystander):
    fleet, client = any_fleet, start(any_fleet, bystander)
    up, down = topics(a := token(fleet, "a"))
    chance = random.Random(1)
    bodies = [
        b"",
        b"\n",
        b"null",
        b"{}",
        b"\xff" * 70,
        b"[" * 100_000,
        json.dumps({"type": "report"}).encode(),
    ]
    bodies += [chance.randbytes(chance.randrange(200)) for _ in range(30)]
    strange = [f"{up}x", up.removesuffix("a"), f"{up}/deeper", f"{up}\u00e9", "reconvene"]
    client.publish((topic, body) for topic in (up, down, *strange) for body in bodies)
    # What is signed but malformed, or too large, is no better.
    bodies.append(b'{"type":"challenge","nonce":"%s"}' % (b"x" * MESSAGE_BYTES))
    client.publish(
        (on, wire._signature(a.key, on, body) + b"\n" + body) for on in (up, down) for body in bodies
    )
    fleet.open_gate("work-1")
    fleet.wait("s")
    assert fleet.marks("work-1") == ["a"]
    assert len({event.session for event in fleet.events("node_online")}) == 1
    for process in fleet.processes:
        assert process.is_running and "Traceback" not in process.output()


def test_rotation_and_removal_revoke_a_token(mosquitto_fleet, bystander):
    fleet = mosquitto_fleet
    fleet.open_gate("work-1")
    fleet.open_gate("work-2")
    client = start(fleet, bystander)
    fleet.wait("s")

    def is_shut_out(old):
        """The agent goes on reporting, and nothing that it is sent is for its key."""
        up, down = topics(old)
        fleet.until(
            lambda: [
                on
                for on, data in client.heard
                if on == down and not wire.verify(old.key, on, data, wire.DOWN)
            ]
        )
        client.heard.clear()
        fleet.until(lambda: any(on == up for on, _ in client.heard))
        return not any(wire.verify(old.key, on, data, wire.DOWN) for on, data in client.heard if on == down)

    first = token(fleet, "a")
    fleet.api.token("a", rotate=True)
    fleet.apply(STACK, {"version": 2})
    assert is_shut_out(first) and fleet.marks("work-2") == []
    fleet.agents["a"].terminate()
    fleet.start_agent("a")
    fleet.wait("s")
    assert (fleet.marks("work-1"), fleet.marks("work-2")) == (["a"], ["a"])

    second = token(fleet, "a")
    fleet.api.remove_node("a", force=True)
    client.heard.clear()
    fleet.apply(STACK, {"version": 2})
    assert is_shut_out(second) and fleet.marks("work-2") == ["a"]
    assert token(fleet, "a") not in (first, second)
