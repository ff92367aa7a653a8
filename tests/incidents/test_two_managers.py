"""Two managers: an early step starts and stops a service that a later step has since taken charge of.

If the last step reruns the early one, or the two run side by side, the service ends up down.
"""

import fcntl

import pytest

import reconvene

STACK = """
stack: cloud
vars: {schema: 1, tuning: 1}
nodes: {a: {}, b: {}}
steps:
  bootstrap:
    group: all
    touches: ["service:db"]
    env: {SCHEMA: "${{ vars.schema }}"}
    rollout: {batch: 1}
    # It runs the database for a moment, which works only while nothing else does.
    run: |
      flock --nonblock db.lock echo "bootstrap-$SCHEMA" >> history
      test "$SCHEMA" != broken
  manage:
    group: all
    after: [bootstrap]
    do:
      - run: echo take >> history
      - service:
          name: db
          command: [flock, --no-fork, db.lock, sleep, infinity]
          ready: {run: "! flock --nonblock db.lock true"}
    undo: echo let-go >> history
  finish:
    group: all
    after: [manage]
    env: {TUNING: "${{ vars.tuning }}"}
    run: echo "finish-$TUNING" >> history
"""


def test_the_owner_lets_go_for_the_earlier_step_and_always_takes_over_again(mosquitto_fleet):
    fleet = mosquitto_fleet

    def news():
        """What each node has done since the last look. The database must be running on both."""
        seen = []
        for node in "ab":
            assert is_locked(fleet.work(node) / "db.lock")
            (history := fleet.work(node) / "history").touch()
            seen.append(history.read_text().split())
            history.unlink()
        return seen

    fleet.apply(STACK)
    fleet.start()
    fleet.wait("cloud")
    assert news() == [["bootstrap-1", "take", "finish-1"]] * 2

    # A later step never reruns an earlier one.
    fleet.apply(STACK, {"tuning": 2})
    fleet.wait("cloud")
    assert news() == [["finish-2"]] * 2

    for schema in range(2, 7):
        fleet.apply(STACK, {"tuning": 2, "schema": schema})
        fleet.wait("cloud")
        assert news() == [["let-go", f"bootstrap-{schema}", "take"]] * 2

    # The owner returns even if the step fails, and the other node is left alone.
    fleet.apply(STACK, {"tuning": 2, "schema": "broken"})
    fleet.wait("cloud", "failed")
    assert sorted(news()) == [[], ["let-go", "bootstrap-broken", "take"]]

    rival = "{stack: rival, steps: {db: {group: all, service: {name: db, command: [sleep, infinity]}}}}"
    with pytest.raises(reconvene.InputError, match="service:db"):
        fleet.apply(rival)


def test_the_service_ends_up_running_wherever_the_power_is_cut(load, survives_power_cuts):
    stack = load(STACK)

    def story(sim):
        sim.fail("bootstrap", env={"SCHEMA": "broken"})
        for schema, state in ((1, "converged"), (2, "converged"), ("broken", "failed")):
            sim.apply(stack, vars={"schema": schema})
            assert sim.settle() == {"cloud": state}
            sim.until(lambda: all("db" in sim.services(node) for node in "ab"))  # a node may still be off
        assert sim.runs("cloud", "bootstrap") == 5
        assert sim.runs("cloud", "finish") == 2

    survives_power_cuts(story)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
