"""The planner is shown a stack with one setting missing, and an invariant must notice that it is not kept."""

import pytest
from msgspec.structs import replace

from reconvene.domain.spec import File, Rollout
from reconvene.domain.values import unpack
from reconvene.projections.render import program
from reconvene.replay import InvariantError, Simulation
from reconvene.replay.world import host
from tests.edits.sequence import stage
from tests.edits.test_table import script, serve, shop, toucher

ONE = Rollout(batch=1)


def versions(**rollout):
    return [shop(app=serve(version, rollout=Rollout(**rollout))) for version in "12"]


def touched(version):
    return shop(tune=replace(toucher(version), rollout=ONE), app=serve(rollout=Rollout(batch=3)))


def rollout(**keys):
    return lambda step: replace(step, rollout=replace(step.rollout, **keys))


CASES = {
    "canary": (12, versions(canary=1, batch=3), rollout(canary=None)),
    "zones at once": (3, versions(by="zone", batch=3), rollout(by=None)),
    "batch of a release": (3, [touched("1"), touched("2")], rollout(batch=3)),
    "env": (13, versions(), lambda step: replace(step, key="1")),
    "file": (
        13,
        [shop(conf=replace(script(), do=(File("conf", text),))) for text in "12"],
        lambda step: replace(step, key="1"),
    ),
}


def play(stacks):
    with Simulation() as sim:
        stage(sim)
        for number, stack in enumerate(stacks):
            sim.apply(replace(stack, vars={"number": number}))
            sim.settle(0)


def mislead(monkeypatch, change, since=1):
    def misread(packed, values):
        revision = unpack(packed, values)
        if revision.revision < since:
            return revision
        return replace(revision, steps={name: change(step) for name, step in revision.steps.items()})

    monkeypatch.setattr(program, "unpack", misread)


def broken_by(story, *arguments):
    with pytest.raises(InvariantError) as raised:
        story(*arguments)
    return raised.value.invariant


@pytest.mark.parametrize("name", CASES)
def test_a_setting_that_is_ignored_is_noticed(monkeypatch, name):
    invariant, stacks, change = CASES[name]
    play(stacks)
    mislead(monkeypatch, change, since=1 if invariant == 13 else 2)
    assert broken_by(play, stacks) == invariant


def test_a_service_that_is_left_running_breaks_invariant_13(monkeypatch):
    monkeypatch.setattr(host._Services, "stop", lambda self, service: self.tail(service, 0))
    assert broken_by(play, [shop(app=serve()), shop()]) == 13
