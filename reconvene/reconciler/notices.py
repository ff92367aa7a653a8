"""Decides which changes of a stack are worth telling a person. Each becomes an event, and waits in the log."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import get_args

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, unknown
from reconvene.projections.planner.survey import Cache, StackSurvey, Survey, survey
from reconvene.projections.state import State
from reconvene.projections.verdicts import Timer
from reconvene.projections.views.status import explain, stack_status

KINDS: tuple[e.NoticeKind, ...] = get_args(e.NoticeKind)
PATIENCE_SECONDS = 30.0
"""How long a block that may clear by itself must last."""
REASON_CHARACTERS = 500

_ONLY_A_PERSON = frozenset(
    {"approval", "secret", "output", "unrenderable", "no_timezone", "outage", "upgrade", "contested", "ahead"}
    | {"interrupted", "damaged", "drift", "rollback", "adopted"}
    | {"tied_outside", "wanted_outside", "owner_stuck", "last_member", "leftover", "stranded"}
    | {"mid_visit", "mid_batch", "mid_replacement"}
)
"""The reasons that never clear by themselves."""
_WELL = ("converged", "rolled_back")
_FRESH_STARTS = (e.RevisionApplied, e.StackRetried, e.RerunRequested, e.TaskResolved)


def checked_kinds(names: Iterable[str] | str | None) -> tuple[e.NoticeKind, ...]:
    """Text is a comma-separated list, and `None` is every kind."""
    if names is None:
        return KINDS
    chosen = [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]
    if not chosen:
        raise InputError("choose at least one kind of notice")
    for name in chosen:
        if name not in KINDS:
            raise unknown("kind of notice", name, KINDS)
    return tuple(kind for kind in KINDS if kind in chosen)


def choose(state: State, surveyed: Survey, kinds: tuple[e.NoticeKind, ...]) -> list[e.Event]:
    """Turn notices on, off or to other kinds. How stacks stood while they were off is noted, and not sent."""
    if kinds == state.notify_on:
        return []
    return [*(() if state.notify_on else _outcomes(state, surveyed)), e.NoticesChosen(kinds)]


def changes(state: State, surveyed: Survey) -> list[e.NoticeRaised]:
    """What is new since each stack's last notice, as yet without words."""
    return list(_changes(state, surveyed.stacks.values())) if state.notify_on else []


def timers(found: Iterable[e.NoticeRaised]) -> list[Timer]:
    return [Timer(PATIENCE_SECONDS, 0, each) for each in found if _may_pass(each)]


def raised(
    state: State, surveyed: Survey, found: Iterable[e.NoticeRaised], lasted: Container[e.Event]
) -> list[e.Event]:
    """`lasted` has the events of the timers that have run out."""
    return [_worded(state, surveyed, each) for each in found if not _may_pass(each) or each in lasted]


def with_outcomes(state: State, cache: Cache, events: Sequence[e.Event]) -> Sequence[e.Event]:
    """A command may set a stack going before any controller has seen how it ended, so it says that first."""
    return [*_outcomes(state, survey(state, cache)), *events] if needs_outcomes(state, events) else events


def needs_outcomes(state: State, events: Sequence[e.Event]) -> bool:
    return bool(state.notify_on) and any(
        isinstance(each, _FRESH_STARTS) and each.stack in state.stacks for each in events
    )


def _outcomes(state: State, surveyed: Survey) -> list[e.Event]:
    ended = (stack for stack in surveyed.stacks.values() if stack.state != "blocked")
    return raised(state, surveyed, _changes(state, ended), ())


def _changes(state: State, stacks: Iterable[StackSurvey]) -> Iterator[e.NoticeRaised]:
    for stack in stacks:
        if (notice := _standing(state, stack)) and _is_news(state, notice):
            yield notice


def _standing(state: State, stack: StackSurvey) -> e.NoticeRaised | None:
    record = state.stacks[stack.name]
    revision = record.current.revision
    match stack.state:
        case "converged" if record.is_rolling_back:
            return e.NoticeRaised(stack.name, revision, "rolled_back")
        case "converged" | "degraded" | "failed":
            return e.NoticeRaised(stack.name, revision, stack.state)
        case "blocked" if not stack.follows and (needs := _needs(stack)):
            return e.NoticeRaised(stack.name, revision, "blocked", needs)
    return None


def _needs(stack: StackSurvey) -> tuple[tuple[str, str], ...]:
    """A window opens by itself. A stack that waits for nothing outside is stuck behind its own tasks."""
    reasons = ((key.step, explain(verdict)) for key, verdict in stack.verdicts())
    outside = {(step, why.kind) for step, why in reasons if why and why.stance == "outside"}
    return tuple(sorted(each for each in outside if each[1] != "window")) if outside else (("", "behind"),)


def _may_pass(notice: e.NoticeRaised) -> bool:
    return notice.notice == "blocked" and _ONLY_A_PERSON.isdisjoint(kind for _, kind in notice.needs)


def _is_news(state: State, notice: e.NoticeRaised) -> bool:
    last = state.noticed.get(notice.stack)
    if last is None or last.revision != notice.revision:
        return True
    if notice.notice in _WELL:
        return last.notice not in _WELL
    if notice.notice != last.notice or not set(notice.needs) <= set(last.needs):
        return True
    tasks = (task for each in state.stacks[notice.stack].tasks.values() for task in each.values())
    return any((task.failure or task.hold) and task.closed_at > last.position for task in tasks)


def _worded(state: State, surveyed: Survey, notice: e.NoticeRaised) -> e.NoticeRaised:
    current = state.stacks[notice.stack].current
    if notice.notice == "rolled_back":
        text = f"Stack {notice.stack} has rolled back to revision {current.restores}"
        if current.actor == e.CONTROLLER:
            text += f", since revision {current.revision - 1} failed"
        return replace(notice, text=text)
    back = f", a rollback to {current.restores}" if current.restores else ""
    text = f"Stack {notice.stack} is {notice.notice} at revision {notice.revision}{back}"
    if notice.notice != "converged" and (why := stack_status(state, surveyed.stacks[notice.stack]).reason):
        text += f": {why[:REASON_CHARACTERS]}"
    return replace(notice, text=text)
