"""Gives each node of a log the machine that it would have had."""

from base64 import b64decode
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.messages import Order
from reconvene.domain.spec import File, Service, Tree
from reconvene.domain.values import canonical, map_text, unpack
from reconvene.domain.wire import sealing_key
from reconvene.domain.work import SECRET_MARK, Kept, Result, Work, is_sealed, sealed_parts
from reconvene.projections.assignment import orders
from reconvene.projections.render.want import work_of
from reconvene.projections.state import ServiceRecord, Task
from reconvene.reconciler.agent.context import task_name
from reconvene.reconciler.agent.records import Cursor, Identity, Installed, Supervised, Table
from reconvene.reconciler.ports import Context
from reconvene.reconciler.sealing import Sealer
from reconvene.replay.rig import CIPHER, FLEET_KEY, Rig
from reconvene.replay.world.box import Box, Daemon
from reconvene.replay.world.host import Act
from reconvene.replay.world.stand_ins import stand_in
from reconvene.replay.world.trees import install

Stage = Literal["had not arrived", "were in mid-action", "had finished unreported"]
"""The log cannot show how far open attempts had got."""

_JOURNAL_KEY = b"\1" * 32
_SECRET = "a stand-in for a secret"
_JOURNAL, _LOG = Sealer(CIPHER, _JOURNAL_KEY), Sealer(CIPHER, sealing_key(FLEET_KEY))


def with_stand_ins(events: Sequence[e.Event]) -> list[e.Event]:
    sealed = CIPHER.seal(sealing_key(FLEET_KEY), _SECRET)

    def output(text: str) -> str:
        return text.replace(sealed_parts(text)[0], sealed, 1) if is_sealed(text) and ":" in text else text

    def changed(event: e.Event) -> e.Event:
        if isinstance(event, e.AttemptClosed | e.SignalReceived | e.TaskResolved | e.NodeAhead):
            return map_text(event, output)
        return replace(event, sealed=sealed) if isinstance(event, e.SecretSet) else event

    return list(map(changed, events))


def after_a_cut(rig: Rig, stage: Stage | None, results: dict[str, Result]) -> None:
    """Everything has just lost power, and is switched on again."""
    _build(rig, stage, results)
    for node, box in rig.boxes.items():
        box.due_back = {name for name, each in rig.state.services.get(node, {}).items() if each.up}
        rig.start(node)


def as_they_stand(rig: Rig) -> None:
    """Services run where the log has them up. What is offline stays so, and what has failed fails again."""
    state = rig.state
    rig.absent.update(node for node, presence in state.presence.items() if presence.link == "offline")
    rig.kept_off |= rig.absent
    failed = {
        (task.last.node, task.last.fingerprint)
        for stack in state.stacks.values()
        for tasks in stack.tasks.values()
        for task in tasks.values()
        if task.last and task.failure and task.purpose != "undo" and not task.hold
    }
    for node, services in state.services.items():
        for record in services.values():
            if (
                record.why
                and not (record.up or record.stopped)
                and (issued := rig.past.issued.get(record.attempt))
            ):
                rig.conduct.crashed.add(record.attempt)
                failed.add((node, issued.fingerprint))
    rig.conduct.lasting_rules.append(
        lambda issued, _: (
            Act(code=1) if issued.purpose == "run" and (issued.node, issued.fingerprint) in failed else None
        )
    )
    for node, journal in _build(rig, "had not arrived", {}).items():
        for name, record in state.services.get(node, {}).items():
            journal.keep_running(name, record)
        rig.boxes[node].journal.commit(journal.records)
    for node, box in rig.boxes.items():
        box.powered = node not in rig.absent
        rig.start(node)


def _build(rig: Rig, stage: Stage | None, results: dict[str, Result]) -> "dict[str, _Journal]":
    """Give each node a machine whose journal and files agree with the log."""
    state, journals = rig.state, {}
    deployed: dict[str, list[Task]] = defaultdict(list)
    for stack in state.stacks.values():
        for tasks in stack.tasks.values():
            for task in tasks.values():
                if task.last:
                    deployed[task.last.node].append(task)
    for node, presence in state.presence.items():
        box = rig.rack(node)
        box.facts = presence.facts or box.facts
        if presence.incarnation:
            journal = journals[node] = _Journal(rig, box)
            for task in sorted(deployed[node], key=lambda each: each.closed_at):
                journal.add_task(task)
            for order in orders(state, node, str) if stage != "had not arrived" else ():
                if not order.is_exec:
                    journal.add_attempt(order, stage == "had finished unreported", results.get(order.attempt))
            box.journal.commit(journal.records)
    for group, cluster in state.clusters.items():
        model, observed = rig.conduct.cluster(group), cluster.observed
        for node, admission in cluster.admissions.items():
            if admission.phase != "joining":
                model.add(node, admission.endpoint.peer_url, learner=admission.phase == "learner")
                seat = model.seats[-1]
                if node in rig.boxes and admission.incarnation == state.presence[node].incarnation:
                    adopted = not rig.past.founders and admission.phase == "voter"
                    seat.box = rig.boxes[node] if adopted else None
                else:
                    seat.box = Box(node, rig.fate)
                    seat.box.powered = False
        if not cluster.admissions and observed is None:
            rig.discover_cluster(cluster.stack, group)
    return journals


class _Journal:
    """The records that a real agent would have had on disk."""

    def __init__(self, rig: Rig, box: Box) -> None:
        self._rig, self._box, self._state = rig, box, rig.state
        term, (written, end) = list(self._state.terms.items())[-1]
        presence = self._state.presence[box.name]
        self._position = max(end or self._state.position, presence.floor)
        identity = Identity(
            presence.incarnation, _JOURNAL_KEY, presence.damaged, self._position, f"{term}:{written}"
        )
        self.records: dict[str, bytes | None] = {"identity": canonical(identity)}
        self._files: dict[str, tuple[Installed, dict[str, str]]] = {}

    def _put(self, kind: str, name: str, record: object) -> None:
        Table(kind, {}, type(record), self.records).put(name, record)

    def add_task(self, task: Task) -> None:
        if task.last and task.last.incarnation == self._state.presence[self._box.name].incarnation:
            self._install(
                task.last, Result("succeeded", _JOURNAL.take(task.outputs, _LOG)), running=not task.released
            )

    def keep_running(self, name: str, record: ServiceRecord) -> None:
        """The service as the attempt that last started it left it, which may not be its task's last attempt."""
        rig, box = self._rig, self._box
        self.records[f"service/{name}"] = None
        if record.stopped or not (issued := rig.past.issued.get(record.attempt)):
            return
        work = unpack(rig.past.work(issued), rig.past.values)
        service = next(each for each in work.actions if isinstance(each, Service) and each.name == name)
        running = replace(self._supervised(issued, work, service), exits=record.exits, cause=record.why)
        if box.name in rig.absent:
            self._put("service", name, running)
            return
        self._put("service", name, replace(running, boot=f"boot-{box.boots}", down=not record.up))
        context = Context({key: _filled(text) for key, text in running.env.items()}, work.user)
        if record.up and rig.conduct.service_starts(box, service, context):
            box.daemons[name] = daemon = Daemon(context, since=-1.0)
            rig.conduct.service_runs(box, service, daemon)

    def add_attempt(self, order: Order, finished: bool, recorded: Result | None) -> None:
        issued = self._rig.past.issued[order.attempt]
        if issued.purpose in ("probe", "change"):
            return
        work = unpack(work_of(self._state, issued), self._state.values)
        result = None
        if finished:
            outputs = _JOURNAL.seal(self._rig.conduct.act(self._box, issued).outputs, work.secret_outputs)
            result = recorded if recorded and recorded.outcome == "failed" else Result("succeeded", outputs)
            self._rig.conduct.watch.inherit(order.attempt)
        else:
            self._rig.conduct.watch.starting(self._box, issued, 0)
        if not issued.around:
            self._install(issued, result or Result("interrupted"), running=finished)
        if finished and issued.purpose in ("undo", "release"):
            for name in issued.holds:
                self.records.pop(f"service/{name.removeprefix('service:')}", None)
        signals = _JOURNAL.take_signals(order.signals, _LOG)
        self._put("order", order.attempt, replace(order, work=work, secrets=_secrets(work), signals=signals))
        self._put(
            "cursor", order.attempt, Cursor(0, "started", "an earlier boot", work.timeout, result=result)
        )

    def _install(self, issued: e.AttemptIssued, result: Result, running: bool) -> None:
        work = unpack(work_of(self._state, issued), self._state.values)
        name, secrets = task_name(issued.stack, issued.step), _secrets(work)
        kept = Kept(
            issued.stack, issued.step, issued.attempt, issued.fingerprint, result, replace(work, actions=())
        )
        written = [each for each in work.actions if isinstance(each, File) and result.outcome == "succeeded"]
        files = {file.path: self._box.put_file(file, _data(file), sync=True) for file in written}
        for tree in work.actions if result.outcome == "succeeded" else ():
            if isinstance(tree, Tree):
                files[tree.path] = install(self._box, tree)
        for other, (earlier, theirs) in self._files.items():
            if other != name and not theirs.keys().isdisjoint(files):
                self._note_files(
                    other, earlier, {path: each for path, each in theirs.items() if path not in files}
                )
        self._note_files(name, Installed(kept, secrets), files)
        for action in work.actions if running else ():
            if isinstance(action, Service):
                self._put("service", action.name, self._supervised(issued, work, action))

    def _note_files(self, task: str, installed: Installed, files: dict[str, str]) -> None:
        self._files[task] = (installed, files)
        self._put("task", task, replace(installed, files=files))

    def _supervised(self, issued: e.AttemptIssued, work: Work, service: Service) -> Supervised:
        names = {"NODE": issued.node, "STACK": issued.stack, "STEP": issued.step, "ATTEMPT": issued.attempt}
        env = work.env | {f"RECONVENE_{name}": value for name, value in names.items()}
        return Supervised(
            service, task_name(issued.stack, issued.step), env, work.user, _secrets(work), issued.position
        )


def _data(file: File) -> bytes | None:
    if file.content is not None:
        return _filled(file.content).encode()
    if file.blob:
        return stand_in(file.blob)
    return None if file.base64 is None else b64decode(file.base64)


def _filled(text: str) -> str:
    return _SECRET.join(text.split(SECRET_MARK)[::2])


def _secrets(work: Work) -> dict[str, str]:
    return dict.fromkeys(work.secrets, CIPHER.seal(_JOURNAL_KEY, _SECRET))
