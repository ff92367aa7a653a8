"""Today's planner takes up logs that the first release's simulator wrote."""

from pathlib import Path

import pytest

import reconvene
from reconvene.domain.events import decode_event
from reconvene.projections.fold import fold
from reconvene.projections.planner.survey import Cache
from reconvene.projections.state import State
from tests.support.tabletop import Tabletop, label

LOGS = Path(__file__).parents[1] / "fixtures/5950d86/logs"


def read(name):
    return [decode_event(line) for line in (LOGS / f"{name}.jsonl").read_bytes().splitlines()]


def taken_up(events):
    fleet = Tabletop()
    fleet.state, fleet.cache, fleet.log = State(), Cache(), list(events)
    for event in events:
        fold(fleet.state, event)
    fleet.plan()
    return fleet


def since_last_apply(events):
    return events[max(event.position for event in events if event.kind == "revision_applied") :]


def each_cut(name):
    """The log as it stood after each commit, from its last apply on."""
    events = read(name)
    ends = sorted({event.cause for event in since_last_apply(events)} | {len(events)})
    start = len(events) - len(since_last_apply(events))
    return pytest.mark.parametrize(
        "events", [pytest.param(events[:end], id=str(end)) for end in ends if end >= start]
    )


def assert_node_by_node(events, cycle):
    """The rollout ends with each node having been through `cycle` once, and never two at a time."""
    fleet = taken_up(events)
    fleet.settle()
    assert fleet.status().state == "converged"
    issued, order = {}, []
    for event in since_last_apply(fleet.log):
        if event.kind == "attempt_issued":
            issued[event.attempt] = event
            order.append(label(event))
        elif event.kind == "attempt_closed":
            assert event.result.outcome == "succeeded"
            order.append(f"{label(issued[event.attempt])} ends")
    nodes = dict.fromkeys(event.node for event in issued.values())
    assert sorted(nodes) == ["a", "b", "c"]
    assert order == [each.format(node) + end for node in nodes for each in cycle for end in ("", " ends")]


@pytest.mark.parametrize(
    ("log", "stack", "vars"),
    [("everything", "everything", {}), ("toucher", "toucher", {"v": 2}), ("rename", "rename-new", {})],
)
def test_nothing_is_planned_for_a_converged_stack_even_if_it_is_applied_again(log, stack, vars):
    fleet = taken_up(events := read(log))
    assert (fleet.log[len(events) :], fleet.status().state) == ([], "converged")
    fleet.apply(reconvene.load(LOGS / f"{stack}.yaml", vars))
    assert (fleet.log[len(events) :], fleet.status().state) == ([], "converged")


def test_a_new_revision_runs_only_what_it_changes():
    fleet = taken_up(read("everything"))
    fleet.apply(reconvene.load(LOGS / "everything.yaml", {"options": "other"}))
    assert {each.issued.step for each in fleet.state.open_attempts() if each.issued.purpose != "probe"} == {
        "files"
    }


@each_cut("toucher")
def test_a_release_for_a_toucher_is_finished(events):
    assert_node_by_node(events, ["db@{} release", "migrate@{}", "db@{} retake"])


@each_cut("rename")
def test_a_rename_of_a_services_step_is_finished(events):
    assert_node_by_node(events, ["old@{} undo", "new@{}"])
