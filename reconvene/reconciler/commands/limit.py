"""Narrows an apply to the nodes of a selector."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.projections.selectors import select
from reconvene.projections.state import ServiceRecord, State
from reconvene.reconciler.ledger import supposing


def limited(
    state: State, membership: list[e.Event], revision: e.RevisionApplied, selector: str
) -> tuple[list[e.Event], e.RevisionApplied]:
    """The selector sees the nodes as the file leaves them. Only those that it selects are pruned."""
    future = supposing(state, membership) if membership else state
    names = select(future, selector)
    inside = set(names)
    kept = [each for each in membership if not isinstance(each, e.NodeLeaving) or each.node in inside]
    return kept, replace(revision, limit=tuple(names))


def left_down(state: State, events: Sequence[e.Event]) -> Iterator[str]:
    """Services that were stopped for an update, which a new limit keeps from going on."""
    for event in events:
        if isinstance(event, e.RevisionApplied) and event.limit is not None:
            for node in sorted(state.services.keys() - set(event.limit)):
                for name, each in state.services[node].items():
                    if each.owner.stack == event.stack and _awaits_restart(state, name, each):
                        yield f"service {name} was stopped on {node} for an update, and stays down outside the limit"


def _awaits_restart(state: State, name: str, service: ServiceRecord) -> bool:
    """Not if its owner has only let go of it, since that takes over again wherever it is."""
    task = state.task(service.owner)
    issued = task.open.issued if task.open else None
    stopping = issued is not None and issued.purpose == "undo" and name not in issued.for_good
    return (service.in_visit or stopping) and not task.borrower
