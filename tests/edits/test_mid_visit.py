"""An edit makes a stopped service's restart wait for other nodes, while its node has all of `max_disrupted`."""

import pytest

from reconvene.cli.display.status import fleet_lines
from reconvene.cli.terminal import plain
from reconvene.projections.views.summary import fleet_summary
from reconvene.reconciler.commands import nodes
from reconvene.replay import Simulation
from reconvene.replay.rig import CONTROLLER
from tests.support.tabletop import converged, read, web

API = "service: {name: api, command: [api]}"
TOP = "groups: {web: {max_disrupted: 1}}"
PLAIN = "run: prepare"
DATABASE = "service: {name: db, command: [db]}"


def stack(prepare, step, v=1, also=1, after="migrate"):
    steps = f"""
other: {{group: web, service: {{name: cache, command: [cache, "{also}"]}}}}
prepare: {{group: web, {prepare}, env: {{V: "{v}"}}}}
migrate: {{group: web, once: true, after: prepare, run: migrate {v}}}
{step}: {{group: web, after: [{after}], {API}, undo: remove}}
"""
    return web(3, steps, TOP)


def edited_in_mid_visit(prepare):
    fleet = converged(stack(prepare, "app"))
    fleet.apply(stack(prepare, "serve"))
    assert fleet.running == ["app@n1 undo"]
    fleet.apply(stack(prepare, "serve", v=2))
    return fleet


def one_at_a_time(fleet, until=None):
    ran = []
    while fleet.running and fleet.running != [until]:
        assert len({each.issued.node for each in fleet.state.open_attempts()}) == 1
        ran.append(fleet.running[0])
        fleet.finish(*ran[-1].split()[0].split("@"))
    return ran


def go_on_without(fleet, node):
    for command in (nodes.lock, nodes.unlock):
        fleet.do(command, node)
        fleet.settle()


def test_work_that_takes_nothing_down_runs_in_the_place_of_the_node_that_waits_for_it():
    fleet = edited_in_mid_visit(PLAIN)
    ran = one_at_a_time(fleet)
    assert fleet.status().state == "converged"
    assert ran.index("prepare@n3") < ran.index("serve@n1") < ran.index("app@n2 undo")


def test_a_simulated_fleet_gets_through_a_migration_that_is_added_in_mid_visit():
    with Simulation() as sim:
        sim.apply(read(stack(PLAIN, "app")))
        sim.settle(0)
        sim.apply(read(stack(PLAIN, "serve")))
        sim.until(lambda: any(sim.rig.state.open_attempts()))
        assert [each.issued.purpose for each in sim.rig.state.open_attempts()] == ["undo"]
        sim.apply(read(stack(PLAIN, "serve", v=2)))
        assert sim.settle(0) == {"s": "converged"}


def test_a_borrowed_place_lets_nothing_be_stopped_and_is_given_back_before_the_visit_goes_on():
    fleet = edited_in_mid_visit(PLAIN)
    one_at_a_time(fleet, until="prepare@n2")
    fleet.apply(stack(PLAIN, "serve", v=2, also=2, after=""))
    assert fleet.running == ["prepare@n2"]
    ran = one_at_a_time(fleet)
    assert ran.index("serve@n1") < ran.index("other@n2")
    assert fleet.status().state == "converged"


@pytest.mark.parametrize("prepare", [DATABASE, "around: {enter: drain, leave: fill}, run: prepare"])
def test_work_that_takes_something_down_waits_and_status_gives_the_way_on(prepare):
    fleet = edited_in_mid_visit(prepare)
    fleet.settle()
    status = fleet.status()
    assert (status.state, [(each.service, each.node) for each in status.down]) == ("blocked", [("api", "n1")])
    assert "service api is stopped on n1" in status.reason
    lines = fleet_lines(fleet_summary(fleet.state, fleet.surveyed, []))
    assert "  service api: up on 2 of 3; down on n1" in map(plain, lines)
    assert fleet.why("serve", "n1").remedy.startswith("reconvene node lock n1,")
    go_on_without(fleet, "n1")
    assert (fleet.status().state, fleet.status().down) == ("converged", ())


def test_a_person_is_told_of_that_wait_at_once():
    with Simulation() as sim:
        sim.power_off(CONTROLLER)
        sim.rig.receiver.kinds = ("blocked",)
        sim.power_on(CONTROLLER)
        sim.apply(read(stack(DATABASE, "app")))
        sim.settle(0)
        sim.apply(read(stack(DATABASE, "serve")))
        sim.until(lambda: any(sim.rig.state.open_attempts()))
        sim.apply(read(stack(DATABASE, "serve", v=2)))
        sim.wait("s", "blocked")
        sim.run(5)
        [notice] = sim.rig.receiver.taken.values()
        assert "service api is stopped on n1" in notice.text


def test_a_borrowed_place_is_only_for_the_work_that_the_visit_waits_for():
    fleet = edited_in_mid_visit(PLAIN)
    one_at_a_time(fleet, until="prepare@n2")
    fleet.apply(stack(PLAIN, "serve", v=2) + "  gate: {group: web, wait: signal}\n")
    assert fleet.running == ["prepare@n2"]
    ran = one_at_a_time(fleet)
    assert ran.index("serve@n1") < ran.index("gate@n2")
    assert fleet.status().state == "converged"


def test_a_replacement_in_a_borrowed_place_lets_nothing_be_stopped():
    def replacing(step, v, also=1, after=""):
        return stack(f"{PLAIN}, undo: clear, replace_on: '{v}', after: [{after}]", step, v=v, also=also)

    fleet = converged(replacing("app", 1))
    fleet.apply(replacing("serve", 1))
    fleet.apply(replacing("serve", 2))
    one_at_a_time(fleet, until="prepare@n2 undo")
    fleet.apply(replacing("serve", 2, also=2, after="other"))
    assert one_at_a_time(fleet) == ["prepare@n2 undo", "other@n1"]
    assert [(each.service, each.node) for each in fleet.status().down] == [("api", "n1")]
    assert fleet.why("serve", "n1").remedy.startswith("reconvene node lock n1,")
    go_on_without(fleet, "n1")
    assert fleet.status().state == "converged"


def replaced_in_a_borrowed_place(now_also, after="migrate"):
    def replacing(step, v, more="", after="migrate"):
        return stack(f"{more}undo: clear, replace_on: '{v}', do: [{{{PLAIN}}}]", step, v=v, after=after)

    fleet = converged(replacing("app", 1))
    fleet.apply(replacing("serve", 1))
    fleet.apply(replacing("serve", 2))
    one_at_a_time(fleet, until="prepare@n2 undo")
    fleet.apply(replacing("serve", 2, now_also, after))
    return fleet


DRAINED = "around: {enter: drain, leave: fill}, "


def test_a_replacement_in_a_borrowed_place_waits_once_an_edit_makes_it_take_its_node_out():
    fleet = replaced_in_a_borrowed_place(DRAINED)
    assert not any("@n2" in each for each in one_at_a_time(fleet)[1:])
    assert fleet.status().state == "blocked"
    assert fleet.why("serve", "n1").remedy.startswith("reconvene node lock n1,")
    go_on_without(fleet, "n1")
    assert fleet.status().state == "converged"


def test_such_a_replacement_follows_the_restart_if_that_no_longer_waits_for_it():
    fleet = replaced_in_a_borrowed_place(DRAINED, after="")
    ran = one_at_a_time(fleet)
    assert ran.index("serve@n1") < min(at for at, each in enumerate(ran) if at and "@n2" in each)
    assert fleet.status().state == "converged"


def test_a_harmless_replacement_and_the_freed_restart_take_turns():
    fleet = replaced_in_a_borrowed_place("", after="")
    one_at_a_time(fleet)
    assert fleet.status().state == "converged"


def edited_in_mid_replacement():
    def replacing(size, v):
        steps = f"""
prepare: {{group: web, {DATABASE}, env: {{V: "{v}"}}}}
migrate: {{group: web, once: true, after: prepare, run: migrate {v}}}
disk: {{group: web, after: migrate, run: make, undo: remove, replace_on: "{size}"}}
"""
        return web(3, steps, TOP)

    fleet = converged(replacing(1, v=1))
    fleet.apply(replacing(2, v=1))
    assert fleet.running == ["disk@n1 undo"]
    fleet.apply(replacing(2, v=2))
    fleet.settle()
    return fleet


def test_a_replacement_that_holds_up_what_it_waits_for_gives_the_way_on():
    fleet = edited_in_mid_replacement()
    assert fleet.status().state == "blocked"
    assert (fleet.why("disk", "n1").remedy or "").startswith("reconvene node lock n1,")
    go_on_without(fleet, "n1")
    assert fleet.status().state == "converged"
