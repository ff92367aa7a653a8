"""The plain facts of a log, gathered without the production fold."""

from collections.abc import Callable, Iterable

import msgspec

from reconvene.domain import events as e
from reconvene.domain.spec import Node
from reconvene.domain.work import Work

Key = tuple[str, str, str]
"""A stack, a step and a slot."""

Fail = Callable[[int, str], None]
"""Records that an invariant, by number, is broken. It must not raise: production code is its caller."""

_decode_work = msgspec.json.Decoder(Work).decode


def key_of(event: e.TaskEvent) -> Key:
    return (event.stack, event.step, event.slot)


def label(issued: e.AttemptIssued) -> str:
    return f"{issued.stack}/{issued.step} on {issued.node} ({issued.purpose} {issued.attempt})"


class Chronicle:
    def __init__(self) -> None:
        self.position = 0
        self.values: dict[str, str] = {}
        self.revisions: dict[str, e.RevisionApplied] = {}
        self.stopped: set[str] = set()
        self.approved: set[tuple[str, str]] = set()
        self.nodes: dict[str, Node] = {}
        self.leaving: set[str] = set()
        self.silent: set[str] = set()
        self.incarnations: dict[str, str] = {}
        self.issued: dict[str, e.AttemptIssued] = {}
        self.open: dict[Key, e.AttemptIssued] = {}
        self.in_effect: dict[Key, e.AttemptIssued | None] = {}
        """Tasks whose last run succeeded; `None` where only an operator vouches for it."""
        self.failed: set[Key] = set()
        self.lent: set[str] = set()
        """Nodes on which an owner has ever let go. A step that touches may have had its rollout slot since."""
        self.signals: set[str] = set()
        self.seated: dict[str, dict[str, str]] = {}
        """For each cluster, the incarnation of each node that it has admitted."""
        self.founders: set[tuple[str, str]] = set()
        self._locks: set[str] = set()
        """Locked nodes, with those whose lock is lifted only while they are leaving."""
        self._works: dict[str, Work] = {}

    def work(self, issued: e.AttemptIssued) -> Work:
        if issued.work not in self._works:
            self._works[issued.work] = _decode_work(self.values[issued.work])
        return self._works[issued.work]

    def is_open(self, attempt: str) -> bool:
        issued = self.issued.get(attempt)
        return issued is not None and self.open.get(key_of(issued)) is issued

    def members(self, groups: Iterable[str]) -> list[str]:
        wanted = set(groups)
        return [
            name
            for name, node in self.nodes.items()
            if name not in self.leaving and ("all" in wanted or not wanted.isdisjoint(node.groups))
        ]

    def follow(self, event: e.Event) -> None:
        self.position = event.position
        match event:
            case e.TaskEvent():
                self._task(event, key_of(event))
            case e.AttemptClosed() | e.AttemptAbandoned() if self.is_open(event.attempt):
                outcome = event.result.outcome if isinstance(event, e.AttemptClosed) else "withdrawn"
                self._close(self.issued[event.attempt], outcome)
            case e.ValueStored():
                self.values[event.ref] = event.text
            case e.NodeEvent():
                self._node(event, event.node)
            case e.SignalReceived():
                self.signals.add(event.signal.id)
            case e.RevisionApplied():
                self.revisions[event.stack] = event
                self.stopped.discard(f"cancelled {event.stack}")
            case e.StackRetried():
                self.stopped.discard(f"cancelled {event.stack}")
            case e.StackPaused():
                self.stopped.add(f"paused {event.stack}")
            case e.StackCancelled():
                self.stopped = self.stopped - {f"paused {event.stack}"} | {f"cancelled {event.stack}"}
            case e.StackResumed():
                self.stopped -= {f"paused {event.stack}", f"cancelled {event.stack}"}
            case e.StepApproved():
                self.approved.add((event.stack, event.step))
            case e.ClusterFounded():
                self.seated[event.group] = {each.endpoint.node: each.incarnation for each in event.admissions}
                self.founders.update((event.group, node) for node in self.seated[event.group])
            case e.MemberAdmitted() if event.admission.phase != "joining":
                self.seated[event.group][event.node] = event.admission.incarnation
            case e.MemberLeft():
                self.seated[event.group].pop(event.node, None)
            case e.ClusterDissolved():
                del self.seated[event.group]

    def _task(self, event: e.TaskEvent, key: Key) -> None:
        match event:
            case e.AttemptIssued():
                self.issued[event.attempt] = self.open[key] = event
                if event.borrower:
                    self.lent.add(event.node)
            case e.TaskResolved(done=True):
                self.open.pop(key, None)
                self.in_effect[key] = None
            case e.TaskResolved() | e.TaskForgotten():
                self.open.pop(key, None)
                self.in_effect.pop(key, None)
            case e.RerunRequested() | e.DriftDetected():
                self.in_effect.pop(key, None)
                if isinstance(event, e.DriftDetected):
                    self.failed.add(key)

    def _close(self, issued: e.AttemptIssued, outcome: str) -> None:
        key = key_of(issued)
        del self.open[key]
        if outcome == "withdrawn" or issued.purpose not in ("run", "retake", "undo"):
            return
        if outcome == "succeeded" and issued.purpose != "undo":
            self.in_effect[key] = issued
            self.failed.discard(key)
        else:
            self.in_effect.pop(key, None)
            if outcome == "failed":
                self.failed.add(key)

    def _node(self, event: e.NodeEvent, name: str) -> None:
        match event:
            case e.NodeAdded():
                self.nodes[name] = Node(groups=event.groups, vars=event.vars, locked=event.locked)
                (self._locks.add if event.locked else self._locks.discard)(name)
                self.silent.add(name)
            case e.NodeUpdated():
                self.nodes[name] = msgspec.structs.replace(
                    self.nodes[name], groups=event.groups, vars=event.vars, locked=name in self._locks
                )
                self.leaving.discard(name)
            case e.NodeLocked() | e.NodeUnlocked() | e.NodeLeaving():
                locked = isinstance(event, e.NodeLocked)
                if not isinstance(event, e.NodeLeaving):
                    (self._locks.add if locked else self._locks.discard)(name)
                self.nodes[name] = msgspec.structs.replace(self.nodes[name], locked=locked)
                (self.leaving.add if isinstance(event, e.NodeLeaving) else self.leaving.discard)(name)
            case e.NodeOnline():
                self.silent.discard(name)
                if self.incarnations.setdefault(name, event.incarnation) != event.incarnation:
                    self._wipe(name)
                    self.incarnations[name] = event.incarnation
            case e.NodeOffline() | e.NodeConflicted():
                self.silent.add(name)
            case e.NodeAhead():
                self.silent.add(name)
                for kept in event.kept:
                    self.in_effect.update({(kept.stack, kept.step, slot): None for slot in (name, e.ONCE)})
            case e.NodeAccepted() if name in self.silent:
                self.open = {key: issued for key, issued in self.open.items() if issued.node != name}
            case e.NodeRemoved():
                self._wipe(name)
                del self.nodes[name]
                self.leaving.discard(name)
                self.incarnations.pop(name, None)

    def _wipe(self, node: str) -> None:
        for issued in [issued for issued in self.open.values() if issued.node == node]:
            self._close(issued, "interrupted")
        self.in_effect = {key: issued for key, issued in self.in_effect.items() if key[2] != node}
