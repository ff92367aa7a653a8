"""Wraps a stack's scripts and handlers, so that the fleet can be killed at an exact point.

A wrapper depends on nothing but what it wraps, so two revisions differ in just the steps in which they did.
It leaves files in a folder of marks, and parks (sleeps) where a trap tells it to. SCRIPT is `STEP,SOURCE,RUN`.

    trap,SCRIPT,POINT          park there: POINT is `before`, `after`, or `GAP.PASS`
    closed                     park at the start of any script
    once,STEP                  except one of this step, which would be held for it
    began,SCRIPT,NODE          it has begun; `ended,SCRIPT,NODE` is its success
    passed,SCRIPT,NODE,POINT   it has come to a gap; `trail,SCRIPT,NODE` lists those in order
    parked,PID                 a script sleeps at a trap
"""

import inspect
import shlex
import shutil
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import anyio
from msgspec.structs import replace

from reconvene.adapters.host.runs import interpreter
from reconvene.domain.spec import Run, Stack, Step
from reconvene.reconciler.agent.context import Answer, Handler, Invocation
from reconvene.rehearsal.shell import Gap, gaps, with_hooks

PARKED_SECONDS = 600
"""Bounds the life of a parked script whose rehearsal was itself killed."""
PASSES = 3
"""A gap in a loop or a function is cut this many of the times that it is come to."""

_PARK = ": >>{marks}/closed; : >>{marks}/parked,$$; command -p sleep {seconds}; kill -9 $$"

# Variables have our prefix, since any other could be in the script's environment.
_WRAPPER = """\
park_if() {{ if [ -e {marks}/"$1" ]; then {park}; fi; }}
[ -e {marks}/"once,$RECONVENE_STEP" ] || park_if closed
set -- 1
while [ -e {marks}/"began,$RECONVENE_STEP,{source},$1,$RECONVENE_NODE" ]; do set -- $(($1 + 1)); done
export RECONVENE_SCRIPT="$RECONVENE_STEP,{source},$1"
export RECONVENE_TRAIL="$RECONVENE_SCRIPT,$RECONVENE_NODE"
park_if "trap,$RECONVENE_SCRIPT,before"
: >{marks}/"began,$RECONVENE_TRAIL"
{command}
: >{marks}/"ended,$RECONVENE_TRAIL"
park_if "trap,$RECONVENE_SCRIPT,after"
"""

_HOOK = """\
set +eux
for RECONVENE_PASS in {passes}; do
  [ -e {marks}/"passed,$RECONVENE_TRAIL,$2.$RECONVENE_PASS" ] && continue
  : >>{marks}/"passed,$RECONVENE_TRAIL,$2.$RECONVENE_PASS"
  command echo "$2.$RECONVENE_PASS" >>{marks}/"trail,$RECONVENE_TRAIL"
  if [ -e {marks}/"trap,$RECONVENE_SCRIPT,$2.$RECONVENE_PASS" ]; then {park}; fi
  break
done
command exit "$1"
"""


class Source(NamedTuple):
    """A script's text, or a handler. `gaps` is `None` if it cannot be cut between its commands."""

    name: str
    gaps: list[Gap] | None = None


class Script(NamedTuple):
    """One run of a source by a step. A retry or a rollback makes a second."""

    step: str
    source: str
    run: int

    def __str__(self) -> str:
        return f"{self.step},{self.source},{self.run}"


class Passage(NamedTuple):
    """A script has come to a gap for the `time`th time."""

    gap: int
    time: int

    def __str__(self) -> str:
        return f"{self.gap}.{self.time}"


class Traps:
    def __init__(self, folder: Path) -> None:
        self._folder, self._marks, self._hook = folder, folder / "marks", folder / "hook"
        self._quoted = shlex.quote(str(self._marks))
        self._park = _PARK.format(marks=self._quoted, seconds=PARKED_SECONDS)
        self._steps: dict[str, Step] = {}
        self.sources: dict[str, Source] = {}
        passes = " ".join(map(str, range(1, PASSES + 2)))
        _write(self._hook, _HOOK.format(marks=self._quoted, park=self._park, passes=passes))

    def wrap(self, stack: Stack) -> Stack:
        """Revisions are wrapped from the oldest to the newest."""
        self._steps |= stack.steps
        if self.is_shared:
            self._folder.chmod(0o711)
        return replace(stack, steps={name: self._wrap_step(step) for name, step in stack.steps.items()})

    @property
    def is_shared(self) -> bool:
        """Some scripts run under other accounts."""
        return any(step.user for step in self._steps.values())

    def is_repeatable(self, script: Script) -> bool:
        return self._steps[script.step].repeatable

    def _wrap_step(self, step: Step) -> Step:
        actions = tuple(
            Run(self._wrap_script(f"action {at}", each.script)) if isinstance(each, Run) else each
            for at, each in enumerate(step.do, 1)
        )
        undo = self._wrap_script("the undo", step.undo) if isinstance(step.undo, str) else step.undo
        return replace(step, do=actions, undo=undo)

    def _wrap_script(self, name: str, script: str) -> str:
        file = self._folder / (source := _source_id(name, script))
        if source not in self.sources:
            self.sources[source] = Source(name, found := gaps(script))
            _write(file, with_hooks(script, found or (), self._hook))
        command = shlex.join([*interpreter(script), str(file)])
        return _WRAPPER.format(marks=self._quoted, park=self._park, source=source, command=command)

    def wrap_handlers(self, handlers: Mapping[str, Handler]) -> dict[str, Handler]:
        return {name: self._wrap_handler(f"handler {name}", each) for name, each in handlers.items()}

    def _wrap_handler(self, name: str, handler: Handler) -> Handler:
        self.sources[source := _source_id(name, "")] = Source(name)

        async def wrapper(*, call: Any, **arguments: Any) -> Answer:
            if not isinstance(call, Invocation):  # the step has an argument of that name
                return await handler(call=call, **arguments)
            if "call" in inspect.signature(handler).parameters:
                arguments["call"] = call
            if call.purpose == "check":
                return await handler(**arguments)
            if not (self._marks / f"once,{call.step}").exists():
                await self._park_if("closed")
            script = Script(call.step, source, 1)
            while (self._marks / f"began,{script},{call.node}").exists():
                script = script._replace(run=script.run + 1)
            await self._park_if(f"trap,{script},before")
            (self._marks / f"began,{script},{call.node}").touch()
            outputs = await handler(**arguments)
            (self._marks / f"ended,{script},{call.node}").touch()
            await self._park_if(f"trap,{script},after")
            return outputs

        return wrapper

    async def _park_if(self, trap: str) -> None:
        if (self._marks / trap).exists():
            (self._marks / "closed").touch()
            await anyio.sleep_forever()

    def reset(self) -> None:
        shutil.rmtree(self._marks, ignore_errors=True)
        self._marks.mkdir()
        self._marks.chmod(0o777 if self.is_shared else 0o700)
        for name, step in self._steps.items():
            if not step.repeatable:
                (self._marks / f"once,{name}").touch()

    def close(self, script: Script, point: str | Passage) -> None:
        (self._marks / f"trap,{script},{point}").touch()

    def open(self) -> None:
        for trap in (*self._marks.glob("trap,*"), *self._marks.glob("closed")):
            trap.unlink()

    def has_sprung(self) -> bool:
        return (self._marks / "closed").exists()

    def parked(self) -> int:
        return len(list(self._marks.glob("parked,*")))

    def _marked(self, kind: str) -> list[tuple[Script, str, Path]]:
        """In the order of the stack's steps, which is the same in every run."""
        found = []
        for mark in self._marks.glob(f"{kind},*"):
            _, step, source, run, node = mark.name.split(",")
            found.append((Script(step, source, int(run)), node, mark))
        steps, sources = list(self._steps), list(self.sources)
        return sorted(found, key=lambda at: (steps.index(at[0].step), sources.index(at[0].source), at))

    def starts(self) -> Counter[tuple[str, str]]:
        """How many scripts each step has begun on each node."""
        return Counter((script.step, node) for script, node, _ in self._marked("began"))

    def has_begun(self, script: Script) -> bool:
        return any(each == script for each, _, _ in self._marked("began"))

    def durations(self) -> dict[Script, float]:
        """The seconds that each script which has succeeded took, on its quickest node."""
        found: dict[Script, list[float]] = {}
        for script, node, ended in self._marked("ended"):
            began = self._marks / f"began,{script},{node}"
            found.setdefault(script, []).append(ended.stat().st_mtime - began.stat().st_mtime)
        return {script: min(seconds) for script, seconds in found.items()}

    def trails(self) -> dict[Script, list[Passage]]:
        """The gaps that each script has come to on any node. A `time` above `PASSES` stands for all later ones."""
        found: dict[Script, dict[Passage, None]] = {}
        for script, _, trail in self._marked("trail"):
            passages = (Passage(*map(int, line.split("."))) for line in trail.read_text().split())
            found.setdefault(script, {}).update(dict.fromkeys(passages))
        return {script: list(passages) for script, passages in found.items()}


def _source_id(name: str, text: str) -> str:
    return sha256(f"{name}\n{text}".encode()).hexdigest()[:16]


def _write(file: Path, text: str) -> None:
    file.write_bytes(text.encode())
    file.chmod(0o644)
