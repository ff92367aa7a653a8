"""An apply with a limit changes the selected nodes alone, and a selector may name the canaries."""

import pytest
from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import ConfirmationError, InputError
from reconvene.domain.spec import Group, Node, Quorum, Rollout, Run, Service, Stack, Step
from reconvene.projections.planner import steps as planned_steps
from reconvene.projections.planner.survey import StackSurvey
from reconvene.reconciler.commands import apply
from reconvene.replay import Act, InvariantError, Simulation, sweep

V = {"V": "${{ vars.v }}"}
NODES = {name: Node(groups=("web",), vars={"zone": zone}) for name, zone in zip("abc", "xyy", strict=True)}
APP = Step(group="web", do=(Service("app", ("app",)),), env=V, check="ok", undo="tidy")
JOB = Step(group="web", do=(Run("job"),), env=V)


def stack(v, nodes=NODES, **steps):
    return Stack("s", steps or {"app": APP}, nodes, vars={"v": v}, on_failure="rollback")


def roll_out(sim, wanted, **how):
    sim.apply(wanted, **how)
    return sim.settle()["s"]


def serving(sim):
    return "".join(sim.services(node).get("app", {"V": "-"})["V"] for node in "abc")


def order(sim, since):
    return "".join(each.node for each in sim.events[since:] if isinstance(each, e.AttemptIssued))


@pytest.fixture
def sim():
    with Simulation() as sim:
        roll_out(sim, stack(1))
        yield sim


def test_the_others_keep_what_they_have_until_a_plain_apply_under_power_cuts():
    def story(sim):
        steps = {"migrate": replace(JOB, once=True), "app": replace(APP, after=("migrate",))}
        roll_out(sim, stack(1, **steps))
        assert roll_out(sim, stack(2, **steps), limit="zone=y,!b") == "converged"
        assert serving(sim) == "112" and sim.status("s").later == ("a", "b")
        assert roll_out(sim, stack(2, **steps)) == "converged"
        assert serving(sim) == "222" and sim.status("s").limit is None

    report = sweep(story, cuts=25)
    assert report.ok, str(report)


def test_the_same_limit_again_changes_nothing_and_the_first_raises_the_format(sim):
    assert sim.rig.state.format == 1
    roll_out(sim, stack(2), limit="a")
    assert sim.rig.state.format > 1
    assert apply.apply(sim.rig.state, stack(2), limit="zone=x") == []


def test_the_others_stay_available_and_are_neither_repaired_nor_undone(sim):
    lb = replace(JOB, env={"TO": "${{ groups.web.available | map(attribute='name') | join }}"})
    roll_out(sim, stack(1, app=APP, lb=replace(lb, do=(Service("lb", ("lb",)),))), limit="a")
    assert sim.services("a")["lb"]["TO"] == "abc"
    sim.drift("s", "app", "b")
    sim.run(130)
    assert sim.runs("s", "app", "b") == 1 and "b" in sim.status("s").later
    assert roll_out(sim, stack(1, job=JOB), limit="a") == "converged" and serving(sim) == "-11"
    sim.delete("s")
    assert sim.settle() == {"s": "deleted"} and serving(sim) == "---"


def test_a_renamed_step_hands_over_within_the_limit_alone(sim):
    assert roll_out(sim, stack(2, new=APP), limit="b") == "converged" and serving(sim) == "121"
    assert roll_out(sim, stack(2, new=APP)) == "converged" and serving(sim) == "222"


def test_a_rollback_keeps_the_limit_and_passes_over_a_limited_revision(sim):
    roll_out(sim, stack(2), limit="a")
    sim.fail("app", times=1)
    assert roll_out(sim, stack(3), limit="b") == "converged"
    status = sim.status("s")
    assert (serving(sim), status.restores, status.limit, status.later) == ("211", 1, ("b",), ("a",))
    assert roll_out(sim, stack(1)) == "converged" and serving(sim) == "111"


def test_a_limit_that_keeps_nothing_back_makes_a_way_back_without_it(sim):
    roll_out(sim, stack(2), limit="web")
    roll_out(sim, stack(3))
    sim.rollback("s")
    sim.settle()
    assert serving(sim) == "222" and sim.status("s").limit is None


def test_only_selected_nodes_are_pruned_but_any_can_be_removed(sim):
    roll_out(sim, stack(1, {"a": NODES["a"], "d": NODES["a"]}), limit="b,d", prune=True)
    assert serving(sim) == "1-1" and sim.services("d")
    sim.remove_node("c")
    sim.settle()
    assert sorted(sim.rig.state.nodes) == ["a", "d"]


def test_a_once_step_runs_within_the_limit_or_later(sim):
    nodes = {**NODES, "db": Node(groups=("data",))}
    near, far = replace(JOB, once=True), replace(JOB, group="data", once=True)
    wanted = stack(2, nodes, near=near, far=far, app=replace(APP, after=("near", "far")))
    assert roll_out(sim, wanted, limit="c") == "converged"
    assert (sim.runs("s", "near", "c"), sim.runs("s", "far"), serving(sim)) == (1, 0, "112")
    roll_out(sim, wanted)
    assert (sim.runs("s", "near"), sim.runs("s", "far")) == (1, 1)


def test_a_once_service_stays_on_its_node_outside(sim):
    cron = Step(group="web", once=True, do=(Service("cron", ("cron",)),), env=V)
    roll_out(sim, stack(1, cron=cron), limit="b")
    assert roll_out(sim, stack(2, cron=cron), limit="a") == "converged"
    assert [sim.services(node).get("cron", {}).get("V") for node in "abc"] == [None, "1", None]


def test_outputs_are_read_within_the_limit(sim):
    steps = {
        "job": replace(JOB, outputs=("x",)),
        "app": replace(APP, env={**V, "X": "${{ steps.job.outputs.x }}"}),
    }
    assert roll_out(sim, stack(2, **steps), limit="b") == "converged" and serving(sim) == "121"


def test_an_owner_that_has_let_go_outside_takes_over_again(sim):
    steps = {"app": APP, "patch": replace(JOB, touches=("service:app",))}
    sim.behave("patch", Act(seconds=20))
    sim.apply(stack(1, **steps))
    sim.until(lambda: sim.runs("s", "patch", "a"))
    assert roll_out(sim, stack(2, **steps), limit="c") == "converged" and serving(sim) == "112"
    assert sim.runs("s", "patch", "b") == 0


def test_a_service_that_would_stay_down_is_asked_about_and_holds_the_rollout(sim):
    roll_out(sim, stack(1, app=replace(APP, do=(Run("install"), *APP.do))))
    wanted = stack(2, job=JOB, new=replace(APP, after=("job",)))
    sim.behave("job", Act(seconds=20))
    sim.apply(wanted)
    sim.until(lambda: sim.runs("s", "job", "a"))
    with pytest.raises(ConfirmationError, match="app was stopped on a"):
        apply.apply(sim.rig.state, wanted, limit="c", allow_undo=False)
    assert roll_out(sim, wanted, limit="c") == "blocked" and serving(sim) == "-11"
    assert roll_out(sim, wanted) == "converged" and serving(sim) == "222"


def test_a_cluster_neither_takes_in_nor_removes_a_node_outside():
    quorum = Quorum(
        driver="etcd",
        step="app",
        client_url="http://${{ node.name }}:1",
        peer_url="http://${{ node.name }}:2",
    )

    def cluster(v, nodes):
        return replace(stack(v, nodes), groups={"web": Group(quorum=quorum)})

    with Simulation() as sim:
        roll_out(sim, cluster(1, NODES))
        wanted = cluster(2, {**NODES, "c": Node(), "d": NODES["a"]})
        assert roll_out(sim, wanted, limit="a") == "converged" and serving(sim) == "211"
        assert sorted(sim.rig.state.clusters["web"].admissions) == ["a", "b", "c"]
        assert roll_out(sim, wanted) == "converged" and serving(sim) == "22-"
        assert sorted(sim.rig.state.clusters["web"].admissions) == ["a", "b", "d"]


@pytest.mark.parametrize(
    ("canary", "limit", "first"),
    [
        ("zone=y,!b", None, "c"),
        (("!a", "![c]"), None, "b"),
        ("a,c", "zone=y", "c"),
        ("a", "zone=y", "b"),
        (3, "c", "c"),
    ],
)
def test_who_goes_first(sim, canary, limit, first):
    since = len(sim.events)
    sim.apply(stack(2, app=replace(APP, rollout=Rollout(canary=canary, batch=3, soak=30))), limit=limit)
    sim.run(20)
    assert order(sim, since) == first
    assert sim.settle() == {"s": "converged"} and sim.rig.state.format > 1


@pytest.mark.parametrize("canary", ["zone=q", "a b", "150%", ("a", "!a")])
def test_a_bad_canary_is_refused(sim, canary):
    with pytest.raises(InputError, match=r"app\.rollout\.canary"):
        sim.apply(stack(2, app=replace(APP, rollout=Rollout(canary=canary))))


@pytest.mark.parametrize(
    ("owner", "name", "fault", "words"),
    [
        (planned_steps, "outside_limit", lambda *_: frozenset(), "outside the limit"),
        (StackSurvey, "is_partial", False, "has converged, but on b"),
    ],
)
def test_the_simulator_sees_a_limit_ignored(monkeypatch, owner, name, fault, words):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(InvariantError, match=words), Simulation() as sim:
        roll_out(sim, stack(1))
        roll_out(sim, stack(2), limit="a")
