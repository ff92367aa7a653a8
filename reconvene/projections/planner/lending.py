"""Keeps two steps from using one thing on one node, and has an owner let go for a step that touches it."""

from collections.abc import Iterator

from reconvene.domain.events import ONCE, AttemptIssued
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.planner.moves import Move, NodeMoves, common, in_use
from reconvene.projections.planner.steps import PlannedStep, Ref
from reconvene.projections.render.want import Want, fitting_step, owned_by, resources


def clash(moves: NodeMoves, move: Move) -> Reason | None:
    """Why the move cannot have what it holds and touches, other than an owner that is yet to let go."""
    if not (isinstance(want := move.want, Want) and (want.holds or want.touches)):
        return None
    for other, issued in moves.open.items():
        if other != move.ref and (name := common(move.uses, (*issued.touches, *issued.holds))):
            if issued.purpose == "release" and name in want.touches:
                return releasing(other, name)
            if move.purpose == "retake" and name in issued.touches:
                return lent(other)
            return in_use(name, other)
    for name in want.holds if move.purpose == "run" else ():
        for step in moves.claimants.get(name, ()):
            if step is not move.step:
                return reason("contested", resource=name, other=step.label)
    return None


def lending(moves: NodeMoves, toucher: Ref) -> Iterator[tuple[Move | Reason, str]]:
    """How each owner lets go of what the task touches, or why it cannot; and which resource that is."""
    step, slot = toucher
    touches = moves.claims(step, step.wants.slots[slot])[1]
    for owner in moves.steps.holding if touches else ():
        for ref in ((owner, moves.node), (owner, ONCE)):
            task = owner.task(ref[1])
            if ref == toucher or task.last is None or task.last.node != moves.node:
                continue
            owned = [f"service:{name}" for name in moves.owned(ref)]
            held = () if task.released else task.last.holds
            held = tuple(name for name in held if name in owned or not _is_taken(moves, ref, name))
            unwanted = ref in moves.owed and ref[1] not in owner.wants.slots
            if unwanted and not (moves.handed_over(ref) and task.last.repeatable):
                if moves.lingers(ref) and (name := common(touches, owned)):
                    yield moves.stop(owner, ref[1], moves.owned(ref)), name
            elif name := common(touches, held):
                yield _release(moves, step, ref, task.last, name), name
            elif name := common(touches, owned):
                touched = (each for each in moves.owned(ref) if f"service:{each}" in touches)
                yield in_use(name, ref) if task.open else moves.stop(owner, ref[1], touched), name


def _is_taken(moves: NodeMoves, ref: Ref, resource: str) -> bool:
    """Whether the task's service has gone to another, or has been stopped for one."""
    record = (
        moves.services.get(resource.removeprefix("service:")) if resource.startswith("service:") else None
    )
    return record is not None and record.owner != ref[0].key(ref[1])


def _release(
    moves: NodeMoves, toucher: PlannedStep, ref: Ref, last: AttemptIssued, name: str
) -> Move | Reason:
    owner, task = ref[0], ref[0].task(ref[1])
    if task.open:
        return releasing(ref, name) if task.open.issued.purpose == "release" else in_use(name, ref)
    if why := task.stuck or _cannot_let_go(owner, last, name):
        return reason("owner_stuck", other=owner.label, resource=name, why=why)
    return moves.undo(owner, ref[1], "release", toucher.label)


def _cannot_let_go(owner: PlannedStep, last: AttemptIssued, name: str) -> str:
    if not last.repeatable:
        return "it is not repeatable"
    by_action = name not in resources(owner.spec.owns) and name.startswith(("file:", "service:", "unit:"))
    by_action = by_action or any(name in resources(owned_by(action)) for action in owner.spec.do)
    return "" if by_action or fitting_step(owner.record, owner.name, last).undo else "it has no `undo`"


def releasing(owner: Ref, name: str) -> Reason:
    return reason("releasing", owner[0].link(owner[1]), other=owner[0].label, resource=name)


def lent(toucher: Ref) -> Reason:
    return reason("lent", toucher[0].link(toucher[1]), other=toucher[0].label)
