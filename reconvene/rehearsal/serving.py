"""How many nodes served at each moment of a run, by its log."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from reconvene.domain import events as e
from reconvene.domain.spec import Service
from reconvene.domain.work import decode_work
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.state import State


class Serving(NamedTuple):
    """The counts are only of the services that ran at the start. A new one was on no node."""

    at_first: dict[str, int]
    fewest: dict[str, int]
    breach: str


def serving(events: Sequence[e.Event], start: int, cut: int | None, min_up: Mapping[str, int]) -> Serving:
    """`start` and `cut` are the positions at which the log stood before the apply and at the cut."""
    state = fold_all(events[:start])
    excused: set[tuple[str, str]] = set()
    """Services that are down only because the cut killed them."""
    at_first = fewest = dict(counts := _counts(state, excused))
    reached, breaches = set(fewest), list(_breaches(counts, min_up, set(fewest)))
    for event in events[start:]:
        if isinstance(event, e.ServiceChanged):
            before, which = state.services[event.node][event.service], (event.node, event.service)
            if event.up or event.exits > before.exits:
                excused.discard(which)
            elif cut is not None and event.position > cut and before.up and not before.in_doubt:
                excused.add(which)
        elif isinstance(event, e.AttemptIssued):
            excused -= {(event.node, name) for name in _disturbed(state, event)}
        fold(state, event)
        counts = _counts(state, excused)
        fewest = {name: min(least, counts[name]) for name, least in fewest.items()}
        reached |= {name for name, least in min_up.items() if counts[name] >= least}
        breaches += _breaches(counts, min_up, reached)
    breaches += _breaches(counts, min_up, set(min_up))
    return Serving(at_first, fewest, next(iter(breaches), ""))


def _breaches(counts: Counter[str], min_up: Mapping[str, int], reached: set[str]) -> Iterator[str]:
    for name, least in min_up.items():
        if name in reached and (count := counts[name]) < least:
            yield f"service {name} is up on {count} node{'s' * (count != 1)}, and must be on {least}"


def _counts(state: State, excused: set[tuple[str, str]]) -> Counter[str]:
    attempts = [each.issued for each in state.open_attempts()]
    busy = {(issued.node, name) for issued in attempts for name in _disturbed(state, issued)}
    return Counter(
        name
        for node, services in state.services.items()
        for name, record in services.items()
        if (node, name) not in busy and ((record.up and not record.in_doubt) or (node, name) in excused)
    )


def _disturbed(state: State, issued: e.AttemptIssued) -> set[str]:
    """The services that the attempt restarts or stops."""
    actions = decode_work(state.values[issued.work]).actions
    started = {action.name for action in actions if isinstance(action, Service)}
    return (started - set(issued.reloads)) | set(issued.stops or ())
