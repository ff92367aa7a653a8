"""Properties of events and of the fold, over generated values and over the logs of chaos runs."""

import typing
from functools import cache, partial

import anyio
import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reconvene.adapters.stackfile import read_stack
from reconvene.domain.errors import FormatError
from reconvene.domain.events import KINDS, decode_event, encode_event
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.planner.survey import survey
from reconvene.reconciler.snapshots import SnapshotWriter, read_snapshot
from reconvene.replay import Simulation
from reconvene.replay.chaos.runs import chaos_run
from reconvene.replay.world.store import SimLog, SimStore

patient = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck), max_examples=40)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
SCALARS = {str: st.text(), int: st.integers(-(2**63), 2**63 - 1), float: FLOATS, bool: st.booleans()}


def _fits(kind, value):
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


@cache
def values(kind):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind in SCALARS:
        return SCALARS[kind]
    if kind is typing.Any:
        return st.one_of(*SCALARS.values(), st.lists(st.text(), max_size=2))
    if kind is type(None):
        return st.none()
    if origin is typing.Annotated:
        return values(parts[0]).filter(partial(_fits, kind)) if parts[0] is not int else st.integers(0, 9)
    if origin is typing.Literal:
        return st.sampled_from(parts)
    if origin is dict:
        return st.dictionaries(*map(values, parts), max_size=2)
    if origin is tuple and parts[-1] is not Ellipsis:
        return st.tuples(*map(values, parts))
    if origin is tuple:
        return st.lists(values(parts[0]), max_size=2).map(tuple)
    if origin:
        return st.one_of(*map(values, parts))
    return st.builds(kind, **{field.name: values(field.type) for field in msgspec.structs.fields(kind)})


@settings(patient, max_examples=5)
@given(data=st.data())
@pytest.mark.parametrize("kind", KINDS)
def test_an_event_comes_back_from_the_store_and_from_its_printed_form_unchanged(kind, data):
    event = data.draw(values(KINDS[kind]))
    assert decode_event(encode_event(event)) == event
    assert decode_event(msgspec.json.encode(event.to_dict())) == event


@cache
def log_of(file, seed):
    with Simulation(seed) as sim:
        chaos_run(sim, read_stack(file))
        return sim.events


def draw_log(data, stacks):
    name = data.draw(st.sampled_from(["shop", "cluster", "batch"]))
    events = log_of(stacks[name].origin.file, data.draw(st.integers(0, 1)))
    return events, data.draw(st.integers(0, len(events) - 2))


async def through_a_snapshot(events):
    store = SimStore(log := SimLog())
    log.events = events
    await SnapshotWriter(store, piece_rows=3, table_rows=1).write(fold_all(events))
    return await read_snapshot(store)


@patient
@given(data=st.data())
def test_a_snapshot_taken_anywhere_folds_onwards_to_the_same_state_and_verdicts(stacks, data):
    events, at = draw_log(data, stacks)
    state = anyio.run(through_a_snapshot, events[: at + 1])
    for event in events[at + 1 :]:
        fold(state, event)
    assert state == fold_all(events)
    assert survey(state).verdicts() == survey(fold_all(events)).verdicts()


@patient
@given(data=st.data())
def test_folding_a_copy_leaves_the_original_alone(stacks, data):
    events, at = draw_log(data, stacks)
    original = fold_all(events[:at])
    copy = original.copy()
    for event in events[at:]:
        fold(copy, event)
    assert original == fold_all(events[:at])


@patient
@given(data=st.data())
def test_the_index_of_open_attempts_agrees_with_the_tasks(stacks, data):
    events, at = draw_log(data, stacks)
    state = fold_all(events[:at])
    tasks = [
        task for stack in state.stacks.values() for each in stack.tasks.values() for task in each.values()
    ]
    indexed = {attempt for attempts in state.attempts.values() for attempt in attempts}
    assert indexed == {task.open.issued.attempt for task in tasks if task.open}


@patient
@given(data=st.data())
def test_a_log_with_an_event_missing_is_refused(stacks, data):
    events, at = draw_log(data, stacks)
    with pytest.raises(FormatError, match=f"from position {at} "):
        fold_all(events[:at] + events[at + 1 :])
