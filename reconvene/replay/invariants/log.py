"""What each event must satisfy, given those before it."""

from collections.abc import Iterator

from reconvene.domain import events as e
from reconvene.domain.spec import Reboot, Run, Service, Step
from reconvene.replay.invariants.chronicle import AROUND, LOOKING, Chronicle, key_of, label
from reconvene.replay.invariants.disruption import disruptions
from reconvene.replay.invariants.files import ancestors, batch, filled, is_fixed, parents, share, templates

Breach = tuple[int, str]


def breaches(past: Chronicle, event: e.Event) -> Iterator[Breach]:
    if isinstance(event, e.AttemptIssued):
        for invariant, text in _issue(past, event):
            yield invariant, f"{label(event)} was issued {text}"
    elif isinstance(event, e.TaskForgotten) and event.actor == e.CONTROLLER:
        if key_of(event) in _undos_due(past, event.stack, event.slot):
            yield 13, f"{event.stack}/{event.step} was given up on {event.node}, and its undo never ran"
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
    visiting = past.is_visiting(issued)
    for how in ("cancelled",) if visiting else ("paused", "cancelled"):
        if f"{how} {issued.stack}" in past.stopped and issued.purpose != "leave":
            yield 7, f"while its stack was {how}"
    if issued.node in past.silent or past.incarnations.get(issued.node) != issued.incarnation:
        yield 3, "to a node that was not online"
    if issued.purpose in ("probe", "change", "leave"):
        return
    if past.nodes[issued.node].locked:
        yield 3, "to a locked node"
    outside = past.files.is_outside(issued.stack, issued.node) and not issued.around
    if outside and not _is_for_another(past, issued):
        yield 3, "to a node outside the limit"
    yield from ((3, text) for text in disruptions(past, issued))
    if issued.purpose in (*LOOKING, *AROUND):
        return
    yield from _resources(past, issued)
    if heir := past.renamed.get((issued.stack, issued.step)):
        yield 4, f"though the step was only renamed, to {heir}"
    if issued.purpose == "run":
        yield from _run(past, issued, visiting)
    elif issued.replaces:
        yield from _replacement(past, issued, visiting)
    elif issued.purpose == "undo":
        yield from _undo(past, issued, visiting)
    elif issued.purpose == "release" and not visiting:
        yield from _release(past, issued)


def _is_for_another(past: Chronicle, issued: e.AttemptIssued) -> bool:
    """Outside its limit a stack still makes way for another's step, and takes up what it has let go of."""
    touchers = {
        name for name, each in past.revisions.items() if any(step.touches for step in each.steps.values())
    }
    return issued.purpose == "retake" or (
        issued.purpose in ("release", "stop") and bool(touchers - {issued.stack})
    )


def _run(past: Chronicle, issued: e.AttemptIssued, visiting: bool) -> Iterator[Breach]:
    revision, key = past.revisions[issued.stack], key_of(issued)
    step = revision.steps[issued.step]
    for parent in parents(step):
        for slot, why in _unfinished(past, revision, parent):
            if not _goes_by_node(past, issued, parent, slot, visiting):
                yield 3, f"before step {parent} was done: {why}"
                break
    yield from _on_its_node(past, issued)
    if step.approve == "before" and not (revision.restores or key[:2] in past.approved):
        yield 3, "without approval"
    done = past.in_effect.get(key)
    if (
        done
        and key not in past.disturbed
        and (done.fingerprint, done.work) == (issued.fingerprint, issued.work)
    ):
        yield 4, f"though {done.attempt} had done just that, and nothing has changed since"
    if not (visiting or past.is_founder(issued)):
        yield from _batch(past, issued, batch(revision, step, past.size(step.groups)))


def _replacement(past: Chronicle, issued: e.AttemptIssued, visiting: bool) -> Iterator[Breach]:
    revision = past.revisions[issued.stack]
    step = revision.steps[issued.step]
    if step.replace_on is None:
        yield 4, "as a replacement, though the step has no `replace_on`"
    if step.approve == "before" and not (revision.restores or key_of(issued)[:2] in past.approved):
        yield 3, "without approval"
    if not visiting:
        yield from _batch(past, issued, batch(revision, step, past.size(step.groups)))


def _on_its_node(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    """Whatever is tolerated elsewhere, a step follows no failure on its own node, and no undo follows it."""
    steps = past.revisions[issued.stack].steps
    for name in sorted(ancestors(steps, issued.step)):
        key = (issued.stack, name, issued.slot)
        is_wanted = steps[name].when is None and issued.slot in past.members(steps[name].groups)
        if is_wanted and not steps[name].once and key in past.failed and key not in past.in_effect:
            yield 3, f"though step {name} had failed there"
    for key in _undos_due(past, issued.stack, issued.slot):
        if shared := set(issued.holds).intersection(past.left[key].holds):
            yield 3, f"before the undo of step {key[1]}, from which it takes {min(shared)}"


def _goes_by_node(past: Chronicle, issued: e.AttemptIssued, parent: str, slot: str, visiting: bool) -> bool:
    """Within a visit, a step need not wait for `parent` on other nodes, which have yet to be visited."""
    steps = past.revisions[issued.stack].steps
    handed = any(
        owner.stack == issued.stack
        for stack in past.revisions
        for key in _undos_owed(past, stack, slot)
        for name in past.services(past.left[key])
        for owner in past.files.claims(name, slot)
    )
    unvisited = bool(past.visits.get(slot) or _undos_owed(past, issued.stack, slot) or handed)
    if past.revisions[issued.stack].restores is not None and unvisited and slot != issued.node:
        return (
            True  # A rollback takes no outage, so even a step that should see the whole fleet goes by node.
        )
    if issued.once or slot in (e.ONCE, issued.node) or issued.node not in past.members(steps[parent].groups):
        return False
    if f"steps.{parent}.by_node" in templates(steps[issued.step]):
        return False
    restarts = any(
        issued.step in (name, *ancestors(steps, name))
        for name, step in steps.items()
        if any(isinstance(action, Service) for action in step.do)
    )
    return (
        visiting
        or _mends(past, issued, parent)
        or _relieves(past, issued, parent)
        or (restarts and unvisited)
    )


def _leads_to(past: Chronicle, issued: e.AttemptIssued, service: str) -> bool:
    """Whether the service's start on the node waits for the step. Its owner's first run follows its touchers."""
    steps, owners = past.revisions[issued.stack].steps, past.files.claims(service, issued.node)
    last = [owner.step for owner in owners if owner.stack == issued.stack]
    if any((owner.stack, owner.step, issued.node) not in past.in_effect for owner in owners):
        last += (name for name, step in steps.items() if f"service:{service}" in step.touches)
    return any(issued.step in (name, *ancestors(steps, name)) for name in last)


def _mends(past: Chronicle, issued: e.AttemptIssued, parent: str) -> bool:
    """A node whose service is down need not wait for a step that would take that service down on the others."""
    steps, node = past.revisions[issued.stack].steps, issued.node
    groups = {name: each for revision in past.revisions.values() for name, each in revision.groups.items()}
    is_counted = any(each.min_available and node in past.members([name]) for name, each in groups.items())
    for service in [name for name, each in past.down if each == node]:
        if _leads_to(past, issued, service):
            for step in (steps[name] for name in (parent, *ancestors(steps, parent))):
                kinds = Reboot | Service if is_counted else Reboot
                if step.touches or any(isinstance(action, kinds) for action in step.do):
                    return True
    return False


def _relieves(past: Chronicle, issued: e.AttemptIssued, parent: str) -> bool:
    """Nor need a node that is new to a service, if too few have it for that step to take one of them down."""
    steps = past.revisions[issued.stack].steps
    earlier = [steps[name] for name in (parent, *ancestors(steps, parent))]
    if not any(step.touches or any(isinstance(action, Reboot) for action in step.do) for step in earlier):
        return False
    for service, node in past.files.placed:
        if node != issued.node:
            continue
        having = {last.node for last in past.left.values() if service in past.services(last)}
        has_had = node in having and (service, node) in past.served
        if has_had or not _leads_to(past, issued, service):
            continue
        having.discard(node)
        serving = having - past.silent - {each for _, each in past.down}
        for revision in past.revisions.values():
            for group, settings in revision.groups.items():
                members = past.members([group])
                least = share(settings.min_available or 0, len(members))
                if having and least and node in members and len(serving.intersection(members)) <= least:
                    return True
    return False


def _definitions(past: Chronicle, key: tuple[str, str, str]) -> list[tuple[e.RevisionApplied, Step]]:
    """The step as it was last written, and as it last ran."""
    newest, last = past.defined.get(key[:2]), past.left.get(key)
    ran = last and past.applied.get((last.stack, last.revision))
    found = [(newest, key[1]), (ran, last.step if last else "")]
    return [
        (revision, revision.steps[name]) for revision, name in found if revision and name in revision.steps
    ]


def _undos_owed(past: Chronicle, stack: str, node: str) -> list[tuple[str, str, str]]:
    """The node's tasks that the files no longer want, and that have an undo script."""
    steps = past.revisions[stack].steps
    return [
        key
        for key, last in past.left.items()
        if (key[0], key[2]) == (stack, node) and last.incarnation == past.incarnations.get(node)
        if not (key[1] in steps and node in past.members(steps[key[1]].groups))
        if all(step.undo for _, step in _definitions(past, key))
    ]


def _undos_due(past: Chronicle, stack: str, node: str) -> list[tuple[str, str, str]]:
    """Of those, the ones that are wholly in place: no release or failed undo has begun to take them away."""
    owed = _undos_owed(past, stack, node)
    return [key for key in owed if past.in_effect.get(key) and key not in past.disturbed]


def _undo(past: Chronicle, issued: e.AttemptIssued, visiting: bool) -> Iterator[Breach]:
    for later in _undos_owed(past, issued.stack, issued.slot):
        if all(
            issued.step in ancestors(revision.steps, later[1]) for revision, _ in _definitions(past, later)
        ):
            yield 3, f"before step {later[1]}, which came after it, was undone"
    if not visiting and key_of(issued) in _undos_due(past, issued.stack, issued.slot):
        yield from _stops_early(past, issued)
    if not (visiting or any(past.files.claims(name, issued.node) for name in past.services(issued))):
        sizes = [
            batch(each, step, len(past.nodes))
            for revision, step in _definitions(past, key_of(issued))
            for each in (revision, past.revisions[issued.stack])
        ]
        yield from _batch(past, issued, max(sizes, default=len(past.nodes)))


def _stops_early(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    """A service is not stopped while its restart still waits for a script that has only been changed."""
    for service in past.services(issued):
        if not (heir := past.files.owner(service, issued.node)):
            continue
        revision = past.revisions[heir.stack]
        scripts = {
            name: done
            for name, step in revision.steps.items()
            if all(isinstance(action, Run) for action in step.do) and is_fixed(step)
            if not (step.touches or step.owns) and issued.node in past.members(step.groups)
            if not step.once and (done := past.in_effect.get((heir.stack, name, issued.node)))
        }
        for name in sorted(ancestors(revision.steps, heir.step) & scripts.keys()):
            is_free = ancestors(revision.steps, name) <= scripts.keys()
            if is_free and _is_outdated(past, revision, revision.steps[name], scripts[name]):
                yield 11, f"though service {service} cannot start again until step {name} has run"


def _release(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    """Letting go takes a place in the batch of the step that it is for, and in that of a sound owner."""
    revision, key = past.revisions[issued.stack], key_of(issued)
    is_sound = key in past.in_effect and not past.is_troubled(issued.stack, issued.node)
    if is_sound and (step := revision.steps.get(issued.step)):
        yield from _batch(past, issued, batch(revision, step, past.size(step.groups)))
    stack, _, name = issued.borrower.partition("/")
    if stack in past.revisions and (toucher := past.revisions[stack].steps.get(name)):
        busy = {
            other.node
            for other in past.open.values()
            if other.node not in past.silent and other.node != issued.node
            if past.key(other)[:2] == (stack, name)
            or (other.purpose, other.borrower) == ("release", issued.borrower)
        }
        if len(busy) >= (size := batch(past.revisions[stack], toucher, past.size(toucher.groups))):
            yield (
                3,
                f"beyond a batch of {size:g} of {issued.borrower}, with {', '.join(sorted(busy))} in flight",
            )


def _resources(past: Chronicle, issued: e.AttemptIssued) -> Iterator[Breach]:
    if ours := {*issued.holds, *issued.touches}:
        for other in past.open.values():
            shared = other.node == issued.node and ours.intersection((*other.holds, *other.touches))
            if shared and "undo" not in (other.purpose, issued.purpose):
                yield 8, f"while {label(other)} was using {min(shared)}"


def _unfinished(past: Chronicle, revision: e.RevisionApplied, name: str) -> Iterator[tuple[str, str]]:
    """Each node that the step must have finished on, and has not. Where that is in doubt, it is left out."""
    step = revision.steps.get(name)
    if step is None or step.when is not None:
        return
    nodes = past.members(step.groups)
    if step.once:
        last = past.left.get((revision.stack, name, e.ONCE))
        hosts = [last.node] if last and past.services(last) and last.node in past.nodes else nodes
        slots = (
            [e.ONCE]
            if nodes and not all(past.files.is_outside(revision.stack, each) for each in hosts)
            else []
        )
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
            if not past.files.is_outside(revision.stack, node)
        ]
    for slot in slots:
        key = (revision.stack, name, slot)
        if key not in past.in_effect:
            yield slot, f"it has not succeeded on {slot or 'any node'}"
        elif (done := past.in_effect[key]) and step.key is None and _is_outdated(past, revision, step, done):
            yield slot, f"what it did on {done.node} belongs to revision {done.revision}"


def _is_settled(past: Chronicle, group: str, node: str) -> bool:
    return past.seated.get(group, {}).get(node) == past.incarnations.get(node, "")


def _is_outdated(past: Chronicle, revision: e.RevisionApplied, step: Step, done: e.AttemptIssued) -> bool:
    """Whether a script, or a variable that is passed on unchanged, differs from what ran."""
    if done.revision == revision.revision:
        return False
    work = past.work(done)
    for name, template in step.env.items():
        if filled(template, revision.vars) not in (None, work.env.get(name)):
            return True
    wanted, ran = ([each for each in actions if isinstance(each, Run)] for actions in (step.do, work.actions))
    return wanted != ran


def _batch(past: Chronicle, issued: e.AttemptIssued, size: float) -> Iterator[Breach]:
    in_flight = [
        other.node
        for key, other in past.open.items()
        if key[:2] == (issued.stack, issued.step) and other.node not in past.silent
        if (other.purpose == "undo") == (issued.purpose == "undo") and other.purpose not in ("stop", "watch")
    ]
    if len(in_flight) >= size:
        yield 3, f"beyond a batch of {size:g}, with {', '.join(in_flight)} in flight"
