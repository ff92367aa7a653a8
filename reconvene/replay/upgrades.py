"""What is replayed: a stack, the fleet that it is applied to, and what the user expects of that."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypedDict, Unpack

from reconvene.adapters.stack_content import with_content_attached
from reconvene.adapters.stackfile import read_stack
from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError, unknown
from reconvene.domain.spec import Reboot, Service, Stack
from reconvene.domain.work import Work
from reconvene.projections.fold import fold_all
from reconvene.reconciler.agent.context import Handler
from reconvene.replay.machines import as_they_stand, with_stand_ins
from reconvene.replay.properties import Expected, Property, Watcher
from reconvene.replay.scenario import Simulation
from reconvene.replay.world.host import Act

START_UP_SECONDS = 0.1
"""What each service needs after a start: long enough for restarts that are issued together to overlap."""

Start = Stack | str | os.PathLike[str] | Sequence[e.Event]
"""An earlier version of the stack, or its file; or a fleet's log."""
Handlers = Mapping[str, Handler] | Callable[[], Mapping[str, Handler]]


class Options(TypedDict, total=False):
    """The keywords that every simulated replay of a stack takes, besides `start`."""

    fail: str | None
    min_up: Mapping[str, int] | None
    always: Property | None
    then: Property | None
    handlers: Handlers | None
    prune: bool
    allow_outage: bool


class Upgrade:
    """With no `start`, the stack is installed afresh."""

    def __init__(self, stack: Stack, start: Start | None, **options: Unpack[Options]) -> None:
        for name in options.keys() - Options.__annotations__.keys():
            raise TypeError(unknown("keyword", name, Options.__annotations__).cause)
        start = read_stack(start) if isinstance(start, str | os.PathLike) else start
        stack, start = (
            with_content_attached(stack),
            with_content_attached(start) if isinstance(start, Stack) else start,
        )
        self.stack, self.fail, self._handlers = stack, options.get("fail"), options.get("handlers")
        self.expected = Expected(options.get("min_up") or {}, options.get("always"), options.get("then"))
        self.prune, self.allow_outage = bool(options.get("prune")), bool(options.get("allow_outage"))
        self._old = start if isinstance(start, Stack) else None
        self._history = None if start is None or isinstance(start, Stack) else with_stand_ins(start)
        if self._history is not None:
            fold_all(self._history)
        self.is_python = bool(self.expected.always or self.expected.then or self._handlers is not None)
        """It runs the caller's code, and so must stay in the caller's process."""
        self.is_strict = start is not None or self.is_python or bool(self.expected.min_up)
        """It is the user's service that is on trial, and not only Reconvene."""
        if self._old and self._old.name != stack.name:
            raise InputError(
                f"the upgrade starts from stack {self._old.name}, but is one of stack {stack.name}"
            )
        if self.fail is not None and self.fail not in stack.steps:
            raise unknown("step", self.fail, stack.steps)
        self._failure = None if self.fail is None else Act(code=1, spared=_fails_at(stack, self.fail))

    def prepare(self, seed: int) -> Simulation:
        """The fleet just before the apply."""
        handlers = self._handlers() if callable(self._handlers) else self._handlers
        if not (handlers is None or isinstance(handlers, Mapping)):
            raise InputError("`handlers` must be a mapping of names to async functions, or return one")
        if self._old and (self._history is None or callable(self._handlers)):
            self._history = _installed(self._old, handlers)  # fresh handlers have yet to see the old version
        history = self._history or ()
        sim = Simulation(seed + (len(history) << 32), history)  # so that it draws none of the history's ids
        sim.rig.conduct.outputs_vary = bool(history)
        sim.rig.start_up, sim.rig.conduct.calls.handlers = START_UP_SECONDS, handlers
        sim.operator.looks = self.is_python
        if self._old:
            sim.rig.stand_ins.replace_with(self._old)
        if self._history:
            as_they_stand(sim.rig)
            sim.rig.run(60, lambda: sim.operator.knows_who_is_online)
            if self._old:
                sim.rig.judge.outcome.trust(sim.rig.boxes)
        sim.rig.diary.clear()
        return sim

    def apply(self, sim: Simulation) -> None:
        """The command returns before any node can have acted on it, so the watcher misses nothing."""
        rig = sim.rig
        current = rig.past.revisions.get(self.stack.name)
        first = current.revision + 1 if current else 1

        def fails(issued: e.AttemptIssued, _: Work) -> Act | None:
            named = (issued.stack, issued.step, issued.purpose) == (self.stack.name, self.fail, "run")
            is_new = (
                issued.revision >= first and rig.past.applied[issued.stack, issued.revision].restores is None
            )
            return self._failure if named and is_new else None

        rig.conduct.lasting_rules.append(fails)
        sim.apply(self.stack, prune=self.prune, allow_outage=self.allow_outage)
        sim.watcher = Watcher(rig, self.stack.name, self.expected)

    def check_uncut(self, sim: Simulation) -> None:
        """Raises an error if cutting this run would test nothing."""
        name, status = self.stack.name, sim.status(self.stack.name)
        if self.fail is not None:
            if not any(key[:2] == (name, self.fail) for key in sim.rig.conduct.runs):
                how = (
                    "has nothing to do"
                    if status.state == "converged"
                    else f"is not reached ({status.reason})"
                )
                raise InputError(f"step {self.fail} cannot fail, since it {how} in this rollout")
        elif self.is_strict and (why := shortfall(sim, name)):
            raise RejectedError(f"even with no cut, stack {name} ends {why}")

    def command(self, *flags: str) -> str:
        """What repeats one run. `{seed}` stands for its seed."""
        has_files = all(each.origin for each in (self.stack, self._old) if each)
        if self.is_python or (self.is_strict and not has_files):
            return f"{'chaos(..., runs' if flags else 'replay_stack(..., cuts'}=1, seed={{seed}})"
        return f"reconvene replay {shlex.join([*self._flags(), *flags])} --cuts 1 --seed {{seed}}"

    def _flags(self) -> Iterator[str]:
        yield from ("--stack", _file(self.stack))
        yield from ("--from", _file(self._old)) if self._old else ("--from-fleet",) * bool(self._history)
        yield from ("--fail", self.fail) if self.fail else ()
        for name, least in self.expected.min_up.items():
            yield from ("--min-up", f"{name}={least}")
        yield from ("--prune",) * self.prune + ("--allow-outage",) * self.allow_outage


def _fails_at(stack: Stack, step: str) -> int:
    """The action at which a failure does most harm: the step's last service, or else its last action."""
    actions = [(at, each) for at, each in enumerate(stack.steps[step].do) if not isinstance(each, Reboot)]
    if not actions:
        raise InputError(f"step {step} cannot fail, since it only reboots")
    return max((isinstance(each, Service), at) for at, each in actions)[1]


def _file(stack: Stack) -> str:
    return stack.origin.file if stack.origin else "FILE"


def unconverged(sim: Simulation, states: Mapping[str, str]) -> dict[str, str]:
    """The state and the reason of each stack that has come to rest without converging."""
    return {
        name: ": ".join(filter(None, (state, sim.status(name).reason)))
        for name, state in states.items()
        if state not in ("converged", "deleted")
    }


def shortfall(sim: Simulation, stack: str) -> str:
    """How the stack ends, if not with the applied revision converged."""
    status = sim.status(stack)
    if status.restores is not None:
        errors = (each.result.error for each in sim.events if isinstance(each, e.AttemptClosed))
        return ": ".join(["rolled back", *list(filter(None, errors))[-1:]])
    return unconverged(sim, {stack: status.state}).get(stack, "")


def _installed(old: Stack, handlers: Mapping[str, Handler] | None) -> list[e.Event]:
    with Simulation() as sim:
        sim.rig.conduct.calls.handlers, sim.rig.conduct.outputs_vary = handlers, True
        sim.apply(old)
        sim.settle(0)
        if why := shortfall(sim, old.name):
            raise RejectedError(f"the version to start from does not converge: stack {old.name} ends {why}")
        return sim.events
