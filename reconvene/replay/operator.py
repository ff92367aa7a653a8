"""A simulated operator, who gives commands, supplies what stacks wait for, and sees a run to its end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from math import inf

from reconvene.domain import events as e
from reconvene.domain.errors import Error, InputError, RejectedError, StoreError
from reconvene.domain.spec import Stack, WaitForSignal
from reconvene.domain.views import FINAL
from reconvene.domain.wire import sealing_key
from reconvene.domain.work import Signal
from reconvene.projections.planner.survey import StackSurvey
from reconvene.projections.render.ansible.variables import named_in
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import Done, Held, Verdict, reason_of
from reconvene.reconciler.commands import steer
from reconvene.reconciler.content import retained, uploaded
from reconvene.reconciler.ledger import Decider, Ledger
from reconvene.reconciler.ports import Content
from reconvene.reconciler.reports import judge_signal, sealed_signal
from reconvene.reconciler.requests import RepeatedError, Request
from reconvene.reconciler.sealing import Sealer
from reconvene.replay.rig import BROKER, CIPHER, CONTROLLER, FLEET_KEY, OPERATOR, Rig
from reconvene.replay.world.process import Process
from reconvene.replay.world.store import SimStore

LULL_SECONDS = 0.1
"""The operator looks at the fleet whenever the log has been still for this long."""
PATIENCE_SECONDS = 90.0
"""With no timer and no script running, a log that is still for this long will stay so."""
COMMAND_TRIES = 100
IDLE_SKIPS = 20
EVENTS_PER_TASK = 100
"""A fleet that logs more than this without coming to rest is going round in circles."""
SEALER = Sealer(CIPHER, sealing_key(FLEET_KEY), tags=True)


class Operator:
    def __init__(self, rig: Rig) -> None:
        self.signals = self.approves = self.resolves = True
        """Whether the operator answers a `wait`, gives an approval, and has a held task run again."""
        self.skips = True
        """Whether the operator sets the clock to the next opening, when only windows are waited for."""
        self.looks = False
        """Whether the operator first looks at a held task, and calls it done if it has done its work."""
        self.held: set[str] = set()
        """Every `stack/step` that the operator has found held."""
        self._rig = rig
        self._commands = 0
        self._skips = (0, 0)
        """How many there have been since the number of attempts last changed, and that number."""
        self._looked_at = -1

    def command(
        self, decide: Decider, stack: Stack | e.RevisionApplied | None = None, request: Request | None = None
    ) -> Sequence[e.Event]:
        """Run a command in a process of its own, and again if that dies before the command is stored.

        The content of `stack` is uploaded first, or kept if that is an earlier revision. With a `request`, it is
        sent again without a look at the log, and a repeat gives no events.
        """
        rig, start = self._rig, len(self._rig.log.events)
        self._commands += 1
        actor = request.actor if request else f"operator-{self._commands}"
        decide = request.once(decide, lambda state, events: None) if request else decide
        outcome: list[Sequence[e.Event] | Error] = []

        async def main(process: Process) -> None:
            ledger = Ledger(store := SimStore(rig.log, process), rig.sources, actor)
            ledger.state = rig.state.copy()
            try:
                async with _holding(store.content, stack):
                    outcome.append(await ledger.command(decide))
            except RepeatedError:
                outcome.append(())
            except StoreError:
                return
            except Error as refusal:
                outcome.append(refusal)

        for _ in range(COMMAND_TRIES):
            process = rig.spawn(OPERATOR, main)
            rig.run(PATIENCE_SECONDS, partial(getattr, process, "finished"))
            for answer in outcome:
                if isinstance(answer, Error):
                    raise answer
                rig.acknowledge(answer)
                return answer
            if not request and (landed := [each for each in rig.log.events[start:] if each.actor == actor]):
                return landed
        raise StoreError("the simulated store refused the command every time")

    def signal(self, signal: Signal) -> e.Event:
        return self.command(partial(_judged, signal))[0]

    def set_secret(self, name: str, value: str) -> None:
        self.command(partial(_set_secret, name, value))

    def signal_for(self, issued: e.AttemptIssued) -> Signal:
        """A signal with the outputs that the attempt is to have."""
        rig = self._rig
        act = rig.conduct.act_of(
            rig.boxes[issued.node], issued, lambda action: isinstance(action, WaitForSignal)
        )
        return Signal(rig.sources.new_id(), issued.attempt, bool(act.code), act.outputs)

    def attend(self) -> bool:
        """Supply whatever the stacks are waiting for, and say whether there was anything."""
        rig = self._rig
        if self._looked_at == (position := len(rig.log.events)):
            return self._skip()
        self._looked_at = position
        chores: dict[object, Decider] = {}
        for stack in rig.survey.stacks.values():
            for key, verdict in () if stack.state in ("converged", "deleted") else stack.verdicts():
                chores.update(self._chores(rig.state, key, verdict))
        for decide in chores.values():
            try:
                self.command(decide)
            except (RejectedError, InputError):
                continue
        return bool(chores)

    def _skip(self) -> bool:
        rig = self._rig
        openings = [phase.until for phase in rig.survey.windows.asked.values() if not phase.is_open]
        if not (self.skips and rig.sources.now() < min(openings, default=0.0) < inf):
            return False
        if any(stack.moving for stack in rig.survey.stacks.values()) or not self.knows_who_is_online:
            return False
        if self._skips == (IDLE_SKIPS, tried := len(rig.past.issued)):
            return False  # windows that are never open together
        self._skips = (self._skips[0] + 1 if self._skips[1] == tried else 1, tried)
        rig.set_clock(min(openings))
        return True

    def _chores(self, state: State, key: TaskKey, verdict: Verdict) -> Iterator[tuple[object, Decider]]:
        task, why = state.task(key), reason_of(verdict)
        if isinstance(verdict, Held) and task.last:
            self.held.add(f"{key.stack}/{key.step}")
            if self.resolves:
                conduct, node = self._rig.conduct, task.last.node
                done = self.looks and task.hold == "interrupted" and conduct.is_through(task.last)
                outputs = conduct.act(self._rig.boxes[node], task.last).outputs if done else None
                yield (
                    key,
                    partial(
                        steer.resolve,
                        stack=key.stack,
                        step=key.step,
                        node=node,
                        done=done,
                        outputs=outputs,
                        seal=SEALER.seal,
                    ),
                )
        elif why and why.kind == "signal" and task.open and self.signals:
            signal = self.signal_for(task.open.issued)
            yield key, partial(_judged, signal)
        elif why and why.kind == "approval" and self.approves:
            yield key[:2], partial(steer.approve, stack=key.stack, step=key.step)
        elif why and why.kind == "secret":
            for step in self._rig.survey.stacks[key.stack].steps.values():
                read = [
                    path[1] for path in step.compiled.paths if path[0] == "secrets" and step.name == key.step
                ]
                if step.compiled.ansible and step.name == key.step:
                    named = named_in([each.vars for each in state.nodes.values()])
                    read += sorted(str(chain[1]) for chain in named if chain[0] == "secrets" and chain[1:])
                for name in (*read, *step.compiled.around_secrets):
                    if name not in state.secrets:
                        yield name, partial(_set_secret, name, f"the secret {name}")

    def work_until(self, done: Callable[[], object]) -> bool:
        """Attend to the fleet until `done()` holds at a lull. False if the fleet comes to rest without that."""
        rig = self._rig
        steps = sum(len(revision.steps) for revision in rig.past.revisions.values())
        limit = len(rig.log.events) + EVENTS_PER_TASK * (steps + 1) * (len(rig.past.nodes) + 1)
        stirred = rig.loop.now
        while len(rig.log.events) < limit:
            position = len(rig.log.events)
            rig.run(LULL_SECONDS)
            if position != len(rig.log.events) or self.attend():
                stirred = rig.loop.now
            elif done():
                return True
            elif rig.loop.now > stirred + PATIENCE_SECONDS + self._longest_wait():
                return False
        rig.fail(10, f"the log does not stop growing; it has reached position {len(rig.log.events)}")
        return rig.run(0)

    def _longest_wait(self) -> float:
        """How long the log may rightly stay still: for a timer, or for an action that hangs until its timeout."""
        rig = self._rig
        timeouts = [
            rig.past.work(issued).timeout or 0.0
            for issued in rig.past.open.values()
            if rig.conduct.lingers(issued) and issued.node not in rig.past.silent
        ]
        return max([*timeouts, *(timer.seconds for timer in rig.survey.timers)], default=0.0)

    def settle(self, silence: float) -> Mapping[str, str]:
        """See the fleet come to rest and stay so for `silence` seconds, and return the state of each stack."""
        rig = self._rig
        for _ in range(EVENTS_PER_TASK):
            final = self.work_until(self._is_at_rest)
            position = len(rig.log.events)
            if not (final and rig.run(silence, partial(_has_grown, rig, position))):
                break
        else:
            rig.fail(10, "the log keeps growing after every stack has finished")
        rig.check_acknowledged()
        rig.check_live_state()
        if not rig.kept_off & {CONTROLLER, BROKER}:
            self._check_reasons()
            rig.judge.brackets.at_rest()
        ended = [name for name, stack in rig.survey.stacks.items() if stack.state in ("converged", "deleted")]
        for name in ended:
            rig.judge.outcome.judge(name, alone=len(ended) == len(rig.survey.stacks))
        rig.run(0)
        return {name: stack.state for name, stack in rig.survey.stacks.items()}

    @property
    def knows_who_is_online(self) -> bool:
        rig = self._rig
        if rig.controller is None or not (rig.controller.leading and rig.controller.link.is_up):
            return False
        for node, presence in rig.state.presence.items():
            if node in rig.kept_off or node in rig.broker.cut_off:
                if presence.link == "online":
                    return False
            elif (presence.link, presence.session) != ("online", rig.sessions.get(node)):
                return False
        return True

    def _is_at_rest(self) -> bool:
        rig = self._rig
        if any(stack.state not in FINAL or _is_leaving(stack) for stack in rig.survey.stacks.values()):
            return False
        return self.knows_who_is_online and all(
            issued.purpose == "probe" or issued.node in rig.past.silent for issued in rig.past.open.values()
        )

    def _check_reasons(self) -> None:
        rig = self._rig
        for name, stack in rig.survey.stacks.items():
            reasons = [(key, reason_of(each)) for key, each in stack.verdicts() if not isinstance(each, Done)]
            if stack.state == "converging" or (
                stack.state == "blocked" and not any(why and why.stance != "excused" for _, why in reasons)
            ):
                waits = "; ".join(f"{key.step} on {key.slot}: {why and why.text}" for key, why in reasons[:8])
                rig.fail(10, f"stack {name} is {stack.state}, but nothing happens ({waits})")


def _holding(content: Content, stack: Stack | e.RevisionApplied | None) -> AbstractAsyncContextManager[None]:
    if isinstance(stack, e.RevisionApplied):
        return retained(content, stack)
    return uploaded(content, stack) if stack else nullcontext()


def _judged(signal: Signal, state: State) -> list[e.Event]:
    return [judge_signal(state, sealed_signal(state, signal, SEALER.seal))]


def _is_leaving(stack: StackSurvey) -> bool:
    """A stack that is cancelled or paused may still have a `leave` on its way."""
    return any(not (why := reason_of(each)) or why.stance == "passing" for each in stack.brackets.values())


def _has_grown(rig: Rig, position: int) -> bool:
    return len(rig.log.events) != position


def _set_secret(name: str, value: str, _: State) -> list[e.Event]:
    return [e.SecretSet(name, CIPHER.seal(sealing_key(FLEET_KEY), value))]
