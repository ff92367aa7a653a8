"""Runs `enter` before a move that has been admitted, and `leave` once no move needs the node kept so.

The node that a move is about is its *subject*, and the nodes that run the two scripts are its *executors*. A move
that has entered is admitted again on each pass, ahead of all others, so it keeps its budgets only for as long as it
could start. Whatever has entered and is not claimed in a pass leaves: that one rule covers a failure, a cancel, a new
revision and a removal. Each script is an attempt on its executor, under a step name of its own.
"""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from reconvene.domain.errors import InputError
from reconvene.domain.events import ONCE, Bracketing
from reconvene.domain.features import AROUND, HEALTH
from reconvene.domain.limits import ATTEMPTS_PER_NODE
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import Around
from reconvene.domain.values import canonical, reference
from reconvene.domain.work import Purpose, bracket_name, decode_work
from reconvene.projections.obstacles import running, unreachable
from reconvene.projections.planner.moves import Move
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.render.around import enter_and_leave
from reconvene.projections.render.want import Want
from reconvene.projections.state import Bracket, TaskKey, Turn
from reconvene.projections.verdicts import Failed, Running, Start, Verdict, Wait

_NODE_FULL = reason("node_full", limit=ATTEMPTS_PER_NODE)


class Brackets:
    """Holds for one pass."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._state = steps, steps.state
        self._executors: dict[PlannedStep, list[str]] = {}
        self._refusals: dict[PlannedStep, Reason | None] = {}
        self._claimed: set[tuple[str, str]] = set()
        self._started: Counter[str] = Counter()
        self.verdicts: dict[TaskKey, Verdict] = {}

    def refusal(self, step: PlannedStep) -> Reason | None:
        """Why no node can enter for this step."""
        if step not in self._refusals:
            unset = (name for name in step.compiled.around_secrets if name not in self._state.secrets)
            reasons = (
                *(reason("secret", name=name) for name in unset),
                *filter(None, map(self._unable, self._members(step))),
            )
            self._refusals[step] = next(iter(reasons), None)
        return self._refusals[step]

    def claim(self, move: Move) -> None:
        if bracket := self._state.bracket(move.step.key(move.slot), move.node):
            self._claimed.add((move.step.stack, bracket.name))

    def enter(self, move: Move) -> Reason | None:
        """Have every executor enter for the move. `None` once all have."""
        bracket = self._state.bracket(move.step.key(move.slot), move.node)
        if not (around := move.around) or (bracket and bracket.waived):
            return None
        self.claim(move)
        names = tuple(move.starts or move.stops)
        return self._enter(move.step, around, move.step.key(move.slot), move.node, names)

    def unclaimed(self) -> Iterator[Bracket]:
        """Those that have been entered in vain. Each keeps its subject's budgets until it has left."""
        for each in self._state.all_brackets():
            idle = not (self._is_working(each) or (each.task.stack, each.name) in self._claimed)
            known = each.subject in self._state.nodes
            away = known and each.subject in each.turns and unreachable(self._state, each.subject)
            if each.since and idle and known and not away:
                yield each

    def conclude(self) -> None:
        state = self._state
        for subject in sorted(state.brackets):
            brackets = sorted(state.brackets[subject].values(), key=lambda each: (each.task, each.name))
            busy = [each for each in brackets if self._is_working(each)]
            for bracket in brackets:
                step = self._steps.by_stack[bracket.task.stack][bracket.task.step]
                if bracket in busy:
                    self._keep_entered(step, bracket)
                held = bool(busy) or (step.stack, bracket.name) in self._claimed
                for node, turn in sorted(bracket.turns.items()):
                    key = TaskKey(step.stack, bracket.name, node)
                    if key not in self.verdicts and (found := self._judge(step, bracket, key, turn, held)):
                        self.verdicts[key] = found

    def of_stack(self, stack: str) -> Iterator[tuple[TaskKey, Verdict]]:
        return ((key, verdict) for key, verdict in self.verdicts.items() if key.stack == stack)

    # Entering

    def _members(self, step: PlannedStep) -> list[str]:
        """The group's executors: not a locked node, nor one that the earlier steps have yet to set up."""
        if step not in self._executors:
            group = step.spec.around and step.spec.around.group
            earlier = self._steps.ancestors(step)
            self._executors[step] = [
                node
                for node in (self._steps.roster.members(group) if group else ())
                if node not in self._steps.roster.locked
                and all(each.task(node).ever_done for each in earlier if node in each.wants.slots)
            ]
        return self._executors[step]

    def _unable(self, node: str) -> Reason | None:
        if why := unreachable(self._state, node):
            return reason("executor", stance=why.stance, who=node, why=why.text)
        if AROUND not in self._state.presence[node].features:
            return reason("upgrade", who=node, features=AROUND)
        return None

    def _enter(
        self, step: PlannedStep, around: Around, task: TaskKey, subject: str, services: tuple[str, ...]
    ) -> Reason | None:
        state, waiting = self._state, None
        bracket = state.bracket(task, subject)
        name = bracket.name if bracket else bracket_name(step.name, subject)
        for node in self._members(step) if around.group else (subject,):
            key, turn = TaskKey(step.stack, name, node), bracket and bracket.turns.get(node)
            # A new session may mean a reboot, which the executor's last `enter` need not have outlasted.
            if turn and turn.phase == "entered" and turn.session == state.presence[node].session:
                continue
            if why := self._unable(node):
                return why
            waiting = waiting or reason("entering", key, who=node)
            if not state.task(key).open:
                try:
                    enter, leave = enter_and_leave(step.program, step.compiled, around, state.nodes[subject])
                except InputError as error:
                    return reason("unrenderable", error=error)
                text = canonical(leave.work).decode()
                about = Bracketing(step.name, subject, task.slot == ONCE, reference(text), services)
                enter = replace(enter, values=enter.values | leave.values | {about.leave: text})
                self.verdicts[key] = self._start(step, node, "enter", enter, about)
        return waiting

    def _is_working(self, bracket: Bracket) -> bool:
        current = self._state.task(bracket.task).open
        return bool(bracket.since and current and current.issued.node == bracket.subject)

    def _keep_entered(self, step: PlannedStep, bracket: Bracket) -> None:
        """An executor that joins or reboots while the attempt runs is brought to where the others are."""
        around, current = step.spec.around, self._state.task(bracket.task).open
        going = current is not None and current.halt == "go" and not (bracket.failure or self.refusal(step))
        if around and around.group and going and not (step.record.paused or step.record.cancelled):
            services = next((turn.about.services for turn in bracket.turns.values()), ())
            self._enter(step, around, bracket.task, bracket.subject, services)

    def _start(
        self, step: PlannedStep, node: str, purpose: Purpose, want: Want, about: Bracketing
    ) -> Verdict:
        if len(self._state.attempts.get(node, ())) + self._started[node] >= ATTEMPTS_PER_NODE:
            return Wait(_NODE_FULL)
        self._started[node] += 1
        return Start(node, want, step.program.revision.revision, purpose, around=about)

    # Leaving

    def _judge(
        self, step: PlannedStep, bracket: Bracket, key: TaskKey, turn: Turn, held: bool
    ) -> Verdict | None:
        """An executor that is locked or leaving still owes its `leave`, but holds up nobody while it is away."""
        state, node = self._state, key.slot
        away = unreachable(state, node) and self._unable(node)
        if away and state.nodes[node].state != "active":
            away = replace(away, stance="excused", remedy=f"start the agent of {node}")
        if current := state.task(key).open:
            return Running(away) if away else running(state, current)
        if turn.phase == "failed" and bracket.failure:
            found = step.classes.get(bracket.task.slot)
            return None if found and found.kind == "failed" else Failed(bracket.failed(bracket.failure))
        if held or (
            (step.spec.around or state.nodes[node].state != "active") and self._is_overtaken(bracket)
        ):
            return None
        if away:
            return Wait(away)
        if (serving := self._is_serving(step, bracket, turn)) is None:
            return Wait(reason("settling", who=bracket.subject))
        want = self._leave(step, bracket, turn)
        told = {"RECONVENE_OUTCOME": turn.outcome or "withdrawn", "RECONVENE_SERVING": str(serving).lower()}
        want = replace(want, work=replace(want.work, env=want.work.env | told))
        return self._start(step, node, "leave", want, replace(turn.about, step=step.name))

    def _is_overtaken(self, bracket: Bracket) -> bool:
        """Whether the task's next attempt has begun without waiting for a `leave`."""
        current = self._state.task(bracket.task).open
        issued = current and current.issued
        return bool(issued and issued.node == bracket.subject and issued.purpose not in ("probe", "watch"))

    def _leave(self, step: PlannedStep, bracket: Bracket, turn: Turn) -> Want:
        """The one that was written with its `enter`. After a failure it is the newest, which may have been mended."""
        around, subject = step.spec.around, self._state.nodes.get(bracket.subject)
        if turn.tried and around and subject:
            try:
                return enter_and_leave(step.program, step.compiled, around, subject)[1]
            except InputError:
                pass
        return Want(decode_work(self._state.values[turn.about.leave]))

    def _is_serving(self, step: PlannedStep, bracket: Bracket, turn: Turn) -> bool | None:
        """`None` while the subject's agent is about to say."""
        state, subject = self._state, bracket.subject
        if subject not in state.nodes:
            return False
        known, presence = state.services.get(subject, {}), state.presence[subject]
        names = {*turn.about.services, *(name for name, each in known.items() if each.owner == bracket.task)}
        if step.want_on(subject) is not None:
            names = {name for name in names if name in known or name in step.compiled.services} or names
        records = [known.get(name) for name in sorted(names)]
        if any(each and not each.stopped and (each.in_doubt or each.is_starting) for each in records):
            return None if presence.link == "online" and HEALTH in presence.features else False
        return all(each and each.up for each in records)
