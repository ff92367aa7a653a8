"""What a state has yet to do, read from the verdicts that the planner will act on."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from difflib import unified_diff
from itertools import islice
from typing import Literal

from reconvene.domain.content import Blob
from reconvene.domain.events import ONCE
from reconvene.domain.reasons import Reason
from reconvene.domain.spec import File, Tree
from reconvene.domain.values import digest, unpack
from reconvene.domain.views import FileDiff, PlannedTasks
from reconvene.domain.work import SECRET_MARK
from reconvene.projections.causes import because, reloading
from reconvene.projections.planner.moves import reloads
from reconvene.projections.planner.rollouts import canary_count
from reconvene.projections.planner.steps import PlannedStep
from reconvene.projections.planner.survey import StackSurvey, Survey
from reconvene.projections.planner.windows import schedule_on
from reconvene.projections.render.want import Want, work_of
from reconvene.projections.schedules import Schedule
from reconvene.projections.state import State
from reconvene.projections.verdicts import Done, Failed, Held, Verdict, reason_of
from reconvene.projections.views.tree_changes import tree_changes

DIFFS_PER_STEP = 20
DIFF_LINES = 400
DIFF_CHARS = 1_000_000

Action = Literal["run", "undo", "retake", "maybe", "later", "held"]
Fate = tuple[Action, tuple[str, ...]]
Read = Callable[[Blob], bytes | None]
"""Gives the bytes of a small blob, if they are at hand."""


def planned_tasks(state: State, surveyed: Survey, read: Read) -> Iterator[PlannedTasks]:
    fates = {step: dict[str, Fate]() for stack in surveyed.stacks.values() for step in stack.steps.values()}
    for stack in surveyed.stacks.values():
        for step in stack.steps.values():
            doubt = _doubt(state, stack, step, fates)
            for slot, verdict in stack.verdicts_of(step):
                if fate := _fate(surveyed, step, slot, verdict, doubt):
                    fates[step][slot] = fate
    _add_retakes(surveyed, fates)
    for step, slots in fates.items():
        grouped: dict[Fate, list[str]] = {}
        for slot, fate in slots.items():
            grouped.setdefault(fate, []).append(slot)
        for (action, why), alike in grouped.items():
            running = action == "run"
            yield PlannedTasks(
                step.stack,
                step.name,
                action,
                tuple(filter(None, (_node(step, slot) for slot in alike))),
                why,
                step.batch,
                alike == [ONCE],
                canary_count(step) if running else 0,
                step.spec.approve if running and step.program.revision.restores is None else None,
                tuple(_diffs(state, step, alike, read)) if running else (),
                around=_around(step) if action in ("run", "undo", "retake") else None,
            )


def _around(step: PlannedStep) -> str | None:
    if not (around := step.spec.around):
        return None
    return f"group {around.group}" if around.group else "the node itself"


def _node(step: PlannedStep, slot: str) -> str:
    return slot or step.host


def _doubt(
    state: State, stack: StackSurvey, step: PlannedStep, fates: dict[PlannedStep, dict[str, Fate]]
) -> str:
    """What the step reads that may yet change."""
    if step.retired:
        return ""
    for name in step.compiled.reads_steps:
        if any(action in ("run", "maybe", "retake") for action, _ in fates[stack.steps[name]].values()):
            return f"it reads outputs of step {name}, which are not known until that has run"
    for name in step.spec.watch:
        if any(action == "maybe" for action, _ in fates[stack.steps[name]].values()):
            return f"it watches step {name}, which may change"
    for path in step.compiled.paths:
        if path[0] == "groups" and path[2] == "available":
            for node in state.nodes.values():
                if (
                    node.state == "active"
                    and path[1] in (*node.groups, "all")
                    and not state.presence[node.name].heard
                ):
                    return f"it reads groups.{path[1]}.available, and {node.name} has not been heard from"
    return ""


def _fate(surveyed: Survey, step: PlannedStep, slot: str, verdict: Verdict, doubt: str) -> Fate | None:
    task, want, why = step.task(slot), step.wants.slots.get(slot), reason_of(verdict)
    if isinstance(verdict, Failed):
        return None
    if why and (isinstance(verdict, Held) or why.stance == "excused"):
        return ("held" if isinstance(verdict, Held) else "later", (why.text,))
    if want is None or (isinstance(want, Reason) and want.kind == "leaving"):
        because_of = "it moves to another node" if step.wants.moving else "it is no longer wanted"
        return ("undo", (because_of,)) if surveyed.is_undone(step, slot) else None
    if isinstance(verdict, Done):
        return ("maybe", (doubt,)) if doubt else None
    if isinstance(want, Want):
        return ("run", because(task, want) + reloading(_reloads(surveyed, step, slot)))
    if task.fingerprint or step.spec.when:
        return ("maybe", (doubt or want.text,))
    return (
        "run",
        ("it is new" if task.last is None else task.voided, f"its work is not known yet: it {want.text}"),
    )


def _reloads(surveyed: Survey, step: PlannedStep, slot: str) -> tuple[str, ...]:
    if current := step.task(slot).open:
        return current.issued.reloads
    return reloads(surveyed.engine.steps.state, step, slot, _node(step, slot))


def _add_retakes(surveyed: Survey, fates: dict[PlannedStep, dict[str, Fate]]) -> None:
    for toucher in [step for step in fates if step.spec.touches]:
        for slot, (action, _) in list(fates[toucher].items()):
            request = surveyed.engine.request(toucher, slot) if action == "run" else None
            for move in request.first if request else ():
                if move.purpose == "release":
                    theirs = move.slot and (slot or toucher.host)
                    fate, why = fates[move.step].get(theirs, ("retake", (f"it lets go for {toucher.label}",)))
                    restarted = reloading(move.stops)
                    fates[move.step][theirs] = (fate, tuple(each for each in why if each not in restarted))
    for owner, slots in fates.items():
        for slot, task in owner.tasks.items():
            if task.borrower and task.fingerprint:
                slots.setdefault(slot, ("retake", (f"it lets go for {task.borrower}",)))


def _diffs(state: State, step: PlannedStep, slots: list[str], read: Read) -> Iterator[FileDiff]:
    pairs: dict[tuple[File | Tree | None, File | Tree], tuple[Want, list[str]]] = {}
    for slot in slots:
        if not isinstance(want := step.wants.slots[slot], Want):
            continue
        last = step.task(slot).last
        before = (
            {each.path: each for each in work_of(state, last).actions if isinstance(each, File | Tree)}
            if last
            else {}
        )
        for file in want.work.actions:
            if isinstance(file, File | Tree) and file != before.get(file.path):
                pairs.setdefault((before.get(file.path), file), (want, []))[1].append(_node(step, slot))
    for (old, new), (want, nodes) in islice(pairs.items(), DIFFS_PER_STEP):
        text = file_diff(unpack(old, state.values), unpack(new, want.values), read)
        yield FileDiff(new.path, tuple(filter(None, nodes)), text)


def file_diff(old: File | Tree | None, new: File | Tree | None, read: Read) -> str:
    if isinstance(new, Tree):
        lines = iter(tree_changes(old if isinstance(old, Tree) else None, new, read))
    elif isinstance(old, Tree) and new is None:
        lines = iter([f"--- {old.path}", "+++ /dev/null", f"-[tree {old.digest[:16]}]"])
    else:
        was, now = (_lines(each, read) if isinstance(each, File) else [] for each in (old, new))
        before, after = (each.path if each else "/dev/null" for each in (old, new))
        lines = unified_diff(was, now, before, after, lineterm="")
    shown = list(islice(lines, DIFF_LINES + 1))
    shown[DIFF_LINES:] = ["[the rest is left out]"] if len(shown) > DIFF_LINES else []
    return "\n".join(shown)


def _lines(file: File, read: Read) -> list[str]:
    """The file as a diff shows it: its settings, then its text, with each secret by name."""
    settings = {
        "mode": file.mode and f"{file.mode:o}",
        "owner": file.owner,
        "url": file.url,
        "sha256": file.sha256,
    }
    lines = [f"[{name} {value}]" for name, value in settings.items() if value]
    text = file.content or ""
    data = None if file.base64 is None else b64decode(file.base64)
    if file.blob and (file.blob.size > DIFF_CHARS or (data := read(file.blob)) is None):
        return [*lines, f"[{file.blob.size:,} bytes, {file.blob.sha256[:12]}]"]
    if data is not None:
        text = data.decode(errors="replace")
        if SECRET_MARK in text or text.encode() != data:
            return [*lines, f"[{len(data):,} bytes of binary data, {digest(b64encode(data).decode(), 12)}]"]
    if len(text) > DIFF_CHARS:
        return [*lines, f"[{len(text):,} characters, {digest(text, 12)}]"]
    parts = text.split(SECRET_MARK)
    parts[1::2] = [f"${{{{ secrets.{name} }}}}" for name in parts[1::2]]
    return [*lines, *"".join(parts).splitlines()]


def availability_notes(surveyed: Survey, stack: str) -> Iterator[str]:
    for group, least in surveyed.engine.steps.min_available.items():
        if (
            group in surveyed.stacks[stack].program.revision.groups
            and least >= len(surveyed.roster.members(group)) > 0
        ):
            yield f"`min_available` of group {group} needs all of its nodes, so no service there can be restarted"


def window_notes(state: State, surveyed: Survey, planned: list[PlannedTasks]) -> Iterator[str]:
    found: dict[tuple[str, Schedule], dict[str, None]] = {}
    for tasks in planned:
        step = surveyed.stacks[tasks.stack].steps[tasks.step]
        for node in (tasks.nodes or surveyed.roster.members(*step.spec.groups)) if step.window else ():
            if node in state.nodes and isinstance(schedule := schedule_on(step, state.nodes[node]), Schedule):
                found.setdefault((step.label, schedule), {})[node] = None
    for (label, schedule), nodes in found.items():
        is_open, until = schedule.phase(state.time)
        who = ", ".join(islice(nodes, 3)) + (f" and {len(nodes) - 3:,} more" if len(nodes) > 3 else "")
        when = "is open until at least" if is_open else "is closed, and opens at"
        yield f"the window of {label} on {who} {when} {schedule.in_words(until)}"


def cluster_notes(surveyed: Survey, planned: list[PlannedTasks]) -> Iterator[str]:
    for stack in surveyed.stacks.values():
        for cluster in stack.quorums:
            group, seats = cluster.group, cluster.seats
            joining = [seat.endpoint.node for seat in seats if seat.staying and not seat.admission]
            if joining:
                first = "is adopted, with" if cluster.quorum.adopt else "is founded by"
                how = "takes in, one at a time and each as a learner first," if cluster.admissions else first
                yield f"the cluster of group {group} {how} {', '.join(joining)}"
            if leaving := [seat.endpoint.node for seat in seats if not seat.staying]:
                yield f"the cluster of group {group} removes {', '.join(leaving)}"
            restarts = [
                each.step
                for each in planned
                if each.action in ("run", "retake")
                and set(each.nodes) & cluster.admissions.keys()
                and (
                    surveyed.stacks[each.stack].steps[each.step].compiled.disruptive
                    or each.step == cluster.quorum.step
                )
            ]
            if restarts and len(cluster.admissions) < 3:
                voters = len(cluster.admissions)
                yield f"downtime: group {group} has only {voters} voter(s), and {restarts[0]} restarts them"
