"""How many nodes serve each of a stack's services, and why the others do not."""

from collections import Counter
from collections.abc import Iterator

from reconvene.domain.reasons import Reason, reason
from reconvene.domain.views import DownService, ServiceCount
from reconvene.projections.planner.survey import StackSurvey
from reconvene.projections.render.want import Want
from reconvene.projections.state import State, TaskKey


def service_counts(state: State, stack: StackSurvey) -> dict[str, ServiceCount]:
    """A node that is not online is not counted as up, whatever it last said."""
    wanted, up = Counter[str](), Counter[str]()
    for step in stack.steps.values():
        written = [name for name in step.compiled.services if "${{" not in name]
        for slot, want in step.wants.slots.items() if step.compiled.services else ():
            node = slot or step.host
            for name in want.services if isinstance(want, Want) else written:
                wanted[name] += 1
                up[name] += _is_up(state, node, name)
    anywhere = Counter(
        name
        for node, services in state.services.items()
        for name in services.keys() & wanted.keys()
        if services[name].owner.stack == stack.name and _is_up(state, node, name)
    )
    return {
        name: ServiceCount(wanted[name], up[name], max(anywhere[name] - up[name], 0))
        for name in sorted(wanted)
    }


def _is_up(state: State, node: str, name: str) -> bool:
    record = state.services.get(node, {}).get(name)
    return bool(record and record.up and not record.in_doubt and state.presence[node].link == "online")


def down_services(state: State, stack: str, blocked: bool = False) -> Iterator[DownService]:
    """One that a visit has stopped counts only while the stack is `blocked`."""
    for node, services in state.services.items():
        for name, record in services.items():
            if not (record.up or record.stopped) and record.owner.stack == stack:
                why = record.why or "it is starting"
                yield DownService(name, record.owner.step, node, why, record.exits, record.output)
            elif blocked and record.in_visit and not record.up and record.owner.stack == stack:
                why = "it was stopped for a visit that cannot go on"
                yield DownService(name, record.owner.step, node, why, record.exits, record.output)


def down_reason(state: State, key: TaskKey, node: str) -> tuple[Reason, str] | None:
    """Why a service of the task is down, and its last words."""
    for name, record in state.services.get(node, {}).items():
        if not (record.up or record.stopped) and record.owner == key:
            why = (record.why or "it is starting").removeprefix(f"service {name} ")
            return reason("down", name=name, why=why), record.output
    return None
