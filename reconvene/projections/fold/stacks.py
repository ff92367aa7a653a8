"""Folds revisions, and the commands that steer a whole stack or step."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, takewhile

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.splices import is_splice, parts_in
from reconvene.domain.values import references, references_in
from reconvene.projections.fold import brackets, services
from reconvene.projections.fold.attempts import halt
from reconvene.projections.fold.clusters import outdate
from reconvene.projections.fold.index import note_revision
from reconvene.projections.fold.records import notify, put_task
from reconvene.projections.fold.renames import inherit
from reconvene.projections.fold.tasks import unfailed
from reconvene.projections.state import StackRecord, State, Task, TaskKey


def fold_stack(state: State, event: e.Event) -> None:
    match event:
        case e.RevisionApplied():
            _revise(state, event)
        case e.RevisionConverged():
            stack = state.stacks[event.stack]
            others = (each for each in stack.good if not stack.is_alike(each, event.revision))
            stack.good = (*others, event.revision)[-2:]
            stack.good_at = {each: stack.good_at.get(each, event.position) for each in stack.good}
            stack.untried = event.untried
            _end_rollout(state, event.stack)
            _sweep(state)
        case e.RolloutEnded():
            _end_rollout(state, event.stack)
        case e.OutageAllowed():
            stack = state.stacks[event.stack]
            stack.outages = tuple(dict.fromkeys((*stack.outages, *event.services)))
        case e.WindowsIgnored():
            state.stacks[event.stack].ignores_windows = True
        case e.StackPaused():
            state.stacks[event.stack].paused = True
            _halt_all(state, event.stack, lambda _: False)
        case e.StackCancelled():
            stack = state.stacks[event.stack]
            stack.cancelled, stack.paused = True, False
            _halt_all(state, event.stack, lambda issued: event.force or issued.repeatable)
        case e.StackResumed():
            stack = state.stacks[event.stack]
            stack.paused = stack.cancelled = False
        case e.StackRetried():
            _retry(state, event.stack, crashes=True)
        case e.StepApproved():
            stack = state.stacks[event.stack]
            stack.approvals[event.step] = (event.basis, stack.current.revision)
            stack.approved_at = event.position
        case e.StepSoaked():
            for slot, task in list(state.stacks[event.stack].tasks.get(event.step, {}).items()):
                if task.soaking and task.last:
                    put_task(state, TaskKey(event.stack, event.step, slot), replace(task, soaking=False))
                    notify(state, task.last.node)


def _revise(state: State, revision: e.RevisionApplied) -> None:
    stack = state.stacks.setdefault(revision.stack, StackRecord(revision))
    note_revision(state, stack, revision)
    inherit(state, stack, revision)
    for name, after in revision.steps.items():
        before = stack.current.steps.get(revision.renames.get(name, name))
        if before and (before.check, before.check_every) != (after.check, after.check_every):
            for task in stack.tasks.get(name, {}).values():
                if task.last:
                    notify(state, (task.watcher or task.last).node)
        if before and before.replace_on is not None and after.replace_on is None:
            for slot, task in list(stack.tasks.get(name, {}).items()):
                put_task(state, TaskKey(revision.stack, name, slot), replace(task, identity=""))
    stack.outages, stack.went_to = (), {}
    if stack.current.deleted and revision.restores is None:
        stack.good = ()
    if revision.deleted or revision.restores is not None:
        stack.approvals = {}
    stack.current = stack.revisions[revision.revision] = revision
    stack.defined.update(dict.fromkeys(revision.steps, revision.revision))
    stack.listed.update(dict.fromkeys(node for node in revision.nodes if node in state.nodes))
    state.available_at = state.position
    outdate(state, stack=revision.stack)
    services.forget_stopped(state)
    _retry(state, revision.stack, crashes=False)
    _sweep(state)
    stack.ignores_windows = revision.restores is not None and stack.has_windows


def _end_rollout(state: State, name: str) -> None:
    state.stacks[name].ended_at, state.stacks[name].went_to = state.position, {}
    state.stacks[name].ignores_windows = False
    services.forget_stopped(state, name)


def _halt_all(state: State, stack: str, stops: Callable[[e.AttemptIssued], bool]) -> None:
    for current in list(state.open_attempts()):
        if current.issued.stack == stack and current.issued.purpose != "leave":
            halt(state, current, "stop" if stops(current.issued) else "hold")


def _retry(state: State, name: str, crashes: bool) -> None:
    """Forget the stack's failures; and any owner's failure to let go, which may have blocked it.

    A version that exits only after a while would pass again, and reach more nodes with each unrelated edit.
    """
    state.stacks[name].cancelled = False
    brackets.retry(state, lambda key: key.stack == name)
    for key, task in _troubled(state):
        if key.stack == name and task.failure and not task.hold and (crashes or not task.crashed):
            put_task(state, key, unfailed(task))
        elif task.stuck:
            put_task(state, key, replace(task, stuck=""))


def _troubled(state: State) -> list[tuple[TaskKey, Task]]:
    return [
        (TaskKey(name, step, slot), task)
        for name, stack in state.stacks.items()
        for step, tasks in stack.tasks.items()
        for slot, task in tasks.items()
        if task.failure or task.stuck
    ]


def _stored_ahead(state: State) -> Iterator[str]:
    """The values that directly follow a current revision in the log. Its tasks will need them."""
    refs = {at: ref for ref, at in state.stored_at.items()}
    for stack in state.stacks.values():
        yield from (refs[at] for at in takewhile(refs.__contains__, count(stack.current.position + 1)))


def _sweep(state: State) -> None:
    """Drop the revisions and values that nothing refers to, so that state does not grow with history."""
    works = {turn.about.leave for bracket in state.all_brackets() for turn in bracket.turns.values()}
    bracketed = {bracket.task[:2] for bracket in state.all_brackets()}
    live: set[str] = set()
    made: set[str] = set()
    for stack in state.stacks.values():
        for step in [name for name in stack.defined if name not in stack.current.steps]:
            if step not in stack.tasks and (stack.current.stack, step) not in bracketed:
                del stack.defined[step]
                stack.approvals.pop(step, None)
                stack.formerly.pop(step, None)
        numbers = {stack.current.revision, *stack.good, *stack.defined.values()}
        for tasks in stack.tasks.values():
            for task in tasks.values():
                if task.made:
                    made.add(task.made)
                for issued in (task.last, task.watcher, task.open and task.open.issued):
                    if issued:
                        numbers.add(issued.revision)
                        works.add(issued.work)
        stack.revisions = {number: each for number, each in stack.revisions.items() if number in numbers}
        live.update(references(list(stack.revisions.values())))
    for work in works:
        live.update(references_in(state.values[work]))
    live |= works | {ref for ref in _stored_ahead(state) if is_splice(state.values[ref])}
    live |= _parts_of(state, live)
    state.stored_at = {ref: at for ref, at in state.stored_at.items() if ref in live}
    for work in made - works:
        refs = references_in(state.values[work])
        live.update([work, *refs, *_parts_of(state, refs)])
    state.values = {ref: text for ref, text in state.values.items() if ref in live}


def _parts_of(state: State, refs: Iterable[str]) -> set[str]:
    values = (state.values.get(ref, "") for ref in refs)
    return {part for value in values if is_splice(value) for part in parts_in(value)}
