"""Turns verdicts into events. It decides nothing that the survey has not."""

from collections.abc import Callable, Container, Iterator, Mapping

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import WaitForSignal
from reconvene.domain.splices import unheld
from reconvene.domain.values import canonical, reference
from reconvene.domain.work import Steer
from reconvene.projections.causes import REPLACED, because, reloading
from reconvene.projections.inheritance import with_inheritance
from reconvene.projections.planner.survey import Survey
from reconvene.projections.render.want import Want
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import Forget, Start, Stop

STARTS_PER_COMMIT = 500
"""Keeps each commit short, so that commands and reports are never kept waiting."""
COMMITS_PER_STEP = 4
"""Each commit means admitting what is left afresh, so a large fleet's step is issued in no more than this."""


def plan(
    state: State,
    surveyed: Survey,
    new_id: Callable[[], str],
    is_live: Callable[[str], bool],
    now: float = 0.0,
    held: Container[TaskKey] = (),
) -> list[e.Event]:
    """A node that this controller has not heard from yet keeps its place, but is given nothing.

    Nor is an order issued that would have lapsed by `now`, or one that is `held`.
    """
    if events := list(_exclusive_events(state, surveyed)):
        return events
    events += identities(surveyed)
    stored: dict[str, str] = {}
    starts, most = 0, max(STARTS_PER_COMMIT, len(state.nodes) // COMMITS_PER_STEP)
    for key, verdict in surveyed.acts():
        current = state.task(key).open
        match verdict:
            case Start() if key in held:
                pass
            case Start() if starts < most and is_live(verdict.node) and not 0 < verdict.lapses_at <= now:
                starts += 1
                events += _issue(state, key, verdict, new_id(), stored)
            case Stop() if current:
                events.append(
                    e.AttemptHalted(
                        key.stack, key.step, current.issued.node, current.issued.attempt, verdict.halt
                    )
                )
            case Forget() if current:
                events.append(e.AttemptAbandoned(key.stack, key.step, verdict.node, current.issued.attempt))
            case Forget():
                events.append(e.TaskForgotten(key.stack, key.step, verdict.node, key.slot == e.ONCE))
    busy = {event.node for event in events if isinstance(event, e.AttemptIssued)}
    busy.update(node for bracket in state.all_brackets() for node in bracket.turns)
    busy.update(bracket.subject for bracket in state.all_brackets() if state.awaited(bracket))
    for node in surveyed.roster.leaving:
        if not (
            node in state.attempts or node in busy or any(state.slots_of(node)) or any(state.hosted_by(node))
        ):
            events.append(e.NodeRemoved(node))
    return [*store_values(state, stored), *events, *milestones(state, surveyed)]


def identities(surveyed: Survey) -> Iterator[e.Event]:
    for stack in surveyed.stacks.values():
        for step in stack.steps.values():
            for slot, task in step.tasks.items() if step.spec.replace_on is not None else ():
                if task.last and not task.identity and isinstance(want := step.wants.slots.get(slot), Want):
                    yield e.TaskIdentified(
                        step.stack, step.name, task.last.node, slot == e.ONCE, identity=want.identity
                    )


def milestones(state: State, surveyed: Survey) -> list[e.Event]:
    """Marks the revisions that have converged, to which a rollback may return, and the ends of other rollouts."""
    events: list[e.Event] = []
    for name, stack in surveyed.stacks.items():
        record = state.stacks[name]
        if stack.state == "converged" and record.current.revision not in record.good and not stack.is_partial:
            events.append(e.RevisionConverged(name, record.current.revision, stack.untried))
        elif stack.state in ("converged", "degraded") and (
            record.tried_at > record.ended_at or record.ignores_windows
        ):
            events.append(e.RolloutEnded(name))
    return events


def store_values(state: State, values: Mapping[str, str]) -> list[e.Event]:
    new = unheld(values, state.values)
    return [
        e.ValueStored(ref, new[ref] if ref in new else state.values[ref])
        for ref in values
        if ref in new or ref not in state.stored_at
    ]


def rollback_to(state: State, stack: str, revision: int) -> e.RevisionApplied:
    """Earlier steps and variables, with today's membership and limit."""
    record = state.stacks[stack]
    good, current = record.revisions[revision], record.current
    # A group's settings stay as they are, unless they name a step that the earlier revision lacks.
    kept = {
        name: group
        for name, group in current.groups.items()
        if {group.ready_after, group.quorum and group.quorum.step} <= {None, *good.steps}
    }
    groups, number = good.groups | kept, current.revision + 1
    return with_inheritance(
        record,
        replace(
            good,
            revision=number,
            groups=groups,
            nodes=current.nodes,
            limit=current.limit,
            restores=revision,
            message="",
        ),
    )


def _exclusive_events(state: State, surveyed: Survey) -> Iterator[e.Event]:
    """Events that change what is wanted. They go alone, since they outdate every other verdict."""
    for name, stack in surveyed.stacks.items():
        if stack.rolls_back_to:
            yield rollback_to(state, name, stack.rolls_back_to)
            return
    for group, cluster in state.clusters.items():
        if group not in surveyed.stacks[cluster.stack].program.quorums:
            key = TaskKey(cluster.stack, f"quorum:{group}", e.ONCE)
            if current := state.task(key).open:
                yield e.AttemptAbandoned(key.stack, key.step, current.issued.node, current.issued.attempt)
            yield e.ClusterDissolved(cluster.stack, group)
            return
    for stack in surveyed.stacks.values():
        for planner in stack.quorums:
            yield from planner.events


def _issue(
    state: State, key: TaskKey, start: Start, attempt: str, stored: dict[str, str]
) -> Iterator[e.Event]:
    want, first = start.want, start.want.work.actions[0]
    work = canonical(want.work).decode()
    stored.update(unheld(want.values, stored))
    stored[reference(work)] = work
    if start.admission and isinstance(first, Steer):
        yield e.MemberAdmitted(key.stack, first.cluster.group, start.admission.endpoint.node, start.admission)
    causes = because(state.task(key), want, start.purpose, start.borrower) + reloading(start.reloads)
    yield e.AttemptIssued(
        key.stack,
        key.step,
        start.node,
        key.slot == e.ONCE,
        attempt=attempt,
        incarnation=state.presence[start.node].incarnation,
        revision=start.revision,
        work=reference(work),
        purpose=start.purpose,
        fingerprint=want.fingerprint,
        inputs=want.inputs,
        because=(REPLACED,) if start.replaces else causes,
        repeatable=want.work.repeatable,
        waits=sum(isinstance(action, WaitForSignal) for action in want.work.actions),
        holds=want.holds,
        touches=want.touches,
        guards=start.guards,
        trial=start.trial,
        borrower=start.borrower,
        repair=start.repair,
        stops=start.stops,
        for_good=start.for_good,
        lineage=start.lineage,
        defined_as=start.defined_as,
        around=start.around,
        lapses_at=start.lapses_at or 0,  # msgspec leaves out a default 0, but not 0.0
        reloads=start.reloads,
        identity=want.identity,
        replaces=start.replaces,
    )
