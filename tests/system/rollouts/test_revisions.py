"""What holds across several revisions: steps that change shape, rollback targets and approvals."""

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Group, Node, Rollout, Run, Service, Stack, Step
from reconvene.replay import Act, Simulation, sweep

ENV = {"V": "${{ vars.v }}"}


def service(**keys):
    return Step(**{"group": "all", "do": (Service("app", ("app",)),), "env": ENV, **keys})


def script(**keys):
    return Step(**{"group": "all", "do": (Run("x"),), "env": ENV, **keys})


def stack(v, nodes="abc", rollout=None, **steps):
    listed = dict.fromkeys(nodes, Node())
    return Stack("s", steps, listed, vars={"v": v}, on_failure="rollback", rollout=rollout or Rollout())


def serving(sim):
    """The version that each node serves, or `-`."""
    return "".join(sim.services(node).get("app", {}).get("V", "-") for node in sorted(sim.rig.boxes))


def roll_out(sim, *stacks):
    for each in stacks:
        sim.apply(each)
        state = sim.settle()["s"]
    return state


@pytest.fixture
def sim():
    with Simulation() as sim:
        sim.operator.approves = False
        yield sim


def test_a_renamed_service_step_takes_down_one_node_at_a_time():
    def story(sim):
        roll_out(sim, stack(1, old=service(undo="tidy")))
        sim.behave("new", Act(seconds=2))
        sim.apply(stack(2, new=service(do=(Run("slow"), Service("app", ("app",))))))
        for gone in (1, 2, 3):
            sim.until(lambda gone=gone: sum(task.step == "old" for task in sim.status("s").tasks) <= 3 - gone)
            assert sum(task.state == "done" for task in sim.status("s").tasks) == gone - 1
        assert sim.settle() == {"s": "converged"} and serving(sim) == "222"

    with Simulation() as sim:
        story(sim)
    report = sweep(lambda sim: roll_out(sim, stack(1, old=service()), stack(2, new=service())), cuts=30)
    assert report.ok, str(report)


def test_a_renamed_step_that_fails_costs_only_its_canary(sim):
    roll_out(sim, stack(1, old=service()))
    sim.fail("new")
    assert roll_out(sim, stack(2, new=service(rollout=Rollout(canary=1)))) == "converged"
    assert serving(sim) == "111" and [sim.runs("s", "old", node) for node in "abc"] == [2, 1, 1]


def test_a_chain_of_renamed_services_does_not_wait_for_itself(sim):
    proxy = (Service("proxy", ("proxy",)),)
    before = stack(1, app=service(), proxy=service(do=proxy, after=("app",)))
    assert (
        roll_out(sim, before, stack(2, app2=service(), proxy2=service(do=proxy, after=("app2",))))
        == "converged"
    )
    assert serving(sim) == "222"


def test_a_service_comes_back_when_its_move_to_another_step_is_rolled_back(sim):
    sim.fail("two")
    assert (
        roll_out(sim, stack(1, one=service()), stack(2, one=script(after=("two",)), two=service()))
        == "converged"
    )
    assert serving(sim) == "111"


def test_a_late_undo_of_a_former_once_step_does_not_stop_its_successor(sim):
    roll_out(sim, stack(1, "a", app=service(once=True, undo="tidy")))
    sim.fail("app", undo=True, times=1)
    sim.apply(Stack("s", {"app": service(undo="tidy")}, vars={"v": 2}))
    assert sim.settle() == {"s": "failed"}
    sim.retry("s")
    assert sim.settle() == {"s": "converged"} and serving(sim) == "2"


def test_a_new_node_that_fails_does_not_roll_the_others_back(sim):
    sim.fail("app", node="d")
    assert (
        roll_out(sim, stack(1, app=service()), stack(2, app=service()), stack(2, "abcd", app=service()))
        == "failed"
    )
    assert serving(sim) == "222-"


def test_a_change_of_nodes_alone_does_not_use_up_the_way_back(sim):
    roll_out(sim, stack(1, app=service()), stack(2, app=service()), stack(2, "abcd", app=service()))
    sim.rollback("s")
    assert sim.settle() == {"s": "converged"} and serving(sim) == "1111"


def test_a_revision_that_reached_no_node_is_rolled_back_when_it_fails(sim):
    deferring = Rollout(offline="defer")
    roll_out(sim, stack(1, rollout=deferring, app=service()))
    sim.power_off(*"abc")
    sim.fail("app", env={"V": "2"})
    sim.run(30)
    assert roll_out(sim, stack(2, rollout=deferring, app=service())) == "converged"
    sim.heal()
    assert sim.settle() == {"s": "converged"} and serving(sim) == "111"


def test_a_rollback_does_not_bring_back_a_deleted_stack(sim):
    roll_out(sim, stack(1, old=service()))
    sim.delete("s")
    sim.settle()
    sim.fail("new")
    assert roll_out(sim, stack(2, new=script())) == "failed" and serving(sim) == "---"


def test_canaries_return_once_a_rollback_has_converged(sim):
    app = script(env={**ENV, "KEY": "${{ secrets.key }}"}, rollout=Rollout(canary=1))
    roll_out(sim, stack(1, app=app), stack(2, app=app))
    sim.rollback("s")
    sim.settle()
    before = sim.runs("s", "app")
    sim.fail("app")
    sim.set_secret("key", "wrong")
    assert sim.settle() == {"s": "failed"} and sim.runs("s", "app") == before + 1


def test_what_was_rolled_back_needs_a_new_approval(sim):
    for v in (1, 2):
        assert roll_out(sim, stack(v, app=service(approve="before"))) == "blocked"
        sim.approve("s", "app")
        sim.settle()
    sim.rollback("s")
    sim.settle()
    assert roll_out(sim, stack(2, app=service(approve="before"))) == "blocked" and serving(sim) == "111"


def test_other_changes_send_no_further_canary_past_an_approval(sim):
    app = service(approve="after_canary", rollout=Rollout(canary=1))
    states = [roll_out(sim, stack(1, app=app, other=script(env={"N": str(n)}))) for n in range(3)]
    assert states == ["blocked"] * 3 and serving(sim).count("1") == 1
    sim.approve("s", "app")
    assert sim.settle() == {"s": "converged"}


def undone_and_run(sim):
    return [(each.step, each.purpose) for each in sim.events if isinstance(each, e.AttemptIssued)]


def test_an_earlier_step_is_undone_before_its_renamed_successor_runs(sim):
    before = stack(1, "a", install=script(undo="rm"), app=service(after=("install",)))
    roll_out(sim, before, stack(1, "a", setup=script(undo="rm"), web=service(after=("setup",))))
    assert undone_and_run(sim)[2:] == [("app", "undo"), ("install", "undo"), ("setup", "run"), ("web", "run")]


def test_a_keyed_step_does_not_run_again_because_its_service_has_moved(sim):
    both = service(key="1", do=(Run("init"), Service("app", ("app",))))
    roll_out(sim, stack(1, "a", init=both), stack(2, "a", init=script(key="1"), app=service()))
    assert sim.runs("s", "init") == 1 and serving(sim) == "2"


def test_a_step_that_no_node_could_run_does_not_keep_a_revision_from_being_gone_back_to(sim):
    nodes = {"a": Node(groups=("web",)), "spare": Node(groups=("idle",), locked=True)}
    sim.fail("app", env={"V": "3"})
    steps = {"app": service(group="web"), "other": script(group="idle")}
    assert roll_out(sim, *(replace(stack(v, **steps), nodes=nodes) for v in (1, 2, 3))) == "converged"
    assert serving(sim) == "2-"


def test_a_node_that_waits_for_a_retry_counts_as_disrupted(sim):
    app = service(retries=3, rollout=Rollout(batch=3))
    limited = {"groups": {"all": Group(max_disrupted=1)}, "on_failure": "halt"}
    sim.fail("app", env={"V": "2"})
    assert roll_out(sim, *(replace(stack(v, app=app), **limited) for v in (1, 2))) == "failed"
    assert serving(sim) == "-11"


def test_the_zone_that_is_broken_already_goes_first(sim):
    nodes = {name: Node(vars={"zone": name}) for name in "ab"}
    sim.fail("app", env={"V": "2"}, node="b")
    sim.fail("app", env={"V": "3"})
    app = service(rollout=Rollout(by="zone"))
    roll_out(sim, *(replace(stack(v, app=app), nodes=nodes, on_failure="halt") for v in (1, 2, 3)))
    assert serving(sim) == "2-"


def test_a_node_that_is_pruned_and_listed_again_is_still_locked(sim):
    roll_out(sim, stack(1, app=service()))
    sim.power_off("c")
    sim.lock("c")
    sim.apply(stack(1, "ab", app=service()), prune=True)
    sim.apply(stack(1, app=service()))
    assert sim.node("c").state == "locked"
