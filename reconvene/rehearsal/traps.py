"""Wraps a stack's scripts, so that the fleet can be killed at an exact point and repeats can be counted.

A wrapped script leaves empty files in a folder of marks, and parks (sleeps) where a trap file tells it to:

    before.N, after.N    traps: park at the start of script N, or once it has succeeded
    closed               trap: park at the start of any repeatable script; one that is not would be held for it
    began.N.PID.NODE     script N has begun on a node; `ended.N.PID.NODE` is its success
    parked.PID           a script sleeps at a trap
"""

import shlex
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reconvene.adapters.host.runs import interpreter
from reconvene.domain.spec import Action, Run, Stack

PARKED_SECONDS = 600
"""Bounds the life of a parked script whose rehearsal was itself killed."""

_WRAPPER = """\
mark() {{ : >{marks}/"$1"; }}
park_if() {{ if [ -e {marks}/"$1" ]; then mark closed; mark parked.$$; exec sleep {seconds}; fi; }}
{entrance}
park_if before.{number}
mark "began.{number}.$$.$RECONVENE_NODE"
{command}
mark "ended.{number}.$$.$RECONVENE_NODE"
park_if after.{number}
"""


class Script(NamedTuple):
    step: str
    action: int
    """Counted from 1."""


class Traps:
    def __init__(self, stack: Stack, folder: Path) -> None:
        self._folder, self._marks = folder, folder / "marks"
        self._shared = any(step.user for step in stack.steps.values())
        self.scripts: list[Script] = []
        steps = {
            name: replace(
                step,
                do=tuple(
                    self._wrap(Script(name, at), each, step.repeatable) for at, each in enumerate(step.do, 1)
                ),
            )
            for name, step in stack.steps.items()
        }
        self.stack = replace(stack, steps=steps)
        if self._shared:
            folder.chmod(0o711)

    def _wrap(self, script: Script, action: Action, repeatable: bool) -> Action:
        if not isinstance(action, Run):
            return action
        number = len(self.scripts)
        self.scripts.append(script)
        (file := self._folder / f"script-{number}").write_bytes(action.script.encode())
        file.chmod(0o644)
        command = shlex.join([*interpreter(action.script), str(file)])
        marks, entrance = shlex.quote(str(self._marks)), "park_if closed" if repeatable else ""
        return Run(
            _WRAPPER.format(
                marks=marks, entrance=entrance, number=number, command=command, seconds=PARKED_SECONDS
            )
        )

    def reset(self) -> None:
        shutil.rmtree(self._marks, ignore_errors=True)
        self._marks.mkdir()
        self._marks.chmod(0o777 if self._shared else 0o700)

    def close(self, side: str, script: Script) -> None:
        (self._marks / f"{side}.{self.scripts.index(script)}").touch()

    def open(self) -> None:
        for pattern in ("before.*", "after.*", "closed"):
            for trap in self._marks.glob(pattern):
                trap.unlink()

    def parked(self) -> int:
        return len(list(self._marks.glob("parked.*")))

    def starts(self) -> Counter[tuple[Script, str]]:
        """How often each script has begun on each node."""
        words = (mark.name.split(".", 3) for mark in self._marks.glob("began.*"))
        return Counter((self.scripts[int(number)], node) for _, number, _, node in words)

    def durations(self) -> dict[Script, float]:
        """The seconds that each script which has succeeded took, on its quickest node."""
        found: dict[Script, list[float]] = {}
        for ended in self._marks.glob("ended.*"):
            began = ended.with_name(ended.name.replace("ended", "began", 1))
            script = self.scripts[int(ended.name.split(".")[1])]
            found.setdefault(script, []).append(ended.stat().st_mtime - began.stat().st_mtime)
        return {script: min(found[script]) for script in self.scripts if script in found}
