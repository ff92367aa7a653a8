"""Decides all that happens to an ad-hoc command: its request, each node's turn, and each node's answer.

A node that has not answered is given up only once its order has lapsed, so nothing starts after its answer.
"""

from collections.abc import Callable, Iterator, Sequence
from math import inf

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.features import EXEC
from reconvene.domain.limits import EXEC_BYTES, EXEC_START_SECONDS, OPEN_EXECS
from reconvene.domain.names import check_text
from reconvene.domain.work import Result
from reconvene.projections.assignment import exec_work
from reconvene.projections.obstacles import unreachable
from reconvene.projections.selectors import select
from reconvene.projections.state import ExecRecord, State

_CANCELLED = "it was cancelled"


def request(
    state: State, id: str, selector: str, command: Sequence[str], batch: int | None, timeout: float | None
) -> list[e.Event]:
    if isinstance(command, str) or not all(isinstance(each, str) for each in command):
        raise InputError("a command is a list of arguments, each of them text, such as ['ls', '-l']")
    if not (command and command[0]):
        raise InputError("there is no command to run")
    check_text(*command)
    if any("\0" in each for each in command):
        raise InputError("an argument holds a NUL character")
    if batch is not None and not (type(batch) is int and 0 < batch < 2**31):
        raise InputError(f"the batch must be a number of nodes, 1 or more, not {batch!r}")
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < inf):
        raise InputError(f"the timeout must be more than 0 seconds, not {timeout!r}")
    asked = e.ExecRequested(id, tuple(command), tuple(select(state, selector)), batch, timeout)
    if len(repr(exec_work(asked).actions).encode()) > EXEC_BYTES:
        raise InputError(f"the command is longer than {EXEC_BYTES:,} bytes")
    if len(state.execs) >= OPEN_EXECS:
        raise RejectedError(f"{OPEN_EXECS} commands are running already; wait for one to end")
    return [asked]


def cancel(state: State, id: str) -> list[e.Event]:
    if not (record := state.execs.get(id)) or record.cancelled:
        return []
    return [e.ExecCancelled(id), *_unreached(record, _CANCELLED)]


def abandon(state: State, id: str, why: str, now: float | None) -> list[e.Event]:
    """No node can be reached. With `now`, the nodes whose orders have lapsed are given up too."""
    if not (record := state.execs.get(id)):
        return []
    lapsed = [node for node, issued in record.open.items() if now is not None and now >= issued.lapses_at]
    return [*_unreached(record, why), *(e.ExecClosed(id, node, "unknown", error=why) for node in lapsed)]


def advance(
    state: State, now: float, new_id: Callable[[], str], is_live: Callable[[str], bool], cut_off: bool
) -> list[e.Event]:
    """The controller's part: give up on what will not answer, and send the command to the nodes that are next.

    It is `cut_off` when it has been without its broker for a while.
    """
    events: list[e.Event] = []
    for id, record in state.execs.items():
        if cut_off:
            events += abandon(state, id, "the controller cannot reach the broker", now)
            continue
        for issued in record.open.values():
            if why := _hopeless(state, record, issued, now):
                events.append(e.ExecClosed(id, issued.node, "unknown", error=why))
        events += _turns(state, record, now, new_id, is_live)
    return events


def answered(state: State, node: str, attempt: str, result: Result) -> Iterator[e.Event]:
    for record, issued in state.execs_on(node):
        if issued.attempt == attempt:
            verdict: e.ExecState = "failed"
            code, error = result.exit_code, result.error
            match result.outcome:
                case "succeeded":
                    verdict, code = "done", 0
                case "interrupted":
                    verdict, error = "unknown", "a crash cut it short, and it is not run again"
                case "withdrawn":
                    error = f"it never started: {_CANCELLED if record.cancelled else 'its order lapsed'}"
                case "stopped":
                    error = f"{_CANCELLED} while it ran"
            yield e.ExecClosed(issued.exec, node, verdict, code, error, result.output, result.end)


def _turns(
    state: State, record: ExecRecord, now: float, new_id: Callable[[], str], is_live: Callable[[str], bool]
) -> Iterator[e.Event]:
    id, batch = record.request.exec, record.request.batch
    room = (batch or inf) - len(record.open)
    if record.term not in ("", state.term):
        yield from _unreached(record, "the controller restarted before its turn")
        return
    too_late = room > 0 and now >= record.moved + EXEC_START_SECONDS
    for node in record.waiting:
        if why := _obstacle(state, node) or ("the controller did not reach it in time" if too_late else ""):
            yield e.ExecClosed(id, node, "unreached", error=why)
        elif room > 0 and is_live(node):
            room -= 1
            yield e.ExecIssued(id, node, new_id(), state.presence[node].incarnation, now + EXEC_START_SECONDS)


def _unreached(record: ExecRecord, why: str) -> Iterator[e.Event]:
    return (e.ExecClosed(record.request.exec, node, "unreached", error=why) for node in record.waiting)


def _obstacle(state: State, node: str) -> str:
    if node not in state.nodes:
        return "the node was removed"
    if state.nodes[node].state == "locked":
        return "the node is locked"
    if why := unreachable(state, node):
        return why.text
    return "" if EXEC in state.presence[node].features else f"upgrade the agent of {node}"


def _hopeless(state: State, record: ExecRecord, issued: e.ExecIssued, now: float) -> str:
    if now < issued.lapses_at:
        return ""
    if not (presence := state.presence.get(issued.node)):
        return "the node was removed before it answered"
    if presence.incarnation != issued.incarnation:
        return "the node lost its journal before it answered"
    if presence.link != "online" or EXEC not in presence.features:
        return "the node went out of reach before it answered"
    timed_out = issued.lapses_at + (record.request.timeout or inf)
    if now >= min(timed_out, record.cancelled.time if record.cancelled else inf) + EXEC_START_SECONDS:
        return "the node did not say that it had stopped"
    return ""
