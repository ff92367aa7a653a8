"""Ordinary edits to a service on three nodes. The simulator itself checks that at most one is down at a time."""

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import RejectedError
from reconvene.domain.spec import File, Group, Node, Ready, Rollout, Run, Service, Stack, Step
from reconvene.replay import Simulation
from tests.edits.model import CRASHES, FAILS, POOL
from tests.edits.sequence import stage

NODES = {
    name: Node(groups=("web",), vars={"zone": zone}) for name, zone in (("a", "x"), ("b", "y"), ("c", "x"))
}


@pytest.fixture
def sim():
    with Simulation() as simulation:
        stage(simulation)
        yield simulation


def serve(version="1", name="app", stable=0.0, **keys):
    do = (Service(name, (name,), ready=Ready(run="probe", stable=stable)),)
    return Step(**{"group": "web", "do": do, "env": {"VERSION": version}} | keys)


def script(text="prepare", **keys):
    return Step(group="web", do=(Run(text),), **keys)


def toucher(version):
    return script("tune", touches=("service:app",), env={"VERSION": version})


def shop(groups=(), **steps):
    return Stack("shop", steps, NODES, dict(groups))


def roll(sim, *stacks):
    for stack in stacks:
        sim.apply(stack)
        assert sim.settle() == {"shop": "converged"}


def versions(sim, service="app"):
    return [sim.services(node).get(service, {}).get("VERSION") for node in NODES]


def issued(sim, since, purpose="run"):
    attempts = (each for each in sim.events[since:] if isinstance(each, e.AttemptIssued))
    return [(each.step, each.node) for each in attempts if each.purpose == purpose]


def test_splitting_a_step_moves_its_service_to_the_later_one(sim):
    roll(sim, shop(app=serve()), shop(app=script(), later=serve("2", after=("app",))))
    assert versions(sim) == ["2"] * 3


def test_two_steps_swap_their_services(sim):
    roll(sim, shop(one=serve(), two=serve(name="api", after=("one",))))
    roll(sim, shop(one=serve("2", name="api"), two=serve("2", after=("one",))))
    assert versions(sim) == versions(sim, "api") == ["2"] * 3


def test_renaming_its_step_and_an_earlier_one_that_has_undo(sim):
    roll(sim, shop(prepare=script(undo="undo"), app=serve(after=("prepare",))))
    roll(sim, shop(setup=script(undo="undo"), server=serve("2", after=("setup",))))
    assert versions(sim) == ["2"] * 3
    assert {("prepare", node) for node in NODES} <= set(issued(sim, 0, "undo"))


def test_renaming_its_step_while_a_toucher_changes(sim):
    roll(sim, shop(tune=toucher("1"), app=serve()), shop(tune=toucher("2"), server=serve("2")))
    assert versions(sim) == ["2"] * 3 and sim.runs("shop", "tune") == 6


def test_renaming_its_step_while_a_node_is_still_starting(sim):
    roll(sim, shop(app=serve()))
    sim.rig.boxes["b"].warm_up = lambda service, context: 5.0
    sim.apply(shop(app=serve("2")))
    sim.until(lambda: versions(sim)[1] == "2")
    roll(sim, shop(server=serve("3")))
    assert versions(sim) == ["3"] * 3


def test_a_bad_version_with_a_renamed_group_is_not_rolled_back_to_nothing(sim):
    roll(sim, shop({"web": Group()}, app=serve()))
    nodes = {name: replace(node, groups=("front",)) for name, node in NODES.items()}
    sim.apply(Stack("shop", {"app": serve(f"2{FAILS}", group="front")}, nodes, on_failure="rollback"))
    assert sim.settle() == {"shop": "failed"}
    assert versions(sim) == [None, "1", "1"]
    with pytest.raises(RejectedError):
        sim.rollback("shop")


def test_renaming_the_ready_after_step_keeps_the_pool_full(sim):
    pool = Step(group="web", do=(File("pool", POOL % "web"),))
    roll(sim, shop({"web": Group(ready_after="app")}, app=serve(), pool=pool))
    written = sim.runs("shop", "pool")
    roll(sim, shop({"web": Group(ready_after="server")}, server=serve(), pool=pool))
    assert sim.runs("shop", "pool") == written and sim.rig.boxes["a"].disk.seen["text:pool"] == "a b c "


def test_a_finished_migration_that_is_renamed_with_was_does_not_run_again(sim):
    migrate = script("migrate", once=True, repeatable=False, undo="drop")
    roll(sim, shop(migrate=migrate), shop(schema=replace(migrate, was=("migrate",))))
    assert len(issued(sim, 0)) == 1 and not issued(sim, 0, "undo")


def test_a_version_that_soon_exits_halts_at_the_first_exit_that_is_reported(sim):
    roll(sim, shop(app=serve()))
    for box in sim.rig.boxes.values():
        box.warm_up = lambda service, context: 0.3
    sim.apply(shop(app=serve(f"2{CRASHES}")))
    assert sim.wait("shop").state == "failed"
    assert versions(sim)[2] == "1"


def test_a_version_that_soon_exits_reaches_one_node_with_stable(sim):
    roll(sim, shop(app=serve()))
    sim.apply(shop(app=serve(f"2{CRASHES}", stable=2.0)))
    assert sim.wait("shop").state == "failed"
    assert versions(sim)[1:] == ["1", "1"]


def test_a_node_that_was_broken_before_is_no_canary(sim):
    roll(sim, shop(app=serve()))
    sim.fail("app", node="b")
    sim.apply(shop(app=serve("2", rollout=Rollout(tolerate=1))))
    assert sim.settle() == {"shop": "degraded"}
    sim.apply(shop(app=serve("3", rollout=Rollout(tolerate=1, canary=1))))
    assert sim.settle() == {"shop": "degraded"}
    assert versions(sim) == ["3", None, "3"]


def test_a_toucher_keeps_to_the_zones_of_the_owner(sim):
    app = serve(rollout=Rollout(by="zone", batch=2))
    roll(sim, shop(tune=toucher("1"), app=app))
    since = len(sim.events)
    roll(sim, shop(tune=toucher("2"), app=app))
    assert issued(sim, since) == [("tune", "a"), ("tune", "c"), ("tune", "b")]


def test_a_once_step_is_still_checked_after_the_node_that_ran_it_is_removed(sim):
    roll(sim, shop(seed=script(once=True, check="check", check_every=1.0)))
    sim.remove_node("a")
    sim.settle()
    for node in "bc":
        sim.drift("shop", "seed", node)
    sim.until(lambda: sim.runs("shop", "seed") == 2, seconds=30)
