"""Each bug is planted in the planner alone, and the ordinary seeded sequences must break an invariant over it.

A bug takes the function that it replaces as `real`. Its `seed` only saves time: if that sequence no longer shows
the bug, others are tried, and a warning names the one to record.
"""

import warnings
from functools import cached_property
from inspect import getattr_static
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from reconvene.projections.fold import attempts, renames, services, tasks
from reconvene.projections.planner import budgets, classify, engine, rollouts, survey
from reconvene.projections.planner.availability import Availability
from reconvene.projections.planner.barriers import Barriers
from reconvene.projections.planner.budgets import Budgets
from reconvene.projections.planner.moves import NodeMoves
from reconvene.projections.planner.requests import NodePlan
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.planner.totals import Totals
from reconvene.projections.planner.tracking import Tracker
from reconvene.projections.planner.usage import Usage
from reconvene.projections.render import wants
from reconvene.reconciler.snapshots import SnapshotWriter
from tests.edits.seeds import try_seed

SEEDS_SEARCHED = 2_000
BUGS = {}


class Bug(NamedTuple):
    owner: object
    name: str
    body: object
    seed: int
    cuts: bool

    def plant(self, patch):
        found = getattr_static(self.owner, self.name)
        kind = type(found) if isinstance(found, property | cached_property | staticmethod) else None
        real = found.fget if kind is property else found.func if kind is cached_property else found

        def faulty(*arguments, **keys):
            return self.body(real, *arguments, **keys)

        wrap = {None: lambda each: each, staticmethod: staticmethod}.get(kind, property)
        patch.setattr(self.owner, self.name, wrap(faulty))

    def shown_by(self, seed):
        """The invariant that the bug breaks in this sequence, if it does. A crash is none."""
        with pytest.MonkeyPatch.context() as patch:
            self.plant(patch)
            found = try_seed(seed, self.cuts)
        is_caught = found.invariant and " crashed in " not in found.text
        return found if is_caught and try_seed(seed, self.cuts).invariant is None else None


def bug(owner, name, seed, cuts=False):
    def record(body):
        BUGS[body.__name__] = Bug(owner, name, body, seed, cuts)

    return record


def unless(kind, why):
    return None if why and why.kind == kind else why


# Budgets


@bug(PlannedStep, "is_halted", seed=38)
def a_failure_does_not_halt(real, step):
    return False


@bug(Budgets, "_limit", seed=10)
def undo_ignores_batch(real, self, need, *rest):
    return None if need.role == "undo" else real(self, need, *rest)


@bug(Budgets, "check", seed=0)
def release_for_a_toucher_ignores_batch(real, self, demand):
    if any(need.role == "release" for need in demand.needs):
        demand = replace(
            demand, needs=tuple(replace(need, placed=True, role="retake") for need in demand.needs)
        )
        demand = replace(demand, claims=replace(demand.claims, downs=()))
    return real(self, demand)


@bug(Budgets, "reserve", seed=0)
def a_start_reserves_nothing(real, self, demand, node):
    pass


@bug(Totals, "give_back", seed=48)
def a_reservation_is_never_given_back(real, self):
    pass


@bug(Availability, "_unavailable", seed=10)
def nodes_that_are_down_already_are_not_counted(real, self, *rest):
    return None


@bug(Availability, "_too_few", seed=3)
def min_available_is_off_by_one(real, self, group, names, spare):
    return real(self, group, names, spare + 1)


@bug(Usage, "_disrupt", seed=12)
def an_open_attempt_does_not_count_against_max_disrupted(real, self, ref):
    pass


@bug(Budgets, "_zone", seed=20)
def every_zone_is_the_current_one(real, self, need, demand):
    return need.zone


@bug(budgets, "stopped", seed=95)
def a_cancelled_stack_still_undoes(real, state, stack):
    return unless("cancelled", real(state, stack))


@bug(rollouts, "canary_places", seed=29)
def the_soak_holds_nobody_back(real, step):
    return None if step.progress.count["soaking"] else real(step)


@bug(rollouts, "named_canaries", seed=57)
def named_canaries_are_forgotten(real, step):
    return []


# Visits and moves


@bug(NodePlan, "_rest_of", seed=453)
def a_stop_is_admitted_without_its_restart(real, self, visit, head):
    return [], None


@bug(Usage, "_visit", seed=551)
def a_visit_that_has_begun_is_not_carried_on(real, self, visit):
    real(self, replace(visit, begun=False))


@bug(NodeMoves, "run", seed=103)
def a_run_stops_the_service_that_it_should_hand_over(real, self, step, slot):
    move = real(self, step, slot)
    return self._stopping(move, self.owned(move.ref)) if self.services else move


@bug(NodeMoves, "forced", seed=75)
def an_undo_script_runs_after_the_handover(real, self):
    return []


@bug(NodeMoves, "undone_before", seed=76)
def undo_goes_in_any_order(real, self, ref):
    return []


@bug(NodeMoves, "_down", seed=3)
def a_reboot_is_not_known_to_stop_services(real, self, dropped, starts, reboots):
    return real(self, dropped, starts, False)


@bug(NodePlan, "_upkeep", seed=0)
def an_owner_never_takes_over_again(real, self, ref):
    request = real(self, ref)
    return None if request and request.move.purpose == "retake" else request


# Barriers


@bug(Barriers, "_is_stuck", seed=399)
def a_halted_step_does_not_hold_up_the_next(real, step):
    return False


@bug(Barriers, "_in_visits", seed=117)
def a_step_waits_for_other_nodes_visits(real, self, earlier, step, begun=True):
    return 0


@bug(Barriers, "_between", seed=265)
def a_conflict_goes_unseen(real, self, first, restarts):
    return iter(())


# Classes


@bug(wants, "want_of", seed=49)
def watch_is_ignored(real, step, secrets, watched, *rest):
    return real(step, secrets, [], *rest)


@bug(classify, "owes_undo", seed=33)
def an_undo_script_is_forgotten(real, state, key):
    return real(state, key) and any(each.startswith("service:") for each in state.task(key).last.holds)


@bug(classify, "excuse_of", seed=1013)
def a_locked_node_is_undone(real, steps, step, node):
    return unless("locked", real(steps, step, node))


@bug(classify, "_is_proof", seed=15)
def any_success_counts_as_a_canary(real, step, task):
    return True


@bug(engine, "is_canary", seed=15)
def a_broken_node_is_a_canary(real, need):
    return None if real(need) is None else True


# Keeping in step


@bug(Tracker, "_pass_on", seed=15)
def a_failed_node_gets_the_later_steps(real, self, step, node, found):
    pass


@bug(Totals, "put", seed=0)
def a_node_keeps_its_old_usage(real, self, node, usage):
    self._keys.pop(node, None)
    real(self, node, usage)


@bug(wants.Renderer, "refresh", seed=385)
def a_watcher_is_not_rendered_again(real, self, known, nodes):
    return set()


@bug(SnapshotWriter, "write", seed=12, cuts=True)
def a_snapshot_lacks_its_tasks(real, self, state):
    state = state.copy()
    for stack in state.stacks.values():
        stack.tasks = {}
    return real(self, state)


# Rollback and inheritance


@bug(survey, "misfit", seed=37)
def a_rollback_goes_back_to_a_group_that_is_gone(real, *arguments):
    return ""


@bug(survey, "automatic_target", seed=107)
def on_failure_is_ignored(real, *arguments):
    return None


@bug(renames, "_rename", seed=0)
def was_is_ignored(real, state, stack, old, new):
    pass


@bug(renames, "_ready", seed=90)
def readiness_is_lost_in_a_rename(real, state, stack, group, step):
    return stack.ready.get(group, {}) if step is None else {}


# Service records


@bug(services, "renamed", seed=235)
def a_renamed_step_does_not_own_its_service(real, *arguments):
    pass


@bug(services, "_started", seed=269)
def a_service_that_failed_to_start_counts_as_up(real, before, key, issued, result, up, *more):
    return real(before, key, issued, result, True, *more)


@bug(tasks, "is_on_probation", seed=2)
def a_crash_does_not_fail_the_rollout(real, state, key):
    return False


@bug(attempts, "_dispossess", seed=165)
def a_step_whose_service_was_taken_stays_done(real, state, key, issued):
    pass


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_breaks_an_invariant(name):
    planted = BUGS[name]
    found = next(filter(None, map(planted.shown_by, (planted.seed, *range(SEEDS_SEARCHED)))), None)
    assert found, f"no invariant notices it in {SEEDS_SEARCHED} sequences"
    if found.seed != planted.seed:
        warnings.warn(f"record seed={found.seed} for {name}", stacklevel=1)
