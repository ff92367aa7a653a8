"""New revisions of a stack. None is ever refused because an update is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import ConfirmationError, InputError, OutageError, RejectedError
from reconvene.domain.inlining import content_of, with_texts
from reconvene.domain.limits import REVISION_MESSAGE_CHARS
from reconvene.domain.names import check_text
from reconvene.domain.spec import Group, Node, Stack
from reconvene.domain.values import PREFIX, pack, references
from reconvene.domain.views import Outage, Plan
from reconvene.projections.inheritance import unknown_names, unnamed_renames, with_inheritance
from reconvene.projections.planner.rollback import misfit, rollback_target
from reconvene.projections.planner.survey import Cache, survey
from reconvene.projections.slips import shared_nodes, slips_in
from reconvene.projections.state import State
from reconvene.projections.validation import check_stack, revision_of
from reconvene.projections.views.preview import (
    Read,
    availability_notes,
    cluster_notes,
    planned_tasks,
    window_notes,
)
from reconvene.reconciler.commands.consistency import Undone, check_fleet, undone, vet
from reconvene.reconciler.commands.limit import left_down, limited
from reconvene.reconciler.commands.lookup import stack_named
from reconvene.reconciler.commands.nodes import listed_by, matches
from reconvene.reconciler.ledger import supposing
from reconvene.reconciler.plan import identities, milestones, rollback_to, store_values


class Earlier(NamedTuple):
    """A revision that the state may have dropped, and the texts that it refers to."""

    revision: e.RevisionApplied
    values: dict[str, str]


def apply(
    state: State,
    stack: Stack,
    *,
    prune: bool = False,
    if_revision: int | None = None,
    allow_undo: bool = True,
    allow_outage: bool = False,
    limit: str | None = None,
    now: bool = False,
    message: str = "",
    if_changed: bool = False,
    cache: Cache | None = None,
) -> list[e.Event]:
    cache = cache or Cache()
    _check_message(message)
    with _located(stack):
        events = _changes(state, stack := check_stack(stack), prune, limit)
        record = state.stacks.get(stack.name)
        if if_revision not in (None, current := record.current.revision if record else 0):
            raise RejectedError(
                f"stack {stack.name} is at revision {current}, not {if_revision}; nothing was stored"
            )
        if if_changed and _was_last_applied(state, stack.name, events):
            return []
        if not events:
            waiting = survey(state, cache).outages() if allow_outage else []
            return [
                *_retried(state, stack.name),
                *_allowed(waiting, stack.name),
                *_at_once(state, stack.name, [], now),
            ]
        taken, outages, splices = vet(state, events, cache, stack.name)
    if outages:
        others = {each.stack for each in survey(state, cache).outages()} - {stack.name}
        outages = [each for each in outages if each.stack not in others]
    if outages and not allow_outage:
        raise OutageError(
            "; ".join(map(_outage_in_words, outages)) + ". Nothing was stored. Give a renamed step `was`, "
            "make the edit in smaller steps, or pass --allow-outage"
        )
    if not allow_undo:
        lines = _newly(undone(state, survey(state, cache)), taken) if taken else []
        if lines := [*_run_again(state, events), *left_down(state, events), *lines]:
            raise ConfirmationError(lines)
    return [
        *_recorded(state, stack.name, cache, events, message),
        *splices,
        *_allowed(outages),
        *_at_once(state, stack.name, events, now),
    ]


def _was_last_applied(state: State, name: str, events: list[e.Event]) -> bool:
    """A listed node that someone has removed since is no change to the file."""
    if (record := state.stacks.get(name)) is None:
        return False
    for event in events:
        if isinstance(event, e.NodeLeaving) or (
            isinstance(event, e.NodeUpdated)
            and not matches(state.nodes[event.node], Node(groups=event.groups, vars=event.vars))
        ):
            return False
    revision = next((each for each in events if isinstance(each, e.RevisionApplied)), record.current)
    return content_of(revision) == record.applied


def _check_message(message: str) -> None:
    if len(message) > REVISION_MESSAGE_CHARS:
        raise InputError(f"a message has at most {REVISION_MESSAGE_CHARS:,} characters")
    check_text(message)


def _recorded(
    state: State, name: str, cache: Cache | None, events: list[e.Event], message: str
) -> list[e.Event]:
    """`events`, which end in a revision, with its message, and after the milestone of the one it replaces.

    A milestone drops texts from the state. Those that the revision needs are stored again.
    """
    *others, revision = events
    milestone = _milestone(state, name, cache)
    values = {ref: state.values[ref] for ref in references(revision) if ref in state.values}
    # However long, a message stays in its event for programs to read, unless it could pass for a reference.
    revision = replace(revision, message=pack(message, values) if message.startswith(PREFIX) else message)
    stored = store_values(supposing(state, milestone) if milestone and values else state, values)
    return [*milestone, *stored, *others, revision]


def _at_once(state: State, name: str, events: list[e.Event], now: bool) -> list[e.Event]:
    """What `now` adds to `events`: nothing, if the stack then has no window to heed."""
    record = supposing(state, events).stacks[name] if now else None
    return [e.WindowsIgnored(name)] if record and record.has_windows and not record.ignores_windows else []


def _allowed(outages: list[Outage], only: str | None = None) -> list[e.Event]:
    stacks = dict.fromkeys(each.stack for each in outages if only in (None, each.stack))
    return [
        e.OutageAllowed(name, tuple(dict.fromkeys(each.service for each in outages if each.stack == name)))
        for name in stacks
    ]


def _outage_in_words(outage: Outage) -> str:
    return f"service {outage.service} would be down on {len(outage.nodes):,} nodes at once: {outage.because}"


def _run_again(state: State, events: list[e.Event]) -> Iterator[str]:
    for event in events:
        if isinstance(event, e.RevisionApplied) and (record := state.stacks.get(event.stack)):
            for new, old in unknown_names(record, event):
                yield f"the `was` of {event.stack}/{new} names no step that it has had; did you mean {old}?"
            for new, old in unnamed_renames(record, event):
                yield (
                    f"{event.stack}/{new} runs what {event.stack}/{old} has run already; "
                    f"if that step is only renamed, give it `was: {old}`"
                    + (", and leave that name unused for one apply" if old in event.steps else "")
                )


def preview(
    state: State,
    stack: Stack,
    *,
    prune: bool = False,
    limit: str | None = None,
    time: float | None = None,
    read: Read = lambda blob: None,
) -> Plan:
    with _located(stack):
        events = _changes(state, stack := check_stack(stack), prune, limit) or _retried(state, stack.name)
        future = supposing(state, events)
        future.time = time or state.time
        check_fleet(future, after := survey(future), stack.name)
    tasks = list(planned_tasks(future, after, read))

    def nodes(kind: type[e.NodeEvent]) -> tuple[str, ...]:
        return tuple(event.node for event in events if isinstance(event, kind))

    paused = [f"stack {stack.name} is paused, so nothing starts until it is resumed"] * future.stacks[
        stack.name
    ].paused
    return Plan(
        stack.name,
        future.stacks[stack.name].current.revision,
        any(isinstance(event, e.RevisionApplied) for event in events),
        tuple(tasks),
        nodes(e.NodeAdded),
        nodes(e.NodeUpdated),
        nodes(e.NodeLeaving),
        (
            *paused,
            *_run_again(state, events),
            *left_down(state, events),
            *availability_notes(after, stack.name),
            *cluster_notes(after, tasks),
            *window_notes(future, after, tasks),
        ),
        tuple(after.outages(allowed=True)),
        (*slips_in(stack), *shared_nodes(state, stack, events)),
    )


def delete(
    state: State,
    name: str,
    *,
    allow_undo: bool = True,
    now: bool = False,
    message: str = "",
    cache: Cache | None = None,
) -> list[e.Event]:
    record = stack_named(state, name)
    _check_message(message)
    if record.current.deleted:
        return [*_retried(state, name), *_at_once(state, name, [], now)]
    resumed = [e.StackResumed(name)] if record.paused else []
    deletion = e.RevisionApplied(name, record.current.revision + 1, deleted=True)
    if not allow_undo:
        future = supposing(state, [deletion])
        raise ConfirmationError(
            [
                f"stack {name} is deleted",
                *_newly(undone(state, survey(state, cache)), undone(future, survey(future))),
            ]
        )
    return [
        *_recorded(state, name, cache, [*resumed, deletion], message),
        *_at_once(state, name, [deletion], now),
    ]


def rollback(
    state: State, name: str, cache: Cache | None = None, *, to: Earlier | None = None, message: str = ""
) -> list[e.Event]:
    """Going `to` the steps and variables that are wanted already changes nothing."""
    record, recalled = stack_named(state, name), state
    _check_message(message)
    if to:
        target, recalled = to.revision.revision, state.copy()
        if to.revision.deleted:
            raise InputError(f"revision {target} deleted stack {name}; `reconvene delete` does that again")
        recalled.stacks[name].revisions[target] = to.revision
        recalled.values |= to.values
        if recalled.stacks[name].is_alike(target, record.current.revision) and not record.current.deleted:
            return []
    elif (last := rollback_target(state, name)) is not None:
        target = last
    else:
        raise RejectedError(f"stack {name} has no earlier revision that converged")
    if why := misfit(recalled, Cache() if to else cache or Cache(), name, target):
        raise RejectedError(
            f"stack {name} cannot be rolled back, since {why}; apply a corrected file instead"
        )
    events = [*store_values(state, to.values if to else {}), rollback_to(recalled, name, target)]
    splices = vet(state, events, cache or Cache()).splices
    return [*_recorded(state, name, cache, events, message), *splices]


def _milestone(state: State, name: str, cache: Cache | None) -> list[e.Event]:
    """A revision that is being replaced may have converged before any controller said so.

    Nor may one have noted the value of a `replace_on` that it added.
    """
    record = state.stacks.get(name)
    if not record or record.current.revision in record.good:
        return []
    return [*identities(surveyed := survey(state, cache)), *milestones(state, surveyed)]


@contextmanager
def _located(stack: Stack) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if origin := getattr(stack, "origin", None):
            origin.locate(error)
        raise


def _changes(state: State, stack: Stack, prune: bool, limit: str | None) -> list[e.Event]:
    _check_agreement(state, stack)
    record = state.stacks.get(stack.name)
    membership = list(_membership(state, stack, prune))
    if record:  # a source that an earlier release stored as text is no change
        stack = with_texts(stack, {ref: state.values[ref] for ref in references(record.current)})
    values: dict[str, str] = {}
    revision = revision_of(stack, record.current.revision + 1 if record else 1, values)
    if limit is not None:
        membership, revision = limited(state, membership, revision, limit)
    if record and not membership and content_of(revision) == content_of(record.current):
        return []
    return [
        *store_values(state, values),
        *membership,
        with_inheritance(record, revision) if record else revision,
    ]


def _retried(state: State, name: str) -> list[e.Event]:
    record = state.stacks[name]
    failed = any(task.failure and not task.hold for tasks in record.tasks.values() for task in tasks.values())
    stuck = any(
        task.stuck
        for other in state.stacks.values()
        for tasks in other.tasks.values()
        for task in tasks.values()
    )
    return [e.StackRetried(name)] if record.cancelled or failed or stuck else []


def _membership(state: State, stack: Stack, prune: bool) -> Iterator[e.Event]:
    for name, node in stack.nodes.items():
        if (known := state.nodes.get(name)) is None:
            yield e.NodeAdded(name, node.groups, node.vars, node.locked)
        elif known.state == "leaving" or not matches(known, node):
            yield e.NodeUpdated(name, node.groups, node.vars)
    if not (prune and (record := state.stacks.get(stack.name))):
        return
    others = {name for other in state.stacks.values() if other is not record for name in other.current.nodes}
    gone = [name for name in record.listed if name not in stack.nodes and name not in others]
    if (
        (gone := [name for name in gone if state.nodes[name].state != "leaving"])
        and stack.origin
        and stack.origin.empty_inventory
    ):
        cause = (
            f"the inventory has no hosts, so --prune would remove {len(gone)} node(s); nothing was removed"
        )
        raise InputError(cause, where=("inventory",))
    yield from map(e.NodeLeaving, gone)


def _check_agreement(state: State, stack: Stack) -> None:
    for name, node in stack.nodes.items():
        known = state.nodes.get(name)
        if (
            known
            and not matches(known, node)
            and (others := [s for s in listed_by(state, name) if s != stack.name])
        ):
            cause = f"stack {others[0]} lists {name} with other groups or variables; to change it, list it only once"
            raise InputError(cause, where=("nodes", name))
    for group, settings in stack.groups.items():
        for other, record in state.stacks.items():
            theirs = record.current.groups.get(group, Group())
            names_step = settings.quorum or settings.ready_after
            if (
                other != stack.name
                and Group() not in (settings, theirs)
                and (settings != theirs or names_step)
            ):
                raise InputError(
                    f"stack {other} already gives group {group} its settings", where=("groups", group)
                )


def _newly(before: Undone, after: Undone) -> list[str]:
    lines = []
    for (stack, step), nodes in after.items():
        if new := sorted(set(nodes) - set(before.get((stack, step), ()))):
            more = f" and {len(new) - 5:,} more" if len(new) > 5 else ""
            lines.append(f"{stack}/{step} is undone on {', '.join(new[:5])}{more}")
    return lines
