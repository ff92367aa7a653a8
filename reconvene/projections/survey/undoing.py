"""Says when each task that is no longer wanted may be undone."""

from collections.abc import Mapping, Sequence

from reconvene.domain.events import AttemptIssued
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.render.want import Want, owned_by, undo_of
from reconvene.projections.state import State
from reconvene.projections.survey.nodes import unfit, unreachable
from reconvene.projections.survey.steps import StepSurvey
from reconvene.projections.survey.traffic import Traffic
from reconvene.projections.survey.verdicts import Done, Failed, Start, Wait, reason_of


class Undoing:
    def __init__(self, state: State, steps: Sequence[StepSurvey], traffic: Traffic) -> None:
        self._state, self._traffic = state, traffic
        self._owing = [step for step in steps if step.classes.owing]
        self._kept: dict[tuple[StepSurvey, str], str] = {}
        """By step and node, the slots whose service runs on until another step needs its place."""
        self._later = {
            step: [other for other in self._owing if _precedes(step, other)] for step in self._owing
        }
        self._full = {step: reason("batch", step.link(), size=step.batch) for step in self._owing}

    def begin(self, step: StepSurvey, siblings: Mapping[str, StepSurvey]) -> None:
        # An earlier step is undone after this one, which would then be after its own replacement has run.
        keeps = not any(other.classes.undo and step in self._later[other] for other in self._owing)
        heirs = [
            other for other in siblings.values() if keeps and other is not step and not other.classes.finished
        ]
        for slot, node in step.classes.undo.items():
            if (last := step.tasks[slot].last) is None:
                continue
            if step.tasks[slot].host == node and (why := _heir_awaited(heirs, last)):
                self._kept[step, node] = slot
                step.put(slot, Wait(why))
            else:
                self._undo(step, slot, node, last)

    def make_way(self, node: str, want: Want) -> bool:
        """Undo the services that stand in the want's way. If there are any, it has taken its rollout slot."""
        found, needed = False, {*want.holds, *want.touches}
        for step in self._owing:
            task = step.task_on(node)
            if (
                node in step.classes.owing
                and task.host
                and task.last
                and needed.intersection(task.last.holds)
            ):
                found = True
                if (slot := self._kept.pop((step, node), None)) is not None:
                    self._undo(step, slot, node, task.last)
        return found

    def _undo(self, step: StepSurvey, slot: str, node: str, last: AttemptIssued) -> None:
        """Undo goes in reverse order: on each node, and across all nodes for a step that is gone."""
        undo = undo_of(self._state, last)
        why = unreachable(self._state, node) or unfit(self._state, node, undo.work)
        for other in self._later[step]:
            if node in other.classes.owing or step.retired:
                on = other.link(node if node in other.classes.owing else None)
                why = why or reason("undo_order", on, other=other.name)
        why = why or (self._full[step] if len(step.flying) >= step.batch else self._traffic.crowded(node))
        if isinstance(guards := why or self._traffic.guards(step, node, step.step.disruptive), Reason):
            step.put(slot, Wait(guards))
        else:
            start = Start(node, undo, last.revision, "undo", guards=guards)
            self._traffic.start(step, slot, start)


def _precedes(earlier: StepSurvey, later: StepSurvey) -> bool:
    return earlier.stack == later.stack and earlier.name in later.step.ancestors


def _heir_awaited(steps: Sequence[StepSurvey], last: AttemptIssued) -> Reason | None:
    """A service that another step is to take over, as after a rename, stops under that step's rollout limits."""
    for heir in steps:
        want, verdict = heir.wants.slots.get(last.node), heir.verdict(last.node)
        if want is None or isinstance(verdict, Done | Failed):
            continue
        holds = (
            want.holds
            if isinstance(want, Want)
            else [name for each in heir.step.step.do for name in owned_by(each)]
        )
        for name in holds:
            if name.startswith("service:") and name in last.holds:
                why = verdict and reason_of(verdict)
                excused = why if why and why.stance == "excused" else None
                return excused or reason("heir", heir.link(last.node), other=heir.name, resource=name)
    return None
