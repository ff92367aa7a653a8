import pytest

from reconvene import InputError, Node, RejectedError
from reconvene.domain import events as e
from reconvene.reconciler.commands import apply, nodes, steer
from tests.support.tabletop import Tabletop, converged, web


def rolling(count, settings, top=""):
    steps = f"""
    app: {{group: web, run: x, env: {{V: "${{{{ vars.v }}}}"}}, {settings}}}
    next: {{group: web, run: y, watch: [app]}}
    """
    return web(count, steps, top)


def started(stack):
    fleet = Tabletop()
    fleet.apply(stack)
    return fleet


@pytest.mark.parametrize(
    ("count", "batch", "in_flight"), [(3, "10%", 1), (10, "25%", 2), (10, "100%", 10), (5, 2, 2), (2, 9, 2)]
)
def test_a_batch_is_a_count_or_a_share_and_never_below_one(count, batch, in_flight):
    assert len(started(rolling(count, f"rollout: {{batch: {batch}}}")).running) == in_flight


def test_a_batch_is_a_sliding_window():
    fleet = started(rolling(4, "rollout: {batch: 2}"))
    fleet.finish("app", "n2")
    assert fleet.running == ["app@n1", "app@n3"]


def test_a_group_of_none_is_done_at_once():
    assert started(rolling(0, "rollout: {batch: 10%}", "groups: {web: {}}")).status().state == "converged"


def test_a_service_rolls_one_node_at_a_time_unless_the_stack_says_otherwise():
    steps = "app: {group: web, service: {name: a, command: [a]}}"
    assert started(web(3, steps)).running == ["app@n1"]
    assert started(web(3, steps, "rollout: {batch: 2}")).running == ["app@n1", "app@n2"]


def test_a_failure_halts_its_step_and_what_follows_but_no_other():
    fleet = started(rolling(3, "rollout: {batch: 1}") + "  other: {group: web, run: z, rollout: {batch: 1}}")
    fleet.fail("app", "n1")
    assert fleet.settle() == ["other@n1", "other@n2", "other@n3"]
    assert fleet.status().state == "failed"


def test_tolerated_failures_end_degraded_and_skip_later_steps_on_those_nodes():
    fleet = started(rolling(4, "rollout: {batch: 1, tolerate: 25%}"))
    fleet.fail("app", "n1")
    assert [each for each in fleet.settle() if each.startswith("next")] == ["next@n2", "next@n3", "next@n4"]
    assert fleet.status().state == "degraded"


def test_a_silent_attempt_counts_against_tolerate_instead_of_the_batch():
    fleet = started(rolling(3, "rollout: {batch: 1, tolerate: 1}"))
    fleet.vanish("n1")
    assert fleet.running == ["app@n1", "app@n2"]
    fleet.vanish("n2")
    assert (fleet.running, fleet.status().state) == (["app@n1", "app@n2"], "blocked")


def test_a_retry_keeps_its_place_in_the_batch_and_retries_run_out():
    fleet = started(rolling(2, "retries: 1, rollout: {batch: 1}"))
    fleet.fail("app", "n1")
    assert (fleet.running, fleet.status().state) == ([], "converging")
    fleet.pass_time()
    fleet.fail("app", "n1")
    assert (fleet.pass_time(), fleet.status().state) == (False, "failed")


def test_applying_the_same_file_retries_what_failed_without_a_new_revision():
    fleet = started(stack := rolling(1, "timeout: 5"))
    fleet.fail("app", "n1")
    fleet.apply(stack)
    assert (fleet.running, fleet.status().revision) == (["app@n1"], 1)


def test_deferred_nodes_hold_up_nobody_and_catch_up_in_order():
    fleet = Tabletop()
    fleet.apply(rolling(3, "timeout: 5", "rollout: {offline: defer}"), arrive=False)
    fleet.arrive("n1", "n2")
    fleet.settle()
    assert fleet.status().state == "converging"  # Nobody has listened for n3 long enough to call it offline.
    fleet.vanish("n3")
    fleet.settle()
    assert (fleet.status().state, fleet.status().deferred) == ("converged", ("n3",))
    fleet.arrive("n3")
    assert fleet.settle() == ["app@n3", "next@n3"]


def test_a_locked_node_holds_up_nobody_even_if_it_failed():
    fleet = started(rolling(2, "rollout: {batch: 1}"))
    fleet.fail("app", "n1")
    fleet.do(nodes.lock, "n1")
    assert fleet.settle() == ["app@n2", "next@n2"]
    assert (fleet.status().state, fleet.status().locked) == ("converged", ("n1",))


def test_the_rest_wait_for_the_canary_and_its_soak():
    fleet = started(rolling(3, "rollout: {canary: 1, soak: 30}"))
    fleet.finish("app", "n1")
    assert fleet.running == []
    fleet.pass_time()
    assert fleet.running == ["app@n2", "app@n3"]


def test_named_canaries_go_first():
    assert started(rolling(3, "rollout: {canary: [n3]}")).running == ["app@n3"]


def test_a_soak_does_not_run_while_its_canary_is_offline():
    fleet = started(rolling(3, "rollout: {canary: 1, soak: 30}"))
    fleet.finish("app", "n1")
    fleet.vanish("n1")
    assert (fleet.pass_time(), fleet.status().state) == (False, "blocked")


@pytest.mark.parametrize("misfortune", ["fails", "drifts"])
def test_a_bad_canary_halts_the_step_whatever_is_tolerated(misfortune):
    fleet = started(rolling(3, "rollout: {canary: 1, soak: 30, tolerate: 2}"))
    if misfortune == "fails":
        fleet.fail("app", "n1")
    else:
        fleet.finish("app", "n1")
        fleet.drift("app", "n1")
    assert (fleet.settle(), fleet.status().state) == ([], "failed")


def test_a_canary_that_goes_silent_is_not_followed_by_another():
    fleet = started(rolling(3, "rollout: {canary: 1, tolerate: 2, offline: defer}"))
    fleet.vanish("n1")
    assert (fleet.running, fleet.status().state) == (["app@n1"], "blocked")


def test_a_late_joiner_needs_no_canary_of_its_own():
    fleet = converged(rolling(2, "rollout: {canary: 1, soak: 30}"))
    fleet.do(nodes.add, "n9", Node(groups=("web",)))
    fleet.arrive("n9")
    assert not fleet.attempt("app", "n9").issued.trial


def test_approval_is_asked_in_each_revision_that_changes_the_step():
    stack = rolling(2, "approve: after_canary, rollout: {canary: 1}")
    fleet = started(stack)
    assert (fleet.settle(), fleet.status().state) == (["app@n1"], "blocked")
    fleet.do(steer.approve, "s", "app")
    fleet.settle()
    fleet.apply(stack.replace("run: y", "run: changed"))
    fleet.do(steer.rerun, "s", "app")
    assert {"app@n1", "app@n2"} <= set(fleet.settle())
    fleet.apply(stack, v=2)
    assert (fleet.settle(), fleet.status().state) == (["app@n1"], "blocked")


def test_zones_go_one_at_a_time():
    fleet = started(rolling(4, "rollout: {by: zone}"))
    fleet.finish("app", "n1")
    assert fleet.running == ["app@n2"]
    fleet.finish("app", "n2")
    assert fleet.running == ["app@n3", "app@n4"]


def test_max_disrupted_counts_nodes_across_stacks():
    fleet = started(rolling(3, "timeout: 5", "groups: {web: {max_disrupted: 1}}"))
    fleet.apply("stack: other\nsteps: {patch: {group: web, run: p}}")
    assert fleet.running == ["app@n1", "patch@n1"]
    fleet.finish("patch", "n1")
    assert (fleet.running, fleet.status("other").state) == (["app@n1"], "converging")


def test_a_failed_release_rolls_back_only_what_it_touched():
    stack = rolling(3, "rollout: {canary: 1}", "on_failure: rollback")
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.fail("app", "n1")
    assert fleet.settle() == ["app@n1"]
    assert (fleet.status().state, fleet.status().revision, fleet.status().restores) == ("converged", 3, 1)


def test_a_rollback_that_fails_stops_and_says_so():
    stack = rolling(1, "timeout: 5", "on_failure: rollback")
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.fail("app", "n1")
    fleet.fail("app", "n1")
    status = fleet.status()
    assert (status.state, status.revision, status.reason) == ("failed", 3, "app on n1: exit code 1")


def test_a_rollback_holds_what_is_not_repeatable_and_keeps_the_membership():
    fleet = converged(rolling(1, "repeatable: false"))
    fleet.apply(rolling(2, "repeatable: false"), v=2)
    fleet.settle()
    fleet.do(apply.rollback, "s")
    assert [fleet.task("app", node).state for node in ("n1", "n2")] == ["held", "held"]
    fleet.do(steer.resolve, "s", "app", "n1", done=True)
    fleet.do(steer.resolve, "s", "app", "n2", done=False)
    assert fleet.settle() == ["app@n2", "next@n1", "next@n2"]


def test_a_corrected_release_mends_the_broken_node_first():
    stack = rolling(3, "rollout: {batch: 1}")
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.finish("app", "n1")
    fleet.fail("app", "n2")
    fleet.apply(stack, v=3)
    assert fleet.running == ["app@n2"]


def test_a_failed_task_that_is_asked_for_runs_although_its_step_is_halted():
    fleet = Tabletop()
    fleet.apply(web(3, "app: {group: web, run: x, rollout: {batch: 2}}"))
    fleet.fail("app", "n1")
    fleet.fail("app", "n2")
    fleet.do(steer.rerun, "s", "app", "n1")
    assert fleet.settle() == ["app@n1"]
    assert fleet.status().state == "failed"


def test_a_step_with_no_node_left_cannot_be_rerun():
    fleet = converged(web(1, "app: {group: web, run: x, once: true}", "groups: {web: {}}"))
    fleet.happen(e.NodeRemoved("n1"))
    with pytest.raises(RejectedError, match="no node to run on"):
        fleet.do(steer.rerun, "s", "app")


def test_a_failed_run_is_not_called_done_with_the_outputs_of_an_earlier_one():
    stack = web(1, 'app: {group: web, run: x, outputs: [k], env: {V: "${{ vars.v }}"}}')
    fleet = converged(stack)
    fleet.apply(stack, v=2)
    fleet.fail("app", "n1")
    with pytest.raises(InputError, match="did not give its output k"):
        fleet.do(steer.resolve, "s", "app", "n1", done=True)
    fleet.do(steer.resolve, "s", "app", "n1", done=True, outputs={"k": 2})
    assert fleet.task("app").outputs == {"k": "2"}
