"""What the survey can say of a task. Status prints these and the planner acts on them."""

from reconvene.domain.events import Bracketing, Event
from reconvene.domain.quorum import Admission
from reconvene.domain.reasons import Reason
from reconvene.domain.spec import Value
from reconvene.domain.work import Guard, Halt, Purpose
from reconvene.projections.render.want import Want


class Done(Value, frozen=True):
    reason: Reason | None = None


DONE = Done()


class Running(Value, frozen=True):
    reason: Reason | None = None


class Start(Value, frozen=True):
    """Issue an attempt. `revision` is the one whose definition the work comes from."""

    node: str
    want: Want
    revision: int
    purpose: Purpose = "run"
    trial: bool = False
    guards: tuple[Guard, ...] = ()
    borrower: str = ""
    admission: Admission | None = None
    """Recorded with the attempt, so that a join obliges a leave whatever becomes of it."""
    repair: bool = False
    stops: tuple[str, ...] | None = None
    for_good: tuple[str, ...] = ()
    lineage: str = ""
    defined_as: str = ""
    around: Bracketing | None = None
    lapses_at: float = 0.0
    reloads: tuple[str, ...] = ()
    replaces: bool = False


class Stop(Value, frozen=True):
    """The open attempt is no longer wanted."""

    halt: Halt


class Forget(Value, frozen=True):
    """The task is no longer wanted, and there is nothing to undo."""

    node: str


class Wait(Value, frozen=True):
    reason: Reason


class Held(Value, frozen=True):
    reason: Reason


class Failed(Value, frozen=True):
    reason: Reason


Verdict = Done | Running | Start | Stop | Forget | Wait | Held | Failed


def reason_of(verdict: Verdict) -> Reason | None:
    return None if isinstance(verdict, Start | Stop | Forget) else verdict.reason


class Timer(Value, frozen=True):
    """Append `event` once this has been wanted, unchanged, for `seconds`. `since` tells repeats apart."""

    seconds: float
    since: int
    event: Event
    witnesses: tuple[str, ...] = ()
    """Nodes that must also have reported after the time ran out."""
