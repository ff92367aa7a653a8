"""Replays a recorded log: at each commit the whole fleet loses power, and must carry on from there."""

import shlex
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, get_args

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain.messages import Order
from reconvene.domain.spec import Service
from reconvene.domain.values import canonical, unpack
from reconvene.domain.wire import sealing_key
from reconvene.domain.work import Kept, Result, Work
from reconvene.projections.assignment import orders
from reconvene.projections.fold import fold, fold_all
from reconvene.projections.render.want import work_of
from reconvene.projections.state import State, Task
from reconvene.reconciler.agent.context import task_name
from reconvene.reconciler.agent.records import Cursor, Identity, Installed, Supervised, Table
from reconvene.replay.conduct import Rule
from reconvene.replay.cuts import TIMINGS, sample
from reconvene.replay.invariants.chronicle import key_of
from reconvene.replay.report import Progress, ReplayReport, Trial, tally
from reconvene.replay.rig import CIPHER, FLEET_KEY, Rig
from reconvene.replay.scenario import Simulation
from reconvene.replay.sweeps import judge
from reconvene.replay.world.box import Box
from reconvene.replay.world.host import Act

Stage = Literal["had not arrived", "were in mid-action", "had finished unreported"]
"""The log cannot show how far open attempts had got, so each possibility is tried."""

_JOURNAL_KEY = b"\1" * 32
_SECRET = "a stand-in for a secret"


def replay_log(
    events: Sequence[e.Event],
    *,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    file: str | None = None,
) -> ReplayReport:
    """Cut the power after every commit of a history, or after `cuts` of them. No script is run.

    `file` is where the events came from, for the command that reproduces a violation. Raises `FormatError`
    if they are not a whole log.
    """
    fold_all(events)
    sealed = CIPHER.seal(sealing_key(FLEET_KEY), _SECRET)
    history = [replace(each, sealed=sealed) if isinstance(each, e.SecretSet) else each for each in events]
    possible = list(_cuts(history))
    results = {each.attempt: each.result for each in history if isinstance(each, e.AttemptClosed)}
    command = f"reconvene replay {shlex.quote(file)}" if file else "reconvene replay"
    commits = len({position for position, _ in possible})
    scope = f"cuts of everything at once, after {commits} commits, with open attempts unsent, running and finished"
    run, cases = partial(_trial, history, results, command), sample(possible, cuts, seed)
    return tally("log", seed, run, cases, jobs=jobs, possible=len(possible), scope=scope, progress=progress)


def _trial(
    history: Sequence[e.Event],
    results: dict[str, Result],
    command: str,
    case: tuple[tuple[int, Stage | None], int],
) -> Trial:
    (position, stage), seed = case
    sim = Simulation(seed % TIMINGS + position * TIMINGS, history[:position])
    sim.rig.conduct.rules.append(_as_recorded(history[position:], results))
    _build(sim.rig, stage, results)
    cut = f"everything lost power after position {position}" + (f"; attempts {stage}" if stage else "")
    return judge(sim, Simulation.settle, cut, f"{command} --cuts 1 --seed {seed}")


def _cuts(history: Sequence[e.Event]) -> Iterator[tuple[int, Stage | None]]:
    state = State()
    for event, following in zip(history, [*history[1:], None], strict=False):
        fold(state, event)
        if following is None or following.cause != event.cause:
            for stage in get_args(Stage) if state.attempts else [None]:
                yield event.position, stage


def _as_recorded(future: Sequence[e.Event], results: dict[str, Result]) -> Rule:
    """Attempts end as the history's own next attempts at the same work did, and otherwise succeed."""
    queues: dict[object, deque[Result]] = defaultdict(deque)
    for event in future:
        result = results.get(event.attempt) if isinstance(event, e.AttemptIssued) else None
        if isinstance(event, e.AttemptIssued) and result and result.outcome in ("succeeded", "failed"):
            queues[key_of(event), event.purpose, event.fingerprint].append(result)

    def rule(issued: e.AttemptIssued, work: Work) -> Act | None:
        result = results.get(issued.attempt)
        if result is None and (queue := queues[key_of(issued), issued.purpose, issued.fingerprint]):
            result = queue.popleft()
        if result and result.outcome == "failed":
            return Act(code=result.exit_code or 1)
        return Act(outputs=result.outputs) if result else None

    return rule


def _build(rig: Rig, stage: Stage | None, results: dict[str, Result]) -> None:
    """Give each node a machine whose journal agrees with the log."""
    state = rig.state
    deployed: dict[str, list[Task]] = defaultdict(list)
    for stack in state.stacks.values():
        for tasks in stack.tasks.values():
            for task in tasks.values():
                if task.last:
                    deployed[task.last.node].append(task)
    for node, presence in state.presence.items():
        box = rig.boxes[node] = Box(node, rig.fate)
        if presence.incarnation:
            journal = _Journal(rig, box)
            for task in deployed[node]:
                journal.add_task(task)
            for order in orders(state, node, str) if stage != "had not arrived" else ():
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
    for node in state.nodes:
        rig.start(node)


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

    def _put(self, kind: str, name: str, record: object) -> None:
        Table(kind, {}, type(record), self.records).put(name, record)

    def add_task(self, task: Task) -> None:
        if task.last and task.last.incarnation == self._state.presence[self._box.name].incarnation:
            self._install(task.last, Result("succeeded", task.outputs), running=not task.released)

    def add_attempt(self, order: Order, finished: bool, recorded: Result | None) -> None:
        issued = self._rig.past.issued[order.attempt]
        if issued.purpose in ("probe", "change"):
            return
        work = unpack(order.work, self._state.values)
        result = None
        if finished:
            outputs = self._rig.conduct.act(self._box, issued).outputs
            result = recorded if recorded and recorded.outcome == "failed" else Result("succeeded", outputs)
            self._rig.conduct.watch.inherit(order.attempt)
        else:
            self._rig.conduct.watch.starting(self._box, issued, 0)
        self._install(issued, result or Result("interrupted"), running=finished)
        if finished and issued.purpose in ("undo", "release"):
            for name in issued.holds:
                self.records.pop(f"service/{name.removeprefix('service:')}", None)
        self._put("order", order.attempt, replace(order, work=work, secrets=_secrets(work)))
        self._put(
            "cursor", order.attempt, Cursor(0, "started", "an earlier boot", work.timeout, result=result)
        )

    def _install(self, issued: e.AttemptIssued, result: Result, running: bool) -> None:
        work = unpack(work_of(self._state, issued), self._state.values)
        name, secrets = task_name(issued.stack, issued.step), _secrets(work)
        kept = Kept(
            issued.stack, issued.step, issued.attempt, issued.fingerprint, result, replace(work, actions=())
        )
        self._put("task", name, Installed(kept, secrets))
        env = work.env | {"RECONVENE_ATTEMPT": issued.attempt}
        for action in work.actions if running else ():
            if isinstance(action, Service):
                self._put(
                    "service", action.name, Supervised(action, name, env, work.user, secrets, issued.position)
                )


def _secrets(work: Work) -> dict[str, str]:
    return dict.fromkeys(work.secrets, CIPHER.seal(_JOURNAL_KEY, _SECRET))
