"""The network repeats, loses and breaks."""

import os
import signal
from collections import Counter

import anyio
import pytest

import reconvene
from reconvene.domain.limits import CHUNK_BYTES
from tests.support.relay import Relay

CROWD = 100
STACK = """
stack: shop
nodes: {a: {}}
vars: {version: 1}
steps:
  one:
    group: all
    repeatable: false
    env: {VERSION: "${{ vars.version }}"}
    run: gate one; echo "$VERSION" >> versions
  two:
    group: all
    watch: [one]
    run: mark two
"""


@pytest.fixture
def relay(fleet):
    with Relay(fleet.port) as link:
        yield link


def start_behind(relay, fleet):
    fleet.start_controller()
    fleet.start_agent("a", broker=relay.url)


def test_messages_that_arrive_twice_or_long_afterwards_run_nothing_twice(fleet, relay):
    relay.copies = 2
    fleet.open_gate("one")
    fleet.apply(STACK)
    start_behind(relay, fleet)
    for version in (2, 3):
        fleet.wait("shop")
        relay.play_back()
        fleet.apply(STACK, {"version": version})
    fleet.wait("shop")
    assert fleet.lines("a", "versions") == ["1", "2", "3"]
    assert len(fleet.marks("two")) == 3
    assert len(fleet.events("node_online")) == 1
    assert fleet.events("result_rejected") == []


def test_the_result_arrives_though_the_broker_restarts_as_the_step_ends(mosquitto_fleet):
    fleet = mosquitto_fleet
    fleet.apply(STACK)
    fleet.start()
    fleet.wait_for_marks("one")
    # A frozen broker's socket still takes the report, which then dies with it.
    fleet.mosquitto.process.send_signal(signal.SIGSTOP)
    fleet.open_gate("one")
    fleet.until(lambda: "succeeded" in fleet.agents["a"].output())
    fleet.mosquitto.kill()
    fleet.mosquitto.start()
    fleet.wait("shop")
    assert (fleet.marks("one"), fleet.marks("two")) == (["a"], ["a"])


def test_a_link_that_flaps_or_goes_silent_has_nothing_deployed_again(fleet, relay):
    fleet.apply(STACK)
    start_behind(relay, fleet)
    fleet.wait_for_marks("one")
    for _ in range(5):
        before = relay.connections
        relay.cut()
        fleet.until(lambda before=before: relay.connections > before)

    relay.copies = 0
    fleet.open_gate("one")
    fleet.wait_for_node("a", "offline")
    assert "silent" in fleet.wait("shop", "blocked").reason
    relay.copies = 1
    fleet.wait("shop")
    assert (fleet.marks("one"), fleet.marks("two")) == (["a"], ["a"])
    assert len(fleet.events("attempt_issued")) == 2


def test_a_crowd_that_reconnects_at_once_all_returns_and_nothing_is_deployed_again(any_fleet):
    fleet, runs = any_fleet, Counter()
    nodes = [f"n{number}" for number in range(CROWD)]

    async def count(call):
        runs[call.step, call.node] += 1

    async def crowd(tokens):
        async with anyio.create_task_group() as tasks:
            for node, token in tokens.items():
                place = {"broker": fleet.broker, "dir": fleet.agent_dir(node), "token": token}
                tasks.start_soon(reconvene.Agent(node, **place, handlers={"count": count}).run)

    def apply(*names):
        step = reconvene.Step(group="all", do=(reconvene.Call(handler="count"),), sync=False)
        steps = dict.fromkeys(names, step)
        fleet.api.apply(
            reconvene.Stack(name="shop", nodes=dict.fromkeys(nodes, reconvene.Node()), steps=steps)
        )

    apply("before")
    fleet.start_controller()
    agents = fleet.portal.start_task_soon(crowd, fleet.api.tokens())
    try:
        fleet.wait("shop")
        broker = fleet.mosquitto or fleet.controller
        broker.kill()
        apply("before", "after")
        broker.start()
        fleet.wait("shop")
    finally:
        agents.cancel()
    assert runs == {(step, node): 1 for step in ("before", "after") for node in nodes}
    assert all(node.online for node in fleet.api.nodes().values())


def test_a_large_script_and_a_binary_file_travel_in_chunks_over_a_link_that_breaks(fleet, relay):
    firmware = os.urandom(20 * CHUNK_BYTES + 1)
    (fleet.folder / "firmware.bin").write_bytes(firmware)
    text = "naïve € 日本語\n" * (CHUNK_BYTES // 7)
    (fleet.folder / "large.sh").write_text(f"cat > text <<'END'\n{text}END\nmark large\n")
    fleet.apply("""
        stack: shop
        nodes: {a: {}}
        steps:
          flash:
            group: all
            do: [file: {path: firmware.bin, source: firmware.bin}, script: large.sh]
    """)
    start_behind(relay, fleet)
    fleet.until(lambda: any(len(packet) > 4096 for _, packet in relay.messages))
    relay.cut()
    fleet.wait("shop")
    assert (fleet.work("a") / "firmware.bin").read_bytes() == firmware
    assert (fleet.work("a") / "text").read_text() == text
    assert fleet.marks("large") == ["a"]
    assert max(len(packet) for _, packet in relay.messages) <= 128 * 1024
