"""Steers one quorum group: keeps its admissions true, and says which probe or change should be open.

A probe stays open until the cluster differs from its last observation, so a blocked group waits without
adding to the log. A change is made only while the cluster still equals the observation it was decided on.
"""

from contextlib import suppress

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.errors import InputError
from reconvene.domain.quorum import Admission, Change, Cluster, Member, Observation, majority, same_url
from reconvene.domain.reasons import Reason, TaskRef, reason
from reconvene.domain.values import digest
from reconvene.domain.work import Guard, Steer, Work
from reconvene.projections.obstacles import running, stopped, unconfirmed, unreachable
from reconvene.projections.quorum.changes import Seat, next_change, quorum_lost
from reconvene.projections.render.program import Program
from reconvene.projections.render.roster import Roster, outside_limit
from reconvene.projections.render.want import Want
from reconvene.projections.state import ClusterRecord, State, Task, TaskKey
from reconvene.projections.verdicts import Forget, Running, Start, Stop, Verdict, Wait


class QuorumPlanner:
    def __init__(self, state: State, roster: Roster, program: Program, group: str) -> None:
        self._state, self._roster, self._program = state, roster, program
        self.stack, self.group, self.quorum = program.revision.stack, group, program.quorums[group]
        self.key = TaskKey(self.stack, f"quorum:{group}", e.ONCE)
        self._outside = outside_limit(state, self.stack)
        self._spared = roster.locked | self._outside
        self._record = state.clusters.get(group)
        self.admissions = self._record.admissions if self._record else {}
        self.observed = self._record.observed if self._record else None
        self._open = state.task(self.key).open
        self._problem = stopped(state, self.stack) or unconfirmed(state, roster.members(group), roster)
        self.seats = self._seat(self._record or ClusterRecord(self.stack))
        endpoints = tuple(seat.endpoint for seat in self.seats)
        self._cluster = Cluster(group, self.quorum.driver, endpoints, self.quorum.tls)
        self.changing = bool(self._record and self._record.unverified) or any(
            not (s.staying and s.admission and s.admission.phase == "voter") for s in self.seats
        )
        self.settled = not self.changing and all(
            seat.deployed or seat.endpoint.node in self._spared for seat in self.seats
        )
        self.events: list[e.Event] = []
        self.asker: str | None = None
        """A member whose restart waits for a better observation. Its own view is the one that counts."""
        self.verdict: Verdict | None = None
        self._next = self._decide()
        self.busy = self._find_busy()
        """The change or disruptive attempt that is open."""
        if isinstance(self._next, Change):
            self.verdict = self._steer(self._next)

    def guard(self, node: str) -> Guard | None:
        admission = self.admissions.get(node)
        return Guard(self._cluster, admission.endpoint.peer_url) if admission else None

    def has_run(self, node: str) -> bool:
        """Whether the node's member has ever been started with success, by whichever step."""
        return self._task(node).ever_done or bool(self._record and node in self._record.started)

    def is_running(self, node: str) -> bool:
        """Whether the service of the node's member is up, which it is a moment before the member is healthy."""
        key = TaskKey(self.stack, self.quorum.step, node)
        return any(each.up and each.owner == key for each in self._state.services.get(node, {}).values())

    def expects_back(self, node: str) -> bool:
        """Whether another node of the group is out of the cluster, or down on its way out, and is to join."""
        left = self._record.left if self._record else ()
        for seat in self.seats:
            other = seat.endpoint.node
            if other == node or other in self._spared or other not in self._roster.members(self.group):
                continue
            if not seat.staying:
                member = seat.member(self.observed) if self.observed else None
                if not (member and member.healthy and not member.learner):
                    return True
            elif seat.admission.phase != "voter" if seat.admission else other in left:
                return True
        return False

    def holds_up_joins(self, stack: str, step: str) -> bool:
        """Whether a newcomer's member step may have to wait for this step's attempts on the voters."""
        steps = self._program.steps
        earlier = steps[self.quorum.step].ancestors
        lets_go = step == self.quorum.step and any(steps[name].spec.touches for name in earlier)
        return stack == self.stack and (step in earlier or lets_go)

    def _task(self, node: str) -> Task:
        return self._state.task(TaskKey(self.stack, self.quorum.step, node))

    def conclude(self) -> None:
        """Decide about a probe, once the budgets have said whether they need one."""
        if self.verdict:
            return
        why = self._next if isinstance(self._next, Reason) else None
        looking = self._record and not (self._problem or self.events)
        if looking and (self.changing or self.asker or self._in_doubt()):
            self.verdict = self._steer(None)
            if isinstance(self.verdict, Running) and not self.verdict.reason and self.observed:
                self.verdict = (
                    Wait(why) if why else Running(reason("observing", stance="excused", group=self.group))
                )
        elif self._open:
            self.verdict = self._withdraw()
        elif self.changing or self.events:
            self.verdict = Wait(why or reason("observing", group=self.group))

    def _seat(self, record: ClusterRecord) -> list[Seat]:
        seats = []
        members = [node for node in self._roster.members(self.group) if node not in self._spared]
        for node in sorted({*self.admissions, *members}):
            key = TaskKey(self.stack, self.quorum.step, node)
            task, admission = self._state.task(key), self.admissions.get(node)
            if (
                admission
                and node in self._outside
                and admission.incarnation == self._state.presence[node].incarnation
            ):
                seats.append(Seat(admission.endpoint, admission, True, task.ever_done, task=key))
                continue
            if admission and not self._program.is_seated(self._state, self.group, admission):
                seats.append(Seat(admission.endpoint, admission, staying=False, awaits=self._awaited(node)))
                continue
            try:
                endpoint = self._program.endpoint(self.group, self._state.nodes[node])
            except InputError as error:
                self._problem = self._problem or reason("unrenderable", error=error)
                if not admission:
                    continue
                endpoint = admission.endpoint
            obstacle = None
            if not admission and (link := self._state.presence[node].link) != "online":
                obstacle = reason("newcomer", stance="passing" if link == "unknown" else None, who=node)
            elif not admission and node in record.left and (task.last or task.open):
                obstacle = reason("learner", key, who=node)
            awaits = "" if admission else self._awaited(node)
            seats.append(Seat(endpoint, admission, True, task.ever_done, obstacle, key, awaits))
        return seats

    def _awaited(self, node: str) -> str:
        """The other node that is admitted at the address which the file gives to this one."""
        if node in self._roster.members(self.group):
            with suppress(InputError):
                wanted = self._program.endpoint(self.group, self._state.nodes[node]).peer_url
                for other, admission in self.admissions.items():
                    if other != node and same_url(admission.endpoint.peer_url, wanted):
                        return other
        return ""

    def _decide(self) -> Change | Reason | None:
        if self._problem:
            return self._problem
        if self._record is None:
            return self._found()
        if self.observed is None:
            return None
        if not self.observed.has_quorum:
            return self._stranded(self.observed) or quorum_lost(self.observed, len(self.admissions))
        if not (self._open and self._open.issued.purpose == "change"):
            self.events = self._reconcile(self.observed)
        return None if self.events else next_change(self.observed, self.seats)

    def _stranded(self, observed: Observation) -> Reason | None:
        """A founder can be started only as the file describes it, and can change its address only by a majority."""
        members = self._roster.members(self.group)
        gone, moved = 0, []
        for seat in self.seats:
            node, member = seat.endpoint.node, seat.member(observed)
            if seat.staying or (member and member.healthy) or self._task(node).open:
                continue
            gone += 1
            founder = seat.admission if seat.admission and seat.admission.state == "new" else None
            unstarted = node in members and not self.has_run(node)
            if founder and unstarted and founder.incarnation == self._state.presence[node].incarnation:
                moved.append(seat.endpoint)
        if moved and len(self.admissions) - gone < majority(len(self.admissions)):
            return reason("stranded", who=moved[0].node, url=moved[0].peer_url)
        return None

    def _found(self) -> Reason | None:
        if self.quorum.adopt:
            self.events = [e.ClusterFounded(self.stack, self.group)]
        elif leftover := self._leftover():
            return leftover
        elif waiting := next((seat.obstacle for seat in self.seats if seat.obstacle), None):
            return waiting
        elif self.seats:
            initial = ",".join(f"{seat.endpoint.node}={seat.endpoint.peer_url}" for seat in self.seats)
            admissions = [
                replace(self._admit(seat), phase="voter", initial_cluster=initial, state="new")
                for seat in self.seats
            ]
            self.events = [e.ClusterFounded(self.stack, self.group, tuple(admissions))]
        return None

    def _leftover(self) -> Reason | None:
        """Founding over the data of an earlier cluster would mix the two, and deleting it is not ours to decide."""
        for node in self._roster.members(self.group):
            task = self._state.task(key := TaskKey(self.stack, self.quorum.step, node))
            if task.open:
                return reason("learner", key, who=node)
            if task.last:
                return reason("leftover", who=node, group=self.group)
        return None

    def _admit(self, seat: Seat) -> Admission:
        return Admission(seat.endpoint, self._state.presence[seat.endpoint.node].incarnation, "joining")

    def _reconcile(self, observed: Observation) -> list[e.Event]:
        """Bring the admissions into line with the real member list, whatever became of earlier changes."""
        names = {m.id: seat.endpoint.node for seat in self.seats if (m := seat.member(observed))}
        events: list[e.Event] = []
        for seat in self.seats:
            node, admission = seat.endpoint.node, seat.admission
            if member := seat.member(observed):
                if (
                    seat.staying
                    and not seat.obstacle
                    and (now := self._seen(seat, member, observed, names)) != admission
                ):
                    events.append(e.MemberAdmitted(self.stack, self.group, node, now))
            # With unknown members about, a missing one more likely has a mistyped address than has gone.
            elif admission and (
                not seat.staying or (admission.phase != "joining" and len(names) == len(observed.members))
            ):
                events.append(e.MemberLeft(self.stack, self.group, node))
        return events

    def _seen(self, seat: Seat, member: Member, observed: Observation, names: dict[str, str]) -> Admission:
        admission = seat.admission or self._admit(seat)
        initial = ",".join(
            f"{each.name or names.get(each.id, each.id)}={each.peer_url}" for each in observed.members
        )
        phase = "learner" if member.learner else "voter"
        return replace(admission, phase=phase, initial_cluster=admission.initial_cluster or initial)

    def _in_doubt(self) -> bool:
        """Whether the majority may be gone, which must be reported even if nothing is to change.

        A cluster is also looked at after its last restart: a ready service need not be a healthy member.
        """
        if self.observed is None:
            return not self.busy
        offline = sum(self._state.presence[node].link == "offline" for node in self.admissions)
        few = bool(self.admissions) and len(self.admissions) - offline < majority(len(self.admissions))
        return few or not self.observed.has_quorum

    def _find_busy(self) -> TaskRef | None:
        if self._open and self._open.issued.purpose == "change":
            return self.key
        removing, mending = None, False
        if isinstance(change := self._next, Change) and change.operation == "remove":
            leaver = self.observed and self.observed.at(change.peer_url)
            removing, mending = change.node, not (leaver and leaver.healthy)
        for node in self.admissions:
            # An attempt on a dead member may never close, and must not keep that member in.
            if node == removing and not self._is_online(node):
                continue
            for current in self._state.open_on(node):
                # Nor may one that cannot give way, and waits on its node for the cluster to be mended.
                if mending and current.note and not current.issued.repeatable:
                    continue
                if any(guard.cluster.group == self.group for guard in current.issued.guards):
                    return (current.issued.stack, current.issued.step, current.issued.slot)
        return None

    def _steer(self, change: Change | None) -> Verdict:
        action = Steer(self._cluster, self.observed, change)
        want = Want(Work(actions=(action,), sync=False), digest(action))
        if self._open:
            issued = self._open.issued
            misplaced = not self._is_online(issued.node) or self.asker not in (None, issued.node)
            if issued.fingerprint != want.fingerprint or (issued.purpose == "probe" and misplaced):
                return self._withdraw()
            return self._watch()
        if change and self.busy:
            return Wait(reason("cluster_busy", self.busy, group=self.group))
        if (node := self._executor(change)) is None:
            return Wait(reason("no_node", stance=None if self.changing else "excused"))
        revision = self._program.revision.revision
        if change is None:
            return Start(node, want, revision, "probe")
        self.busy = self.key
        joiner = next(
            (seat for seat in self.seats if seat.endpoint.node == change.node and not seat.admission), None
        )
        return Start(node, want, revision, "change", admission=self._admit(joiner) if joiner else None)

    def _withdraw(self) -> Verdict:
        if self._open and self._open.issued.purpose == "probe":
            return Forget(self._open.issued.node)
        return Stop("stop") if self._open and self._open.halt != "stop" else self._watch()

    def _watch(self) -> Verdict:
        if self._open and self._is_online(self._open.issued.node):
            return running(self._state, self._open)
        return Running(reason("silent"))

    def _executor(self, change: Change | None) -> str | None:
        """The best placed online node: a healthy member that is staying, and is not the one being removed."""

        def rank(seat: Seat) -> tuple[bool, ...]:
            node = seat.endpoint.node
            member = seat.member(self.observed) if self.observed else None
            sound = member is not None and member.healthy and not member.learner
            asked = change is None and node == self.asker
            return (not asked, node in self._roster.locked, not seat.staying, not sound, not seat.admission)

        online = [seat for seat in self.seats if self._is_online(seat.endpoint.node)]
        return min(online, key=rank).endpoint.node if online else None

    def _is_online(self, node: str) -> bool:
        return node in self._state.nodes and not unreachable(self._state, node)
