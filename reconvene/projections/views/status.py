"""The survey's verdicts, as people and programs read them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from copy import deepcopy

from msgspec.structs import replace

from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.views import NodeStatus, StackStatus, StepStatus, TaskState, TaskStatus
from reconvene.domain.work import masked
from reconvene.projections.planner.survey import StackSurvey
from reconvene.projections.state import State, TaskKey
from reconvene.projections.verdicts import (
    Done,
    Failed,
    Forget,
    Held,
    Running,
    Start,
    Stop,
    Verdict,
    Wait,
)
from reconvene.projections.views.health import down_reason, down_services, service_counts

_STATES: dict[type, TaskState] = {
    Done: "done",
    Running: "running",
    Stop: "running",
    Start: "waiting",
    Forget: "waiting",
    Wait: "waiting",
    Held: "held",
    Failed: "failed",
}
_NEXT = reason("next")
_STOPPING = reason("stopping")


def explain(verdict: Verdict) -> Reason | None:
    if isinstance(verdict, Start | Forget):
        return _NEXT
    return _STOPPING if isinstance(verdict, Stop) else verdict.reason


def task_status(state: State, key: TaskKey, verdict: Verdict) -> TaskStatus:
    task, why = state.task(key), explain(verdict)
    issued = task.open.issued if task.open else task.last
    node = key.slot or (verdict.node if isinstance(verdict, Start) else issued.node if issued else None)
    attempt = task.open.issued.attempt if task.open else task.closed or None
    down = down_reason(state, key, node) if node and not (task.open or task.failure) else None
    if down:
        why = down[0] if why is None else replace(why, text=f"{why.text}; {down[0].text}")
    if why is None and isinstance(verdict, Done):
        return TaskStatus(key.step, node, "done", attempt, None, dict(masked(task.outputs)))
    remedy = None
    if why and why.remedy:
        remedy = why.remedy.format(stack=key.stack, step=key.step, node=node or "NODE", attempt=attempt)
    bracket = state.bracket(key) if why and why.kind == "around_failed" else None
    failure = bracket.failure if bracket else None if task.open else task.failure
    purpose = (
        verdict.purpose if isinstance(verdict, Start) else task.open.issued.purpose if task.open else None
    )
    return TaskStatus(
        key.step,
        node,
        _STATES[type(verdict)],
        attempt,
        why.text if why else None,
        dict(masked(task.outputs)),
        remedy,
        bool(down) or (why is not None and _needs_attention(why)),
        purpose or ("undo" if task.purpose == "undo" and failure else "run"),
        failure.exit_code if failure else None,
        failure.output if failure else down[1] if down else None,
    )


def _needs_attention(why: Reason) -> bool:
    return why.stance in ("outside", "failed") and why.kind not in ("paused", "cancelled")


def _is_notable(verdict: Verdict, why: Reason | None) -> bool:
    return why is not None and (isinstance(verdict, Running) or _needs_attention(why))


def stack_status(state: State, stack: StackSurvey, only: Set[str] | None = None) -> StackStatus:
    """With `only`, a task on any other node is just counted, unless it needs attention or runs with a remark."""
    tasks: list[TaskStatus] = []
    excused: dict[str, set[str]] = {"locked": set(), "offline": set(), "later": set()}
    counts = defaultdict[str, Counter[TaskState]](Counter, {name: Counter() for name in stack.steps})
    counted: dict[str, set[str]] = defaultdict(set)
    for name, step in stack.steps.items() if only is not None else ():
        for verdict, slots in stack.alike(step):
            why = explain(verdict)
            plain = {slot for slot in slots if slot != ONCE and slot not in (only or ())}
            if plain and not (_is_notable(verdict, why) or (why and why.stance == "excused")):
                counts[name][_STATES[type(verdict)]] += len(plain)
                counted[name] |= plain
    for key, verdict in stack.verdicts(but=counted):
        why = explain(verdict)
        if why and why.stance == "excused":
            if key.step not in stack.steps and key not in stack.brackets:
                continue
            if why.kind == "limited":
                excused["later"].update(filter(None, [key.slot]))
            elif key.step in stack.steps and key.slot != ONCE and why.kind != "after_failure":
                excused["locked" if state.nodes[key.slot].state == "locked" else "offline"].add(key.slot)
        counts[key.step][_STATES[type(verdict)]] += 1
        if only is None or key.slot in only or key.slot == ONCE or _is_notable(verdict, why):
            tasks.append(task_status(state, key, verdict))
    after = {name: step.compiled.after for name, step in stack.steps.items() if not step.retired}
    revision = stack.program.revision
    down = down_services(state, stack.name, blocked=stack.state == "blocked")
    return StackStatus(
        stack.name,
        revision.revision,
        stack.state,
        _summary(stack, tasks),
        {name: StepStatus(after.get(name, ()), dict(each)) for name, each in counts.items()},
        tuple(tasks),
        tuple(sorted(excused["locked"])),
        tuple(sorted(excused["offline"])),
        revision.restores,
        service_counts(state, stack),
        tuple(sorted(down, key=lambda each: (each.service, each.node))),
        limit=revision.limit,
        later=tuple(sorted(excused["later"])),
    )


def _summary(stack: StackSurvey, tasks: list[TaskStatus]) -> str | None:
    if stack.state not in ("blocked", "failed", "degraded"):
        return None
    stuck = [task for task in tasks if task.attention] or [task for task in tasks if task.state != "done"]
    first = [task for task in stuck if (task.state == "failed") == (stack.state != "blocked")] or stuck
    if not first:
        return None
    where = f"{first[0].step} on {first[0].node}" if first[0].node else first[0].step
    more = f" (and {len(first) - 1:,} more)" if len(first) > 1 else ""
    halted = f"; it is not rolled back, since {stack.no_way_back}" if stack.no_way_back else ""
    return f"{where}: {first[0].reason}{more}{halted}"


def node_problem(state: State, name: str) -> str | None:
    presence = state.presence[name]
    if presence.link in ("conflict", "ahead"):
        return reason(presence.link).text
    if presence.trouble:
        return presence.trouble
    if name in state.unconfirmed:
        return "it has not reported since the log was restored"
    return f"its journal was damaged and set aside: {presence.damaged}" if presence.damaged else None


def node_status(state: State, name: str, last_seen: Mapping[str, float]) -> NodeStatus:
    node, presence = state.nodes[name], state.presence[name]
    return NodeStatus(
        node.state,
        presence.link == "online",
        node.groups,
        deepcopy(node.vars),
        presence.link,
        node_problem(state, name),
        last_seen.get(name) or (presence.link_time if presence.incarnation else None),
        presence.version or None,
        presence.incarnation or None,
        presence.facts.to_dict() if presence.facts else None,
    )
