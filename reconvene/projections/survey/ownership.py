"""Keeps two steps from holding one thing on one node, and lends what is owned to a step that touches it."""

from collections.abc import Sequence

from reconvene.domain.events import AttemptIssued
from reconvene.domain.reasons import Reason, reason
from reconvene.projections.render.want import Want, owned_by, resources, undo_of, upkeep, work_of
from reconvene.projections.state import State, Task
from reconvene.projections.survey.classify import stopped
from reconvene.projections.survey.nodes import unreachable
from reconvene.projections.survey.steps import StepSurvey
from reconvene.projections.survey.traffic import Traffic
from reconvene.projections.survey.verdicts import Done, Start, Wait


class Ownership:
    def __init__(self, state: State, steps: Sequence[StepSurvey], traffic: Traffic) -> None:
        self._state, self._traffic = state, traffic
        self._owners = [
            step for step in steps if step.step.owning or step.retired or not step.classes.finished
        ]
        self._touchers = [step for step in steps if step.step.step.touches or not step.classes.finished]
        self._claims: dict[tuple[str, str], StepSurvey] = {}
        """Owners, by label and node, that a toucher is still waiting for."""

    def cycles(self, toucher: StepSurvey) -> set[str]:
        """Nodes on which the toucher has taken its rollout slot."""
        if not toucher.step.step.touches:
            return set()
        return {
            node for owner in self._owners for node, by in owner.classes.cycles.items() if by == toucher.label
        }

    def obstacle(self, step: StepSurvey, node: str, want: Want) -> Reason | None:
        """Why the step may not have what it owns or touches on this node. May start owners' releases."""
        if not (want.holds or want.touches):
            return None
        return (
            self._touched(step, node, (*want.holds, *want.touches))
            or self._owned_by_another(step, node, want)
            or self._first_touch(step, node, want)
            or self._borrow(step, node, want)
        )

    def retake(self, owner: StepSurvey, slot: str) -> None:
        """Take over again, with the work that was in effect, as soon as no toucher is at work."""
        if isinstance(owner.gated.get(slot), Start) or (last := owner.tasks[slot].last) is None:
            return
        node = last.node
        if toucher := self._claims.get((owner.label, node)) or self._toucher(owner, node, last.holds)[0]:
            owner.put(slot, Wait(reason("lent", toucher.link(node), other=toucher.label)))
            return
        locked = reason("locked") if self._state.nodes[node].state == "locked" else None
        why = stopped(self._state, owner.stack) or locked or unreachable(self._state, node)
        if isinstance(guards := why or self._traffic.guards(owner, node, True), Reason):
            owner.put(slot, Wait(guards))
            return
        want, work = owner.want_on(node), work_of(self._state, last)
        revision = owner.program.revision.revision
        if want is None or (want.fingerprint != last.fingerprint and work.actions):
            want, revision = (
                Want(work, last.fingerprint, {}, last.inputs, last.holds, last.touches),
                last.revision,
            )
        self._traffic.start(owner, slot, Start(node, want, revision, "retake", guards=guards))

    def _toucher(self, step: StepSurvey, node: str, names: Sequence[str]) -> tuple[StepSurvey | None, str]:
        for other in self._touchers:
            if (
                other is not step
                and (busy := _at_work(other, node))
                and (name := _common(names, busy.touches))
            ):
                return other, name
        return None, ""

    def _touched(self, step: StepSurvey, node: str, names: Sequence[str]) -> Reason | None:
        other, name = self._toucher(step, node, names)
        return _in_use(name, other, node) if other else None

    def _owned_by_another(self, step: StepSurvey, node: str, want: Want) -> Reason | None:
        for other in self._owners if want.holds else ():
            if other is step:
                continue
            theirs = other.wants.slots.get(node)
            if isinstance(theirs, Want) and (name := _common(want.holds, theirs.holds)):
                return reason("contested", resource=name, other=other.label)
            # A step that is still wanted, but no longer with this resource, hands it over on the node.
            held = _at_work(other, node) or (theirs is None and _holding(other.task_on(node)))
            if held and (name := _common(want.holds, held.holds)):
                return _in_use(name, other, node)
        return None

    def _first_touch(self, step: StepSurvey, node: str, want: Want) -> Reason | None:
        """An owner that holds nothing yet lets its touchers go first."""
        if _holding(step.task_on(node)):
            return None
        for other in self._touchers:
            theirs = other.wants.slots.get(other.slot(node))
            if other is step or theirs is None or isinstance(other.verdict(other.slot(node)), Done):
                continue
            touches = theirs.touches if isinstance(theirs, Want) else resources(other.step.step.touches)
            reaches = {"all", *self._state.nodes[node].groups} & {*other.step.step.groups}
            if reaches and step.task_on(node).last is None and (name := _common(want.holds, touches)):
                return _in_use(name, other, node)
        return None

    def _borrow(self, toucher: StepSurvey, node: str, want: Want) -> Reason | None:
        releases: list[tuple[StepSurvey, Start]] = []
        waiting = None
        for owner in self._owners if want.touches else ():
            task = owner.task_on(node)
            held = _at_work(owner, node) or _holding(task)
            if owner is toucher or not held or not (name := _common(want.touches, held.holds)):
                continue
            if not (task.open and task.open.issued.purpose == "release"):
                if isinstance(release := self._release(toucher, owner, node, name), Reason):
                    return release
                releases.append((owner, release))
            waiting = reason("releasing", owner.link(node), other=owner.label, resource=name)
        for owner, release in releases:
            self._traffic.start(owner, owner.slot(node), release)
            toucher.flying.add(node)
        for owner in self._owners if waiting else ():
            if (last := owner.task_on(node).last) and _common(want.touches, last.holds):
                self._claims[owner.label, node] = toucher
        return waiting

    def _release(self, toucher: StepSurvey, owner: StepSurvey, node: str, name: str) -> Start | Reason:
        task = owner.task_on(node)
        if task.last is None or _at_work(owner, node) or owner.slot(node) not in owner.wants.slots:
            return _in_use(name, owner, node)
        if why := task.stuck or self._cannot_let_go(owner, task.last, name):
            return reason("owner_stuck", other=owner.label, resource=name, why=why)
        if halt := stopped(self._state, owner.stack):
            return reason("owner_stuck", other=owner.label, resource=name, why=halt.text)
        if (
            task.fingerprint
            and node not in owner.flying
            and (owner.classes.halted or len(owner.flying) >= owner.batch)
        ):
            return reason("releasing", owner.link(), other=owner.label, resource=name)
        if isinstance(guards := self._traffic.guards(owner, node, True), Reason):
            return guards
        undo = undo_of(self._state, task.last)
        return Start(node, undo, task.last.revision, "release", guards=guards, borrower=toucher.label)

    def _cannot_let_go(self, owner: StepSurvey, last: AttemptIssued, name: str) -> str:
        if not last.repeatable:
            return "it is not repeatable"
        by_action = name not in resources(owner.step.step.owns) and name.startswith(
            ("file:", "service:", "unit:")
        )
        by_action = by_action or any(name in resources(owned_by(action)) for action in owner.step.step.do)
        return "" if by_action or upkeep(self._state.stacks[last.stack], last).undo else "it has no `undo`"


def _holding(task: Task) -> AttemptIssued | None:
    return None if task.released else task.last


def _at_work(step: StepSurvey, node: str) -> AttemptIssued | Want | None:
    """What the step is doing on the node, or is about to."""
    if current := step.task_on(node).open:
        return current.issued
    verdict = step.gated.get(step.slot(node))
    return verdict.want if isinstance(verdict, Start) and verdict.node == node else None


def _common(ours: Sequence[str], theirs: Sequence[str]) -> str:
    return next((name for name in ours if name in theirs), "") if theirs else ""


def _in_use(name: str, other: StepSurvey, node: str) -> Reason:
    return reason("in_use", other.link(node), resource=name, other=other.label)
