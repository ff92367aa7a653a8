"""Which commands the page offers for a stack as it stands."""

from msgspec import Struct

from reconvene.domain.reasons import reason
from reconvene.projections.planner.survey import Survey
from reconvene.projections.state import State
from reconvene.projections.views.status import stack_status
from reconvene.reconciler.commands.lookup import stack_named


class Offer(Struct, frozen=True):
    command: str
    step: str | None = None


class Steering(Struct, frozen=True):
    stack: str
    revision: int
    offers: list[Offer]


def steering(state: State, surveyed: Survey, stack: str) -> Steering:
    record, status = stack_named(state, stack), stack_status(state, surveyed.stacks[stack])
    halted, approval = record.paused or record.cancelled, reason("approval").text
    retry = reason("failed", error="").remedy.format(stack=stack)
    waiting = dict.fromkeys(task.step for task in status.tasks if task.reason == approval)
    fitting = {
        "retry": status.state == "failed" or any(retry in (task.remedy or "") for task in status.tasks),
        "resume": halted,
        "pause": not halted and status.state in ("converging", "blocked"),
        "cancel": not record.cancelled and status.state not in ("converged", "deleted"),
    }
    offers = [Offer("approve", step) for step in waiting] + [Offer(each) for each in fitting if fitting[each]]
    return Steering(stack, status.revision, offers)
