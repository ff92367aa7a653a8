"""A service moves to nodes on which it cannot start yet."""

import pytest

from reconvene.cli.display.status import fleet_lines
from reconvene.cli.terminal import plain
from reconvene.projections.views.summary import fleet_summary
from reconvene.reconciler.commands import apply, nodes
from reconvene.replay import Simulation
from tests.support.tabletop import converged, read


def stack(group, old, new, keys=""):
    listed = [f"a{i}: {{groups: old}}" for i in range(old)] + [f"b{i}: {{groups: new}}" for i in range(new)]
    step = f"app: {{group: {group}, service: {{name: api, command: [api]}}, {keys}}}"
    return f"stack: s\nnodes: {{{', '.join(listed)}}}\nsteps:\n  {step}\n"


def serving(fleet):
    return sorted(node for node, each in fleet.state.services.items() if "api" in each and each["api"].up)


MOVES = pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        (1, 1, ""),
        (3, 1, ""),
        (2, 2, "rollout: {tolerate: 1}"),
        (3, 3, "rollout: {batch: 100%}"),
        (1, 2, "rollout: {offline: defer}"),
        (3, 3, "once: true"),
    ],
)


@MOVES
def test_the_last_copy_stays_while_the_new_nodes_are_outside_the_limit(old, new, keys):
    fleet = converged(stack("old", old, new, keys))
    fleet.do(apply.apply, read(stack("new", old, new, keys)), limit="old")
    fleet.settle()
    assert serving(fleet) and fleet.status().state == "blocked"
    assert "service api must first be up on b0, which is outside the limit" in fleet.status().reason
    fleet.apply(stack("new", old, new, keys))
    fleet.settle()
    assert (fleet.status().state, {node[0] for node in serving(fleet)}) == ("converged", {"b"})


@MOVES
def test_and_while_they_are_offline(old, new, keys):
    fleet = converged(stack("old", old, new, keys))
    fleet.vanish(*(away := [f"b{i}" for i in range(new)]))
    fleet.apply(stack("new", old, new, keys))
    fleet.settle()
    assert serving(fleet) and fleet.status().state == "blocked"
    fleet.arrive(*away)
    fleet.settle()
    assert (fleet.status().state, {node[0] for node in serving(fleet)}) == ("converged", {"b"})


def test_and_while_their_agents_have_never_run():
    fleet = converged(stack("old", 1, 0))
    fleet.apply(stack("new", 1, 1), arrive=False)
    assert (fleet.running, serving(fleet)) == ([], ["a0"])


def test_locking_them_lets_it_stop():
    fleet = converged(stack("old", 1, 1))
    fleet.vanish("b0")
    fleet.apply(stack("new", 1, 1))
    fleet.do(nodes.lock, "b0")
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", [])


API, DB = "service: {name: api, command: [api]}", "service: {name: db, command: [db]}"


def steps(*lines, top=""):
    listed = "{a0: {groups: old}, b0: {groups: new}, c0: {groups: other}}"
    return f"stack: s\nnodes: {listed}\n{top}\nsteps:\n" + "".join(f"  {line}\n" for line in lines)


BEFORE = f"app: {{group: old, {API}}}"


@pytest.mark.parametrize(
    "keys",
    [
        "approve: before",
        'env: {KEY: "${{ secrets.unset }}"}',
        "after: elsewhere",
        "around: {group: other, enter: drain, leave: fill}",
    ],
)
def test_and_while_anything_else_keeps_it_from_starting(keys):
    fleet = converged(steps(BEFORE))
    fleet.vanish("c0")
    everywhere = "base: {group: [old, new], run: x}"
    fleet.apply(steps(everywhere, "elsewhere: {group: other, run: x}", f"app: {{group: new, {keys}, {API}}}"))
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("blocked", ["a0"])


def test_the_new_copy_goes_first():
    fleet = converged(steps(BEFORE))
    fleet.apply(steps("base: {group: all, run: x}", f"app: {{group: new, after: base, {API}}}"))
    assert fleet.settle() == ["base@a0", "base@b0", "base@c0", "app@b0", "app@a0 undo"]


def test_but_a_once_service_never_runs_twice():
    fleet = converged(steps(f"app: {{group: old, once: true, {API}}}"))
    fleet.apply(steps(f"app: {{group: new, once: true, {API}}}"))
    assert fleet.running == ["app@a0 undo"]


def test_a_copy_on_a_node_that_is_offline_is_no_successor():
    fleet = converged(steps(f"app: {{group: [old, new], {API}}}"))
    fleet.vanish("b0")
    fleet.apply(steps(f"app: {{group: new, {API}}}"))
    assert (fleet.running, fleet.status().state) == ([], "blocked")


def test_nor_is_a_node_that_has_died_and_is_not_yet_missed():
    with Simulation() as sim:
        sim.apply(read(steps(BEFORE)))
        sim.settle(0)
        sim.power_off("b0")
        sim.run(6)
        sim.apply(read(steps(f"app: {{group: new, {API}}}")))
        assert sim.node("b0").online
        sim.run(60)
        assert list(sim.services("a0")) == ["api"]


@pytest.mark.parametrize(
    "after",
    [
        ["boot: {group: old, reboot: true}", f"app: {{group: new, after: boot, {API}}}"],
        ["wipe: {group: old, run: x, owns: port}", f"app: {{group: new, after: wipe, {API}}}"],
        [f"app: {{group: new, owns: port, {API}}}", f"db: {{group: old, owns: port, {DB}}}"],
    ],
    ids=["a reboot", "a new owner", "a swap"],
)
def test_it_stops_first_if_the_new_copy_waits_for_that(after):
    fleet = converged(
        steps(f"app: {{group: old, owns: port, {API}}}", f"db: {{group: new, owns: port, {DB}}}")
    )
    fleet.apply(steps(*after))
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", ["b0"])


def test_an_outage_that_would_stop_it_does_not_begin():
    def edited(n, *last):
        install = f"install{n}: {{group: [old, other], run: install {n}, undo: remove}}"
        return steps(install, f"migrate{n}: {{group: old, once: true, after: install{n}, run: m {n}}}", *last)

    fleet = converged(edited(1, f"both: {{group: [old, other], after: migrate1, do: [{{{DB}}}, {{{API}}}]}}"))
    fleet.vanish("b0")
    apart = edited(2, f"db: {{group: [old, other], after: migrate2, {DB}}}", f"app: {{group: new, {API}}}")
    fleet.do(apply.apply, read(apart), allow_outage=True)
    assert (fleet.running, fleet.status().state) == ([], "blocked")
    fleet.arrive("b0")
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", ["b0"])


def test_the_simulator_accepts_a_successor_whose_step_has_a_condition():
    with Simulation() as sim:
        sim.apply(read(steps(BEFORE)))
        sim.settle(0)
        sim.power_off("b0")
        sim.run(60)
        sim.apply(read(steps(f"app: {{group: new, {API}}}", f'also: {{group: other, when: "true", {API}}}')))
        sim.settle(0)
        assert (list(sim.services("a0")), list(sim.services("c0"))) == ([], ["api"])


def with_a_database(group):
    return steps(f"db: {{group: {group}, once: true, {DB}}}", f"app: {{group: {group}, after: db, {API}}}")


CHAINED = steps(
    "base: {group: [old, new], run: x, undo: y, owns: folder}",
    "conf: {group: old, after: base, run: x, undo: y}",
    f"app: {{group: old, after: conf, {API}, around: {{enter: drain, leave: fill}}}}",
)
RENAMED = steps("setup: {group: new, run: z, owns: folder}", f"serve: {{group: new, after: setup, {API}}}")
INSTALL = "install: {group: old, run: x, undo: y}"
SHARED = steps(
    INSTALL, f"app: {{group: old, after: install, {API}}}", f"db: {{group: old, after: install, {DB}}}"
)
PARTED = [f"serve: {{group: new, after: base, {API}}}", f"store: {{group: old, after: base, {DB}}}"]
KEPT = "base: {group: old, run: x}"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (with_a_database("old"), with_a_database("new")),
        (CHAINED, RENAMED),
        (SHARED, steps(KEPT, *PARTED)),
        (
            f"{SHARED}  {KEPT}\n",
            steps("boot: {group: old, reboot: true}", KEPT[:-1] + ", after: boot}", *PARTED),
        ),
    ],
    ids=["a once service", "the order of undos", "another service's visit", "a step that is done"],
)
def test_or_if_it_waits_for_that_by_way_of_other_nodes(before, after):
    with Simulation() as sim:
        sim.apply(read(before))
        sim.settle(0)
        sim.apply(read(after))
        assert (sim.settle(0), "api" in sim.services("b0")) == ({"s": "converged"}, True)


def test_but_not_while_it_waits_for_something_else_as_well():
    fleet = converged(steps(BEFORE))
    fleet.vanish("c0")
    fleet.apply(
        steps("boot: {group: [old, other], reboot: true}", f"app: {{group: new, after: boot, {API}}}")
    )
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("blocked", ["a0"])
    fleet.arrive("c0")
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", ["b0"])


@pytest.mark.parametrize("failing", ["prepare", "app"])
@pytest.mark.parametrize(("tolerate", "end"), [(0, "failed"), (1, "degraded")])
def test_it_outlasts_a_failure_of_the_new_copy_and_status_counts_it(failing, tolerate, end):
    fleet = converged(steps(BEFORE))
    moved = "prepare: {group: new, run: x}", f"app: {{group: new, after: prepare, {API}}}"
    fleet.apply(steps(*moved, top=f"rollout: {{tolerate: {tolerate}}}"))
    if failing == "app":
        fleet.finish("prepare", "b0")
    fleet.fail(failing, "b0")
    assert (fleet.settle(), fleet.status().state, serving(fleet)) == ([], end, ["a0"])
    lines = map(plain, fleet_lines(fleet_summary(fleet.state, fleet.surveyed, [])))
    assert any("service api: up on 0 of 1, and on 1 node that it is leaving" in line for line in lines)


def test_two_services_that_wait_for_one_reboot_step_are_let_go_in_a_fixed_order():
    def stack(boot, app, api_on, db_on):
        return steps(
            f"{boot}: {{group: all, reboot: true}}",
            f"{app}: {{group: {api_on}, after: {boot}, {API}}}",
            f"db: {{group: {db_on}, after: {boot}, {DB}}}",
        )

    fleet = converged(stack("boot", "app", "old", "new"))
    fleet.apply(stack("boot2", "app2", "other", "other"))
    fleet.settle()
    assert (fleet.status().state, serving(fleet)) == ("converged", ["c0"])
