"""Why a task runs, in words."""

from reconvene.domain.work import Purpose, Steer
from reconvene.projections.render.want import Want, is_replaced
from reconvene.projections.state import Task

REPLACED = "the value of `replace_on` changed, so it is replaced"


def because(task: Task, want: Want, purpose: Purpose = "run", borrower: str = "") -> tuple[str, ...]:
    if isinstance(action := want.work.actions[0], Steer):
        return (f"{action.change.operation} {action.change.node}",) if action.change else ()
    if purpose in ("enter", "leave"):
        return (f"it is the step's `{purpose}`",)
    if purpose == "run" and (task.vacated or is_replaced(task, want)):
        return (REPLACED,)
    if purpose == "undo":
        return ("it is no longer wanted",)
    if purpose == "stop":
        return ("it no longer has these services",)
    if purpose == "watch":
        return ("the agent that ran its check is gone",)
    if purpose == "release":
        return (f"it lets go for {borrower}",)
    if purpose == "retake":
        lent = task.borrower
        return (f"it takes over again from {lent}" if lent else "its member votes until it has left",)
    if task.last is None:
        return ("it is new",)
    if task.last.fingerprint == want.fingerprint:
        return (task.voided or "it declares an output that it has not given",)
    if task.adopted:
        return ("it differs from what the node ran before the log was restored",)
    before = task.last.inputs
    changed = [name for name, value in want.inputs.items() if name in before and before[name] != value]
    return tuple(map(_changed, changed)) or (_changed("definition"),)


def reloading(services: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"a reload of service {name} will do" for name in services)


def _changed(name: str) -> str:
    if name.startswith("watch."):
        return f"watched step {name.removeprefix('watch.')} changed"
    return "the step's definition changed" if name == "definition" else f"{name} changed"
