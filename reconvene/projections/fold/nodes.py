"""Folds membership, and what is heard from each node's agent."""

from typing import Any

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.spec import Service
from reconvene.domain.values import canonical, reference, shared
from reconvene.domain.work import Kept, Outcome, Result
from reconvene.projections.fold import brackets, services
from reconvene.projections.fold.attempts import close, cut_off
from reconvene.projections.fold.clusters import outdate, readmit
from reconvene.projections.fold.records import notify, put_task, remember, unsettle, unsettle_around
from reconvene.projections.fold.tasks import fold_health
from reconvene.projections.state import NO_TASK, NodeRecord, Open, Presence, State, TaskKey


def fold_node(state: State, event: e.NodeEvent) -> None:
    node = event.node
    if isinstance(event, e.NodeOnline | e.NodeAhead | e.NodeConflicted):
        state.seen_names[node] = 0
    match event:
        case e.NodeOnline():
            _online(state, event)
        case e.NodeOffline():
            _link(state, node, link="offline")
        case e.NodeConflicted():
            _link(state, node, link="conflict")
        case e.NodeTroubled():
            state.presence[node] = replace(state.presence[node], trouble=event.trouble)
        case e.ServiceChanged():
            fold_health(state, event)
        case e.NodeLost():
            presence = state.presence[node]
            state.presence[node] = replace(presence, lost=(*presence.lost, event.group))
            unsettle(state, (event.group,))
        case e.NodeAhead():
            state.ahead[node] = event
            state.unconfirmed[node] = event.position
            _link(state, node, link="ahead")
        case e.NodeAccepted():
            _accept(state, node)
        case e.TokenRotated():
            _revoke(state, node)
        case _:
            _membership(state, event)
    state.touch(node, itself=True)


def _membership(state: State, event: e.NodeEvent) -> None:
    node = event.node
    state.roster_at = state.position
    if isinstance(event, e.NodeAdded):
        groups = shared(event.groups)
        state.nodes[node] = NodeRecord(node, groups, event.vars, "locked" if event.locked else "active")
        state.presence[node] = Presence(link_at=event.position)
        notify(state, node)
    unsettle_around(state, node)
    outdate(state, node=node)
    record = state.nodes[node]
    match event:
        case e.NodeUpdated():
            locked = record.state == "locked" or record.was_locked
            state.nodes[node] = NodeRecord(node, event.groups, event.vars, "locked" if locked else "active")
            outdate(state, node=node)
            unsettle_around(state, node)
        case e.NodeLocked():
            state.nodes[node] = replace(record, state="locked")
        case e.NodeUnlocked():
            state.nodes[node] = replace(record, state="active", was_locked=False)
            state.presence[node] = replace(state.presence[node], heard=False)
            notify(state, node)
        case e.NodeLeaving():
            state.nodes[node] = replace(
                record, state="leaving", was_locked=record.was_locked or record.state == "locked"
            )
        case e.NodeRemoved():
            cut_off(state, node)
            brackets.removed(state, node)
            _lose_services(state, node, f"{node} was removed")
            for key, _ in list(state.slots_of(node)):
                put_task(state, key, NO_TASK)
            _revoke(state, node)
            if node in state.seen_names:
                state.seen_names[node] = event.position
            indexes = (state.ahead, state.unconfirmed, state.ordered_at, state.changed_at, state.offline)
            for index in (state.nodes, state.presence, state.services, *indexes):
                index.pop(node, None)
            for stack in state.stacks.values():
                stack.listed.pop(node, None)


def _revoke(state: State, node: str) -> None:
    state.generations[node] = state.generations.get(node, 0) + 1
    notify(state, node)


def _link(state: State, node: str, **changes: Any) -> None:
    known = state.presence[node].facts
    if known is None or changes.get("facts", known) != known:
        state.facts_at = state.position
    state.presence[node] = replace(
        state.presence[node], link_at=state.position, link_time=state.time, **changes
    )
    state.offline.pop(node, None)
    if changes["link"] == "offline":
        state.offline[node] = None


def _online(state: State, event: e.NodeOnline) -> None:
    before = state.presence[event.node]
    if event.incarnation != before.incarnation:
        _reincarnate(state, event.node, event.incarnation, event.damaged)
    if before.lost or not before.heard:
        unsettle_around(state, event.node)
    state.unconfirmed.pop(event.node, None)
    state.ahead.pop(event.node, None)
    facts = event.facts or state.presence[event.node].facts
    agent = {
        "session": event.session,
        "version": shared(event.version),
        "features": shared(event.features),
        "rest": event.rest,
    }
    _link(state, event.node, link="online", heard=True, lost=(), facts=facts, **agent)
    notify(state, event.node)


def _reincarnate(state: State, node: str, incarnation: str, damaged: str) -> None:
    """The node is deployed afresh, but what may not be repeated on a disk that has seen it is held."""
    old = state.presence[node].incarnation
    if old:
        cut_off(state, node)
        services.reincarnated(state, node, bool(damaged))
        _lose_services(state, node, f"{node} has a new journal")
        why = "its journal was damaged"
        for key, task in list(state.slots_of(node)):
            if task.hold == "interrupted":
                continue
            if not (damaged and task.last):
                put_task(state, key, NO_TASK)
                continue
            hold = task.hold if task.last.repeatable else "damaged"
            put_task(
                state,
                key,
                replace(task, fingerprint="", voided=why, hold=hold, soaking=False, borrower=""),
            )
        if damaged:
            readmit(state, node, old, incarnation)
    if old or state.clusters:
        state.roster_at = state.position
    state.presence[node] = replace(state.presence[node], incarnation=incarnation, damaged=damaged, floor=0)
    if not damaged:
        state.presence[node] = replace(state.presence[node], facts=None)


def _lose_services(state: State, node: str, why: str) -> None:
    """What a `once` task has done outlives its node, but a service does not."""
    for key, task in list(state.hosted_by(node)):
        hold = task.hold or ("" if task.last and task.last.repeatable else "drift")
        put_task(state, key, replace(task, fingerprint="", voided=why, hold=hold, borrower=""))


def _accept(state: State, node: str) -> None:
    state.unconfirmed.pop(node, None)
    if not (ahead := state.ahead.pop(node, None)):
        return
    state.roster_at = state.position
    if ahead.incarnation != state.presence[node].incarnation:
        _reincarnate(state, node, ahead.incarnation, "")
    # The node has seen past this log's end, so what it kept is the whole truth about its attempts.
    # It keeps nothing of an `enter`, which may therefore have run.
    for current in list(state.open_on(node)):
        outcome: Outcome = "stopped" if current.issued.around else "withdrawn"
        close(state, state.attempts[node][current.issued.attempt], Result(outcome))
    for kept in ahead.kept:
        _adopt(state, node, ahead.incarnation, kept)
    remember(state, node, *(kept.attempt for kept in ahead.kept if kept.undone))
    _link(state, node, link="unknown", accepted=ahead.mark, floor=0)
    notify(state, node)


def _adopt(state: State, node: str, incarnation: str, kept: Kept) -> None:
    stack = state.stacks.get(kept.stack)
    names = [name for name in stack.names_of(kept.step) if name in stack.defined] if stack else []
    if stack is None or not names:
        return
    step = next((name for name in names if name in stack.current.steps), names[0])
    revision = stack.revisions[stack.defined[step]]
    once = revision.steps[step].once
    key = TaskKey(kept.stack, step, e.ONCE if once else node)
    task = state.task(key)
    if (
        task.open
        or task.closed == kept.attempt
        or (once and task.fingerprint and kept.fingerprint == task.fingerprint and not kept.result.outputs)
        or ((once or step != kept.step) and task.last and kept.position < task.last.position)
    ):
        return
    if kept.undone:
        put_task(state, key, NO_TASK)
        return
    work = canonical(kept.work).decode()
    state.values[reference(work)] = work
    issued = e.AttemptIssued(
        kept.stack,
        kept.step,
        node,
        once,
        position=state.position,
        time=state.time,
        attempt=kept.attempt,
        incarnation=incarnation,
        revision=revision.revision,
        work=reference(work),
        fingerprint=kept.fingerprint,
        because=("it was adopted when its node was accepted",),
        repeatable=kept.work.repeatable,
        holds=kept.holds,
        defined_as=step * (step != kept.step),
    )
    put_task(state, key, replace(task, open=Open(issued)))
    close(state, key, kept.result)
    if any(isinstance(action, Service) for action in revision.steps[step].do):
        services.adopted(state, key, issued, kept.result)
    put_task(state, key, replace(state.task(key), adopted=True))
