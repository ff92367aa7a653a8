"""What the state asks of one node, and whether a node has followed this log or another."""

import shlex
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from reconvene.domain.events import ONCE, ExecRequested
from reconvene.domain.features import CONTENT, EXEC, RESOURCES, lacking
from reconvene.domain.inlining import base64_reference, inlined
from reconvene.domain.messages import EXEC_STEP, Keep, Order
from reconvene.domain.spec import Call, Run
from reconvene.domain.work import GIVEN, Halt, Work, is_sealed, sealed_parts
from reconvene.projections.render.aftercare import made_by, script_or_call
from reconvene.projections.render.want import fitting_step, work_of
from reconvene.projections.state import State

LAUNCH_SECONDS = 0.5
"""A node's time for an ad-hoc command ends so much early, since the launch follows its last look at the clock."""


def orders(state: State, node: str, seal: Callable[[str], str], heard_at: float = 0.0) -> tuple[Order, ...]:
    """`seal` turns a secret as the log holds it into one that only the node can open.

    `heard_at` is a time on the log's clock by which the controller had the report that it answers.

    An attempt is kept from an agent that would misread it, as after a downgrade.
    """
    found = []
    for current in state.open_on(node):
        issued = current.issued
        work = work_of(state, issued)
        features = state.presence[node].features
        seals = bool(work.secret_outputs)
        if lacking(work.actions, features, issued.stops, bool(issued.lapses_at), seals, work.is_resource):
            continue
        if CONTENT not in features and any(map(base64_reference, work.actions)):
            work = replace(work, actions=tuple(map(inlined, work.actions)))
        secrets = {name: seal(state.secrets[name][1]) for name in work.secrets if name in state.secrets}
        task = state.task(state.attempts[node][issued.attempt])
        calls = issued.purpose == "watch" or any(isinstance(action, Call) for action in work.actions)
        if previous := made_by(state, task) if calls and RESOURCES in features else None:
            sealed = {name: text for name, text in task.outputs.items() if is_sealed(text)}
            secrets |= {GIVEN + name: seal(sealed_parts(text)[0]) for name, text in sealed.items()}
        found.append(
            Order(
                issued.attempt,
                issued.stack,
                issued.step,
                work,
                issued.fingerprint,
                current.halt,
                current.signals,
                secrets,
                issued.guards,
                issued.holds,
                issued.stops,
                issued.lapses_at - heard_at if issued.lapses_at else None,
                reloads=issued.reloads,
                was=_earlier_names(state, issued.stack, issued.step),
                previous=previous,
            )
        )
    return (*found, *_exec_orders(state, node, heard_at))


def _earlier_names(state: State, stack: str, step: str) -> tuple[str, ...]:
    record = state.stacks[stack]
    earlier = record.formerly.get(step, ())
    return tuple(name for name in earlier if name not in record.current.steps and name not in record.tasks)


def exec_work(request: ExecRequested) -> Work:
    run = Run(script=f"exec {shlex.join(request.command)}")
    return Work(actions=(run,), timeout=request.timeout, repeatable=False, sync=False)


def _exec_orders(state: State, node: str, heard_at: float) -> Iterator[Order]:
    presence = state.presence[node]
    for record, issued in state.execs_on(node):
        if issued.incarnation == presence.incarnation and EXEC in presence.features:
            halt: Halt = "stop" if record.cancelled else "go"
            work, left = exec_work(record.request), issued.lapses_at - LAUNCH_SECONDS - heard_at
            yield Order(issued.attempt, "", EXEC_STEP + issued.exec, work, halt=halt, lapses_in=left)


def keeps(state: State, node: str) -> tuple[Keep, ...]:
    found = []
    for stack in state.stacks.values():
        for name, tasks in stack.tasks.items():
            task = tasks.get(node) or tasks.get(ONCE)
            if task and task.fingerprint and not (task.open or task.borrower) and task.last:
                last, step = task.watcher or task.last, fitting_step(stack, name, task.last)
                if last.node == node and (last.holds or step.check):
                    keep = Keep(last.stack, last.step, last.attempt, None, step.check_every, task.soaking)
                    check = script_or_call(state, name, task.last, "check")
                    if not isinstance(check, Call):
                        keep = replace(keep, check=check)
                    elif RESOURCES in state.presence[node].features:
                        keep = replace(keep, call=check, previous=made_by(state, task))
                    found.append(keep)
    return tuple(found)


def mark(state: State) -> str:
    """Names this history: the term, and the last event that its controller wrote."""
    return f"{state.term}:{state.terms[state.term][0]}"


def lies_within(state: State, node_mark: str, position: int) -> bool:
    """Whether an assignment with this mark and position can have come from this log."""
    term, _, written = node_mark.rpartition(":")
    if term not in state.terms or not (written.isascii() and written.isdigit() and len(written) < 20):
        return False
    last_written, end = state.terms[term]
    return int(written) <= last_written and position <= (end or state.position)
