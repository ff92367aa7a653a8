"""The locked controller: a replica count takes in a host that is locked, and so can never be met.

The host cannot be unlocked in mid-apply, and nothing applies the application again once it has been.
"""

import json
from functools import partial

import reconvene
from reconvene.replay import Act

PLATFORM = """
stack: platform
nodes:
  c0: {groups: [controllers, admin]}
  c1: {groups: [controllers], locked: true}
  c2: {groups: [controllers], locked: true}
groups:
  controllers: {ready_after: prepare, settle: 0.5s}
steps:
  prepare: {group: controllers, run: gate prepare}
"""
APPLICATION = """
stack: NAME
steps:
  scale:
    group: admin
    env: {REPLICAS: "${{ groups.controllers.available | length }}"}
    run: |
      echo "$REPLICAS" >> NAME
      gate scale
"""
APPLICATIONS = ("storage", "monitoring")


def test_the_replica_count_follows_the_hosts_that_are_available(mosquitto_fleet):
    fleet = mosquitto_fleet

    def expect(*counts):
        """Each application has run this often, with these counts, and is at rest."""
        fleet.wait_for_marks("scale", len(APPLICATIONS) * len(counts))
        for name in APPLICATIONS:
            fleet.wait(name)
            assert tuple(map(int, (fleet.work("c0") / name).read_text().split())) == counts

    fleet.open_gate("prepare", "c0")
    fleet.open_gate("prepare", "c2")
    fleet.apply(PLATFORM)
    fleet.start()
    assert fleet.wait("platform").locked == ("c1", "c2")
    for name in APPLICATIONS:
        fleet.apply(APPLICATION.replace("NAME", name))
    fleet.wait_for_marks("scale", 2)

    # An unlock is accepted in mid-apply, but the host does not count until it is ready.
    assert fleet.cli("node", "unlock", "c1").returncode == 0
    fleet.wait_for_marks("prepare", 2)
    fleet.open_gate("scale")
    expect(1)
    fleet.open_gate("prepare", "c1")
    expect(1, 2)

    fleet.api.unlock_node("c2")
    expect(1, 2, 3)

    # A burst gives one run. The controller is down meanwhile, so that it is a burst on any machine.
    fleet.controller.kill()
    fleet.api.lock_node("c1")
    fleet.api.lock_node("c2")
    fleet.controller.start()
    expect(1, 2, 3, 1)

    fleet.api.unlock_node("c1")
    expect(1, 2, 3, 1, 2)

    # After a restore nothing is rescaled until every unlocked host has confirmed what it has done.
    fleet.controller.kill()
    fleet.agents["c1"].kill()
    fleet.api.unlock_node("c2")
    fleet.api.backup(backup := fleet.folder / "backup")
    fleet.close_api()
    fleet.portal.call(partial(reconvene.restore, backup, fleet.home))
    fleet.reopen()
    fleet.controller.start()
    for name in APPLICATIONS:
        fleet.until(
            lambda name=name: fleet.status(name),
            lambda status: status.state == "blocked" and "c1 has not confirmed" in status.reason,
        )
    assert len(fleet.marks("scale")) == 2 * 5
    fleet.agents["c1"].start()
    expect(1, 2, 3, 1, 2, 3)

    fleet.api.remove_node("c2")
    expect(1, 2, 3, 1, 2, 3, 2)


def test_the_count_follows_wherever_the_power_is_cut(load, survives_power_cuts):
    platform = load(PLATFORM.replace("0.5s", "30s"))
    applications = [load(APPLICATION.replace("NAME", name)) for name in APPLICATIONS]

    def story(sim):
        def counts():
            assert set(sim.settle().values()) == {"converged"}
            return [replicas(sim.events, name) for name in APPLICATIONS]

        sim.apply(platform)
        sim.wait("platform", "converged")
        sim.behave("scale", Act(seconds=5), times=2)
        for application in applications:
            sim.apply(application)
        sim.until(lambda: sim.runs("storage", "scale") and sim.runs("monitoring", "scale"))
        sim.unlock("c1")
        sim.run(1)
        sim.unlock("c2")
        assert counts() == [[1, 3]] * 2
        sim.lock("c1")
        assert counts() == [[1, 3, 2]] * 2
        sim.unlock("c1")
        assert counts() == [[1, 3, 2, 3]] * 2
        sim.remove_node("c2")
        assert counts() == [[1, 3, 2, 3, 2]] * 2

    survives_power_cuts(story)


def replicas(events, stack):
    """The count in each attempt that the stack was issued."""
    values = {event.ref: event.text for event in events if event.kind == "value_stored"}
    works = (
        values[event.work] for event in events if event.kind == "attempt_issued" and event.stack == stack
    )
    return [int(json.loads(work)["env"]["REPLICAS"]) for work in works]
