"""Part of invariant 3: no more nodes of a group are in flight than its `max_disrupted` allows."""

from collections.abc import Iterator

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import AROUND, LOOKING, Chronicle
from reconvene.replay.invariants.files import share


def disruptions(past: Chronicle, issued: e.AttemptIssued) -> Iterator[str]:
    node = issued.around.subject if issued.around else issued.node
    in_outage = past.outages and (
        issued.around or any(past.files.claims(name, node) for name in past.services(issued))
    )
    if issued.purpose in LOOKING or in_outage or past.is_founder(issued):
        return
    at_work = [each for each in past.open.values() if each.purpose not in (*LOOKING, *AROUND)]
    busy = {each.node for each in at_work} | _drained(past)
    if node in busy or node in past.entered.values():
        return
    if issued.purpose == "retake" or past.is_visiting(issued):
        # It has had its place all along, and can only have lent it to work that takes nothing down.
        harmful = {each.node for each in at_work if past.services(each) or past.reboots(each)}
        busy = {each for each in busy - harmful - _drained(past) if _is_at_hand(past, each)}
        busy = {each for each in busy if not past.visits.get(each)}
    for revision in past.revisions.values():
        for group, settings in revision.groups.items():
            if settings.max_disrupted is None or node not in (members := past.members([group])):
                continue
            others = sorted(busy.intersection(members))
            if len(others) >= max(1, share(settings.max_disrupted, past.size((group,)))):
                yield f"beyond max_disrupted of {group}, with {', '.join(others)} in flight"


def _drained(past: Chronicle) -> set[str]:
    """The nodes that are between an `enter` and the end of its `leave`, as far as anyone waits for that."""
    turns = [(key[2], subject) for key, subject in past.entered.items()]
    turns += [(each.node, each.around.subject) for each in past.open.values() if each.around]
    return {subject for node, subject in turns if _is_at_hand(past, node) and _is_at_hand(past, subject)}


def _is_at_hand(past: Chronicle, node: str) -> bool:
    return node in past.files.active and node not in past.silent
