"""An attempt that ends without its node's word has an event of its own."""

import pytest
from msgspec.structs import replace

import reconvene
from reconvene.domain import events as e
from reconvene.projections.fold.dispatch import fold_all
from reconvene.reconciler import ledger
from reconvene.replay.scenario import Simulation

STACK = "{stack: s, nodes: {n: {}}, steps: {work: {group: all, run: 'true'}}}"


def resolve(sim):
    sim.power_off("n")
    sim.until(lambda: any(isinstance(each, e.NodeOffline) for each in sim.events))
    sim.resolve("s", "work", "n", done=True)


ENDINGS = {
    "node_removed": lambda sim: sim.remove_node("n", force=True),
    "node_online": lambda sim: sim.reimage("n"),
    "task_resolved": resolve,
}


def ended(folder, end):
    (file := folder / "s.yaml").write_text(STACK)
    with Simulation() as sim:
        sim.hang("work")
        sim.apply(reconvene.load(file))
        sim.until(lambda: sim.runs("s", "work"))
        sim.mend()
        end(sim)
        sim.settle()
        return sim.events


@pytest.mark.parametrize("cause", ENDINGS)
def test_an_event_closes_the_attempt_just_before_its_cause(tmp_path, cause):
    events = ended(tmp_path, ENDINGS[cause])
    issued = next(each for each in events if isinstance(each, e.AttemptIssued))
    [closed] = [
        each for each in events if isinstance(each, e.AttemptClosed) and each.attempt == issued.attempt
    ]
    assert (closed.result.outcome, closed.forced_by) == ("interrupted", cause)
    assert events[closed.position].kind == cause
    assert any(isinstance(each, e.FormatRaised) for each in events) == (cause == "task_resolved")

    # An earlier release wrote no closure. An event that means nothing keeps the positions as they are.
    filler = replace(e.WindowsMoved(), position=closed.position, time=closed.time, actor=closed.actor)
    old, new = fold_all(filler if each is closed else each for each in events), fold_all(events)
    assert old.attempts == new.attempts
    old, new = ({key: replace(task, closed_at=0) for key, task in each.slots_of("n")} for each in (old, new))
    assert old == new


@pytest.mark.parametrize("cause", ENDINGS)
def test_the_simulator_misses_a_closure(tmp_path, monkeypatch, cause):
    monkeypatch.setattr(ledger, "with_closures", lambda state, events: events)
    with pytest.raises(Exception, match="no event closed it"):
        ended(tmp_path, ENDINGS[cause])


def test_the_simulator_objects_to_a_closure_with_no_cause(tmp_path, monkeypatch):
    closures = ledger.with_closures
    monkeypatch.setattr(
        ledger,
        "with_closures",
        lambda state, events: [
            e.NodeLocked("n") if isinstance(each, e.NodeRemoved) else each for each in closures(state, events)
        ],
    )
    with pytest.raises(Exception, match="node_locked is no cause"):
        ended(tmp_path, ENDINGS["node_removed"])
