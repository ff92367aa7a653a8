"""`around` on a simulated fleet: two balancers before three nodes. The simulator checks invariant 14 throughout."""

from math import inf

import pytest
from msgspec.structs import replace

from reconvene.domain.errors import InputError
from reconvene.domain.spec import Around, Group, Node, Ready, Rollout, Run, Service, Stack, Step
from reconvene.projections.planner.brackets import Brackets
from reconvene.projections.views.why import explanations
from reconvene.replay import Act, InvariantError, Simulation, sweep
from tests.support.soak import SOAK

AROUND = Around(group="lb", env={"SERVER": "${{ node.name }}"}, enter="drain", leave="restore")
NODES = {name: Node(groups=("web",)) for name in "abc"} | {name: Node(groups=("lb",)) for name in ("x", "y")}


def shop(version="1", around=AROUND, nodes=NODES, **keys):
    serve = (Service("app", ("app",), ready=Ready(run="probe")),)
    app = Step(group="web", do=serve, env={"VERSION": version}, after=("lb",), around=around, **keys)
    return Stack("shop", {"lb": Step(group="lb", do=(Run("balance"),)), "app": app}, nodes, {"lb": Group()})


class Fleet(Simulation):
    """Notes each `enter` and `leave` as a machine starts it."""

    def __init__(self, stack):
        super().__init__()
        self.scripts, plain = [], self.rig.conduct.script_starts

        def noting(box, script):
            if "SERVER" in (env := script.context.env):
                told = [env[name] for name in ("RECONVENE_OUTCOME", "RECONVENE_SERVING") if name in env]
                self.scripts.append((box.name, " ".join([script.text, env["SERVER"], *told])))
            return plain(box, script)

        self.rig.conduct.script_starts = noting
        self.apply(stack)
        assert self.settle() == {"shop": "converged"}
        self.scripts.clear()

    def on(self, node):
        return [text for name, text in self.scripts if name == node]

    def versions(self):
        return [self.services(node).get("app", {}).get("VERSION") for node in "abc"]

    def until_running(self, node):
        self.until(lambda: (task := self.task("shop", "app", node)) and task.state == "running")

    def spoil(self, purpose, node, times=inf):
        def rule(issued, work):
            nonlocal times
            if (issued.purpose, issued.node) == (purpose, node) and (times := times - 1) >= 0:
                return Act(code=3)
            return None

        self.rig.conduct.rules.append(rule)


@pytest.fixture
def sim():
    with Fleet(shop()) as fleet:
        yield fleet


def upgraded(*nodes):
    return [text for node in nodes for text in (f"drain {node}", f"restore {node} succeeded true")]


def test_each_balancer_drains_and_restores_one_node_at_a_time(sim):
    sim.apply(shop("2"))
    assert sim.settle() == {"shop": "converged"}
    assert sim.on("x") == sim.on("y") == upgraded("a", "b", "c")
    assert not sim.rig.state.brackets


def test_without_a_group_the_node_itself_enters():
    with Fleet(shop(around=replace(AROUND, group=None))) as sim:
        sim.rerun("shop", "app", "b")
        sim.settle()
        assert sim.scripts == [("b", text) for text in upgraded("b")]


def test_editing_around_reruns_nothing(sim):
    for around in (replace(AROUND, enter="other", env={"SERVER": "?"}), None, AROUND):
        sim.apply(shop(around=around))
        assert sim.settle() == {"shop": "converged"}
    assert (sim.runs("shop", "app"), sim.scripts) == (3, [])


def test_a_node_that_fails_stays_out_until_the_rollback_has_mended_it(sim):
    sim.fail("app", env={"VERSION": "2"})
    sim.apply(replace(shop("2"), on_failure="rollback"))
    sim.settle()
    assert sim.on("x") == ["drain a", "restore a failed false", *upgraded("a")]


def test_a_failed_enter_leaves_the_node_alone_and_still_leaves(sim):
    sim.spoil("enter", "y", times=1)
    sim.apply(shop("2"))
    assert sim.settle() == {"shop": "failed"}
    task = sim.task("shop", "app", "a")
    assert (task.state, task.reason, task.exit_code) == ("failed", "`enter` failed on y: exit code 3", 3)
    assert sim.versions() == ["1", "1", "1"]
    assert sim.on("x") == sim.on("y") == ["drain a", "restore a failed true"]
    sim.retry("shop")
    assert sim.settle() == {"shop": "converged"}


def test_an_enter_that_is_called_done_is_left_out_once(sim):
    sim.spoil("enter", "x", times=1)
    sim.apply(shop("2"))
    sim.settle()
    sim.resolve("shop", "app", "a", done=True)
    assert sim.settle() == {"shop": "converged"}
    assert sim.on("x") == ["drain a", "restore a failed true", *upgraded("b", "c")]


def test_a_failed_leave_fails_the_task_and_a_mended_one_is_run_without_the_step(sim):
    sim.spoil("leave", "x", times=1)
    sim.apply(shop("2"))
    assert sim.settle() == {"shop": "failed"}
    assert sim.task("shop", "app", "a").reason == "`leave` failed on x: exit code 3"
    assert sim.versions() == ["2", "1", "1"]
    sim.apply(shop("2", around=replace(AROUND, leave="mended")))
    assert sim.settle() == {"shop": "converged"}
    assert sim.on("x")[:3] == [*upgraded("a"), "mended a succeeded true"]
    assert sim.runs("shop", "app", "a") == 2


def test_a_leave_that_fails_after_an_undo_can_be_called_done(sim):
    sim.spoil("leave", "x")
    sim.remove_node("c")
    assert sim.settle() == {"shop": "failed"}
    (failed,) = [task for task in sim.status("shop").tasks if task.state == "failed"]
    assert failed.remedy == "reconvene retry shop, or: reconvene resolve shop app c --done"
    sim.resolve("shop", "app", "c", done=True)
    assert sim.settle() == {"shop": "converged"}


@pytest.mark.parametrize(
    "command",
    [
        lambda sim: sim.cancel("shop"),
        lambda sim: sim.pause("shop"),
        lambda sim: sim.lock("a"),
        lambda sim: sim.apply(shop("1", around=None)),
    ],
    ids=["cancel", "pause", "lock", "revision"],
)
def test_a_node_that_was_only_drained_is_put_back(sim, command):
    sim.behave("app:around:a", Act(seconds=1.0), times=2)
    sim.apply(shop("2"))
    sim.until(lambda: len(sim.scripts) == 2)
    command(sim)
    sim.settle()
    assert sim.on("x")[:2] == sim.on("y")[:2] == ["drain a", "restore a withdrawn true"]
    assert sim.versions()[0] == "1"


def test_a_cancel_in_mid_restart_puts_the_node_back_once_it_serves(sim):
    sim.rig.boxes["a"].warm_up = lambda service, context: 2.0
    sim.apply(shop("2"))
    sim.until(lambda: sim.versions()[0] == "2")
    sim.cancel("shop")
    sim.run(5)
    assert sim.on("x") == ["drain a", "restore a stopped true"]


def test_a_service_that_a_cancel_leaves_in_doubt_is_asked_about_before_the_next_heartbeat(sim):
    sim.rig.boxes["a"].shutdown = lambda service: 0.2  # so that the cancel finds the attempt open
    sim.apply(shop("2"))
    sim.until_running("a")
    sim.cancel("shop")
    sim.run(0.5)
    assert sim.events[-1].kind == "service_changed"
    sim.settle(0)
    assert sim.on("x") == ["drain a", "restore a stopped true"]


def test_a_delete_drains_each_node_before_its_balancers_go(sim):
    sim.delete("shop")
    assert sim.settle() == {"shop": "deleted"}
    assert sim.on("x") == [text.replace("true", "false") for text in upgraded("a", "b", "c")]


def test_a_node_that_is_removed_by_force_is_still_left(sim):
    sim.rig.boxes["a"].warm_up = lambda service, context: inf
    sim.apply(shop("2"))
    sim.until_running("a")
    sim.remove_node("a", force=True)
    sim.settle()
    assert [text for text in sim.on("x") if " a" in text] == ["drain a", "restore a interrupted false"]


def test_an_offline_balancer_holds_the_rollout_until_it_is_locked(sim):
    sim.power_off("y")
    sim.settle(10)
    sim.apply(shop("2"))
    assert sim.settle() == {"shop": "blocked"}
    (told,) = explanations(sim.rig.state, sim.rig.survey, "shop", {"app"}, None)
    assert told.chain[0].reason == "`around` runs on y, but the node is offline"
    assert told.remedy == "start its agent, or: reconvene node lock y"
    assert not sim.scripts
    sim.lock("y")
    assert sim.settle() == {"shop": "converged"}


def test_a_balancer_that_is_away_at_the_end_leaves_when_it_returns(sim):
    sim.apply(shop("2"))
    sim.until_running("a")
    sim.power_off("y")
    assert sim.settle(10) == {"shop": "blocked"}
    assert sim.versions() == ["2", "1", "1"]
    sim.power_on("y")
    assert sim.settle() == {"shop": "converged"}
    assert sim.on("y") == upgraded("a", "b", "c")


def test_a_balancer_that_joins_or_reboots_in_mid_visit_enters_too(sim):
    sim.rig.boxes["a"].warm_up = lambda service, context: 10.0
    sim.apply(shop("2"))
    sim.until_running("a")
    sim.power_off("y")
    sim.power_on("y")
    sim.add_node("z", "lb")
    sim.run(5)
    assert (sim.on("x"), sim.on("y"), sim.on("z")) == (["drain a"], ["drain a", "drain a"], ["drain a"])
    sim.wait("shop", "converged")
    assert sim.on("z") == upgraded("a", "b", "c")


def test_a_step_without_services_goes_one_node_at_a_time():
    def stack(version, **keys):
        step = Step(group="web", do=(Run(version),), around=AROUND, **keys)
        return Stack("shop", {"app": step}, NODES)

    with Fleet(stack("1")) as sim:
        sim.apply(stack("2"))
        sim.settle()
        assert sim.on("x") == upgraded("a", "b", "c")
        sim.apply(stack("3", rollout=Rollout(batch=3)))
        sim.settle()
        assert sorted(sim.on("x")[6:9]) == ["drain a", "drain b", "drain c"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"group": "lbs"}, "unknown group 'lbs'"),
        ({"enter": None, "leave": None}, "needs `enter` or `leave`"),
        ({"enter": "drain ${{ node.name }}"}, "never templated"),
        ({"env": {"A": "${{ node.vars.port }}"}}, "on a: .*port"),
        ({"env": {"A": "${{ groups.web.members }}"}}, "may read only"),
    ],
)
def test_a_bad_around_is_refused(sim, keys, said):
    with pytest.raises(InputError, match=said):
        sim.apply(shop(around=replace(AROUND, **keys)))


SMALL = {name: NODES[name] for name in "abx"}
ENDINGS = {
    "success": lambda sim: None,
    "failure": lambda sim: sim.fail("app", env={"VERSION": "2"}),
    "cancel": lambda sim: sim.cancel("shop"),
    "revision": lambda sim: sim.apply(shop("3", around=None, nodes=SMALL)),
    "delete": lambda sim: sim.delete("shop"),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_every_enter_has_its_leave_wherever_the_power_is_cut(ending):
    def story(sim):
        sim.apply(shop(around=None, nodes=SMALL))
        sim.wait("shop", "converged")
        since = len(sim.events)
        if ending == "failure":
            ENDINGS[ending](sim)
        sim.apply(shop("2", nodes=SMALL))
        sim.until(lambda: any(getattr(each, "purpose", "") == "run" for each in sim.events[since:]))
        ENDINGS[ending](sim)

    report = sweep(story, cuts=None if SOAK else 15)
    assert report.ok, str(report)


@pytest.mark.parametrize(
    ("methods", "broken", "said"),
    [
        (["_judge"], lambda *_: None, "has had no `leave`"),
        (["enter"], lambda *_: None, "had not entered"),
        (["_is_working", "_is_overtaken"], lambda *_: False, "was issued while"),
    ],
)
def test_the_invariant_catches_a_planner_that_breaks_it(sim, monkeypatch, methods, broken, said):
    for method in methods:
        monkeypatch.setattr(Brackets, method, broken)
    sim.apply(shop("2"))
    with pytest.raises(InvariantError, match=said):
        sim.settle()
