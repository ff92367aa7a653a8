"""Says, for each task that is due, whether it may start now or what it waits for. Each gate is one rule."""

from collections.abc import Mapping, Sequence

from reconvene.domain.events import ONCE, StepSoaked
from reconvene.domain.reasons import Reason, Stance, reason
from reconvene.domain.spec import count_of
from reconvene.projections.render.roster import Roster
from reconvene.projections.render.want import Want
from reconvene.projections.state import NO_TASK, State
from reconvene.projections.survey.nodes import never_came, unconfirmed, unfit, unreachable
from reconvene.projections.survey.ownership import Ownership
from reconvene.projections.survey.steering import Steering
from reconvene.projections.survey.steps import StepSurvey
from reconvene.projections.survey.traffic import Traffic
from reconvene.projections.survey.undoing import Undoing
from reconvene.projections.survey.verdicts import Done, Start, Timer, Wait

_APPROVAL = reason("approval")


class Gates:
    def __init__(
        self, state: State, roster: Roster, steps: Sequence[StepSurvey], steerings: Sequence[Steering]
    ) -> None:
        self.state, self.roster = state, roster
        self.traffic = Traffic(state, roster, steps, steerings)
        self.ownership = Ownership(state, steps, self.traffic)
        self.undoing = Undoing(state, steps, self.traffic)
        self.steerings = {steering.group: steering for steering in steerings}

    def soak(self, step: StepSurvey) -> Timer | None:
        """The soak runs from the last canary's success, and only while every canary is online."""
        seconds, since = step.step.rollout.soak or 0.0, 0
        for node in step.classes.soaking:
            if node in step.gated:  # It is about to let go for a step that touches what it owns.
                since = -1
                continue
            why = unreachable(self.state, node)
            step.put(node, Wait(why) if why else Done(reason("soaking", seconds=seconds)))
            since = -1 if why or since < 0 else max(since, step.tasks[node].closed_at)
        witnesses = tuple(step.classes.soaking) if seconds else ()
        return Timer(seconds, since, StepSoaked(step.stack, step.name), witnesses) if since > 0 else None

    def run(self, step: StepSurvey, siblings: Mapping[str, StepSurvey]) -> None:
        _Rollout(self, step, siblings).admit()


class _Rollout:
    """One step's due tasks going through the gates, in order."""

    def __init__(self, gates: Gates, step: StepSurvey, siblings: Mapping[str, StepSurvey]) -> None:
        self._gates, self._state, self._step = gates, gates.state, step
        self._siblings, self._rollout = siblings, step.step.rollout
        self._revision = step.program.revision
        self._cycles = gates.ownership.cycles(step)
        step.flying.update(self._cycles - gates.roster.locked)
        self._undoing = _undoing(siblings)
        self._canaries, self._places = self._canary()
        self._zone = self._current_zone() if self._rollout.by else ""
        self._full = reason("batch", step.link(), size=step.batch)
        self._behind_canary = reason("canary", step.link())
        self._behind_zone = reason("zone", step.link(), by=self._rollout.by, value=self._zone)

    def admit(self) -> None:
        step, waits = self._step, dict[Reason, Wait]()
        whole = self._restored() or self._unsettled() or self._halted()
        for slot in step.classes.due:
            want = step.wants.slots[slot]
            if slot in step.gated or not isinstance(want, Want):
                continue
            if why := self._try(slot, want, whole):
                if why in waits:
                    step.gated[slot] = waits[why]
                else:
                    step.put(slot, waits.setdefault(why, Wait(why)))

    def _try(self, slot: str, want: Want, whole: Reason | None) -> Reason | None:
        step, traffic = self._step, self._gates.traffic
        if isinstance(node := self._place(want) if slot == ONCE else slot, Reason):
            return whole or node
        founding = bool(self._gates.steerings) and traffic.is_founding(step, node)
        if whole and not (whole.kind == "halted" and (founding or step.tasks.get(slot, NO_TASK).mending)):
            return whole
        trial = self._places is not None and not founding
        why = unreachable(self._state, node) or unfit(self._state, node, want.work)
        why = why or self._unapproved(slot, want, trial)
        if not (why or founding or node in self._cycles):
            why = self._limited(node) or traffic.crowded(node)
        why = why or self._undo_first(node)
        if isinstance(guards := why or traffic.guards(step, node, step.step.disruptive), Reason):
            return guards
        if why := self._gates.ownership.obstacle(step, node, want):
            if self._gates.undoing.make_way(node, want):
                step.flying.add(node)
            return why
        traffic.start(step, slot, Start(node, want, self._revision.revision, trial=trial, guards=guards))
        return None

    # Gates on the whole step

    def _restored(self) -> Reason | None:
        step, roster = self._step.step, self._gates.roster
        if not self._state.unconfirmed:
            return None
        own = step.step.groups if step.step.once or not step.step.repeatable else ()
        nodes = roster.members(*own, *step.reads_groups)
        rollouts = [self._revision.rollout, *(each.rollout for each in self._revision.steps.values())]
        if any(each.offline == "defer" for each in rollouts):
            nodes = [node for node in nodes if not never_came(self._state, node)]
        return unconfirmed(self._state, nodes, roster)

    def _unsettled(self) -> Reason | None:
        for group in self._step.step.reads_groups:
            if group in self._state.unsettled:
                return reason("unsettled", group=group)
            steering = self._gates.steerings.get(group)
            if steering and not steering.settled and not self._step.program.is_inside(self._step.step, group):
                on = steering.key if steering.changing else (steering.stack, steering.quorum.step, None)
                return reason("cluster", on, group=group)
        return None

    def _halted(self) -> Reason | None:
        classes = self._step.classes
        if not classes.halted:
            return None
        lost = [*classes.failed, *classes.silent]
        tolerate = classes.tolerate if len(lost) > classes.tolerate else 0
        # Silence may end, and the attempt with it, even on a node that would otherwise be deferred.
        stance: Stance | None = None if classes.broken else "outside"
        return reason(
            "halted", (self._step.stack, self._step.name, lost[0]), stance, count=len(lost), tolerate=tolerate
        )

    # Gates on one task

    def _place(self, want: Want) -> str | Reason:
        """The node for a `once` task: the one that ran it before, or else the first that can.

        One that has started a service stays, since the service would otherwise run on two nodes.
        """
        step, roster = self._step, self._gates.roster
        task = step.tasks.get(ONCE, NO_TASK)
        for holder in (step, *(each for each in self._siblings.values() if ONCE not in each.wants.slots)):
            held = holder.tasks.get(ONCE, NO_TASK)
            if not (held.last and (host := held.host) and host in self._state.nodes):
                continue
            if holder is step or not set(held.last.holds).isdisjoint(want.holds):
                if host in roster.locked or self._state.presence[host].link == "offline":
                    return reason("tied", who=host)
                return host if holder is step else reason("undo_order", holder.link(), other=holder.name)
        last = task.last
        members = [
            node
            for node in roster.members(*step.step.step.groups)
            if node not in roster.locked and node not in step.classes.skipped
        ]
        able = [node for node in members if not unreachable(self._state, node)]
        able = [node for node in able if not unfit(self._state, node, want.work)] or able
        if able:
            return last.node if last and last.node in able else able[0]
        unheard = any(self._state.presence[node].link == "unknown" for node in members)
        return reason("unheard" if unheard else "no_node")

    def _unapproved(self, slot: str, want: Want, trial: bool) -> Reason | None:
        step, when = self._step, self._step.step.step.approve
        if when is None or self._revision.restores is not None or (when == "after_canary" and trial):
            return None
        basis, revision = self._state.stacks[step.stack].approvals.get(step.name, ("", 0))
        if basis != step.step.basis:
            return _APPROVAL
        last = step.tasks.get(slot, NO_TASK).last
        if last and revision != self._revision.revision and last.fingerprint != want.fingerprint:
            own = (name for name in want.inputs if name.partition(".")[0] == "node")
            return _APPROVAL if any(last.inputs.get(name) != want.inputs[name] for name in own) else None
        return None

    def _limited(self, node: str) -> Reason | None:
        flying = self._step.flying
        if self._places is not None and (
            len(flying) >= self._places or (self._canaries and node not in self._canaries)
        ):
            return self._behind_canary
        if self._rollout.by and self._zone_of(node) != self._zone:
            return self._behind_zone
        return self._full if len(flying) >= self._step.batch else None

    def _undo_first(self, node: str) -> Reason | None:
        """What is being taken off a node goes before what is put on it, in case one replaces the other."""
        own = self._step
        if node in own.classes.owing:  # it has changed to or from `once`
            return reason(
                "undo_order", (own.stack, own.name, ONCE if own.slot(node) == node else node), other=own.name
            )
        for other in self._undoing:
            if node in other.classes.owing and node not in other.classes.joining:
                return reason("undo_order", other.link(node), other=other.name)
        return None

    # What the gates go by

    def _canary(self) -> tuple[list[str], int | None]:
        """The named canaries still to go, and how many may be in flight: `None` once all are through."""
        canary, classes = self._rollout.canary, self._step.classes
        if not canary or self._state.stacks[self._step.stack].is_rolling_back:
            return [], None
        if isinstance(canary, tuple):
            named = [
                n
                for n in canary
                if n in self._step.wants.slots and not isinstance(classes.verdicts.get(n), Done)
            ]
            for node in named:
                verdict = classes.verdicts.get(node)
                if isinstance(verdict, Wait) and verdict.reason.stance == "excused":
                    self._step.stances.add("outside")
            return named, len(named) if named or classes.soaking else None
        count = max(1, count_of(canary, len(self._step.wants.slots)))
        through = classes.proven >= count and not classes.soaking
        return [], None if through else count - classes.proven - len(
            classes.soaking
        ) - classes.silent_canaries

    def _current_zone(self) -> str:
        if flying := [node for node in self._step.flying if node in self._state.nodes]:
            return min(map(self._zone_of, flying))
        due = [node for node in self._step.classes.due if not self._canaries or node in self._canaries]
        broken = [node for node in due if (task := self._step.task_on(node)).last and not task.fingerprint]
        return min(map(self._zone_of, broken or due), default="")

    def _zone_of(self, node: str) -> str:
        return str(self._state.nodes[node].vars.get(self._rollout.by or "", ""))


def _undoing(siblings: Mapping[str, StepSurvey]) -> list[StepSurvey]:
    """The steps that owe an undo, provided that undoing is making headway: a stuck one delays nothing."""
    owing = [step for step in siblings.values() if step.classes.owing]
    moving = any(
        step.classes.undoing or any(start.purpose == "undo" for _, start in step.starts) for step in owing
    )
    return owing if moving else []
