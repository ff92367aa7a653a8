"""Content between real processes."""

import os

from reconvene.adapters.mqtt.client import MqttTransport
from reconvene.domain import wire
from reconvene.domain.content import Blob
from reconvene.domain.messages import Piece, Pull, Span
from tests.support.slow_link import SlowLink


def test_a_transfer_shows_its_progress_and_outlasts_a_cut_and_a_restart_of_each_side(fleet):
    (fleet.folder / "image").write_bytes(image := os.urandom(1_500_000))
    fleet.apply("{stack: s, nodes: {a: {}}, steps: {ship: {group: all, file: {path: got, source: image}}}}")
    fleet.start_controller()
    with SlowLink(fleet.port, kbit=2000, round_trip=0.02) as link:
        agent = fleet.start_agent("a", broker=link.url)
        fleet.until(lambda: link.total > 700_000)
        link.kbit = 16
        fleet.until(lambda: fleet.task("s", "ship").reason, lambda why: why and why.endswith("of 1,500 kB"))
        assert "receiving content: " in fleet.cli("status").stdout
        assert fleet.api.why("s").tasks[0].chain[0].kind == "receiving"
        link.cut()
        agent.restart()
        fleet.controller.restart()
        link.kbit = None
        fleet.wait("s")
    assert (fleet.work("a") / "got").read_bytes() == image
    assert link.carried["down"] < 1.35 * len(image)
    assert not fleet.events("attempt_noted")


def test_a_node_is_served_only_what_its_own_orders_name(fleet):
    for name in "ab":
        (fleet.folder / name).write_text(f"for {name}" * 200)
    fleet.apply("""
        stack: s
        nodes: {a: {groups: [first]}, b: {groups: [second]}}
        steps:
          a: {group: first, do: [file: {path: got, source: a}, run: gate a]}
          b: {group: second, do: [file: {path: got, source: b}, run: gate b]}
    """)
    fleet.start()
    for name in "ab":
        fleet.wait_for_marks(name)
    token = wire.Token.parse(fleet.api.token("a"))
    up, down = (wire.topic(token.fleet, way, "a") for way in ("up", "down"))

    async def answer(serial, data):
        pull = Pull(serial, serial, 0, 1000, (Span(Blob.of(data).sha256, 0, len(data)),))
        async with MqttTransport(fleet.broker).connect(down) as connection:
            await connection.publish([(up, wire.sign(token.key, up, pull))])
            while True:
                for _, payload in await connection.receive():
                    piece = wire.verify(token.key, down, payload, wire.DOWN)
                    if isinstance(piece, Piece) and piece.serial == serial:
                        assert wire.verify(token.key, down, payload + b"!", wire.DOWN) is None
                        return piece

    assert b"for a" in fleet.portal.call(answer, 1, b"for a" * 200).data
    refused = fleet.portal.call(answer, 2, b"for b" * 200)
    assert (refused.refusal, refused.data) == ("unordered", b"")
