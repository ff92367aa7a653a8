"""The log as history: marks, offline spells, and where attempts lie."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.work import Signal
from reconvene.projections.fold import fold
from reconvene.projections.state import State, TaskKey
from reconvene.projections.views.timeline import BINS, Span, Timeline
from reconvene.reconciler.commands import nodes, steer
from tests.support.tabletop import Tabletop, converged, web

APP = web(2, "app: {group: web, run: x, retries: 1}")


def timeline(fleet):
    """An event's time is a hundred times its position."""
    indexed, state = Timeline(), State()
    for event in fleet.log:
        fold(state, event := replace(event, time=100.0 * event.position))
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
        ("node_added", "Node n1 and 1 more added by operator"),
        ("revision_applied", "Revision 1 applied by operator"),
        ("controller_restarted", "Controller restarted"),
        ("revision_converged", "Revision 1 converged"),
    ]
    assert [marks[0].position, marks[3].position] == positions(fleet, e.ControllerStarted)
    assert timeline(fleet).chart("s", since=marks[3].position).marks == marks[3:]
    assert timeline(fleet).chart("other").marks == [marks[0], marks[1], marks[3]]


def test_an_offline_spell_lasts_until_the_node_is_back():
    fleet = converged(APP)
    fleet.vanish("n1")
    fleet.vanish("n2")
    fleet.happen(e.ControllerStarted("second term"))
    fleet.arrive("n1")
    fleet.happen(e.ControllerStarted("third term"))
    (first, second), back = positions(fleet, e.NodeOffline), positions(fleet, e.NodeOnline)[-1]
    chart = timeline(fleet).chart("s")
    assert chart.spells == [
        Span("n1", first, back, 100 * first, 100 * back),
        Span("n2", second, None, 100 * second, None),
    ]
    assert chart.offline == [0] * (first - 1) + [1, 2, 2, 1, 1]
    assert timeline(fleet).chart("s", since=back).spells == chart.spells[1:]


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
    assert [(each.position, each.text) for each in indexed.chart("s").failures] == [
        (closed[0], "Step app failed on n1")
    ]


def test_a_long_log_makes_no_more_bins_and_loses_no_failure():
    fleet = Tabletop()
    fleet.apply(APP)
    fleet.fail("app", "n1")
    fleet.happen(*(e.ControllerStarted(f"term {number}") for number in range(3 * BINS)))
    chart = timeline(fleet).chart("s")
    assert (len(chart.times), chart.edges[0], chart.edges[-1]) == (BINS, 0, fleet.state.position)
    assert [each.position for each in chart.failures] == positions(fleet, e.AttemptClosed)


def test_each_command_has_one_mark_that_names_who_gave_it():
    fleet = converged(APP)
    since = fleet.state.position + 1
    fleet.append(steer.rerun(fleet.state, "s", "app"), "ann")
    fleet.plan()
    attempt = fleet.attempt("app", "n1").issued.attempt
    fleet.append([e.SignalReceived("s", "app", "n1", attempt, Signal("1", attempt))], "bo")
    fleet.happen(e.SignalReceived("s", "app", "n1", attempt, Signal("2", attempt)))
    fleet.vanish("n2")
    fleet.append(steer.resolve(fleet.state, "s", "app", "n2", done=True), "cy")
    fleet.append(nodes.lock(fleet.state, "n1"), "di")
    fleet.append(nodes.lock(fleet.state, "n2"), "di")
    fleet.append([e.NodeUnlocked("n1"), e.NodeUnlocked("n2")], "{0}")
    fleet.happen(e.NodeRemoved("n2"))
    assert [mark.text for mark in timeline(fleet).chart("s", since).marks] == [
        "Rerun of app on n1 and 1 more requested by ann",
        "Step app on n1 signalled by bo",
        "Step app signalled from n1",
        "Step app on n2 resolved by cy",
        "Node n1 locked by di",
        "Node n2 locked by di",
        "Node n1 and 1 more unlocked by {0}",
    ]


def test_an_outage_runs_from_the_last_sign_of_a_controller_to_the_next_start():
    fleet = converged(APP)
    led = fleet.state.position
    fleet.append(steer.pause(fleet.state, "s"))
    fleet.append(steer.resume(fleet.state, "s"))
    assert timeline(fleet).chart("s").outages == []
    assert timeline(fleet).chart("s", last_active=0).outages == [Span("", led, None, 100 * led, None)]
    fleet.append([e.LogRestored(), e.ControllerStarted("second", 100 * led + 150)], e.CONTROLLER)
    fleet.append([e.ControllerStarted("third")], e.CONTROLLER)
    assert timeline(fleet).chart("s").outages == [
        Span("", led + 1, led + 4, 100 * led + 150, 100 * (led + 4)),
        Span("", led + 4, led + 5, 100 * (led + 4), 100 * (led + 5)),
    ]
