"""What each event must satisfy, given those before it."""

import re
from collections.abc import Iterator

from reconvene.domain import events as e
from reconvene.domain.spec import Amount, Reboot, Run, Service, Step
from reconvene.domain.values import canonical
from reconvene.replay.invariants.chronicle import Chronicle, key_of, label

_READS = re.compile(r"\bsteps\.(\w+)\.(?:outputs|by_node)")
_ONE_VARIABLE = re.compile(r"\$\{\{ *vars\.(\w+) *\}\}")

Breach = tuple[int, str]


def breaches(past: Chronicle, event: e.Event) -> Iterator[Breach]:
    if isinstance(event, e.AttemptIssued):
        for invariant, text in _issue(past, event):
            yield invariant, f"{label(event)} was issued {text}"
    elif isinstance(event, e.AttemptEvent):
        if not past.is_open(event.attempt) or past.issued[event.attempt].node != event.node:
            yield 6, f"{event.kind} names attempt {event.attempt}, which is not open on {event.node}"
        if isinstance(event, e.SignalReceived) and event.signal.id in past.signals:
            yield 6, f"signal {event.signal.id} was counted twice"
        if isinstance(event, e.SignalReceived) and event.signal.attempt != event.attempt:
            yield 6, f"a signal for attempt {event.signal.attempt} was counted for {event.attempt}"


def _issue(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    if issued.attempt in past.issued:
        yield 5, "under an id that was used before"
    if other := past.open.get(key_of(issued)):
        yield 5, f"while {label(other)} was open"
    for how in ("paused", "cancelled"):
        if f"{how} {issued.stack}" in past.stopped:
            yield 7, f"while its stack was {how}"
    if issued.node in past.silent or past.incarnations.get(issued.node) != issued.incarnation:
        yield 3, "to a node that was not online"
    if issued.purpose in ("probe", "change"):
        return
    if past.nodes[issued.node].locked:
        yield 3, "to a locked node"
    yield from _resources(past, issued)
    if issued.purpose == "run":
        revision = past.revisions[issued.stack]
        step = revision.steps[issued.step]
        for parent in _parents(step):
            if why := next(_unfinished(past, revision, parent), None):
                yield 3, f"before step {parent} was done: {why}"
        if step.approve == "before" and not (revision.restores or key_of(issued)[:2] in past.approved):
            yield 3, "without approval"
        if not (_is_founder(past, issued) or (issued.touches and issued.node in past.lent)):
            yield from _limits(past, revision, step, issued)


def _resources(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    if ours := {*issued.holds, *issued.touches}:
        for other in past.open.values():
            shared = other.node == issued.node and ours.intersection((*other.holds, *other.touches))
            if shared and "undo" not in (other.purpose, issued.purpose):
                yield 8, f"while {label(other)} was using {min(shared)}"


def _parents(step: Step) -> list[str]:
    templated = [step.env, step.when, step.key, [each for each in step.do if not isinstance(each, Run)]]
    return [*step.after, *step.watch, *_READS.findall(canonical(templated).decode())]


def _unfinished(past: Chronicle, revision: e.RevisionApplied, name: str) -> Iterator[str]:
    """Each node that the step must have finished on, and has not. Where that is in doubt, it is left out."""
    step = revision.steps.get(name)
    if step is None or step.when is not None:
        return
    nodes = past.members(step.groups)
    if step.once:
        slots = [e.ONCE] if nodes else []
    else:
        defers = (step.rollout.offline or revision.rollout.offline) == "defer"
        tolerant = revision.rollout.tolerate or any(each.rollout.tolerate for each in revision.steps.values())
        spared = {node for stack, _, node in past.failed if stack == revision.stack} if tolerant else set()
        for group, settings in revision.groups.items():
            if settings.quorum:
                spared.update(node for node in past.members([group]) if not _is_settled(past, group, node))
        slots = [
            node
            for node in nodes
            if not (past.nodes[node].locked or node in spared or (defers and node in past.silent))
        ]
    for slot in slots:
        key = (revision.stack, name, slot)
        if key not in past.in_effect:
            yield f"it has not succeeded on {slot or 'any node'}"
        elif (done := past.in_effect[key]) and step.key is None and _is_outdated(past, revision, step, done):
            yield f"what it did on {done.node} belongs to revision {done.revision}"


def _is_settled(past: Chronicle, group: str, node: str) -> bool:
    return past.seated.get(group, {}).get(node) == past.incarnations.get(node, "")


def _is_outdated(past: Chronicle, revision: e.RevisionApplied, step: Step, done: e.AttemptIssued) -> bool:
    """Whether a script, or a variable that is passed on unchanged, differs from what ran."""
    if done.revision == revision.revision:
        return False
    work = past.work(done)
    for name, template in step.env.items():
        value = revision.vars.get(match[1]) if (match := _ONE_VARIABLE.fullmatch(template)) else None
        if type(value) in (str, int) and work.env.get(name) != str(value):
            return True
    wanted, ran = ([each for each in actions if isinstance(each, Run)] for actions in (step.do, work.actions))
    return wanted != ran


def _is_founder(past: Chronicle, issued: e.AttemptIssued) -> bool:
    return any(
        settings.quorum and settings.quorum.step == issued.step and (group, issued.node) in past.founders
        for group, settings in past.revisions[issued.stack].groups.items()
    )


def _limits(
    past: Chronicle, revision: e.RevisionApplied, step: Step, issued: e.AttemptIssued
) -> Iterator[Breach]:
    disruptive = any(isinstance(action, Service | Reboot) for action in step.do)
    if batch := step.rollout.batch or revision.rollout.batch or (1 if disruptive else None):
        flying = [
            other.node
            for other in past.open.values()
            if (other.stack, other.step) == (issued.stack, issued.step) and other.node not in past.silent
        ]
        if flying and len(flying) >= _count(past, batch, step.groups):
            yield 3, f"beyond a batch of {batch}, with {', '.join(flying)} in flight"
    for each in past.revisions.values():
        for group, settings in each.groups.items():
            if settings.max_disrupted is None or issued.node not in (members := past.members([group])):
                continue
            busy = {other.node for other in past.open.values() if other.purpose not in ("probe", "change")}
            busy.intersection_update(members)
            if issued.node not in busy and len(busy) >= _count(past, settings.max_disrupted, (group,)):
                yield 3, f"beyond max_disrupted of {group}, with {', '.join(sorted(busy))} in flight"


def _count(past: Chronicle, amount: Amount, groups: tuple[str, ...]) -> float:
    if isinstance(amount, int):
        return max(1, amount)
    nodes = {*past.members(groups), *(node for group in groups for node in past.seated.get(group, ()))}
    return max(1, (float(amount.removesuffix("%")) * len(nodes) + 1e-6) // 100)
