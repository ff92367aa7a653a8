"""A stack's revisions, and what differs between two of them."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from json import dumps
from typing import Any

from reconvene.cli.display.reasons import diff_text
from reconvene.cli.display.words import bold, dim, some, state
from reconvene.cli.terminal import Line
from reconvene.domain.views import Diff, Difference, Revision
from reconvene.projections.views.differences import differences


def local(time: datetime) -> str:
    return time.astimezone().isoformat(timespec="seconds")


def history_lines(revisions: Iterable[Revision]) -> Iterator[Line]:
    for each in revisions:
        when = local(datetime.fromtimestamp(each.time, UTC))
        yield [bold(f"revision {each.revision}"), f"  {when}  {each.actor}  ", state(each.outcome)]
        yield from (f"    {line}" for line in (each.message or "").splitlines())
        if each.deleted:
            yield ["  ", dim("deletes the stack")]
        elif each.changed:
            back = f"returns to revision {each.restores}; " if each.restores else ""
            yield ["  ", dim(f"{back}changed: "), some(each.changed)]


def diff_lines(diff: Diff) -> Iterator[Line]:
    same = "" if diff.vars or diff.steps or diff.settings else ": no difference"
    yield [bold(diff.stack), f" from revision {diff.old} to {diff.new}{same}"]
    for prefix, changes in (("vars.", diff.vars), ("steps.", diff.steps), ("", diff.settings)):
        for name, each in changes.items():
            yield from _changed(prefix + name, each)
    for file in diff.files:
        yield ["  ", dim("file "), f"{file.path} of step {file.step}:"]
        yield from diff_text(file.diff, "    ")


def _changed(name: str, each: Difference) -> Iterator[Line]:
    """Goes down to the innermost values that differ."""
    old, new = _parts(each.old), _parts(each.new)
    if old is not None and new is not None:
        for key, inner in differences(old, new).items():
            yield from _changed(f"{name}.{key}", inner)
    elif each.change == "changed":
        yield f"  {name}: {_json(each.old)} -> {_json(each.new)}"
    else:
        yield f"  {name}: {each.change} {_json(each.new if each.change == 'added' else each.old)}"


def _parts(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list | tuple) and value and all(isinstance(each, dict) for each in value):
        return {str(number): each for number, each in enumerate(value)}
    return value if isinstance(value, dict) else None


def _json(value: Any) -> str:
    return dumps(value, ensure_ascii=False)
