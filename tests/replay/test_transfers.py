"""Content on its way to simulated nodes, whose clock makes a slow line cheap."""

import asyncio
import re
from base64 import b64encode
from math import inf
from random import Random

import pytest

import reconvene
from reconvene import Node, Run, Stack, Step
from reconvene.replay import Simulation, sweep
from reconvene.replay.world import stand_ins
from tests.support.soak import SOAK

RATE = 8000
"""Bytes a second, which is 64 kbit/s."""


def noise(size, seed=0):
    return Random(seed).randbytes(size)


@pytest.fixture
def shipping(tmp_path, monkeypatch):
    monkeypatch.setattr(stand_ins, "REAL_BYTES", inf)
    monkeypatch.setattr(stand_ins, "REAL_BLOBS", inf)

    def stack(*contents, then=""):
        for number, data in enumerate(contents):
            (tmp_path / f"f{number}").write_bytes(data)
        files = ", ".join(f"file: {{path: f{n}, source: f{n}}}" for n in range(len(contents)))
        (file := tmp_path / "stack.yaml").write_text(
            f"{{stack: s, nodes: {{a: {{}}}}, steps: {{ship: {{group: all, timeout: 30s, do: [{files}, {then}]}}}}}}"
        )
        return reconvene.load(file)

    return stack


class Line:
    """Messages to the node queue for a line of `rate`, and each way takes 300 ms."""

    def __init__(self, sim, rate=RATE):
        self.broker, self.rate = sim.rig.broker, rate
        self.bytes, self.busy_until, self.longest_wait = 0, 0.0, 0.0
        self.broker.send = self.send

    def send(self, topic, payload):
        loop, size = asyncio.get_running_loop(), len(topic) + len(payload)
        self.bytes, at = self.bytes + size, loop.time()
        if "/down/" in topic:
            self.longest_wait = max(self.longest_wait, self.busy_until - at)
            at = self.busy_until = max(at, self.busy_until) + size / self.rate
        loop.call_at(at + 0.3, self.broker.deliver, topic, payload)


def holds(sim, data, path="f0"):
    return sim.rig.boxes["a"].disk.durable.get(f"text:{path}") == data.decode(errors="replace")


def converges(sim, stack):
    sim.apply(stack)
    return sim.wait(stack.name).state == "converged"


def test_a_slow_line_is_kept_full_and_its_queue_short(shipping):
    with Simulation() as sim:
        line, data = Line(sim), noise(1_000_000)
        sim.apply(shipping(data))
        sim.until(lambda: sim.runs("s", "ship"))
        assert holds(sim, data)
        assert sim.now < 1.2 * len(data) / RATE
        assert line.bytes < 1.2 * len(data)
        assert line.longest_wait < 2


def test_a_line_that_stalls_is_not_sent_the_same_bytes_again(shipping):
    with Simulation() as sim:
        line, data = Line(sim), noise(200_000)
        sim.apply(shipping(data))
        sim.until(lambda: line.bytes > 100_000)
        line.busy_until += 60
        assert sim.wait("s").state == "converged"
        pieces = sum(len(payload) for _, payload in sim.rig.wire.sent if b'{"type":"piece"' in payload)
        assert len(data) < pieces < 1.06 * len(data)


def test_a_script_of_another_stack_does_not_wait_for_a_transfer(shipping):
    with Simulation() as sim:
        line = Line(sim)
        sim.apply(shipping(noise(1_000_000)))
        sim.until(lambda: line.bytes > 50_000)
        began, script = sim.now, "# " + b64encode(noise(1500)).decode()
        assert converges(sim, Stack("t", {"one": Step(group="all", do=(Run(script),))}, {"a": Node()}))
        assert sim.now < began + 8


@pytest.mark.parametrize("place", ["a", "controller", "broker"])
def test_a_transfer_goes_on_from_where_it_was_after_a_restart(shipping, place):
    with Simulation() as sim:
        line, data = Line(sim), noise(600_000)
        sim.apply(shipping(data))
        sim.until(lambda: line.bytes > 500_000)
        if place == "a":
            sim.kill_agent("a")
        else:
            sim.power_off(place)
            sim.run(5)
        sim.power_on(place)
        assert sim.wait("s").state == "converged"
        assert holds(sim, data)
        assert line.bytes < 1.3 * len(data)


def test_only_what_differs_is_sent_wherever_the_rest_has_moved(shipping):
    with Simulation() as sim:
        line, old = Line(sim, rate=1e8), noise(5_000_000)
        assert converges(sim, shipping(old))
        for stack, data in [
            (lambda: shipping(old, then="run: other"), old),
            (lambda: shipping(new), new := old[4_500_000:] + b"!" + old[:4_500_000]),
            (lambda: shipping(old), old),
        ]:
            line.bytes = 0
            assert converges(sim, stack())
            assert holds(sim, data)
            assert line.bytes < 25_000


def test_a_node_keeps_a_files_last_two_contents_and_none_once_it_is_not_wanted(shipping, monkeypatch):
    monkeypatch.setattr("reconvene.reconciler.agent.attachments.UNWATCHED_SECONDS", 15)
    monkeypatch.setattr("reconvene.reconciler.agent.loop.SWEEP_SECONDS", 5)
    with Simulation() as sim:
        for data in (b"1" * 1000, b"2" * 1000, b"3" * 1000):
            assert converges(sim, shipping(data))
            sim.run(30)
        assert sorted(sim.rig.boxes["a"].content.whole.values()) == [b"2" * 1000, b"3" * 1000]
        sim.delete("s")
        sim.run(30)
        assert not sim.rig.boxes["a"].content.whole


def test_a_base_that_has_rotted_is_done_without(shipping):
    with Simulation() as sim:
        assert converges(sim, shipping(old := noise(50_000)))
        whole = sim.rig.boxes["a"].content.whole
        whole.update(dict.fromkeys(whole, noise(50_000, seed=1)))
        assert converges(sim, shipping(old + b"!"))
        assert holds(sim, old + b"!")


def test_many_small_files_share_their_round_trips(shipping):
    with Simulation() as sim:
        Line(sim, rate=1e6)
        assert converges(sim, shipping(*(b"%d" % number * 1000 for number in range(200))))
        assert holds(sim, b"199" * 1000, "f199")
        assert sim.now < 20


def test_a_full_disk_is_named_before_a_service_is_stopped(shipping):
    with Simulation() as sim:
        assert converges(sim, shipping(b"old", then="service: {name: app, command: serve}"))
        box = sim.rig.boxes["a"]
        daemon, box.content.room = box.daemons["app"], 300_000
        assert not converges(sim, shipping(noise(200_000), then="service: {name: other, command: serve}"))
        assert "too full: the step needs 0.4 MiB, and 0.3 MiB are free" in sim.task("s", "ship", "a").reason
        assert box.daemons["app"] is daemon
        assert holds(sim, b"old")


@pytest.mark.parametrize("seed", range(3))
def test_content_arrives_though_messages_are_lost_repeated_and_reordered(shipping, seed):
    with Simulation(seed) as sim:
        broker, data = sim.rig.broker, noise(150_000)
        broker.losses = broker.repeats = broker.delays = 0.15
        assert converges(sim, shipping(data, noise(1000, seed=1)))
        assert holds(sim, data)
        assert holds(sim, noise(1000, seed=1), "f1")


@pytest.mark.timeout(3600)
def test_a_transfer_and_a_delta_survive_power_cuts(shipping):
    old = noise(30_000)

    def story(sim):
        for data in (old, old[:9000] + noise(9000, seed=1) + old[9000:]):
            assert converges(sim, shipping(data, then="run: '# " + "long " * 300 + "'"))
            assert holds(sim, data)

    report = sweep(story, cuts=None if SOAK else 25)
    assert report.ok and not report.unconverged, str(report)


def test_the_files_and_trees_of_a_step_arrive_as_one_transfer(shipping, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build/app").write_bytes(noise(60_000, seed=1))
    stack = shipping(noise(40_000), then="tree: {path: current, source: build}")
    with Simulation() as sim:
        assert converges(sim, stack)
        told = re.findall(
            rb'"progress":\["\w+",\d+,(\d+)\]', b"".join(payload for _, payload in sim.rig.wire.sent)
        )
        assert max(map(int, told)) == 100_000
    with Simulation() as sim:
        assert converges(sim, shipping(b"old"))
        line, sim.rig.boxes["a"].content.room = Line(sim), 120_000
        assert not converges(sim, stack)
        assert "too full" in sim.task("s", "ship", "a").reason
        assert line.bytes < 20_000
