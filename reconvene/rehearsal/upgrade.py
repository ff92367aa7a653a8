"""What is rehearsed: a stack, the version that it replaces, and what the user expects of that."""

import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from reconvene.api.local import check_local
from reconvene.domain import events as e
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.spec import Reboot, Stack
from reconvene.projections.state import State
from reconvene.reconciler.agent.context import Handler
from reconvene.reconciler.commands.apply import apply
from reconvene.reconciler.ledger import supposing
from reconvene.replay.properties import Expected
from reconvene.replay.upgrades import Handlers
from reconvene.replay.view import check_service


class Upgrade(NamedTuple):
    """With no `start`, the stack is installed afresh."""

    stack: Stack
    start: Stack | None
    handlers: Handlers | None
    then: str | None
    fail: str | None
    min_up: Mapping[str, int]
    prune: bool
    allow_outage: bool
    allow_host: bool

    @property
    def stacks(self) -> list[Stack]:
        return [self.start, self.stack] if self.start else [self.stack]

    def has(self, kind: type) -> bool:
        steps = (step for stack in self.stacks for step in stack.steps.values())
        return any(isinstance(action, kind) for step in steps for action in step.do)

    def check(self) -> None:
        """Raises `InputError` for all that can be told without a run."""
        if not isinstance(self.start, Stack | None):
            raise InputError("a real replay starts from a stack or its file, and cannot copy a fleet")
        if not isinstance(self.then, str | None):
            raise InputError("`then` of a real replay is shell text")
        if self.start and self.start.name != self.stack.name:
            raise InputError(
                f"the upgrade starts from stack {self.start.name}, but is one of stack {self.stack.name}"
            )
        if self.has(Reboot):
            raise InputError(
                "a stack with `reboot` cannot be replayed for real: it would end the replay itself"
            )
        state = State()
        if self.start:
            check_local(state, self.start, allow_host=self.allow_host)
            state = supposing(state, apply(state, self.start))
        check_local(state, self.stack, allow_host=self.allow_host)
        if self.fail is not None and self.fail not in self.stack.steps:
            raise unknown("step", self.fail, self.stack.steps)
        for name in Expected(self.min_up).min_up:
            check_service(name, [e.RevisionApplied(each.name, 0, each.steps) for each in self.stacks])

    def fresh_handlers(self) -> Mapping[str, Handler] | None:
        handlers = self.handlers() if callable(self.handlers) else self.handlers
        if not (self.handlers is None or isinstance(handlers, Mapping)):
            raise InputError("`handlers` must be a mapping of names to async functions, or return one")
        return handlers

    def command(self, number: int) -> str:
        """What repeats one cut."""
        if self.handlers is not None or not all(stack.origin for stack in self.stacks):
            return f"replay_real(..., cuts=1, seed={number})"
        return f"reconvene replay {shlex.join(self._flags())} --cuts 1 --seed {number}"

    def _flags(self) -> Iterator[str]:
        yield from ("--stack", _file(self.stack))
        yield from ("--from", _file(self.start)) if self.start else ()
        yield "--real"
        yield from ("--fail", self.fail) if self.fail else ()
        yield from ("--then", self.then) if self.then else ()
        for name, least in self.min_up.items():
            yield from ("--min-up", f"{name}={least}")
        yield from ("--prune",) * self.prune + ("--allow-outage",) * self.allow_outage
        yield from ("--allow-host",) * self.allow_host


def _file(stack: Stack) -> str:
    return stack.origin.file if stack.origin else "FILE"
