"""Follows each waiting task's reason down to its root, and says what made the others run."""

from collections.abc import Iterator

from msgspec.structs import replace

from reconvene.domain.reasons import TaskRef
from reconvene.domain.views import Cause, Explanation
from reconvene.projections.causes import REPLACED
from reconvene.projections.planner.survey import Survey
from reconvene.projections.render.want import is_replaced
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import Done, Failed, Held, Running, Start, Stop, Verdict
from reconvene.projections.views.status import explain, task_status

CHAIN_LINKS = 50


def explanations(
    state: State, surveyed: Survey, stack: str, steps: set[str] | None, node: str | None
) -> list[Explanation]:
    """Tasks of one step that have the same story are told together."""
    tracer = _Tracer(state, surveyed)
    record = state.stacks[stack]
    stories: dict[object, tuple[Explanation, list[str]]] = {}
    for key, verdict in surveyed.stacks[stack].verdicts():
        if steps is not None and key.step not in steps:
            continue
        status, task = task_status(state, key, verdict), state.task(key)
        if node is not None and status.node not in (node, None):
            continue
        ran = task.open.issued if task.open else None if status.state == "waiting" else task.last
        step = surveyed.stacks[stack].steps.get(key.step)
        replaced = task.vacated or (step and is_replaced(task, step.wants.slots.get(key.slot)))
        story = (
            bool(replaced),
            key.step,
            status.state,
            explain(verdict),
            status.reason,
            ran and (ran.revision, ran.because),
            task.open and task.open.note and key,
        )
        if story not in stories:
            chain = tuple(tracer.chain(key, verdict))
            remedy = next((cause.remedy for cause in reversed(chain) if cause.remedy), None)
            told = Explanation(key.step, (), status.state, chain, remedy)
            if ran:
                actor = record.revisions[ran.revision].actor
                told = replace(told, revision=ran.revision, actor=actor, because=ran.because)
            if replaced:
                told = replace(told, because=(REPLACED,))
            stories[story] = (told, [])
        stories[story][1].extend([status.node] if status.node else [])
    return [replace(told, nodes=tuple(nodes)) for told, nodes in stories.values()]


class _Tracer:
    def __init__(self, state: State, surveyed: Survey) -> None:
        self._state, self._surveyed = state, surveyed
        self._ranked: dict[tuple[str, str], list[tuple[str, Verdict]]] = {}

    def chain(self, key: TaskKey, verdict: Verdict) -> Iterator[Cause]:
        seen: set[TaskKey] = set()
        while len(seen) < CHAIN_LINKS:
            why, status = explain(verdict), task_status(self._state, key, verdict)
            if status.reason is None and not seen:
                return
            seen.add(key)
            kind = why.kind if why else "down" if status.reason else status.state
            text = status.reason or f"it is {status.state}"
            yield Cause(key.stack, key.step, status.node, status.state, kind, text, status.remedy)
            if not (why and why.on and (found := self._culprit(why.on, seen))):
                return
            key, verdict = found

    def _culprit(self, on: TaskRef, seen: set[TaskKey]) -> tuple[TaskKey, Verdict] | None:
        """The task of the linked step that best explains why the step is not through."""
        stack, step, slot = on
        surveyed = self._surveyed.stacks[stack]
        if slot is not None and (verdict := surveyed.verdict(step, slot)):
            return None if (key := TaskKey(stack, step, slot)) in seen else (key, verdict)
        if step not in surveyed.steps:
            return None
        if (stack, step) not in self._ranked:
            verdicts = surveyed.verdicts_of(surveyed.steps[step])
            self._ranked[stack, step] = sorted(
                verdicts, key=lambda item: _rank(item[1], surveyed.steps[step].has_failed)
            )
        for slot, verdict in self._ranked[stack, step]:
            if (key := TaskKey(stack, step, slot)) not in seen and verdict != Done():
                return key, verdict
        # All its tasks are done, so it only passes on the wait of a step before it.
        earlier = (name for name in surveyed.steps[step].compiled.after if not surveyed.is_clear(name))
        return next((self._culprit((stack, name, None), seen) for name in earlier), None)


def _rank(verdict: Verdict, broken: bool) -> int:
    why = explain(verdict)
    if why and why.stance == "excused":
        return 7
    if isinstance(verdict, Failed):
        return 0 if broken else 6
    if isinstance(verdict, Held):
        return 1
    if isinstance(verdict, Running | Start | Stop):
        return 2 if why and why.stance == "outside" else 3
    return 8 if why is None else 5 if why.stance == "behind" else 4
