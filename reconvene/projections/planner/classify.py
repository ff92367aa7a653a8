"""Sorts one task by comparing its want with its have, and with what is known of its node."""

from msgspec.structs import replace

from reconvene.domain.events import ONCE, RetryDue
from reconvene.domain.features import RESOURCES
from reconvene.domain.reasons import Reason, reason
from reconvene.domain.spec import Call, Step
from reconvene.domain.work import Result, is_sealed, tighter
from reconvene.projections.obstacles import running, stopped
from reconvene.projections.planner.placement import is_left_out, place
from reconvene.projections.planner.progress import Kind, Mark, TaskClass
from reconvene.projections.planner.steps import PlannedStep, Steps
from reconvene.projections.render.want import Want, fitting_step, is_replaced
from reconvene.projections.state import Bracket, Open, State, Task, TaskKey
from reconvene.projections.verdicts import (
    DONE,
    Failed,
    Forget,
    Held,
    Running,
    Stop,
    Timer,
    Verdict,
    Wait,
    reason_of,
)

FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0

AFTER_FAILURE = reason("after_failure")
_LOCKED, _DEFERRED, _DEPARTED, _ROLLBACK = map(reason, ("locked", "deferred", "departed", "rollback"))
_LIMITED = reason("limited")
_CURRENT = TaskClass("current", DONE, ("done",))
_PROVEN = TaskClass("current", DONE, ("done", "proven"))
_SOUND = TaskClass("due", marks=("pending", "sound"))


def classify(steps: Steps, step: PlannedStep, slot: str) -> TaskClass | None:
    """`None` if the task is neither wanted nor there."""
    found = _classify(steps, step, slot)
    bracket = steps.state.bracket(step.key(slot)) if steps.state.brackets else None
    return _bracketed(steps.state, step, bracket, found) if bracket and found else found


def _bracketed(state: State, step: PlannedStep, bracket: Bracket, found: TaskClass) -> TaskClass:
    """A task is not through until it has left, and has failed if its `enter` or `leave` has."""
    if found.kind in ("open", "failed", "held", "waiting"):
        return found
    if bracket.failure:
        wanted = bracket.task.slot in step.wants.slots
        marks: tuple[Mark, ...] = ("run_failed", "lost") if wanted else ("undo_failed", "owed")
        if found.kind == "soaking":
            marks += ("bad_canary",)
        node = "" if found.is_done else found.node
        return _settled("failed", Failed(bracket.failed(bracket.failure)), *marks, node=node, wanted=wanted)
    if bracket.since or not (who := state.awaited(bracket)):
        return found
    if not found.is_done:
        return replace(found, marks=tuple(dict.fromkeys((*found.marks, "in_flight"))))
    away: tuple[Mark, ...] = ("canary_away",) if found.kind == "soaking" else ()
    return TaskClass("current", Wait(leave_owed(bracket, who)), ("pending", "in_flight", *away), found.node)


def leave_owed(bracket: Bracket, who: str) -> Reason:
    return reason("leave_owed", (bracket.task.stack, bracket.name, who), other=bracket.task.step, who=who)


def _classify(steps: Steps, step: PlannedStep, slot: str) -> TaskClass | None:
    want, task = step.wants.slots.get(slot), step.task(slot)
    if want is None:
        return _unwanted(steps, step, slot, task) if task.open or task.last or task.vacated else None
    if task.open:
        found = _open(steps, step, task.open, want)
        away = task.soaking and task.open.issued.purpose != "run" and "canary_away" not in found.marks
        return replace(found, marks=(*found.marks, "canary_away")) if away else found
    if (
        task.borrower
        and task.fingerprint
        and not task.lost
        and task.last
        and task.last.node in steps.state.nodes
    ):
        node = task.last.node
        marks: tuple[Mark, ...] = ("pending", "canary_away") if task.soaking else ("pending",)
        return TaskClass("lent", marks=() if node in steps.roster.locked else marks, node=node)
    if isinstance(want, Reason) and want.kind == "leaving" and _is_to_be_revived(steps, step, slot, task):
        return TaskClass("lent", marks=("pending",), node=slot)
    if (
        isinstance(want, Want)
        and task.fingerprint == want.fingerprint
        and not is_replaced(task, want)
        and not (task.lost and (task.borrower or any(name in want.holds for name in task.lost)))
        and _has_outputs(step.spec, task)
    ):
        return _current(steps, step, slot, task)
    return _setback(steps, step, slot, task, want) or _due(steps, step, slot, task, want)


def _has_outputs(spec: Step, task: Task) -> bool:
    return not (spec.outputs or spec.secret_outputs) or all(
        name in task.outputs and is_sealed(task.outputs[name]) == (name in spec.secret_outputs)
        for name in spec.all_outputs
    )


def _is_to_be_revived(steps: Steps, step: PlannedStep, node: str, task: Task) -> bool:
    """A member votes until it has left, so one that nothing else would start runs its last work again."""
    if task.fingerprint or task.failure or task.hold or not (task.last and task.last.repeatable):
        return False
    if task.purpose == "undo" or stopped(steps.state, step.stack) or node in steps.roster.locked:
        return False
    services = steps.state.services.get(node, {}).values()
    return any(each.owner == step.key(node) and not each.up for each in services)


def _settled(kind: Kind, verdict: Verdict, *marks: Mark, node: str = "", wanted: bool = True) -> TaskClass:
    """A class whose verdict is its own."""
    why = reason_of(verdict)
    stance = why.stance if why else "passing"
    if wanted and stance not in ("excused", "failed") and "joining" not in marks:
        marks = (*marks, "pending")
    if why is _LIMITED:
        marks = (*marks, "limited")
    if isinstance(verdict, Stop | Forget):
        marks = (*marks, "acts")
    return TaskClass(kind, verdict, tuple(dict.fromkeys((stance, *marks))), node)


def _current(steps: Steps, step: PlannedStep, slot: str, task: Task) -> TaskClass:
    if task.soaking and slot not in steps.roster.locked:
        return TaskClass("soaking", DONE, ("done", "soaking", "pending"))
    found = _PROVEN if _is_proof(step, task) else _CURRENT
    if (
        slot == ONCE
        and _is_unwatched(steps.state, step, task)
        and isinstance(node := place(steps, step), str)
    ):
        return replace(found, node=node)
    if isinstance(step.spec.check, Call) and (watcher := task.watcher or task.last):
        presence = steps.state.presence.get(watcher.node)
        if presence and RESOURCES not in presence.features and watcher.node not in steps.roster.locked:
            return _settled("waiting", Wait(reason("upgrade", who=watcher.node, features=RESOURCES)))
    return found


def _is_proof(step: PlannedStep, task: Task) -> bool:
    """A canary's verdict stands for as long as what it tried is wanted, until the rollout has ended."""
    if (last := task.last) is None or last.repair:
        return False
    revision = step.record.current.revision
    if last.revision == revision or (last.trial and last.position > step.record.ended_at):
        return True
    # Canaries that await approval stay canaries, or each further apply would send another node ahead.
    basis, approved = step.record.approvals.get(step.name, ("", 0))
    awaited = basis != step.compiled.basis or approved == revision
    return last.trial and step.spec.approve == "after_canary" and awaited


def _is_unwatched(state: State, step: PlannedStep, task: Task) -> bool:
    """Whether the task has a `check`, and the agent that ran it is no more."""
    if not (task.last and fitting_step(step.record, step.name, task.last).check):
        return False
    watcher = task.watcher or task.last
    return watcher.node not in state.nodes or state.presence[watcher.node].incarnation != watcher.incarnation


def _open(steps: Steps, step: PlannedStep, current: Open, want: Want | Reason | None) -> TaskClass:
    issued = current.issued
    link = steps.state.presence[issued.node].link
    marks: tuple[Mark, ...] = ()
    verdict: Verdict
    if link in ("online", "unknown"):
        marks = (
            ("in_flight", "attended", "undoing") if issued.purpose == "undo" else ("in_flight", "attended")
        )
        verdict = running(steps.state, current)
    else:
        excuse = excuse_of(steps, step, issued.node)
        if excuse is _LIMITED and issued.once and want is not None and not is_left_out(steps, step, ONCE):
            excuse = None  # The nodes within the limit need it done, wherever it began.
        if want is not None and excuse not in (_LOCKED, _LIMITED):
            marks = ("lost", "canary_away") if issued.trial else ("lost",)
        verdict = Running(
            reason("silent" if link == "offline" else link, stance="excused" if excuse else None)
        )
    halt = tighter(current.halt, "stop" if issued.repeatable else "hold")
    if halt != current.halt and not _is_wanted(steps.state, step, current, want):
        verdict = Stop(halt)
    return _settled("open", verdict, *marks, node=issued.node, wanted=want is not None)


def _is_wanted(state: State, step: PlannedStep, current: Open, want: Want | Reason | None) -> bool:
    issued = current.issued
    if issued.purpose not in ("run", "undo") or issued.replaces or issued.node in step.outside:
        return True
    if want is None or issued.purpose == "undo":
        return (issued.purpose == "undo") == (want is None)
    revised = issued.position < step.record.current.position
    redefined = revised and issued.inputs.get("definition") != step.compiled.definition
    if isinstance(want, Reason):
        # The others may need a founder's vote before it can leave.
        return not redefined and (want.kind != "leaving" or _is_founder(state, step, issued.node))
    if want.fingerprint == issued.fingerprint:
        return not (redefined and step.spec.key)
    return not revised and any(group in state.unsettled for group in step.compiled.reads_groups)


def _is_founder(state: State, step: PlannedStep, node: str) -> bool:
    cluster = state.clusters.get(step.program.quorum_of(step.compiled) or "")
    admission = cluster.admissions.get(node) if cluster else None
    return admission is not None and admission.state == "new" and not step.task(node).ever_done


def excuse_of(steps: Steps, step: PlannedStep, node: str) -> Reason | None:
    if node in steps.roster.locked:
        return _LOCKED
    if node in step.outside:
        return _LIMITED
    if node != ONCE and steps.state.presence[node].link == "offline":
        if steps.state.nodes[node].state == "leaving":
            return _DEPARTED
        if step.rollout.offline == "defer":
            return _DEFERRED
    return None


def _setback(steps: Steps, step: PlannedStep, slot: str, task: Task, want: Want | Reason) -> TaskClass | None:
    """The class of a task that is wanted and not done, unless it is due."""
    kind = want.kind if isinstance(want, Reason) else ""
    owed: tuple[Mark, ...] = ("owed",) if kind == "leaving" else ()
    if slot in steps.roster.locked:
        return _settled("waiting", Wait(_LOCKED), *owed, node=slot if owed else "")
    if is_left_out(steps, step, slot):
        return _settled("waiting", Wait(_LIMITED))
    if isinstance(want, Reason) and kind in ("admission", "leaving"):
        return _settled("waiting", Wait(want), "joining", *owed, node=slot if owed else "")
    replaced = is_replaced(task, want)
    if task.last and (task.purpose != "undo" or replaced):
        if replaced:
            unchanged = task.purpose == "undo"
        else:
            unchanged = isinstance(want, Reason) or want.fingerprint == task.last.fingerprint
        if task.hold and (unchanged or task.hold != "drift" or not task.last.repeatable):
            held = Held(reason(task.hold, detail=task.voided))
            if task.hold == "interrupted":
                return _settled("held", held, "in_flight", node=task.last.node)
            return _settled("held", held)
        unchanged = unchanged and not (task.crashed and task.last.lineage != step.compiled.lineage)
        if task.failure and unchanged and (found := _failure(step, slot, task, task.failure, task.last.node)):
            return found
    if slot == ONCE and not steps.roster.members(*step.spec.groups):
        return _CURRENT
    setbacks = steps.setbacks.get(slot)
    earlier = [why for other, why in setbacks.items() if step.follows(other)] if setbacks else []
    if why := AFTER_FAILURE if AFTER_FAILURE in earlier else excuse_of(steps, step, slot):
        return _settled("waiting", Wait(why))
    return _settled("waiting", Wait(min(earlier, key=repr)), "joining") if earlier else None


def _due(steps: Steps, step: PlannedStep, slot: str, task: Task, want: Want | Reason) -> TaskClass:
    last, obstacle, node = task.last, want if isinstance(want, Reason) else None, ""
    if last and not (obstacle or step.spec.repeatable or task.allowed):
        if step.record.is_rolling_back:
            obstacle = _ROLLBACK
        elif task.adopted and step.record.current.position < last.position:
            obstacle = reason("adopted")
    if slot == ONCE:
        placed = place(steps, step)
        node, obstacle = (placed, obstacle) if isinstance(placed, str) else ("", obstacle or placed)
    services = steps.state.services.get(node or slot, {})
    names = want.services if isinstance(want, Want) else step.compiled.services
    down = bool(services) and any(name in services and services[name].is_broken for name in names)
    if task.vacated:
        return TaskClass("due", None, ("pending", "sound"), node or slot, obstacle, urgent=True)
    if is_replaced(task, want):
        node = node or slot  # Its request is its own, and no other node's.
    void = last is not None and not task.fingerprint
    if not (obstacle or node or down or void):
        return _SOUND
    tried = (
        last is not None and last.trial and isinstance(want, Want) and last.fingerprint == want.fingerprint
    )
    sound = (tried and void) or not (down or (void and (task.mending or not task.allowed)))
    marks: tuple[Mark, ...] = ("pending", "sound") if sound else ("pending",)
    return TaskClass("due", None, marks, node, obstacle, urgent=down or void)


def _failure(step: PlannedStep, slot: str, task: Task, failure: Result, node: str) -> TaskClass | None:
    """`None` once the task may be tried again."""
    wanted = slot in step.wants.slots
    if task.failures > step.spec.retries:
        if task.purpose == "undo":
            verdict = Failed(reason("undo_failed", error=failure.error))
            if wanted:
                return _settled("failed", verdict, "run_failed", "lost")
            return _settled("failed", verdict, "undo_failed", node=node, wanted=False)
        marks: tuple[Mark, ...] = ("lost", "bad_canary") if task.last and task.last.trial else ("lost",)
        return _settled("failed", Failed(reason("failed", error=failure.error)), "run_failed", *marks)
    if not task.backing_off:
        return None
    seconds = min(FIRST_RETRY_SECONDS * 2 ** min(task.failures - 1, 20), LONGEST_RETRY_SECONDS)
    waiting = Wait(reason("resting", error=failure.error))
    return replace(
        _settled("backing_off", waiting, "in_flight", "timer", node=node, wanted=wanted),
        timer=Timer(seconds, task.closed_at, RetryDue(step.stack, step.name, node, slot == ONCE)),
    )


def _unwanted(steps: Steps, step: PlannedStep, slot: str, task: Task) -> TaskClass:
    node = task.open.issued.node if task.open else task.last.node if task.last else task.vacated
    found = _open(steps, step, task.open, None) if task.open else _surplus(steps, step, slot, task, node)
    if "excused" not in found.marks:
        return replace(found, marks=(*found.marks, "owed"), node=found.node or node)
    if step.wants.moving:
        why = reason("tied_outside" if node in step.outside else "tied", who=node)
        return _settled(found.kind, Wait(why), node=found.node, wanted=False)
    return found


def _surplus(steps: Steps, step: PlannedStep, slot: str, task: Task, node: str) -> TaskClass:
    doer = node
    if node not in steps.state.nodes:
        members = steps.roster.members(*step.spec.groups)
        doer = min(members, key=lambda each: (each in step.outside, each in steps.roster.locked), default="")
    if doer in step.outside and doer not in steps.roster.locked:
        return _settled("waiting", Wait(_LIMITED), wanted=False)
    if not (doer and owes_undo(steps.state, step.key(slot))):
        why = stopped(steps.state, step.stack)
        return _settled("waiting", Wait(why) if why else Forget(node), wanted=False)
    if why := excuse_of(steps, step, doer):
        why = why if doer == node else reason("no_node", stance="excused")
        return _settled("waiting", Wait(why), wanted=False)
    if task.purpose == "undo":
        if task.hold:
            return _settled("held", Held(reason("interrupted")), node=doer, wanted=False)
        if task.failure and (found := _failure(step, slot, task, task.failure, doer)):
            return found
    return TaskClass("surplus", node=doer)


def undo_script(state: State, key: TaskKey) -> str | Call | None:
    """The script or call that the task has yet to run, if it is to be undone."""
    task = state.task(key)
    return (
        fitting_step(state.stacks[key.stack], key.step, task.last).undo
        if task.last and not task.released
        else None
    )


def owes_undo(state: State, key: TaskKey) -> bool:
    """Not if it has no script to run, and other tasks have taken its services over."""
    task = state.task(key)
    if task.last is None:
        return False
    services = state.services.get(task.last.node, {})
    if undo_script(state, key) or any(each.owner == key for each in services.values()):
        return True
    held = [name.removeprefix("service:") for name in task.last.holds if name.startswith("service:")]
    return not task.released and any(name not in services for name in held)
