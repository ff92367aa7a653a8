"""The log as history: marks, offline spells, and where attempts lie."""

from reconvene.domain import events as e
from reconvene.projections.fold import fold
from reconvene.projections.state import State, TaskKey
from reconvene.projections.views.timeline import BINS, Spell, Timeline
from tests.support.tabletop import Tabletop, converged, web

APP = web(2, "app: {group: web, run: x, retries: 1}")


def timeline(fleet):
    indexed, state = Timeline(), State()
    for event in fleet.log:
        fold(state, event)
        indexed.note(event, state)
    return indexed


def positions(fleet, kind, node=None):
    return [each.position for each in fleet.log if isinstance(each, kind) and (not node or each.node == node)]


def test_a_controller_restart_is_told_from_its_first_start():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.happen(e.ControllerStarted("second term"))
    fleet.settle()
    marks = timeline(fleet).chart("s").marks
    assert [(mark.kind, mark.text) for mark in marks] == [
        ("controller_started", "Controller started"),
        ("revision_applied", "Revision 1 applied by operator"),
        ("controller_restarted", "Controller restarted"),
        ("revision_converged", "Revision 1 converged"),
    ]
    assert [marks[0].position, marks[2].position] == positions(fleet, e.ControllerStarted)
    assert timeline(fleet).chart("s", since=marks[2].position).marks == marks[2:]
    assert timeline(fleet).chart("other").marks == [marks[0], marks[2]]


def test_an_offline_spell_lasts_until_the_node_is_back():
    fleet = converged(APP)
    fleet.vanish("n1")
    fleet.vanish("n2")
    fleet.happen(e.ControllerStarted("second term"))
    fleet.arrive("n1")
    fleet.happen(e.ControllerStarted("third term"))
    (first, second), back = positions(fleet, e.NodeOffline), positions(fleet, e.NodeOnline)[-1]
    chart = timeline(fleet).chart("s")
    assert chart.spells == [Spell("n1", first, back), Spell("n2", second)]
    assert chart.offline == [0] * (first - 1) + [1, 2, 2, 1, 1]
    assert timeline(fleet).chart("s", since=back).spells == [Spell("n2", second)]


def test_removing_a_node_ends_its_spell_and_its_attempt():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.vanish("n1")
    fleet.happen(e.NodeRemoved("n1"))
    (removed,), (issued,) = positions(fleet, e.NodeRemoved), positions(fleet, e.AttemptIssued, "n1")
    assert [spell.end for spell in timeline(fleet).chart("s").spells] == [removed]
    assert timeline(fleet).attempts(TaskKey("s", "app", "n1"), removed) == [(issued, removed)]


def test_attempts_are_as_they_were_known_at_a_position():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.fail("app", "n1")
    fleet.settle()
    issued, closed = positions(fleet, e.AttemptIssued, "n1"), positions(fleet, e.AttemptClosed, "n1")
    indexed, key = timeline(fleet), TaskKey("s", "app", "n1")
    assert indexed.attempts(key, issued[0] - 1) == []
    assert indexed.attempts(key, issued[1]) == [(issued[0], closed[0]), (issued[1], None)]
    assert indexed.attempts(key, closed[1]) == [(issued[0], closed[0]), (issued[1], closed[1])]
    (lane,) = indexed.chart("s").lanes
    assert max(lane.open) == 2
    assert [position for position, count in enumerate(lane.failed, 1) if count] == closed[:1]


def test_a_long_log_makes_no_more_bins_and_loses_no_failure():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.fail("app", "n1")
    fleet.happen(*(e.ControllerStarted(f"term {number}") for number in range(3 * BINS)))
    chart = timeline(fleet).chart("s")
    assert (len(chart.times), chart.edges[0], chart.edges[-1]) == (BINS, 0, fleet.state.position)
    assert sum(chart.lanes[0].failed) == 1
