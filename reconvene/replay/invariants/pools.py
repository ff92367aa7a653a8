"""Part of invariant 11: a node that serves is not dropped from a list of those that are available."""

import re

from reconvene.domain import events as e
from reconvene.domain.spec import File
from reconvene.domain.values import unpack
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label

_LISTING = re.compile(
    r"\{%-? *for (\w+) in groups\.(\w+)\.available *-?%\}(?:(?!\{[%#]).)*\$\{\{ *\1\.name *\}\}", re.S
)


class PoolWatch:
    def __init__(self, past: Chronicle, fail: Fail) -> None:
        self._past, self._fail = past, fail
        self._ready: set[tuple[str, str, str]] = set()
        """A stack, a group of it, and a node that has passed the group's `ready_after`."""

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        past = self._past
        match event:
            case e.AttemptIssued(purpose="run"):
                self._judge(event)
            case e.AttemptClosed() if past.is_open(event.attempt) and event.result.outcome == "succeeded":
                issued = past.issued[event.attempt]
                stack, step, slot = past.key(issued)
                for group, settings in past.revisions[stack].groups.items():
                    if settings.ready_after == step and slot in past.files.members([group]):
                        is_ready = issued.purpose == "run" and slot in past.files.active
                        (self._ready.add if is_ready else self._ready.discard)((stack, group, slot))
            case e.NodeOnline() if past.incarnations.get(event.node) == event.incarnation:
                pass
            case e.ServiceChanged() | e.NodeOffline():
                pass
            case e.NodeEvent() | e.TaskResolved():
                self._ready = {each for each in self._ready if each[2] != event.node}
            case e.RevisionApplied() if old := past.revisions.get(event.stack):
                self._ready = {
                    each for each in self._ready if each[0] != event.stack or _outlasts(old, event, each[1])
                }

    def _judge(self, issued: e.AttemptIssued) -> None:
        past = self._past
        step = past.revisions[issued.stack].steps.get(issued.step)
        for index, action in enumerate(step.do if step and self._ready else ()):
            text = action.content or "" if isinstance(action, File) else ""
            if (listing := _LISTING.search(text)) and text.count("{%") == 2:
                written = unpack(past.work(issued).actions[index], past.values)
                for _, group, node in sorted(self._ready):
                    if (
                        group == listing[2]
                        and isinstance(written, File)
                        and node not in (written.content or "")
                    ):
                        self._fail(
                            11, f"{label(issued)} leaves {node} out of {written.path}, though it is ready"
                        )


def _outlasts(old: e.RevisionApplied, new: e.RevisionApplied, group: str) -> bool:
    """Whether the group's `ready_after` is the same step as before, under whatever name."""
    before, after = (each.groups[group].ready_after if group in each.groups else None for each in (old, new))
    if not (before and after):
        return False
    was, now = old.steps[before], new.steps[after]
    renamed = before not in new.steps and after not in old.steps
    return (before == after or renamed) and (was.groups, was.once, was.when) == (
        now.groups,
        now.once,
        now.when,
    )
