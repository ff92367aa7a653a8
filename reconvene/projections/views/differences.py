"""What differs between two revisions, as they were written. Nothing is rendered, so no secret is read."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import json, to_builtins
from msgspec.structs import replace

from reconvene.domain.events import RevisionApplied
from reconvene.domain.spec import File, Step, Tree
from reconvene.domain.values import canonical, terse
from reconvene.domain.views import ChangedFile, Diff, Difference
from reconvene.projections.views.preview import Read, file_diff

_SETTINGS = ("groups", "nodes", "rollout", "on_failure", "limit")


def changed_names(old: RevisionApplied, new: RevisionApplied) -> Iterator[str]:
    yield from (f"vars.{name}" for name in differences(old.vars, new.vars))
    yield from (f"steps.{name}" for name in differences(old.steps, new.steps))
    yield from differences(_settings(old), _settings(new))


def diff(old: RevisionApplied, new: RevisionApplied, read: Read) -> Diff:
    """Both are unpacked. The values in the result are as JSON has them: lists, and never tuples."""
    steps = {
        name: Difference(each.change, _outline(each.old), _outline(each.new))
        for name, each in differences(old.steps, new.steps).items()
    }
    files = tuple(
        ChangedFile(step, path, file_diff(each.old, each.new, read))
        for step in steps
        for path, each in differences(_files(old.steps.get(step)), _files(new.steps.get(step))).items()
    )
    found = Diff(
        new.stack,
        old.revision,
        new.revision,
        differences(old.vars, new.vars),
        steps,
        tuple(each for each in files if each.diff),
        differences(_settings(old), _settings(new)),
    )
    return json.decode(json.encode(found), type=Diff)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Difference]:
    """Values are compared as JSON, in which 1 is not `true`."""
    return {
        name: Difference(
            "added" if name not in old else "removed" if name not in new else "changed",
            old.get(name),
            new.get(name),
        )
        for name in sorted({*old, *new})
        if name not in old or name not in new or canonical(terse(old[name])) != canonical(terse(new[name]))
    }


def _settings(revision: RevisionApplied) -> dict[str, Any]:
    return {name: to_builtins(terse(getattr(revision, name))) for name in _SETTINGS}


def _files(step: Step | None) -> dict[str, File | Tree]:
    """An included template counts as a file, named after the one that includes it."""
    found: dict[str, File | Tree] = {}
    for action in step.do if step else ():
        if isinstance(action, File | Tree):
            found[action.path] = action
        for name, text in action.includes.items() if isinstance(action, File) else ():
            path = f"{getattr(action, 'path', '')} ({name})"
            found[path] = File(path, text)
    return found


def _outline(step: Step | None) -> Any:
    """The step without the bodies of its files."""
    if step is None:
        return None
    actions = tuple(
        replace(each, content=None, base64=None, includes={}, blob=None, base64_sha256=None)
        if isinstance(each, File)
        else each
        for each in step.do
    )
    return to_builtins(terse(replace(step, do=actions)))
