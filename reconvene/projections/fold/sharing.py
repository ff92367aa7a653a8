"""Events that are read from the log each bring their own copy of what a whole fleet has in common. One is kept."""

from functools import lru_cache

from msgspec.structs import replace

from reconvene.domain.events import AttemptIssued
from reconvene.domain.values import shared
from reconvene.projections.state import State


def compact(state: State, issued: AttemptIssued) -> AttemptIssued:
    """An equal event, made of the objects that other records hold already."""
    record, presence = state.nodes.get(issued.node), state.presence.get(issued.node)
    known = presence.incarnation if presence else None
    return replace(
        issued,
        actor=shared(issued.actor),
        stack=shared(issued.stack),
        step=shared(issued.step),
        node=record.name if record else issued.node,
        incarnation=known if known == issued.incarnation else issued.incarnation,
        work=shared(issued.work),
        fingerprint=shared(issued.fingerprint),
        inputs=_inputs(tuple(issued.inputs.items())),
        because=shared(issued.because),
        holds=shared(issued.holds),
        lineage=shared(issued.lineage),
    )


@lru_cache(maxsize=256)
def _inputs(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return dict(items)
