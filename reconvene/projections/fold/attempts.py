"""Folds what happens to an open attempt, and what its closing does to its task."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.work import Halt, Result, tighter
from reconvene.projections.fold import brackets, services
from reconvene.projections.fold.records import notify, put_task, remember
from reconvene.projections.state import NO_TASK, Open, State, Task, TaskKey

REJECTIONS_KEPT = 20


def fold_attempt(state: State, event: e.AttemptEvent) -> None:
    key = state.attempts[event.node][event.attempt]
    task = state.task(key)
    if not (current := task.open):
        raise KeyError(event.attempt)
    match event:
        case e.AttemptClosed() if event.forced_by:
            close(state, key, event.result)
        case e.AttemptClosed():
            presence = state.presence[event.node]
            floor = max(presence.floor, current.issued.position)
            state.presence[event.node] = replace(presence, floor=floor, rejections=0)
            if current.issued.lapses_at and event.result.outcome == "withdrawn":
                _count_lapse(state, current, event.result)
            close(state, key, event.result)
        case e.AttemptHalted():
            halt(state, current, event.halt)
        case e.AttemptNoted():
            put_task(
                state, key, replace(task, open=replace(current, note=event.note, notes=current.notes + 1))
            )
        case e.SignalReceived():
            put_task(
                state, key, replace(task, open=replace(current, signals=(*current.signals, event.signal)))
            )
            remember(state, event.node, event.signal.id)
            notify(state, event.node)
        case e.AttemptAbandoned():
            close(state, key, Result("withdrawn"))
            notify(state, event.node)


def _count_lapse(state: State, current: Open, result: Result) -> None:
    if current.halt == "go" and not result.observed:
        issued, presence = current.issued, state.presence[current.issued.node]
        latest = (f"{issued.stack}/{issued.step}", (issued.lapses_at, presence.lapses_like(issued) + 1))
        lapsed = dict([*presence.lapsed.items(), latest][-ATTEMPTS_PER_NODE - 1 :])
        state.presence[issued.node] = replace(presence, lapsed=lapsed)


def fold_rejection(state: State, event: e.Rejection) -> None:
    if stack := state.stacks.get(event.stack):
        stack.rejected = (*stack.rejected, event.position)[-REJECTIONS_KEPT:]
    if presence := state.presence.get(event.node):
        rejected = dict([*presence.rejected.items(), (event.id, event.reason)][-REJECTIONS_KEPT:])
        state.presence[event.node] = replace(presence, rejected=rejected, rejections=presence.rejections + 1)
        remember(state, event.node, event.id)


def halt(state: State, current: Open, level: Halt) -> None:
    if (level := tighter(current.halt, level)) != current.halt:
        key = state.attempts[current.issued.node][current.issued.attempt]
        put_task(state, key, replace(state.task(key), open=replace(current, halt=level)))
        notify(state, current.issued.node)


def close(state: State, key: TaskKey, result: Result) -> None:
    """Close the task's open attempt, if it has one."""
    task = state.task(key)
    if not task.open:
        return
    issued = task.open.issued
    _observe(state, issued, result)
    after = _after(replace(task, open=None), issued, result, state.position)
    services.closed(state, key, issued, result)
    put_task(state, key, after)
    if (watcher := task.watcher or task.last) and watcher.node != issued.node:
        notify(state, watcher.node)  # It may be running a check that is no longer its own.
    if state.brackets:
        brackets.closed(state, key, issued, result)
    if issued.holds and issued.position < state.stacks[key.stack].current.position:
        services.forget_stopped(state, only=issued.node)
    if any(each.in_doubt for each in state.services.get(issued.node, {}).values()):
        notify(
            state, issued.node
        )  # The report that confirms this settles the doubt, without waiting for a heartbeat.
    if after.closed != issued.attempt:
        remember(state, issued.node, issued.attempt)
    if after.last is not issued:
        return
    stack = state.stacks[key.stack]
    if after.fingerprint and key.step in stack.untried:
        stack.untried = tuple(step for step in stack.untried if step != key.step)
    if issued.holds:
        _dispossess(state, key, issued)


def _dispossess(state: State, key: TaskKey, issued: e.AttemptIssued) -> None:
    """What another task had put in place on the node is no longer there, should it be wanted again."""
    for other, task in (*state.slots_of(issued.node), *state.slots_of(e.ONCE)):
        if other == key or not (task.fingerprint and task.last and task.last.node == issued.node):
            continue
        if taken := [each for each in task.last.holds if each in issued.holds]:
            lost, why = (
                tuple(dict.fromkeys((*task.lost, *taken))),
                f"{key.stack}/{key.step} took over {taken[0]}",
            )
            put_task(state, other, replace(task, lost=lost, voided=why))


def cut_off(state: State, node: str) -> None:
    """Close a node's attempts when it can no longer say how they ended."""
    for key in list(state.attempts.get(node, {}).values()):
        close(state, key, Result("interrupted", error=f"{node} can no longer say how it ended"))


def _observe(state: State, issued: e.AttemptIssued, result: Result) -> None:
    """An attempt that may have disturbed a cluster outdates its observation, unless it brings a new one."""
    groups = [guard.cluster.group for guard in issued.guards]
    if issued.purpose == "change" or (issued.purpose == "probe" and result.observed):
        groups.append(issued.step.partition(":")[2])
    for group in groups:
        if cluster := state.clusters.get(group):
            observed = result.observed.get(group)
            unverified = observed is None and (cluster.unverified or issued.purpose == "change")
            state.clusters[group] = replace(cluster, observed=observed, unverified=unverified)


def _after(task: Task, issued: e.AttemptIssued, result: Result, position: int) -> Task:
    if result.outcome == "withdrawn" or issued.around or issued.purpose in ("probe", "change"):
        return task
    succeeded = result.outcome == "succeeded"
    if issued.purpose == "watch":
        return replace(task, watcher=issued) if result.outcome in ("succeeded", "failed") else task
    if issued.purpose == "stop":
        return replace(task, stuck=result.error or "it failed") if result.outcome == "failed" else task
    if issued.purpose == "release":
        stuck = (result.error or "its undo failed") if result.outcome == "failed" else ""
        return replace(
            task,
            closed=issued.attempt,
            closed_at=position,
            borrower=issued.borrower,
            released=succeeded,
            stuck=stuck,
        )
    if issued.replaces and succeeded:
        # Its readers keep the old outputs until there are new ones.
        return Task(
            outputs=task.outputs,
            ever_done=task.ever_done,
            closed=issued.attempt,
            closed_at=position,
            vacated=issued.node,
        )
    if issued.purpose == "undo" and succeeded:
        return NO_TASK
    same = task.purpose == issued.purpose and (
        issued.purpose == "undo" or (task.last is not None and task.last.fingerprint == issued.fingerprint)
    )
    failed = result.outcome == "failed"
    unknown = not (succeeded or failed or issued.repeatable)
    return Task(
        last=task.last if issued.purpose == "undo" else issued,
        fingerprint=issued.fingerprint if succeeded else "",
        voided="" if succeeded else f"the last attempt {'failed' if failed else 'was ' + result.outcome}",
        outputs=result.outputs if succeeded else task.outputs,
        ever_done=task.ever_done or succeeded,
        closed=issued.attempt,
        closed_at=position,
        purpose=issued.purpose,
        failure=result if failed or unknown else None,
        failures=(task.failures if same else 0) + 1 if failed else 0,
        backing_off=failed,
        hold="interrupted" if unknown else "",
        repairs=task.repairs if same else 0,
        soaking=succeeded and issued.trial and (issued.purpose == "run" or task.soaking),
        stuck=task.stuck if issued.purpose == "retake" else "",
        made=issued.work if succeeded else task.made,
        identity=issued.identity if issued.purpose == "run" else task.identity,
    )
