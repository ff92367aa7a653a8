"""Part of invariant 3: a step with `by` works on one zone at a time, and finishes it before the next."""

from collections.abc import Mapping

from reconvene.domain import events as e
from reconvene.replay.invariants.chronicle import Chronicle, Fail, label
from reconvene.replay.invariants.files import is_fixed, setting
from reconvene.replay.world.box import Box


class ZoneWatch:
    def __init__(self, past: Chronicle, fail: Fail, boxes: Mapping[str, Box]) -> None:
        self._past, self._fail, self._boxes = past, fail, boxes
        self._calm_since = past.position
        self._order: dict[tuple[str, str, str], dict[str, str] | None] = {}
        """The nodes that each step has gone to since anything upset it, with their zones."""
        self._ahead: set[tuple[str, str, str, str]] = set()
        """Each step, with a node that it has gone to out of turn."""

    def follow(self, event: e.Event) -> None:
        """Called before the chronicle follows the event."""
        match event:
            case e.AttemptIssued():
                if event.purpose in ("run", "release") and not event.once:
                    self._judge(event)
            case e.AttemptClosed() if event.result.outcome == "succeeded":
                pass
            case (
                e.ValueStored()
                | e.TaskIdentified()
                | e.StepSoaked()
                | e.GroupSettled()
                | e.TaskForgotten()
                | e.AttemptNoted()
            ):
                pass
            case e.WindowsMoved():
                pass
            case _:
                self._order, self._ahead, self._calm_since = {}, set(), event.position

    def _judge(self, issued: e.AttemptIssued) -> None:
        past = self._past
        revision = past.revisions[issued.stack]
        if not ((step := revision.steps.get(issued.step)) and (by := setting(revision, step, "by"))):
            return
        name, zone = (issued.stack, issued.step, issued.borrower), str(past.nodes[issued.node].vars.get(by))
        at_work = [each for each in past.open.values() if past.key(each)[:2] == name[:2]]
        if past.is_founder(issued) or past.is_visiting(issued) or past.is_troubled(issued.stack, issued.node):
            self._order[name] = None
            return
        for other in at_work:
            is_alike = (
                other.position > self._calm_since and other.purpose == issued.purpose and not other.once
            )
            if is_alike and str(past.nodes[other.node].vars.get(by)) != zone and self._order.get(name):
                self._fail(3, f"{label(issued)} was issued while {label(other)} was in another {by}")
        order = self._order.setdefault(name, None if at_work or setting(revision, step, "canary") else {})
        if order is None or issued.node in order or not is_fixed(step):
            self._order[name] = None
            return
        if zone in order.values() and zone != [*order.values()][-1]:
            self._fail(3, f"{label(issued)} went back to {by}={zone}, after {', '.join(order)}")
        if self._goes_ahead(issued, order):
            self._ahead.add((*name, issued.node))
        else:
            order[issued.node] = zone

    def _goes_ahead(self, issued: e.AttemptIssued, order: Mapping[str, str]) -> bool:
        """Whether the node is new to a service that a `min_available` may keep the step from restarting elsewhere."""
        past, names = self._past, self._past.services(issued)
        having = {node for node, box in self._boxes.items() if not box.daemons.keys().isdisjoint(names)}
        to_restart = {
            node
            for node in having - order.keys()
            if (issued.stack, issued.step, issued.borrower, node) not in self._ahead
        }
        counted = past.members(
            name
            for revision in past.revisions.values()
            for name, group in revision.groups.items()
            if group.min_available
        )
        return issued.node not in having and not to_restart.isdisjoint(counted)
