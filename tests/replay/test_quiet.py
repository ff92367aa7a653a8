"""Nodes that report seldom, small packets, and the bytes of a long rollout."""

import pytest

from reconvene.domain import events as e
from reconvene.domain.spec import File, Group, Node, Rollout, Run, Service, Stack, Step
from reconvene.reconciler.controller.roll_call import RollCall
from reconvene.replay import BROKER, CONTROLLER, Simulation
from reconvene.replay.chaos.runs import chaos_run
from tests.support.soak import SOAK

NODES = ("a", "b", "c")
REST = 120.0


def stack(version, least=2):
    step = Step(
        group="web", do=(Service("app", "serve"),), env={"VERSION": version}, rollout=Rollout(batch=1)
    )
    nodes = {name: Node(groups=("web",)) for name in NODES}
    return Stack("s", {"app": step}, nodes, groups={"web": Group(min_available=least)})


@pytest.fixture
def sim():
    with Simulation() as sim:
        sim.rig.heartbeats = dict.fromkeys(NODES, REST)
        sim.apply(stack("1"))
        assert sim.wait("s").state == "converged"
        sim.run(20)
        yield sim


def offline(sim):
    return [event.node for event in sim.events if isinstance(event, e.NodeOffline)]


def test_at_rest_it_sends_one_report_a_period_and_is_sent_nothing(sim):
    sim.rig.wire.sent.clear()
    sim.run(4 * REST)
    topics = [topic.split("/", 3)[3] for topic, _ in sim.rig.wire.sent]
    assert sorted(topics) == [f"up/{node}" for node in NODES for _ in range(4)]
    assert offline(sim) == []


def test_it_is_offline_after_three_periods_and_no_sooner(sim):
    sim.power_off("c")
    sim.run(3 * REST - 30)
    assert offline(sim) == []
    sim.run(30)
    assert offline(sim) == ["c"]


@pytest.mark.parametrize("place", [CONTROLLER, BROKER])
def test_a_restart_does_not_call_it_offline_early(sim, place):
    sim.partition("c")
    sim.power_off(place)
    sim.run(5)
    sim.power_on(place)
    sim.run(3 * REST - 30)
    assert offline(sim) == []
    sim.run(40)
    assert offline(sim) == ["c"]


def test_an_order_reaches_it_at_once_and_with_work_open_it_is_watched_closely(sim):
    sim.hang("job")
    sim.apply(Stack("t", {"job": Step(group="all", do=(Run("work"),))}))
    sim.until(lambda: sim.runs("t", "job") == len(NODES), 1)
    sim.run(60)
    sim.power_off("b")
    sim.run(10)
    assert offline(sim) == ["b"]


def test_news_that_is_lost_is_repeated_without_waiting_for_a_period(sim):
    sim.partition("a")
    sim.rig.boxes["a"].kill_services()
    sim.run(1.5)
    sim.heal()
    sim.until(lambda: any(isinstance(event, e.ServiceChanged) for event in sim.events), 15)


def fewest_serving(sim):
    """While a release is rolled out just after `c` has died unnoticed."""
    sim.power_off("c")
    sim.apply(stack("2"))
    counts = []
    sim.rig.run(30, lambda: counts.append(sum(bool(sim.rig.boxes[node].serving(sim.now)) for node in NODES)))
    return min(counts)


def test_a_dead_quiet_node_is_not_counted_as_serving(sim):
    assert fewest_serving(sim) == 2
    assert offline(sim) == ["c"]
    sim.power_on("c")
    assert sim.wait("s", "converged")
    assert [sim.services(node)["app"]["VERSION"] for node in NODES] == ["2"] * 3


def test_without_the_roll_call_it_would_be(sim, monkeypatch):
    monkeypatch.setattr(RollCall, "held", lambda *_: set())
    assert fewest_serving(sim) == 1


def test_an_answer_from_before_the_broker_was_lost_does_not_count(sim):
    sim.partition("b")
    sim.apply(stack("2"))
    sim.run(1)
    sim.power_off(BROKER, "c")
    sim.run(100)
    sim.rig.broker.cut_off.clear()
    sim.power_on(BROKER)
    sim.run(30)
    assert (sim.runs("s", "app"), offline(sim)) == (len(NODES), ["c"])


def test_one_that_missed_the_roll_call_is_soon_back(sim):
    sim.partition("c")
    sim.apply(stack("2"))
    sim.until(lambda: offline(sim) == ["c"], 15)
    sim.heal()
    sim.until(lambda: sim.status("s").state == "converged", 70)


def chain(steps, action):
    after = [(), *((f"s{n}",) for n in range(steps))]
    steps = {f"s{n}": Step(group="all", do=(action(n),), after=after[n]) for n in range(steps)}
    return Stack("s", steps, {"a": Node()})


def service(n):
    return Service(f"app{n}", "serve")


@pytest.mark.parametrize("action", [lambda n: File(f"f{n}", content="x"), service])
def test_the_bytes_of_a_step_do_not_grow_with_the_steps_done(action):
    def cost(steps):
        with Simulation() as sim:
            sim.apply(chain(steps, action))
            sim.wait("s", "converged")
            return sum(len(payload) for _, payload in sim.rig.wire.sent)

    assert cost(60) < 12 * cost(6)


@pytest.mark.parametrize("seed", range(3))
def test_differences_and_parts_survive_a_bad_network_and_restarts(seed):
    with Simulation(seed) as sim:
        broker = sim.rig.broker
        sim.rig.heartbeats["a"], sim.rig.max_message, broker.max_packet = REST, 2048, 2048
        broker.losses = broker.repeats = broker.delays = 0.1
        sim.apply(chain(8, lambda n: File(f"f{n}", content="x") if n % 3 == 0 else service(n)))
        sim.until(lambda: sim.runs("s", "s6"))
        sim.power_off(CONTROLLER)
        sim.power_on(CONTROLLER)
        sim.wait("s", "converged")
        sim.apply(
            Stack("t", {"big": Step(group="all", do=(Run("x"),), env={f"V{n}": "v" * 900 for n in range(4)})})
        )
        sim.wait("t", "converged")
        sim.drift("s", "s0", "a")
        sim.until(lambda: sim.runs("s", "s0") == 2)
        assert any(b'"type":"part"' in payload for _, payload in sim.rig.wire.sent)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("name", ["web", "shop"])
def test_chaos_among_quiet_nodes_with_small_packets_breaks_no_invariant(stacks, name):
    for seed in range(300 if SOAK else 2):
        with Simulation(seed) as sim:
            sim.rig.heartbeats = dict.fromkeys(stacks[name].nodes, REST)
            sim.rig.max_message = sim.rig.broker.max_packet = 2048
            chaos_run(sim, stacks[name])
