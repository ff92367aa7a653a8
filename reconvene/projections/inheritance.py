"""Which of a new revision's steps and groups take the place of earlier ones."""

from collections.abc import Iterator
from difflib import get_close_matches

from msgspec.structs import replace

from reconvene.domain.events import RevisionApplied
from reconvene.projections.state import StackRecord


def with_inheritance(record: StackRecord, revision: RevisionApplied) -> RevisionApplied:
    renames: dict[str, str] = {}
    for name in revision.steps:
        for old in _earlier_names(record, revision, name):
            if old in record.tasks and old not in revision.steps and old not in renames.values():
                renames.setdefault(name, old)
    ready_from = {}
    for group, settings in revision.groups.items():
        gone = (each for name, each in record.current.groups.items() if name not in revision.groups)
        before = record.current.groups.get(group) or next((each for each in gone if each.ready_after), None)
        step = before.ready_after if before else None
        inherited = renames.get(settings.ready_after or "", settings.ready_after) == step
        if settings.ready_after and step and not (inherited and group in record.current.groups):
            ready_from[group] = step
    return replace(revision, renames=renames, ready_from=ready_from)


def _earlier_names(record: StackRecord, revision: RevisionApplied, name: str) -> Iterator[str]:
    """Besides `was`: a cluster's members stay its members, and going back over a rename is a rename too."""
    yield from revision.steps[name].was
    for group, settings in revision.groups.items():
        before = record.current.groups.get(group)
        if settings.quorum and settings.quorum.step == name and before and before.quorum:
            yield before.quorum.step
    for later, earlier in record.formerly.items():
        step = record.revisions[record.defined[later]].steps[later]
        if name in earlier and (revision.restores is not None or step.do == revision.steps[name].do):
            yield later


def unnamed_renames(record: StackRecord, revision: RevisionApplied) -> Iterator[tuple[str, str]]:
    """Steps that should not run twice and take on the actions that another gives up, each with that one's name."""
    ran = {
        name: record.revisions[record.defined[name]].steps[name].do
        for name in record.tasks
        if name in record.defined
    }
    for name, step in revision.steps.items():
        before = record.current.steps.get(name)
        if (
            (step.once or not step.repeatable)
            and name not in revision.renames
            and not (before and before.do == step.do)
        ):
            for old, actions in ran.items():
                kept = old in revision.steps and revision.steps[old].do == actions
                if actions == step.do and not kept and old not in revision.renames.values():
                    yield name, old


def unknown_names(record: StackRecord, revision: RevisionApplied) -> Iterator[tuple[str, str]]:
    """New steps whose `was` names no step that the stack has, each with the likeliest of those that are going."""
    going = [
        name for name in record.current.steps if name not in (*revision.steps, *revision.renames.values())
    ]
    for name, step in revision.steps.items():
        if name not in record.current.steps and not any(old in record.defined for old in step.was):
            for near in get_close_matches(step.was[0], going, n=1) if step.was else ():
                yield name, near
