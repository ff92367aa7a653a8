"""Folds ad-hoc commands. One leaves the state as soon as all its nodes have their answer."""

from itertools import count

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.projections.fold.records import notify
from reconvene.projections.state import ExecRecord, State


def fold_exec(state: State, event: e.ExecEvent) -> None:
    if isinstance(event, e.ExecRequested):
        taken = {each.slot for each in state.execs.values()}
        slot = next(number for number in count() if number not in taken)
        waiting = dict.fromkeys(event.nodes)
        state.execs[event.exec] = ExecRecord(replace(event, nodes=()), slot, event.time, waiting)
        return
    record = state.execs[event.exec]
    match event:
        case e.ExecIssued():
            del record.waiting[event.node]
            record.open[event.node], record.term = event, state.term
            notify(state, event.node)
        case e.ExecClosed():
            record.waiting.pop(event.node, None)
            if record.open.pop(event.node, None):
                record.moved = event.time
                notify(state, event.node)
        case e.ExecCancelled():
            record.cancelled = event
            for node in record.open:
                notify(state, node)
    if not (record.waiting or record.open):
        del state.execs[event.exec]
