"""Kills at moments that no gate can pick: between a journal's write and a spawn, or a commit and a send."""

import random
import time
from functools import partial

import reconvene
from tests.support.soak import SOAK

KILLS = 60 if SOAK else 6
STEPS = 10


def stack(version):
    steps = {
        f"s{number}": reconvene.Step(
            group="all",
            after=(f"s{number - 2}",) if number > 1 else (),
            env={"VERSION": str(version)},
            repeatable=False,
            sync=False,
            do=tuple(reconvene.Run(f'mark "$VERSION-{number}-{action}"') for action in range(3)),
        )
        for number in range(STEPS)
    }
    return reconvene.Stack(name="shop", nodes=dict.fromkeys("ab", reconvene.Node()), steps=steps)


def test_every_script_runs_exactly_once_whoever_is_killed_and_whenever(mosquitto_fleet):
    fleet, chance, version = mosquitto_fleet, random.Random(), 1
    fleet.api.apply(stack(version))
    fleet.start()

    def work_is_issued(after):
        nonlocal version
        if fleet.status("shop").state == "converged":
            fleet.api.apply(stack(version := version + 1))
        return fleet.api.events(after=after, kind="attempt_issued")

    for _ in range(KILLS):
        fleet.until(partial(work_is_issued, fleet.api.status().position))
        time.sleep(chance.uniform(0, 0.03))
        for victim in chance.sample([fleet.controller, fleet.mosquitto, *fleet.agents.values()], 2):
            victim.kill()
            victim.start()

    fleet.wait("shop")
    assert {result.outcome for result in fleet.results()} == {"succeeded"}
    scripts = [f"{v}-{s}-{a}" for v in range(1, version + 1) for s in range(STEPS) for a in range(3)]
    assert [name for name in scripts if sorted(fleet.marks(name)) != ["a", "b"]] == []
    assert fleet.api.verify().problems == ()
