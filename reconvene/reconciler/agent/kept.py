"""What a node keeps of each task once its attempt is forgotten."""

from msgspec.structs import replace

from reconvene.domain.messages import Order
from reconvene.domain.work import GIVEN, Kept, Release, Result, Steer, written_name
from reconvene.reconciler.agent.context import as_secrets, task_name
from reconvene.reconciler.agent.records import Cursor, Installed, Records


def is_of_a_task(order: Order) -> bool:
    """An ad-hoc command, an `around` script, work on a cluster and a mere stop change no task's record."""
    first, is_around = order.work.actions[0], written_name(order.step) != order.step
    only_stops = isinstance(first, Release) and order.fingerprint
    return not (order.is_exec or is_around or isinstance(first, Steer) or only_stops)


def remember(
    records: Records, order: Order, cursor: Cursor, result: Result, files: dict[str, str] | None = None
) -> None:
    """Stage the task's last result, for the day when the log is restored from before it."""
    task, work = task_name(order.stack, order.step), order.work
    if not is_of_a_task(order):
        if order.secrets and (step := written_name(order.step)) != order.step:
            records.around_secrets.put(task_name(order.stack, step), order.secrets)
        return
    undone = isinstance(work.actions[0], Release) and result.outcome == "succeeded"
    brief, bare = replace(result, output=""), replace(work, actions=(), check=None, undo=None)
    kept = Kept(
        order.stack,
        order.step,
        order.attempt,
        order.fingerprint,
        brief,
        bare,
        order.holds,
        cursor.position,
        undone,
    )
    files = records.tasks[task].files if files is None else files
    earlier = records.tasks[task].secrets if task in records.tasks else {}
    given = {name: text for name, text in earlier.items() if name.startswith(GIVEN)}
    given |= as_secrets(cursor.outputs) if work.secret_outputs else {}
    records.tasks.put(task, Installed(kept, order.secrets | given, files))
