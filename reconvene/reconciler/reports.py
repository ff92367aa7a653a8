"""Turns what a node says into events. Whatever it repeats, or has no standing to say, changes nothing."""

from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from reconvene.domain import events as e
from reconvene.domain import limits
from reconvene.domain.messages import EXEC_STEP, Drift, Progress, Report, ServiceHealth
from reconvene.domain.values import canonical, map_text
from reconvene.domain.work import Result, Signal, is_sealed, outputs_problem, sealed_parts
from reconvene.projections.assignment import lies_within
from reconvene.projections.planner.survey import Cache, survey
from reconvene.projections.render.want import fitting_step, work_of
from reconvene.projections.state import Open, State, Task, TaskKey
from reconvene.projections.verdicts import Stop
from reconvene.reconciler import execs
from reconvene.reconciler.sealing import Seal

TEXT_CHARS = 2_000
"""Of an error, a note or any other remark from a node."""
EXITS_LOGGED = 3
"""After these, a service that stays down adds nothing to the log."""


def refusal(state: State, node: str, report: Report) -> Literal["ahead", "outdated_journal"] | None:
    presence = state.presence[node]
    if report.mark and report.mark == presence.accepted:
        return None
    if report.mark and not lies_within(state, report.mark, report.position):
        return "ahead"
    if report.incarnation == presence.incarnation and report.position < presence.floor:
        return "outdated_journal"
    return None


def events_from(state: State, node: str, report: Report) -> list[e.Event]:
    """What is new in a report from the node's one live session."""
    presence = state.presence[node]
    if why := refusal(state, node, report):
        ahead = e.NodeAhead(node, report.incarnation, report.mark, report.kept or ())
        known = state.ahead.get(node)
        same = known and _told(known) == _told(ahead) and presence.link == "ahead"
        return [ahead] if why == "ahead" and report.kept is not None and not same else []
    events: list[e.Event] = []
    seen = (presence.link, presence.session, presence.incarnation, presence.heard, node in state.unconfirmed)
    same_agent = seen == ("online", report.session, report.incarnation, True, False)
    had = presence.facts if report.incarnation == presence.incarnation else None
    facts = report.facts and report.facts.steadied(had)
    facts = None if facts == had else facts
    if facts or not (same_agent and (presence.features, presence.rest) == (report.features, report.rest)):
        agent = (report.version, report.damaged[:TEXT_CHARS], report.features, facts, report.rest)
        events.append(e.NodeOnline(node, report.session, report.incarnation, *agent))
    if (trouble := report.trouble[:TEXT_CHARS]) != presence.trouble:
        events.append(e.NodeTroubled(node, trouble))
    if report.incarnation == presence.incarnation:
        room = limits.REJECTIONS_PER_NODE - presence.rejections
        for event in _news(state, node, report):
            room -= isinstance(event, e.Rejection)
            if room >= 0 or not isinstance(event, e.Rejection):
                events.append(event)
    return events


def _told(ahead: e.NodeAhead) -> object:
    """Equal for equal news, though a secret output is sealed anew in each report."""
    return ahead.mark, map_text(ahead.kept, lambda text: sealed_parts(text)[1] if is_sealed(text) else text)


def _news(state: State, node: str, report: Report) -> Iterator[e.Event]:
    answered = state.presence[node].answered
    taken: list[str] = []
    for signal in {signal.id: signal for signal in report.signals}.values():
        if signal.id not in answered and len(signal.id) <= limits.NAME_BYTES:
            verdict = judge_signal(state, signal, node, taken.count(signal.attempt))
            taken += [signal.attempt] if isinstance(verdict, e.SignalReceived) else []
            yield verdict
    for progress in {progress.attempt: progress for progress in report.attempts}.values():
        key = state.attempts.get(node, {}).get(progress.attempt)
        if key and (current := state.task(key).open):
            yield from _progress(state, current, progress)
        elif progress.result and progress.step.startswith(EXEC_STEP):
            yield from execs.answered(state, node, progress.attempt, _bounded(progress.result))
        elif progress.result and progress.attempt not in answered:
            tasks = _tasks(state, progress.stack, progress.step, node)
            if all(progress.attempt != task.closed for _, task in tasks):
                why = "it names no attempt that is open on this node"
                names = [
                    text[: limits.NAME_BYTES] for text in (progress.attempt, progress.stack, progress.step)
                ]
                yield e.ResultRejected(names[0], why, names[0], node, names[1], names[2])
    for health in {health.name: health for health in report.services or ()}.values():
        yield from _health(state, node, health)
    for drift in {drift.attempt: drift for drift in report.drift}.values():
        yield from _drift(state, node, drift)


def _tasks(state: State, stack: str, step: str, node: str) -> Iterator[tuple[TaskKey, Task]]:
    """Those that a node may mean. It knows a renamed step by the name under which that ran."""
    for name in state.stacks[stack].names_of(step) if stack in state.stacks else ():
        for slot in (node, e.ONCE):
            yield (key := TaskKey(stack, name, slot)), state.task(key)


def _progress(state: State, current: Open, progress: Progress) -> Iterator[e.Event]:
    issued = current.issued
    names = (issued.stack, issued.step, issued.node, issued.attempt)
    if progress.result:
        yield e.AttemptClosed(*names, _vetted(state, current, progress.result))
    elif (note := progress.note[:TEXT_CHARS]) != current.note and (
        current.notes < limits.NOTES_PER_ATTEMPT or not note
    ):
        yield e.AttemptNoted(*names, note)


def _vetted(state: State, current: Open, result: Result) -> Result:
    """Hold any agent to the limits, and turn into a failure whatever would be issued again for ever."""
    issued, problem = current.issued, None
    if result.outcome == "succeeded":
        work = work_of(state, issued)
        problem = outputs_problem(result.outputs, work.outputs, work.secret_outputs)
    elif result.outcome != "failed" and current.halt == "go":
        gave_way = result.outcome == "withdrawn" or (result.outcome == "stopped" and issued.repeatable)
        guarded = gave_way and issued.guards and result.observed
        if issued.lapses_at and result.outcome == "withdrawn" and not guarded:
            result = replace(result, observed={})
            if state.presence[issued.node].lapses_like(issued) >= limits.LAPSES_PER_DEADLINE:
                problem = f"its order lapsed more than {limits.LAPSES_PER_DEADLINE} times in a row"
        elif not (guarded or (result.outcome == "interrupted" and not issued.repeatable)):
            problem = f"the node reported it {result.outcome}, unasked"
    if problem:
        result = replace(result, outcome="failed", error=problem)
    if len(canonical(result.observed)) > limits.OUTPUTS_BYTES or not (
        issued.guards or issued.purpose in ("probe", "change")
    ):
        result = replace(result, observed={})
    return _bounded(result)


def _bounded(result: Result) -> Result:
    outputs = result.outputs if result.outcome == "succeeded" else {}
    return replace(
        result,
        outputs=outputs,
        error=result.error[:TEXT_CHARS],
        killed=result.killed[:TEXT_CHARS],
        output=result.output[-limits.OUTPUT_TAIL_BYTES :],
    )


def _health(state: State, node: str, health: ServiceHealth) -> Iterator[e.Event]:
    """While an attempt that may start or stop the service is open, its result is awaited instead."""
    known = state.services.get(node, {}).get(health.name)
    if known is None or known.stopped or state.task(known.owner).open:
        return
    if any(f"service:{health.name}" in current.issued.holds for current in state.open_on(node)):
        return
    exits = max(known.exits, health.exits) if health.attempt == known.attempt else known.exits
    settles = known.in_doubt or (known.is_starting and health.cause)
    if health.up != known.up or known.exits < exits <= EXITS_LOGGED or (exits and not known.exits) or settles:
        yield e.ServiceChanged(
            node,
            stack=known.owner.stack,
            step=known.owner.step,
            service=health.name,
            up=health.up,
            exits=exits,
            why=health.cause[:TEXT_CHARS],
            output=health.output[-TEXT_CHARS:],
        )


def _drift(state: State, node: str, drift: Drift) -> Iterator[e.Event]:
    for key, task in _tasks(state, drift.stack, drift.step, node):
        watched = task.watcher or task.last
        if not (task.last and watched and (watched.attempt, watched.node) == (drift.attempt, node)):
            continue
        if task.fingerprint and not (task.open or task.borrower):
            every = fitting_step(state.stacks[key.stack], key.step, task.last).check_every
            recurring = drift.lasted < max(limits.REPAIR_HOLDS_SECONDS, 10 * every)
            names, detail = (key.stack, key.step, node, key.slot == e.ONCE), drift.detail[:TEXT_CHARS]
            yield e.DriftDetected(*names, attempt=drift.attempt, detail=detail, recurring=recurring)


def sealed_signal(state: State, signal: Signal, seal: Seal) -> Signal:
    """The signal as the log may hold it. One for no open attempt is rejected, and its outputs are not logged."""
    _, current = _open(state, signal.attempt)
    secret = work_of(state, current.issued).secret_outputs if current else ()
    return replace(signal, outputs=seal(signal.outputs, secret)) if secret and signal.outputs else signal


def _open(state: State, attempt: str) -> tuple[TaskKey | None, Open | None]:
    key = next((keys[attempt] for keys in state.attempts.values() if attempt in keys), None)
    return key, state.task(key).open if key else None


def judge_signal(
    state: State, signal: Signal, via: str = "", taken: int = 0, cache: Cache | None = None
) -> e.SignalReceived | e.SignalRejected:
    """`via` is the node that relayed it, if any did; `taken` counts signals accepted in this same commit."""
    key, current = _open(state, signal.attempt)
    why = None
    if key is None or current is None:
        key = _closed(state, signal.attempt)
        why = "the attempt has ended" if key else "no such attempt is open; it may have been superseded"
    elif via and via != current.issued.node:
        why = f"the attempt runs on {current.issued.node}, not on {via}"
    elif len(current.signals) + taken >= current.issued.waits:
        why = "the attempt has had its signal" if current.issued.waits else "the attempt waits for no signal"
    elif current.halt == "stop" or (not via and _is_outdated(state, key, current, cache)):
        why = "the attempt was cancelled or superseded"
    elif not (why := outputs_problem(signal.outputs, (), work_of(state, current.issued).secret_outputs)):
        return e.SignalReceived(key.stack, key.step, current.issued.node, signal.attempt, signal)
    stack, step, _ = key or ("", "", "")
    return e.SignalRejected(signal.attempt[: limits.NAME_BYTES], why, signal.id, via, stack, step)


def _closed(state: State, attempt: str) -> TaskKey | None:
    for name, stack in state.stacks.items():
        for step, tasks in stack.tasks.items():
            for slot, task in tasks.items():
                if task.closed == attempt:
                    return TaskKey(name, step, slot)
    return None


def _is_outdated(state: State, key: TaskKey, current: Open, cache: Cache | None) -> bool:
    """Whether the attempt is to be stopped, though no controller has said so yet."""
    if current.issued.position > max(state.stacks[key.stack].current.position, state.roster_at):
        return False
    return survey(state, cache).stacks[key.stack].verdict(key.step, key.slot) == Stop("stop")
