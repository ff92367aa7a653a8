"""The misdirected signal: while a group is scaled, a node signals something that has been replaced.

What replaced it then waits until it times out; or, in the opposite mistake, does not wait at all.
"""

from reconvene.domain.events import SignalReceived, SignalRejected

STACK = """
stack: pool
vars: {image: 1}
groups: {workers: {settle: 0.2s}}
steps:
  boot:
    group: workers
    env: {IMAGE: "${{ vars.image }}"}
    outputs: [address]
    do: [{run: gate boot}, {wait: signal}]
  enrol:
    group: workers
    do: [{run: mark enrol}, {wait: signal}]
  peers:
    group: workers
    after: [boot, enrol]
    env: {PEERS: "${{ groups.workers.members | map(attribute='name') | join(' ') }}"}
    run: |
      echo "$PEERS" > peers
      mark peers
"""
NODES = ("w1", "w2", "w3")


def test_every_signal_reaches_the_attempt_that_it_names_while_a_group_is_scaled(mosquitto_fleet):
    fleet = mosquitto_fleet

    def waiting(step, node, besides=None):
        """The attempt, once it has reached its `wait`."""
        return fleet.until(
            lambda: fleet.task("pool", step, node),
            lambda task: task and task.reason == "waiting for a signal" and task.attempt != besides,
        ).attempt

    def signal(attempt, *options, through=None):
        agent = ("--agent-dir", fleet.agent_dir(through)) if through else ()
        return fleet.cli("signal", attempt, *options, *agent)

    def peers(*nodes):
        fleet.wait("pool")
        return {(fleet.work(node) / "peers").read_text().strip() for node in nodes}

    # A group of none is done at once, and can be updated.
    fleet.apply(STACK)
    fleet.start()
    fleet.wait("pool")

    for size, (node, through) in enumerate(zip(NODES, (None, "w2", "w3"), strict=True), 1):
        fleet.api.add_node(node, groups="workers")
        fleet.start_agent(node)

        # The node is fast: its signal comes before the wait, and still counts.
        fleet.wait_for_marks("boot", size)
        early = fleet.task("pool", "boot", node).attempt
        assert signal(early, "--output", f"address=10.0.0.{size}", through=through).returncode == 0
        fleet.open_gate("boot", node)
        assert fleet.wait_for_task("pool", "boot", node).outputs == {"address": f"10.0.0.{size}"}

        # Its other step has a signal of its own, and the whole group waits for it.
        enrol = waiting("enrol", node)
        assert "waiting for a signal" in fleet.wait("pool", "blocked").reason
        assert len(fleet.marks("peers")) == sum(range(size))
        assert signal(enrol, through=through).returncode == 0
        assert peers(*NODES[:size]) == {" ".join(NODES[:size])}

    for size in (2, 1):
        fleet.api.remove_node(NODES[size])
        assert peers(*NODES[:size]) == {" ".join(NODES[:size])}

    # Old nodes reran only the step that reads the member list.
    assert fleet.marks("boot") == fleet.marks("enrol") == list(NODES)
    assert len(fleet.marks("peers")) == 1 + 2 + 3 + 2 + 1

    # A signal for a superseded attempt is refused, by either road, and the refusal is on record.
    fleet.apply(STACK, {"image": 2})
    superseded = waiting("boot", "w1")
    fleet.apply(STACK, {"image": 3})
    current = waiting("boot", "w1", besides=superseded)
    for through in (None, "w1"):
        refused = signal(superseded, "--output", "address=stale", through=through)
        assert refused.returncode == 1
        assert "rejected" in refused.stderr
    fleet.until(lambda: len(fleet.events("signal_rejected", attempt=superseded)) == 2)
    assert [each.attempt for each in fleet.api.why("pool").rejected] == [superseded] * 2
    assert waiting("boot", "w1") == current

    assert signal(current, "--fail", "--output", "cause=no disk").returncode == 0
    assert "signalled to fail: cause=no disk" in fleet.wait("pool", "failed").reason

    fleet.api.remove_node("w1")
    fleet.wait("pool")
    fleet.until(lambda: not fleet.api.nodes())


def test_scaling_converges_wherever_the_power_is_cut(load, survives_power_cuts):
    stack = load(STACK)

    def story(sim):
        sim.operator.signals = False

        def attempt(step, node, besides=None):
            sim.until(
                lambda: (task := sim.task("pool", step, node)).state == "running" and task.attempt != besides
            )
            return sim.task("pool", step, node).attempt

        sim.apply(stack)
        sim.wait("pool", "converged")
        for node in NODES:
            sim.add_node(node, "workers")
            assert isinstance(sim.signal(attempt("boot", node), outputs={"address": node}), SignalReceived)
            sim.until(lambda node=node: sim.task("pool", "enrol", node).reason == "waiting for a signal")
            assert sim.runs("pool", "peers", node) == 0
            sim.signal_on(node, attempt("enrol", node))
            sim.wait("pool", "converged")
            assert sim.task("pool", "boot", node).outputs == {"address": node}
        for node in ("w3", "w2"):
            sim.remove_node(node)
            sim.wait("pool", "converged")
        assert [sim.runs("pool", step, "w1") for step in ("boot", "enrol", "peers")] == [1, 1, 5]

        sim.apply(stack, vars={"image": 2})
        superseded = attempt("boot", "w1")
        sim.apply(stack, vars={"image": 3})
        assert isinstance(sim.signal(superseded, outputs={"address": "stale"}), SignalRejected)
        sim.signal(attempt("boot", "w1", besides=superseded), outputs={"address": "fresh"})
        sim.wait("pool", "converged")
        assert sim.task("pool", "boot", "w1").outputs == {"address": "fresh"}

        sim.remove_node("w1")
        sim.wait("pool", "converged")

    survives_power_cuts(story)
