"""The life of an attempt, which binds the controller and the agent alike.

An attempt is open from the event that issues it until one of these outcomes closes it:

    withdrawn     no action started; the task keeps what it had
    succeeded     every action finished
    failed        an action failed, or the timeout ran out
    stopped       it was ended part-way on request
    interrupted   it was cut short and may not be resumed; what it did is unknown

While open it can be halted, and a halt only ever tightens: `go`, then `hold` (do not start, but finish
if started), then `stop` (do not start, and end it if started).
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

import msgspec

from reconvene.domain.errors import InputError
from reconvene.domain.limits import OUTPUTS_BYTES
from reconvene.domain.names import check_text
from reconvene.domain.quorum import Change, Cluster, Observation
from reconvene.domain.spec import Action, Call, Reboot, Service, Value

Outcome = Literal["withdrawn", "succeeded", "failed", "stopped", "interrupted"]
Halt = Literal["go", "hold", "stop"]
Purpose = Literal["run", "undo", "release", "retake", "stop", "watch", "enter", "leave", "probe", "change"]
"""`release` and `retake` are an owner's undo and run around a step that touches what it owns.
`stop` ends services that a task has kept running for another, and `watch` has another node take over a `once`
task's `check`; neither changes the task's result.
`enter` and `leave` are the two scripts of a step's `around`.
`probe` and `change` look at a quorum group and alter its membership."""

TRUNCATED = "[output truncated: only its end is kept]\n"

WAITING_FOR_SIGNAL = "waiting for a signal"
"""The note of an attempt that has reached its `wait`."""

SECRET_MARK = "\0"
"""Stands on both sides of a secret's name in rendered text. No other rendered text may contain it."""

MASK = "***"

GIVEN = "given/"
"""Begins the name of a task's own secret output among its secrets."""

_AROUND = ":around:"


def bracket_name(step: str, node: str) -> str:
    """The step name of the attempts that enter and leave for this task."""
    return f"{step}{_AROUND}{node}"


def written_name(step: str) -> str:
    """The step that an attempt under this name is for."""
    return step.partition(_AROUND)[0]


def tighter(one: Halt, other: Halt) -> Halt:
    return max(one, other, key=("go", "hold", "stop").index)


class Release(Value, tag="release", tag_field="action", frozen=True):
    """Stops the task's services, and stops watching its files."""


class Steer(Value, tag="steer", tag_field="action", frozen=True):
    """Ends as soon as the cluster is seen to differ from `expected`. Until then it tries `change`, if any."""

    cluster: Cluster
    expected: Observation | None = None
    change: Change | None = None


class Guard(Value, frozen=True):
    """The node is this member of this cluster, and must not be disrupted unless the cluster can spare it."""

    cluster: Cluster
    peer_url: str
    while_down: bool = False
    """It was issued beside other founders because the member was seen down, and may not begin if it is up."""


Job = Action | Release | Steer
DISRUPTIVE = (Service, Reboot, Release)


class Work(Value, kw_only=True, frozen=True):
    """What a node is to do in one attempt, fully rendered but for secrets."""

    actions: tuple[Job, ...] = ()
    env: dict[str, str] = {}
    user: str | None = None
    secrets: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    timeout: float | None = None
    repeatable: bool = True
    sync: bool = True
    secret_outputs: tuple[str, ...] = ()
    """Those of `outputs` that are never stored or sent unless sealed."""
    check: Call | None = None
    undo: Call | None = None
    """The step's `check` and `undo` where they are calls, with the values of this run. Neither is an action."""

    @property
    def is_resource(self) -> bool:
        return bool(self.check or self.undo)


class Made(Value, frozen=True):
    """A task's last success: its calls, packed, and its outputs. A secret one is the mark of `given/NAME`."""

    calls: tuple[Call, ...] = ()
    outputs: dict[str, str] = {}


@lru_cache(maxsize=256)
def decode_work(json: str) -> Work:
    return msgspec.json.decode(json, type=Work)


class Result(Value, frozen=True):
    """How an attempt ended. `action` is the index of the last one reached; `output` is a bounded tail."""

    outcome: Outcome
    outputs: dict[str, str] = {}
    action: int = 0
    exit_code: int | None = None
    error: str = ""
    output: str = ""
    end: int = 0
    """How many characters of output there were in all."""
    observed: dict[str, Observation] = {}
    killed: str = ""
    """The services that did not stop in time, and what was killed, in words."""


class Signal(Value, frozen=True):
    """Word from outside that an attempt's `wait` is over. `id` tells a repeat from a second signal."""

    id: str
    attempt: str
    failed: bool = False
    outputs: dict[str, str] = {}


class Kept(Value, frozen=True):
    """A task's last attempt as its node remembers it. `work` has the environment, without the actions."""

    stack: str
    step: str
    attempt: str
    fingerprint: str
    result: Result
    work: Work
    holds: tuple[str, ...] = ()
    position: int = 0
    """Of the assignment that brought it."""
    undone: bool = False


def is_sealed(output: str) -> bool:
    """A secret output is a NUL and its sealed text. In the log, a colon and a keyed digest of its value follow."""
    return output.startswith(SECRET_MARK) and output != SECRET_MARK


def sealed_parts(output: str) -> tuple[str, str]:
    """The sealed text, and the name under which readers get it as a secret."""
    sealed, _, tag = output[1:].partition(":")
    return sealed, f"output/{tag}"


def masked(outputs: dict[str, str]) -> dict[str, str]:
    return outputs and {name: MASK if is_sealed(text) else text for name, text in outputs.items()}


def outputs_problem(
    outputs: Mapping[str, str], declared: Sequence[str], secret: Sequence[str] = ()
) -> str | None:
    if missing := [name for name in declared if name not in outputs]:
        return f"it did not give its output {', '.join(missing)}"
    if sum(len(name.encode()) + len(value.encode()) + 2 for name, value in outputs.items()) > OUTPUTS_BYTES:
        return f"its outputs are larger than {OUTPUTS_BYTES:,} bytes"
    if any("\0" in value and not (name in secret and is_sealed(value)) for name, value in outputs.items()):
        return "an output holds a NUL character"
    if bare := [name for name in secret if name in outputs and not is_sealed(outputs[name])]:
        return f"its secret output {', '.join(bare)} is not sealed"
    return None


def as_outputs(values: Mapping[Any, object] | None) -> dict[str, str]:
    """Python values as an expression would print them: text as it is, nothing for `None`, and data as JSON."""

    def text(value: object) -> str:
        if isinstance(value, bool | dict | list | tuple):
            with suppress(TypeError, ValueError):
                return json.dumps(value, ensure_ascii=False, default=str)
        return "" if value is None else str(value)

    return {str(name): text(value) for name, value in (values or {}).items()}


def make_signal(id: str, attempt: str, failed: bool, outputs: Mapping[str, object] | None) -> Signal:
    """Raises `InputError`."""
    given = as_outputs(outputs)
    check_text(attempt, *given, *given.values())
    if problem := outputs_problem(given, ()):
        raise InputError(f"the signal cannot be sent: {problem}")
    return Signal(id, attempt, failed, given)
