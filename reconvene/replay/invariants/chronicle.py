"""The plain facts of a log, gathered without the production fold."""

from collections.abc import Callable, Iterable

import msgspec

from reconvene.domain import events as e
from reconvene.domain.spec import Node, Reboot, Service
from reconvene.domain.work import Work
from reconvene.replay.invariants.files import Files, ancestors

Key = tuple[str, str, str]
"""A stack, a step and a slot."""

Fail = Callable[[int, str], None]
"""Records that an invariant, by number, is broken. It must not raise: production code is its caller."""

_MEMBERSHIP = (e.NodeAdded, e.NodeUpdated, e.NodeLocked, e.NodeUnlocked, e.NodeLeaving, e.NodeRemoved)

LOOKING = ("probe", "change", "watch")
"""The purposes of attempts that leave their node as it is."""
STOPPING = ("stop",)
AROUND = ("enter", "leave")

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
        self.left: dict[Key, e.AttemptIssued] = {}
        """The last run of each task that has acted, however it ended, and has not been undone."""
        self.vacated: set[Key] = set()
        """The tasks that have been undone in order to be replaced."""
        self.disturbed: set[Key] = set()
        """Tasks that have lost, since they succeeded, something that they had put in place."""
        self.visits: dict[str, dict[str, e.AttemptIssued]] = {}
        """For each node, what has been let go of and is to be taken up again, and the attempt that let go."""
        self.down: set[tuple[str, str]] = set()
        """Each service and node of which the last word was that it is down."""
        self.served: set[tuple[str, str]] = set()
        """Each service and node where it has come up, and has not been undone since."""
        self.entered: dict[Key, str] = {}
        """For each `enter` whose `leave` is yet to be issued, the node that it is about."""
        self.applied: dict[tuple[str, int], e.RevisionApplied] = {}
        self.defined: dict[tuple[str, str], e.RevisionApplied] = {}
        """The last revision that had each step."""
        self.renamed: dict[tuple[str, str], str] = {}
        """Steps that have passed their results on to another name."""
        self.outages: set[str] = set()
        """The stacks for which an outage has been allowed."""
        self.hurried: set[str] = set()
        """The stacks whose windows do not hold for the present rollout."""
        self.signals: set[str] = set()
        self.seated: dict[str, dict[str, str]] = {}
        """For each cluster, the incarnation of each node that it has admitted."""
        self.founders: set[tuple[str, str]] = set()
        self._locks: set[str] = set()
        """Locked nodes, with those whose lock is lifted only while they are leaving."""
        self._works: dict[str, Work] = {}
        self._keys: dict[str, Key] = {}
        self._exits: dict[tuple[str, str], int] = {}
        self._files: Files | None = None

    @property
    def files(self) -> Files:
        self._files = self._files or Files(self.revisions, self.nodes, self.leaving)
        return self._files

    def key(self, issued: e.AttemptIssued) -> Key:
        """The attempt's task, under the name that it has now."""
        return self._keys.get(issued.attempt) or key_of(issued)

    def services(self, issued: e.AttemptIssued) -> list[str]:
        """Those that the attempt names, to start or to stop."""
        if issued.purpose in STOPPING:
            return list(issued.stops or ())
        held = [name.removeprefix("service:") for name in issued.holds if name.startswith("service:")]
        return [*held, *(issued.stops or ())]

    def reboots(self, issued: e.AttemptIssued) -> bool:
        return any(isinstance(action, Reboot) for action in self.work(issued).actions)

    def is_new_exit(self, event: e.ServiceChanged) -> bool:
        return event.exits > self._exits.get((event.service, event.node), 0)

    def is_founder(self, issued: e.AttemptIssued) -> bool:
        return any(
            settings.quorum and settings.quorum.step == issued.step and (group, issued.node) in self.founders
            for group, settings in self.revisions[issued.stack].groups.items()
        )

    def is_troubled(self, stack: str, node: str) -> bool:
        """Whether the node may be taken for broken: a service is down, or a task did not end well."""
        return any(each == node for _, each in self.down) or any(
            key[0] == stack and key[2] == node and (key not in self.in_effect or key in self.disturbed)
            for key in self.left
        )

    def is_visiting(self, issued: e.AttemptIssued) -> bool:
        """Whether the attempt goes on with a visit that has begun on its node."""
        if issued.purpose == "run" and self.key(issued) in self.vacated:
            return True
        visit = self.visits.get(issued.around.subject if issued.around else issued.node)
        if not visit or issued.purpose != "run":
            return bool(visit)
        if not visit.keys().isdisjoint((*issued.holds, *issued.touches)):
            return True
        steps = self.revisions[issued.stack].steps
        return any(
            issued.step in ancestors(steps, name)
            for name, step in steps.items()
            for resource in visit
            if resource in step.touches
            or (issued.stack, name) in self.files.claims(resource.removeprefix("service:"), issued.node)
        )

    def work(self, issued: e.AttemptIssued) -> Work:
        if issued.work not in self._works:
            self._works[issued.work] = _decode_work(self.values[issued.work])
        return self._works[issued.work]

    def is_open(self, attempt: str) -> bool:
        issued = self.issued.get(attempt)
        return issued is not None and self.open.get(self.key(issued)) is issued

    def members(self, groups: Iterable[str]) -> list[str]:
        wanted = set(groups)
        return [
            name
            for name, node in self.nodes.items()
            if name not in self.leaving and ("all" in wanted or not wanted.isdisjoint(node.groups))
        ]

    def size(self, groups: tuple[str, ...]) -> int:
        """A member of a cluster counts until it has left."""
        return len(
            {*self.members(groups), *(node for group in groups for node in self.seated.get(group, ()))}
        )

    def follow(self, event: e.Event) -> None:
        self.position = event.position
        match event:
            case e.TaskEvent():
                self._task(event, key_of(event))
            case e.AttemptClosed() | e.AttemptAbandoned() if self.is_open(event.attempt):
                outcome = event.result.outcome if isinstance(event, e.AttemptClosed) else "withdrawn"
                reached = event.result.action if isinstance(event, e.AttemptClosed) else 0
                self._close(self.issued[event.attempt], outcome, reached)
            case e.ValueStored():
                self.values[event.ref] = event.text
            case e.NodeEvent():
                self._node(event, event.node)
            case e.SignalReceived():
                self.signals.add(event.signal.id)
            case e.RevisionApplied():
                self._rename(event)
                self.outages.discard(event.stack)
                (self.hurried.discard if event.restores is None else self.hurried.add)(event.stack)
                self.revisions[event.stack] = self.applied[event.stack, event.revision] = event
                self.defined.update({(event.stack, name): event for name in event.steps})
                self._files = None
                self._end_visits(
                    lambda name, issued: (
                        not self.is_open(issued.attempt)
                        and issued.purpose != "release"
                        and not self.files.has(name.partition(":")[2])
                    )
                )
                self.stopped.discard(f"cancelled {event.stack}")
            case e.WindowsIgnored():
                self.hurried.add(event.stack)
            case e.RevisionConverged() | e.RolloutEnded():
                self.hurried.discard(event.stack)
                self._end_visits(
                    lambda name, issued: issued.stack == event.stack and not self._is_awaited(name, issued)
                )
            case e.OutageAllowed():
                self.outages.add(event.stack)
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
                self._let_go(event)
                if event.around and event.purpose == "enter":
                    self.entered[key] = event.around.subject
                elif event.around:
                    self.entered.pop(key, None)
            case e.TaskResolved(done=True):
                self.open.pop(key, None)
                self.in_effect[key] = None
            case e.TaskResolved() | e.TaskForgotten():
                self.open.pop(key, None)
                self.in_effect.pop(key, None)
                if isinstance(event, e.TaskForgotten):
                    self.left.pop(key, None)
                    self._end_loan(key)
            case e.RerunRequested() | e.DriftDetected():
                self.in_effect.pop(key, None)
                if isinstance(event, e.DriftDetected):
                    self.failed.add(key)

    def _rename(self, new: e.RevisionApplied) -> None:
        """`was` is read from the files. The log adds only what they cannot show, such as a rollback's renames."""
        before = self.revisions[new.stack].steps if new.stack in self.revisions else {}
        renames = {
            old: name
            for name, step in new.steps.items()
            for old in step.was
            if old in before and old not in new.steps and (new.stack, name) not in self.defined
        } | {old: name for name, old in new.renames.items()}
        self.renamed = {key: to for key, to in self.renamed.items() if key[0] != new.stack}
        if not renames:
            return
        self.renamed.update({(new.stack, old): to for old, to in renames.items() if old not in new.steps})

        def moved(key: Key) -> Key:
            return (key[0], renames.get(key[1], key[1]), key[2]) if key[0] == new.stack else key

        self._keys = {attempt: moved(self.key(issued)) for attempt, issued in self.issued.items()}
        self.open = {moved(key): each for key, each in self.open.items()}
        self.in_effect = {moved(key): each for key, each in self.in_effect.items()}
        self.left = {moved(key): each for key, each in self.left.items()}
        self.failed, self.disturbed = set(map(moved, self.failed)), set(map(moved, self.disturbed))
        self.vacated = set(map(moved, self.vacated))
        self.approved |= {moved((*each, ""))[:2] for each in self.approved}

    def _let_go(self, issued: e.AttemptIssued) -> None:
        if issued.purpose in ("release", "undo", *STOPPING):
            for name in (*issued.holds, *(f"service:{each}" for each in self.services(issued))):
                is_kept = issued.purpose in STOPPING and name.removeprefix("service:") not in self.services(
                    issued
                )
                if not is_kept and self._is_awaited(name, issued):
                    self.visits.setdefault(issued.node, {}).setdefault(name, issued)

    def _is_awaited(self, resource: str, issued: e.AttemptIssued) -> bool:
        """Whether what the attempt lets go of is to be taken up again on its node."""
        kind, _, name = resource.partition(":")
        claims = self.files.claims(name, issued.node) if kind == "service" else []
        return issued.purpose == "release" or any(not self.files.step(owner).once for owner in claims)

    def _end_visits(self, is_over: Callable[[str, e.AttemptIssued], bool]) -> None:
        self.visits = {
            node: {name: issued for name, issued in visit.items() if not is_over(name, issued)}
            for node, visit in self.visits.items()
            if visit
        }

    def _end_loan(self, key: Key) -> None:
        """The task will not retake what it has released, though another step may want its services."""
        self._end_visits(
            lambda name, issued: (
                self.key(issued) == key
                and not (
                    name.startswith("service:") and self.files.claims(name.partition(":")[2], issued.node)
                )
            )
        )

    def _close(self, issued: e.AttemptIssued, outcome: str, reached: int = 0) -> None:
        key = self.key(issued)
        del self.open[key]
        if outcome == "withdrawn":
            self.entered.pop(key, None)
            self._end_visits(lambda _, each: each is issued)
            return
        if (about := issued.around) and outcome == "failed":
            self.failed.add((issued.stack, about.step, e.ONCE if about.once else about.subject))
        taken = {*issued.holds, *(f"service:{name}" for name in self.services(issued))}
        if issued.purpose not in LOOKING:
            self.disturbed.update(
                other
                for other, each in self.left.items()
                if each.node == issued.node and not taken.isdisjoint(each.holds)
            )
        if issued.purpose not in ("run", "retake", "undo"):
            return
        for index, action in enumerate(self.work(issued).actions):
            if isinstance(action, Service) and (outcome == "succeeded" or index <= reached):
                is_up = outcome == "succeeded" or index < reached
                (self.down.discard if is_up else self.down.add)((action.name, issued.node))
                self.served.update([(action.name, issued.node)] * is_up)
                self._exits.pop((action.name, issued.node), None)
        if issued.purpose == "retake" or (issued.purpose, outcome) == ("run", "succeeded"):
            self._end_visits(lambda name, each: each.node == issued.node and name in issued.holds)
            self._end_loan(key)
        if issued.purpose != "undo":
            self.left[key] = issued
            self.vacated.discard(key)
        elif outcome == "succeeded":
            if issued.replaces:
                self.vacated.add(key)
            self.left.pop(key, None)
            self._end_loan(key)
            self.down -= (gone := {(name, issued.node) for name in self.services(issued)})
            self.served -= gone
        if outcome == "succeeded" and issued.purpose != "undo":
            self.in_effect[key] = issued
            self.failed.discard(key)
            self.disturbed.discard(key)
        else:
            self.in_effect.pop(key, None)
            if outcome == "failed":
                self.failed.add(key)

    def _node(self, event: e.NodeEvent, name: str) -> None:
        if isinstance(event, _MEMBERSHIP):
            self._files = None
        match event:
            case e.ServiceChanged():
                (self.down.discard if event.up else self.down.add)((event.service, name))
                self._exits[event.service, name] = event.exits
                if event.exits or not event.up:
                    self.disturbed.update((event.stack, event.step, slot) for slot in (name, e.ONCE))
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
        self.disturbed.update(
            key for key, issued in self.left.items() if issued.node == node and issued.holds
        )
        self.down = {each for each in self.down if each[1] != node}
        self.served = {each for each in self.served if each[1] != node}
        self.visits.pop(node, None)
