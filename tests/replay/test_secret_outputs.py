"""`secret_outputs` in the simulator."""

import pytest

from reconvene import InputError
from reconvene.domain.events import NodeOnline, encode_event
from reconvene.replay import replay_stack
from reconvene.replay.scenario import Simulation
from reconvene.replay.world.host import Act
from tests.support.soak import SOAK
from tests.support.tabletop import Tabletop, read

STACK = """
    stack: s
    nodes: {a: {}, b: {}}
    steps:
      make: {group: all, once: true, secret_outputs: [token], do: [{run: x}, {wait: signal}]}
      use: {group: all, env: {T: "${{ steps.make.outputs.token }}"}, service: {name: app, command: serve}}
"""


def test_readers_get_the_value_and_rerun_only_when_it_changes():
    with Simulation() as sim:
        sim.apply(read(STACK))
        assert sim.wait("s").state == "converged"
        sim.rerun("s", "make")
        assert sim.wait("s").state == "converged"
        assert (sim.runs("s", "make"), sim.runs("s", "use")) == (2, 2)
        assert sim.services("b")["app"]["T"] == "token-of-make"
        sim.behave("make", Act(outputs={"token": "token-of-make-2"}))
        sim.rerun("s", "make")
        assert sim.wait("s").state == "converged"
        assert (sim.runs("s", "use"), sim.services("b")["app"]["T"]) == (4, "token-of-make-2")
        seen = [*map(encode_event, sim.events), *(payload for _, payload in sim.rig.wire.sent)]
        assert not [each for each in seen if b"token-of-make" in each]
        assert "format_raised" in [event.kind for event in sim.events]


def test_it_recovers_from_every_cut():
    report = replay_stack(read(STACK), cuts=None if SOAK else 30)
    assert report.ok, report


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("token }}", "token | upper }}", "stand alone"),
        ("name: app", "name: '${{ steps.make.outputs.token }}'", "only in"),
    ],
)
def test_it_stands_only_where_a_secret_may(old, new, error):
    with pytest.raises(InputError, match=error):
        read(STACK.replace(old, new))


def test_an_old_agent_is_not_asked_for_one():
    table = Tabletop()
    table.apply(read(STACK.replace("once: true, ", "")), arrive=False)
    table.happen(NodeOnline("a", "s", "i"))
    table.plan()
    assert "lacks secret_outputs" in table.task("make", "a").reason


def test_what_a_node_kept_is_logged_once_and_sealed():
    with Simulation() as sim:
        sim.apply(read("{stack: other, nodes: {a: {}}, steps: {one: {group: all, run: x}}}"))
        sim.settle()
        kept = list(sim.events)
        sim.apply(read(STACK.replace(", b: {}", "")))
        sim.wait("s")
        log = sim.rig.log
        log.on_commit = lambda events: None  # the invariants know of one history only
        log.replace(kept)
        sim.rig.loop.run(lambda: False, 20)
        [ahead] = [event for event in log.events if event.kind == "node_ahead"]
        assert [list(each.result.outputs) for each in ahead.kept if each.step == "make"] == [["token"]]
        assert b"token-of-make" not in encode_event(ahead)
