"""Renames, handovers, outages and crashes, on the deciders alone."""

import pytest

from reconvene import ConfirmationError, InputError, Node, OutageError, RejectedError
from reconvene.domain import events as e
from reconvene.domain.messages import Drift, ServiceHealth
from reconvene.projections.assignment import keeps, orders
from reconvene.reconciler.commands import apply, nodes, steer
from tests.support.tabletop import Tabletop, converged, read, web

API = "service: {name: api, command: [api]}"
BOTH = f"do: [{{run: install}}, {{{API}}}]"
V = 'env: {V: "${{ vars.v }}"}'
WHOLE = web(3, f"app: {{group: web, {BOTH}, undo: remove}}")
MIGRATING = """
{first}: {{group: web, run: install}}
migrate: {{group: web, once: true, after: {first}, run: migrate}}
serve: {{group: web, after: migrate, {api}}}
"""


def migrating(first, count=3):
    return web(count, MIGRATING.format(first=first, api=API))


def each_node(*labels, count=3):
    return [label.format(f"n{number}") for number in range(1, count + 1) for label in labels]


def exits(fleet, node, step="app"):
    health = ServiceHealth(
        "api", fleet.task(step, node).attempt, up=False, exits=1, cause="exited with code 1"
    )
    fleet.report(node, services=(health,))


def test_a_service_is_handed_over_running_past_a_once_step():
    fleet = converged(WHOLE)
    fleet.apply(migrating("app"))
    assert [order.stops for order in orders(fleet.state, "n1", str)] == [()]
    assert fleet.settle() == [*each_node("app@{}"), "migrate@n1", *each_node("serve@{}")]


def test_a_service_that_was_kept_for_an_heir_is_stopped_when_the_heir_is_withdrawn():
    fleet = converged(WHOLE)
    fleet.apply(web(3, f"app: {{group: web, run: install}}\nserve: {{group: web, approve: before, {API}}}"))
    fleet.settle()
    fleet.apply(web(3, "app: {group: web, run: install}"))
    assert (fleet.settle(), fleet.state.services) == (each_node("app@{} stop"), {})


def test_a_rename_with_no_undo_restarts_each_node_once_and_asks_nothing():
    fleet = converged(stack := web(3, f"app: {{group: web, {API}}}"))
    fleet.do(apply.apply, read(stack.replace("app:", "new:")), allow_undo=False)
    assert fleet.settle() == each_node("new@{}")


def test_a_true_conflict_is_named_and_needs_allowing():
    fleet, stack = converged(WHOLE), read(migrating("setup"))
    (outage,) = apply.preview(fleet.state, stack).outages
    assert (outage.service, outage.nodes) == ("api", ("n1", "n2", "n3"))
    with pytest.raises(OutageError, match="cannot start until step migrate"):
        fleet.do(apply.apply, stack)
    fleet.do(apply.apply, stack, allow_outage=True)
    assert fleet.settle()[-4:] == ["migrate@n1", *each_node("serve@{}")]


def test_a_conflict_on_no_more_nodes_than_the_batch_is_no_outage():
    fleet = converged(web(1, f"app: {{group: web, {BOTH}, undo: remove}}"))
    fleet.apply(migrating("setup", 1))
    assert fleet.settle() == ["app@n1 undo", "setup@n1", "migrate@n1", "serve@n1"]


def test_a_pause_lets_a_visit_finish_and_begins_no_other():
    fleet = converged(WHOLE)
    fleet.apply(web(3, f"setup: {{group: web, run: install}}\nserve: {{group: web, after: setup, {API}}}"))
    fleet.finish("app", "n1")
    fleet.do(steer.pause, "s")
    fleet.finish("setup", "n1", "withdrawn")
    assert fleet.settle() == ["setup@n1", "serve@n1"]


def test_old_nodes_keep_a_service_until_new_ones_have_it():
    fleet = converged(stack := web(3, f"app: {{group: web, {API}}}"))
    fleet.apply(
        stack.replace("n1:", "m1:").replace("n2:", "m2:").replace("n3:", "m3:"), prune=True, arrive=False
    )
    assert fleet.settle() == ["app@n1 undo"]
    fleet.arrive("m1", "m2", "m3")
    fleet.settle()
    assert sorted(fleet.state.services) == sorted(fleet.state.nodes) == ["m1", "m2", "m3"]


def test_a_node_that_is_down_is_repaired_before_a_toucher_goes_on_to_the_others():
    stack = web(
        2,
        f"tune: {{group: web, run: x, touches: service:api, {V}}}\napp: {{group: web, after: tune, {API}, {V}}}",
    )
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    while fleet.running != ["app@n1"]:
        (attempt,) = fleet.state.open_attempts()
        fleet.finish(attempt.issued.step, attempt.issued.node)
    fleet.fail("app", "n1")
    fleet.apply(stack, v=3)
    assert fleet.settle()[:4] == ["app@n1 release", "tune@n1", "app@n1", "app@n2 release"]
    assert fleet.status().state == "converged"


RENAMED = f"db: {{group: web, once: true, run: x, outputs: k, undo: u}}\napp: {{group: web, {API}, check: c, undo: u}}"


def with_was(stack):
    return stack.replace("db: {", "data: {was: db, ").replace("app: {", "serve: {was: [first, app], ")


def test_a_step_that_says_what_it_was_runs_and_undoes_nothing_there_or_back():
    fleet = converged(stack := web(2, RENAMED))
    fleet.do(apply.apply, read(with_was(stack)), allow_undo=False)
    assert (fleet.settle(), fleet.task("data").outputs) == ([], {"k": "x"})
    fleet.do(apply.rollback, "s")
    assert (fleet.settle(), fleet.task("db").state, fleet.status().state) == ([], "done", "converged")


def test_a_renamed_step_is_still_watched_and_undone_under_the_name_that_its_node_knows():
    fleet = converged(stack := web(1, RENAMED))
    fleet.apply(with_was(stack))
    (keep,) = keeps(fleet.state, "n1")
    fleet.report("n1", drift=(Drift("s", keep.step, keep.attempt, "its check exited with 1"),))
    assert (keep.step, fleet.running) == ("app", ["serve@n1"])
    fleet.do(apply.delete, "s")
    fleet.finish("serve", "n1", "withdrawn")
    assert fleet.attempt("serve", "n1").issued.stops == ("api",)


@pytest.mark.parametrize("kind", ["once: true", "repeatable: false"])
def test_what_looks_like_a_rename_of_a_step_that_must_not_run_twice_is_asked_about(kind):
    fleet = converged(stack := web(1, f"db: {{group: web, run: x, {kind}}}"))
    with pytest.raises(ConfirmationError, match="give it `was: db`"):
        fleet.do(apply.apply, read(stack.replace("db:", "data:")), allow_undo=False)


def test_a_mistyped_was_is_asked_about():
    fleet = converged(stack := web(1, "database: {group: web, run: x}"))
    with pytest.raises(ConfirmationError, match="did you mean database"):
        fleet.do(apply.apply, read(stack.replace("database: {", "db: {was: databse, ")), allow_undo=False)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("a: {group: web, run: x}\nb: {group: web, run: x, was: a}", "step a is still in the stack"),
        ("a: {group: web, run: x, was: c}\nb: {group: web, run: x, was: c}", "step a was c already"),
    ],
)
def test_an_earlier_name_that_is_in_use_is_refused(steps, cause):
    with pytest.raises(InputError, match=cause):
        Tabletop().apply(web(1, steps))


def test_a_crash_outlasts_an_unrelated_edit_but_not_a_retry():
    fleet = converged(stack := web(3, f"app: {{group: web, {API}, {V}}}"))
    fleet.apply(stack, v=2)
    fleet.finish("app", "n1")
    exits(fleet, "n1")
    fleet.apply(stack + "\n  other: {group: web, once: true, run: x}", v=2)
    assert (sorted(fleet.settle()), fleet.status().state) == (["app@n2", "other@n1"], "failed")
    fleet.do(steer.retry, "s")
    assert fleet.running == ["app@n1"]


def test_an_exit_after_a_degraded_rollout_has_ended_is_no_failure():
    fleet = Tabletop()
    fleet.apply(web(2, f"app: {{group: web, {API}, rollout: {{tolerate: 1}}}}"))
    fleet.fail("app", "n1")
    fleet.settle()
    exits(fleet, "n2")
    assert (fleet.status().state, fleet.task("app", "n2").state) == ("degraded", "done")


def test_a_canary_that_has_passed_is_not_followed_by_another_after_an_unrelated_edit():
    fleet = converged(stack := web(3, f"app: {{group: web, run: x, {V}, rollout: {{canary: 1, batch: 1}}}}"))
    fleet.apply(stack, v=2)
    fleet.finish("app", "n1")
    fleet.pass_time()
    fleet.apply(stack + "\n  other: {group: web, once: true, run: x}", v=2)
    fleet.finish("app", "n2")
    assert not fleet.attempt("app", "n3").issued.trial


def test_a_rollback_that_would_take_the_service_away_is_refused():
    fleet = converged(stack := web(3, f"app: {{group: web, {API}, {V}}}"))
    fleet.apply(stack.replace("web", "front"), v=2)
    fleet.settle()
    with pytest.raises(RejectedError, match="would not put service api on n1"):
        fleet.do(apply.rollback, "s")


def test_a_rollback_takes_a_service_from_nodes_that_only_the_later_revision_gave_it():
    fleet = converged(stack := web(2, f"app: {{group: web, {API}}}"))
    fleet.do(nodes.add, "spare", Node())
    fleet.apply(stack.replace("group: web", "group: all"))
    fleet.settle()
    fleet.do(apply.rollback, "s")
    assert fleet.settle() == ["app@spare undo"]


def test_a_plan_in_mid_rollback_shows_no_canaries():
    stack = web(3, f"app: {{group: web, run: x, {V}, rollout: {{canary: 1, batch: 1}}}}")
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.settle()
    fleet.do(apply.rollback, "s")
    assert {each.canary for each in apply.preview(fleet.state, read(stack)).tasks} == {0}


def test_another_node_takes_over_the_check_of_a_once_step():
    fleet = converged(web(2, "db: {group: web, once: true, run: x, check: c}"))
    fleet.happen(e.NodeRemoved("n1"))
    assert fleet.settle() == ["db@n2 watch"]
    (keep,) = keeps(fleet.state, "n2")
    fleet.report("n2", drift=(Drift("s", "db", keep.attempt, "its check exited with 1"),))
    assert (keep.check, fleet.running) == ("c", ["db@n2"])
