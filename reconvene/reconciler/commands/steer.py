"""Commands that steer a stack, a step or a task without changing what is wanted."""

from collections.abc import Mapping

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.work import as_outputs, outputs_problem
from reconvene.projections.planner.survey import Cache, survey
from reconvene.projections.render.want import Want, is_replaced
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import Failed, Held
from reconvene.reconciler.commands.lookup import check_step, node_named, stack_named
from reconvene.reconciler.sealing import Seal


def cancel(state: State, stack: str, *, force: bool = False) -> list[e.Event]:
    return [e.StackCancelled(stack, force)] if not stack_named(state, stack).cancelled or force else []


def pause(state: State, stack: str) -> list[e.Event]:
    record = stack_named(state, stack)
    return [] if record.paused or record.cancelled else [e.StackPaused(stack)]


def resume(state: State, stack: str) -> list[e.Event]:
    record = stack_named(state, stack)
    return [e.StackResumed(stack)] if record.paused or record.cancelled else []


def retry(state: State, stack: str) -> list[e.Event]:
    stack_named(state, stack)
    return [e.StackRetried(stack)]


def approve(state: State, stack: str, step: str) -> list[e.Event]:
    check_step(state, stack, step)
    compiled = Cache().program(state, stack).steps.get(step)
    if compiled is None or compiled.spec.approve is None:
        raise RejectedError(f"step {step} asks for no approval")
    record = state.stacks[stack]
    given = record.approvals.get(step) == (compiled.basis, record.current.revision)
    return [] if given else [e.StepApproved(stack, step, compiled.basis)]


def rerun(state: State, stack: str, step: str, node: str | None = None) -> list[e.Event]:
    """A task that is running is left to finish, and one that is held needs `resolve`."""
    check_step(state, stack, step)
    tasks = state.stacks[stack].tasks.get(step, {})
    if node is not None:
        tasks = {(key := locate(state, stack, step, node)).slot: state.task(key)}
    idle = [
        task.last for task in tasks.values() if task.last and not (task.open or task.hold == "interrupted")
    ]
    if not idle:
        raise RejectedError(
            f"step {step} has no finished task to run again" + (f" on {node}" if node else "")
        )
    cache = Cache()
    compiled = cache.program(state, stack).steps.get(step)
    if compiled and not cache.roster(state).members(*compiled.spec.groups):
        raise RejectedError(f"step {step} has no node to run on")
    return [e.RerunRequested(stack, step, last.node, last.once) for last in idle]


def resolve(
    state: State,
    stack: str,
    step: str,
    node: str,
    *,
    done: bool,
    outputs: Mapping[str, str] | None = None,
    cache: Cache | None = None,
    seal: Seal | None = None,
) -> list[e.Event]:
    """The operator's word on a task that is held or failed, or whose node cannot give its own."""
    for bracket in state.brackets.get(node, {}).values():
        if bracket.failure and bracket.task[:2] == (stack, step):
            return [e.AroundResolved(stack, step, node, bracket.task.slot == e.ONCE, done)]
    key = locate(state, stack, step, node)
    task, once = state.task(key), key.slot == e.ONCE
    surveyed = survey(state, cache).stacks[stack]
    issued = task.open.issued if task.open else task.last
    silent = task.open and state.presence[task.open.issued.node].link != "online"
    if issued is None or not (
        silent or isinstance(surveyed.verdict(step, key.slot), Held | Failed) or task.hold or task.stuck
    ):
        hint = (
            "it is running, and `reconvene cancel` would stop it"
            if task.open
            else "it is neither held nor failed"
        )
        raise RejectedError(f"{step} on {node} has nothing to resolve: {hint}")
    if not done or step not in surveyed.steps:
        return [e.TaskResolved(stack, step, issued.node, once)]
    want = surveyed.steps[step].wants.slots.get(key.slot)
    if want is None or (
        task.open.issued.replaces if task.open else task.purpose == "undo" and is_replaced(task, want)
    ):
        return [e.TaskForgotten(stack, step, issued.node, once)]
    # Outputs of an earlier run say nothing of one that failed or was cut short.
    spec, given = surveyed.steps[step].spec, as_outputs(outputs)
    if seal and not given.keys().isdisjoint(spec.secret_outputs):
        given = seal(given, spec.secret_outputs)
    given = ({} if task.open or task.failure else task.outputs) | given
    if problem := outputs_problem(given, spec.all_outputs, spec.secret_outputs):
        raise InputError(f"{step} cannot be called done: {problem}; pass each as --output NAME=VALUE")
    # What was cut short or failed is done as it was issued; anything else is taken to be as it is now wanted.
    as_issued = task.open or task.failure or not isinstance(want, Want)
    fingerprint = want.fingerprint if isinstance(want, Want) and not as_issued else issued.fingerprint
    return [e.TaskResolved(stack, step, issued.node, once, done=True, fingerprint=fingerprint, outputs=given)]


def locate(state: State, stack: str, step: str, node: str) -> TaskKey:
    """The task that a step and a node name. A `once` task answers to the node that ran it, even if that is gone."""
    check_step(state, stack, step)
    tasks = state.stacks[stack].tasks.get(step, {})
    once = tasks.get(e.ONCE)
    if not (once and once.last and once.last.node == node):
        node_named(state, node)
    return TaskKey(stack, step, e.ONCE if once and node not in tasks else node)
