"""Edits that the generator does not make, on the deciders alone."""

import pytest

from reconvene import ConfirmationError
from reconvene.domain import events as e
from reconvene.domain.messages import ServiceHealth
from reconvene.reconciler.commands import apply, nodes, steer
from tests.support.tabletop import Tabletop, converged, read, web

API = "service: {name: api, command: [api]}"
DB = "service: {name: db, command: [db]}"
V = 'env: {V: "${{ vars.v }}"}'


def stack(*steps, top=""):
    return web(3, "\n".join(step.replace(": {", ": {group: web, ", 1) for step in steps), top)


def each_node(*labels):
    return [label.format(node) for node in ("n1", "n2", "n3") for label in labels]


def is_node_by_node(ran, *steps):
    order = [label.split()[0].partition("@")[2] for label in ran if label.partition("@")[0] in steps]
    return len(order) > 3 and order == sorted(order)


def on_first_agents(text):
    fleet = Tabletop()
    fleet.apply(text, arrive=False)
    fleet.happen(*(e.NodeOnline(node, "session", "first", "") for node in fleet.state.nodes))
    fleet.settle()
    assert fleet.status().state == "converged"
    return fleet


OLD = stack("install: {run: x, undo: u}", f"app: {{after: install, {API}, undo: u}}")
NEW = stack("setup: {run: x, undo: u}", f"serve: {{after: setup, {API}}}")


@pytest.mark.parametrize("old", ["install: {run: x, undo: u}", "install: {run: x}"])
def test_a_once_service_is_handed_over_behind_a_renamed_step(old):
    fleet = converged(stack(old, f"app: {{once: true, after: install, {API}, undo: u}}"))
    fleet.apply(stack("setup: {run: x}", f"serve: {{once: true, after: setup, {API}}}"))
    fleet.settle()
    assert fleet.status().state == "converged"


def test_a_once_toucher_that_is_done_holds_up_no_other_node():
    fleet = converged(stack(f"app: {{{API}}}"))
    fleet.apply(stack("tune: {once: true, run: x, touches: 'service:api'}", f"serve: {{{API}}}"))
    assert fleet.settle()[-3:] == each_node("serve@{}")


def test_a_service_step_that_becomes_a_once_toucher_comes_to_rest():
    fleet = converged(stack(f"app: {{{API}}}"))
    fleet.apply(stack("app: {once: true, run: x, touches: 'service:api'}", f"serve: {{{API}}}"))
    for _ in range(20):
        if current := next(iter(fleet.state.open_attempts()), None):
            issued = current.issued
            fleet.finish(issued.step, issued.node)
    assert (fleet.running, fleet.status().state) == ([], "converged")


def test_the_zone_of_a_node_that_is_down_goes_before_that_of_one_that_is_only_rerun():
    fleet = converged(text := stack(f"app: {{{API}, {V}, rollout: {{by: zone}}}}"))
    fleet.report("n3", services=(ServiceHealth("api", fleet.task("app", "n3").attempt, up=False, exits=1),))
    fleet.do(steer.rerun, "s", "app", "n1")
    fleet.apply(text, v=2)
    assert fleet.settle() == ["app@n3", "app@n1", "app@n2"]


def test_a_node_whose_failed_undo_is_called_done_gets_its_service_back_before_another_loses_it():
    fleet = converged(OLD)
    fleet.apply(NEW)
    fleet.fail("app", "n1")
    fleet.do(steer.resolve, "s", "app", "n1", done=True)
    ran = fleet.settle()
    assert ran.index("serve@n1") < ran.index("app@n2 undo")


def test_a_reimaged_node_gets_its_service_back_before_another_loses_it():
    fleet = converged(text := stack(f"app: {{{API}, {V}}}"))
    fleet.apply(text, v=2)
    fleet.arrive("n3", incarnation="second")
    assert fleet.settle() == ["app@n1", "app@n3", "app@n2"]


def test_a_unit_whose_service_and_step_are_renamed_is_down_on_one_node_at_a_time():
    fleet = converged(stack("app: {service: {name: web, unit: nginx}}"))
    fleet.apply(stack("serve: {service: {name: proxy, unit: nginx}}"))
    assert is_node_by_node(fleet.settle(), "app", "serve")


def test_a_service_named_by_an_output_of_a_renamed_step_is_down_on_one_node_at_a_time():
    service = 'service: {name: "api-${{ steps.install.outputs.k }}", command: [api]}'
    fleet = converged(text := stack("install: {run: x, outputs: k, undo: u}", f"app: {{{service}}}"))
    fleet.apply(text.replace("install", "setup").replace("app:", "serve:"))
    assert is_node_by_node(fleet.settle(), "app", "serve")


def test_the_rollback_of_a_failed_merge_needs_no_permission():
    top = "on_failure: rollback"
    steps = ("install: {run: x}", "migrate: {once: true, after: install, run: m}")
    fleet = converged(stack(*steps, f"serve: {{after: migrate, {API}}}", top=top))
    fleet.apply(stack(f"app: {{do: [{{run: x}}, {{{API}}}], undo: u}}", top=top))
    fleet.finish("app", "n1")
    fleet.finish("app", "n2", "failed", error="it exited", action=1)
    fleet.settle()
    assert (fleet.status().restores, fleet.status().state) == (1, "converged")


def test_reusing_an_earlier_name_leaves_no_service_stopped_on_a_first_agent():
    fleet = on_first_agents(stack(f"app: {{{API}}}"))
    fleet.apply(stack(f"serve: {{was: app, {API}}}"))
    fleet.apply(stack(f"serve: {{{API}}}", "app: {run: x}"))
    fleet.settle()
    assert fleet.status().services["api"].up == 3


def test_a_first_agent_is_not_asked_to_stop_a_service_under_a_name_that_it_does_not_know():
    fleet = on_first_agents(stack(f"app: {{{API}}}"))
    fleet.apply(stack(f"serve: {{was: app, {API}}}"))
    fleet.settle()
    fleet.do(apply.delete, "s")
    fleet.settle()
    assert "upgrade the agent of n1" in fleet.status().reason


def test_a_min_available_that_lets_no_node_restart_is_told_before_the_apply():
    fleet = converged(text := stack(f"app: {{{API}, {V}}}"))
    text = text.replace("steps:", "groups: {web: {min_available: 100%}}\nsteps:")
    planned = apply.preview(fleet.state, read(text, v=2))
    assert "no service there can be restarted" in planned.notes[0]


def test_swapping_the_names_of_two_once_steps_is_asked_about():
    fleet = converged(stack("a: {once: true, run: x}", "b: {once: true, run: y}"))
    swapped = read(stack("b: {once: true, run: x}", "a: {once: true, run: y}"))
    with pytest.raises(ConfirmationError):
        fleet.do(apply.apply, swapped, allow_undo=False)


def test_two_steps_swap_their_services_node_by_node():
    fleet = converged(stack(f"a: {{{API}, undo: u}}", f"b: {{{DB}, undo: u}}"))
    fleet.apply(stack(f"b: {{{API}, undo: u}}", f"a: {{{DB}, undo: u}}"))
    assert fleet.settle() == each_node("b@{}", "a@{}")


def test_a_visit_passes_outputs_on_within_its_node():
    reads = 'env: {K: "${{ steps.install.outputs.k }}"}'
    fleet = converged(text := stack("install: {run: x, outputs: k, undo: u}", f"app: {{{API}, {reads}}}"))
    fleet.apply(text.replace("install", "setup").replace("app:", "serve:"))
    assert fleet.settle() == each_node("app@{} undo", "install@{} undo", "setup@{}", "serve@{}")


def test_when_moves_a_service_between_steps_node_by_node():
    text = stack(f"a: {{when: vars.v == 1, {API}, undo: u}}", f"b: {{when: vars.v == 2, {API}}}")
    fleet = converged(text)
    fleet.apply(text, v=2)
    assert fleet.settle() == each_node("a@{} undo", "b@{}")


def test_no_visit_begins_while_its_heir_lacks_a_secret():
    fleet = converged(OLD)
    fleet.apply(NEW.replace("after: setup", 'after: setup, env: {S: "${{ secrets.s }}"}'))
    assert (fleet.settle(), fleet.status().state) == ([], "blocked")


def test_was_given_after_the_first_visit_has_begun_spares_the_other_nodes():
    fleet = converged(stack(f"app: {{{API}, undo: u}}"))
    fleet.apply(stack(f"serve: {{{API}, undo: u}}"))
    fleet.apply(stack(f"serve: {{was: app, {API}, undo: u}}"))
    assert fleet.settle() == ["app@n1 undo", "serve@n1"]


@pytest.mark.parametrize("force", [False, True])
def test_a_node_that_is_removed_in_mid_visit_holds_up_no_other(force):
    fleet = converged(OLD)
    fleet.apply(NEW)
    fleet.finish("app", "n1")
    fleet.do(nodes.remove, "n1", force=force)
    assert is_node_by_node(fleet.settle(), "app", "install", "setup", "serve")
    assert (fleet.status().state, sorted(fleet.state.nodes)) == ("converged", ["n2", "n3"])


def test_a_node_that_is_being_repaired_is_not_restarted_for_free():
    top = "groups: {web: {min_available: 2}}"
    fleet = converged(text := stack(f"app: {{{API}, {V}}}", f"db: {{{DB}}}", top=top))
    for node in ("n1", "n2"):
        up, down = (fleet.task(step, node).attempt for step in ("app", "db"))
        fleet.report(
            node, services=(ServiceHealth("api", up, up=True), ServiceHealth("db", down, up=False, exits=1))
        )
    fleet.do(steer.rerun, "s", "db", "n1")
    fleet.apply(text, v=2)
    assert "db@n1" in fleet.running
    assert "app@n1" not in fleet.running


def test_a_zone_is_finished_before_a_node_of_another_gets_the_service_for_the_first_time():
    def text(group):
        steps = f"app: {{group: {group}, {API}, {V}, rollout: {{by: zone, batch: 1}}}}"
        return web(4, steps).replace("n2: {groups: [web]", "n2: {groups: [web, old]")

    fleet = converged(text("old"))
    fleet.apply(text("web"), v=2)
    assert fleet.settle() == ["app@n1", "app@n2", "app@n3", "app@n4"]
