"""How many nodes serve each of a stack's services, and why the others do not."""

from collections import Counter
from collections.abc import Iterator

from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import Service
from reconvene.domain.views import DownService, ServiceCount
from reconvene.projections.render.want import Want
from reconvene.projections.state import State, TaskKey
from reconvene.projections.survey import StackSurvey


def service_counts(state: State, stack: StackSurvey) -> dict[str, ServiceCount]:
    """A node that is not online is not counted as up, whatever it last said."""
    wanted, up = Counter[str](), Counter[str]()
    for step in stack.steps.values():
        written = [each.name for each in step.step.step.do if isinstance(each, Service)]
        for slot, want in step.wants.slots.items() if written else ():
            node = slot or state.task(TaskKey(stack.name, step.name, slot)).host or ""
            if isinstance(want, Want):
                names = [each.name for each in want.work.actions if isinstance(each, Service)]
            else:
                names = [name for name in written if "${{" not in name]
            for name in names:
                record = state.services.get(node, {}).get(name)
                wanted[name] += 1
                up[name] += bool(record and record.up and state.presence[node].link == "online")
    return {name: ServiceCount(wanted[name], up[name]) for name in sorted(wanted)}


def down_services(state: State, stack: str) -> Iterator[DownService]:
    for node, services in state.services.items():
        for name, record in services.items():
            if not record.up and record.owner.stack == stack:
                why = record.why or "it is starting"
                yield DownService(name, record.owner.step, node, why, record.exits, record.output)


def down_reason(state: State, key: TaskKey, node: str) -> tuple[Reason, str] | None:
    """Why a service of the task is down, and its last words."""
    for name, record in state.services.get(node, {}).items():
        if not record.up and record.owner == key:
            why = (record.why or "it is starting").removeprefix(f"service {name} ")
            return reason("down", name=name, why=why), record.output
    return None
