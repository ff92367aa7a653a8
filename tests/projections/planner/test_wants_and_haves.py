import pytest

from reconvene import Node
from reconvene.domain import events as e
from reconvene.domain.messages import Progress
from reconvene.domain.work import Result
from reconvene.projections.assignment import keeps
from reconvene.projections.render.want import work_of
from reconvene.reconciler.commands import apply, nodes, steer
from tests.support.tabletop import Tabletop, converged, web

APP = web(1, 'app: {group: web, run: x, env: {V: "${{ vars.v }}"}}')
CHAIN = web(
    2,
    """
    db: {group: web, once: true, run: x, outputs: [dsn], env: {V: "${{ vars.v }}"}, undo: drop}
    app: {group: web, run: y, env: {DSN: "${{ steps.db.outputs.dsn }}"}, undo: remove}
    list: {group: web, run: z, env: {N: "${{ groups.web.members | length }}"}}
    """,
)


@pytest.mark.parametrize(
    "edit", ["timeout: 5", "retries: 2", "rollout: {batch: 1}", "check: c", "undo: u", "sync: false"]
)
def test_settings_outside_the_fingerprint_rerun_nothing(edit):
    fleet = converged(APP)
    fleet.apply(APP.replace("run: x", f"run: x, {edit}"))
    assert (fleet.settle(), fleet.status().revision) == ([], 2)


def test_a_check_or_undo_added_later_covers_what_has_already_run():
    fleet = converged(APP)
    fleet.apply(APP.replace("run: x", "run: x, check: c, undo: u"))
    assert [keep.check for keep in keeps(fleet.state, "n1")] == ["c"]
    fleet.do(apply.delete, "s")
    work = work_of(fleet.state, fleet.attempt("app", "n1").issued)
    assert (work.actions[1].script, work.env) == ("u", {"V": "1"})


def test_readers_rerun_only_if_an_output_changes():
    fleet = converged(CHAIN)
    fleet.apply(CHAIN, v=2)
    assert fleet.settle() == ["db@n1"]
    fleet.apply(CHAIN, v=3)
    fleet.finish("db", "n1", outputs={"dsn": "new"})
    assert fleet.running == ["app@n1", "app@n2"]
    assert fleet.why("app").because == ("steps.db.outputs.dsn changed",)


def test_readers_keep_the_old_outputs_while_a_rerun_fails():
    fleet = converged(CHAIN)
    fleet.apply(CHAIN, v=2)
    fleet.fail("db", "n1")
    assert fleet.task("app", "n1").state == "done"


def test_a_new_node_reruns_on_old_nodes_only_what_reads_the_members():
    fleet = converged(CHAIN)
    fleet.do(nodes.add, "n3", Node(groups=("web",)))
    fleet.arrive("n3")
    assert sorted(fleet.settle()) == ["app@n3", "list@n1", "list@n2", "list@n3"]


def test_a_watcher_follows_its_own_node():
    steps = """
    conf: {group: web, file: {path: c, content: "${{ node.vars.zone }}"}}
    app: {group: web, run: x, watch: conf}
    """
    fleet = converged(web(3, steps))
    fleet.apply(web(3, steps).replace("z2", "z9"))
    assert fleet.settle() == ["conf@n3", "app@n3"]


def test_a_key_stands_in_for_the_fingerprint():
    stack = APP.replace("run: x", "run: x, key: vars.v")
    fleet = converged(stack)
    fleet.apply(stack.replace("run: x", "run: changed"))
    assert fleet.settle() == []
    fleet.apply(stack, v=2)
    assert fleet.settle() == ["app@n1"]


@pytest.mark.parametrize(
    ("value", "runs"), [("no", False), (False, False), (0, False), ("yes", True), (1, True)]
)
def test_when_reads_the_usual_spellings(value, runs):
    fleet = Tabletop()
    fleet.apply(APP.replace("run: x", "run: x, when: vars.v"), v=value)
    assert bool(fleet.running) == runs


def test_after_a_half_of_b_and_back_to_a_a_runs():
    fleet = converged(APP)
    fleet.apply(APP, v=2)
    fleet.apply(APP, v=1)
    assert fleet.attempt("app", "n1").halt == "stop"
    fleet.finish("app", "n1", "stopped")
    assert fleet.running == ["app@n1"]


def test_an_attempt_that_never_started_gives_the_earlier_success_back():
    fleet = converged(APP)
    fleet.apply(APP, v=2)
    fleet.apply(APP, v=1)
    fleet.finish("app", "n1", "withdrawn")
    assert (fleet.running, fleet.status().state) == ([], "converged")


def test_an_attempt_that_is_still_wanted_goes_on_under_a_new_revision():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.apply(APP + "\n  more: {group: web, run: y}")
    assert fleet.attempt("app", "n1").halt == "go"


@pytest.mark.parametrize(
    ("repeatable", "command", "force", "halt"),
    [
        ("true", steer.cancel, {}, "stop"),
        ("false", steer.cancel, {}, "hold"),
        ("false", steer.cancel, {"force": True}, "stop"),
        ("true", steer.pause, {}, "hold"),
    ],
)
def test_cancel_and_pause_halt_open_attempts(repeatable, command, force, halt):
    fleet = Tabletop()
    fleet.apply(APP.replace("run: x", f"run: x, repeatable: {repeatable}"))
    fleet.do(command, "s", **force)
    assert fleet.attempt("app", "n1").halt == halt


def test_a_once_task_outlives_its_node_and_moves_only_after_its_attempt_closes():
    fleet = Tabletop()
    fleet.apply(CHAIN)
    fleet.vanish("n1")
    assert "db@n2" not in fleet.running
    fleet.do(nodes.remove, "n1", force=True)
    fleet.finish("db", "n2")
    fleet.settle()
    fleet.do(nodes.add, "n3", Node(groups=("web",)))
    fleet.arrive("n3")
    fleet.do(nodes.remove, "n2")
    assert not [each for each in fleet.settle() if each.startswith("db")]
    assert (list(fleet.state.nodes), fleet.status().state) == (["n3"], "converged")


def test_a_deleted_stack_is_undone_in_reverse_order():
    fleet = converged(CHAIN)
    fleet.do(apply.delete, "s")
    assert fleet.settle() == ["app@n1 undo", "app@n2 undo", "db@n1 undo"]
    assert (fleet.status().state, fleet.status().tasks) == ("deleted", ())


def test_a_renamed_step_is_undone_before_its_successor_runs():
    stack = web(1, "old: {group: web, run: x, undo: u}")
    fleet = converged(stack)
    fleet.apply(stack.replace("old:", "new:"))
    assert fleet.running == ["old@n1 undo"]
    assert fleet.settle() == ["old@n1 undo", "new@n1"]


def test_a_failed_undo_delays_no_other_step_and_can_be_waived():
    stack = web(1, "old: {group: web, run: x, undo: u}")
    fleet = converged(stack)
    fleet.apply(stack.replace("old:", "new:"))
    fleet.fail("old", "n1")
    assert (fleet.settle(), fleet.status().state) == (["new@n1"], "failed")
    fleet.do(steer.resolve, "s", "old", "n1", done=True)
    assert fleet.status().state == "converged"


def test_a_new_incarnation_is_deployed_afresh_but_a_damaged_one_holds_what_is_not_repeatable():
    stack = web(2, "a: {group: web, run: x}\nb: {group: web, run: y, repeatable: false}")
    fleet = converged(stack)
    fleet.arrive("n1", incarnation="second")
    fleet.arrive("n2", incarnation="second", damaged="it is empty")
    assert fleet.running == ["a@n1", "a@n2", "b@n1"]
    assert fleet.task("b", "n2").state == "held"


def test_drift_is_repaired_until_repairs_keep_failing_to_last():
    fleet = converged(APP.replace("run: x", "run: x, check: c"))
    for lasted in (1, 1, 1, 9999, 1, 1):
        fleet.drift("app", "n1", lasted)
        assert fleet.settle() == ["app@n1"]
    fleet.drift("app", "n1")
    assert fleet.task("app").state == "held"


def test_a_repeated_result_changes_nothing_and_a_stray_one_is_rejected_a_bounded_number_of_times():
    fleet = converged(APP)
    position = fleet.state.position
    fleet.report("n1", attempts=(Progress(fleet.task("app").attempt, "s", "app", result=Result("failed")),))
    assert fleet.state.position == position
    for number in range(80):
        fleet.report("n1", attempts=(Progress(f"stray{number}", "s", "app", result=Result("failed")),))
    assert [event.kind for event in fleet.log[position:]] == ["result_rejected"] * 50
    assert fleet.status().state == "converged"


@pytest.mark.parametrize("outcome", ["withdrawn", "stopped", "interrupted"])
def test_an_outcome_that_nobody_asked_for_is_a_failure_rather_than_a_loop(outcome):
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.finish("app", "n1", outcome)
    assert fleet.task("app").reason == f"the node reported it {outcome}, unasked"


def test_a_group_that_never_stops_changing_has_a_longest_wait():
    fleet = converged(CHAIN)
    fleet.do(nodes.add, "n3", Node(groups=("web",)))
    first = fleet.surveyed.timers
    fleet.do(nodes.add, "n4", Node(groups=("web",)))
    (kept,) = set(first) & set(fleet.surveyed.timers)
    assert (kept.seconds, kept.event) == (10, e.GroupSettled("web"))


def test_available_follows_locks_readiness_and_loss():
    steps = """
    base: {group: web, run: x}
    count: {group: web, once: true, run: y, env: {N: "${{ groups.web.available | length }}"}}
    """
    fleet = converged(web(3, steps, "groups: {web: {ready_after: base, lost_after: 1m}}"))

    def counted():
        fleet.settle()
        return work_of(fleet.state, fleet.state.stacks["s"].tasks["count"][""].last).env["N"]

    assert counted() == "3"
    fleet.do(nodes.lock, "n3")
    assert counted() == "2"
    fleet.vanish("n2")
    assert counted() == "1"
    fleet.do(nodes.unlock, "n3")
    assert counted() == "1"
    fleet.arrive("n2", "n3")
    assert counted() == "3"


def test_state_does_not_grow_with_history():
    stack = web(1, 'app: {group: web, file: {path: f, content: "' + "x" * 2000 + '${{ vars.v }}"}}')
    fleet = converged(stack)
    sizes = []
    for version in range(2, 9):
        fleet.apply(stack, v=version)
        fleet.settle()
        sizes.append((len(fleet.state.values), len(fleet.state.stacks["s"].revisions)))
    assert set(sizes) == {(3, 2)}
