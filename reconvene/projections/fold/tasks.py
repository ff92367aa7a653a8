"""Folds the events that name a task."""

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.limits import REPAIRS_IN_A_ROW
from reconvene.domain.work import Result
from reconvene.projections.fold import brackets, services
from reconvene.projections.fold.attempts import close
from reconvene.projections.fold.records import notify, put_task
from reconvene.projections.fold.sharing import compact
from reconvene.projections.state import NO_TASK, Open, State, Task, TaskKey


def fold_task(state: State, event: e.TaskEvent) -> None:
    key = TaskKey(event.stack, event.step, event.slot)
    if isinstance(event, e.TaskResolved):
        close(state, key, Result("interrupted"))
    task = state.task(key)
    match event:
        case e.AttemptIssued():
            task = replace(task, open=Open(compact(state, event)))
            if event.around:
                brackets.issued(state, event, event.around)
            if event.purpose == "run":
                state.stacks[key.stack].went_to[key.step] = event.node
            if event.lineage:
                state.stacks[key.stack].tried_at = event.position
        case e.RetryDue():
            task = replace(task, backing_off=False)
        case e.AroundResolved():
            brackets.retry(state, key.__eq__, give_up=event.done)
        case e.RerunRequested():
            brackets.retry(state, key.__eq__)
            task = _again(task, "a rerun was requested")
        case e.TaskResolved(done=True):
            services.vouched(state, key, event.node)
            task = Task(
                last=task.last,
                fingerprint=event.fingerprint,
                outputs=event.outputs,
                ever_done=True,
                closed=task.closed,
                closed_at=task.closed_at,
                made=task.last.work if task.last else "",
                identity=task.identity,
            )
        case e.TaskIdentified():
            task = replace(task, identity=event.identity)
        case e.TaskResolved():
            task = _again(task, "it was resolved to run again")
        case e.TaskForgotten():
            close(state, key, Result("withdrawn"))
            task = NO_TASK
        case e.DriftDetected():
            exited = services.drifted(state, key, event)
            if exited and is_on_probation(state, key):
                task = _crashed(task, event.detail, "")
            elif not task.crashed:
                task = _drifted(task, event)
    put_task(state, key, task)
    if not isinstance(event, e.RetryDue):
        notify(state, event.node)


def fold_health(state: State, event: e.ServiceChanged) -> None:
    before = state.services[event.node][event.service]
    services.changed(state, event)
    task = state.task(before.owner)
    ours = task.last is not None and task.last.attempt == before.attempt
    if ours and event.exits > before.exits and is_on_probation(state, before.owner):
        put_task(
            state,
            before.owner,
            _crashed(task, f"service {event.service} {event.why or 'exited'}", event.output),
        )
        notify(state, event.node)


def is_on_probation(state: State, key: TaskKey) -> bool:
    """Whether the task has started services in a rollout that has not ended."""
    task = state.task(key)
    if not (task.last and task.last.lineage and task.fingerprint) or task.borrower:
        return False
    return task.last.position > state.stacks[key.stack].ended_at


def unfailed(task: Task) -> Task:
    return replace(task, failure=None, failures=0, backing_off=False, stuck="", crashed=False)


def _crashed(task: Task, why: str, output: str) -> Task:
    error = f"the canary did not stay healthy: {why}" if task.soaking else why
    failure = Result("failed", error=error, output=output)
    failed = replace(task, failure=failure, failures=_NO_MORE_TRIES, crashed=True)
    return replace(failed, fingerprint="", voided=why, soaking=False)


def _again(task: Task, why: str) -> Task:
    again = replace(unfailed(task), fingerprint="", voided=why, hold="", repairs=0, soaking=False)
    return replace(again, allowed=True, mending=task.mending or task.failures > 0)


def _drifted(task: Task, event: e.DriftDetected) -> Task:
    task = replace(task, fingerprint="", voided=f"drift: {event.detail}")
    if task.soaking:
        failure = Result("failed", error=f"the canary did not stay healthy: {event.detail}")
        return replace(task, soaking=False, failure=failure, failures=_NO_MORE_TRIES)
    repairs = task.repairs + 1 if event.recurring else 1
    held = repairs > REPAIRS_IN_A_ROW or (task.last is not None and not task.last.repeatable)
    return replace(task, repairs=repairs, hold="drift" if held else "")


# Each success resets the count of failures, so retrying a canary that fails its soak would never end.
_NO_MORE_TRIES = 2**31
