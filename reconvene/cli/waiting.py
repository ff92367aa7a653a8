"""Following a stack to a final state, and telling how it ended."""

from contextlib import nullcontext
from math import inf

import anyio
import msgspec

from reconvene.cli.display.status import (
    FAILURE_OUTPUT_LINES,
    NO_CONTROLLER,
    attention_lines,
    headline,
    silent_controller,
    trouble_lines,
)
from reconvene.cli.places import AnyFleet
from reconvene.cli.progress import Progress, progress
from reconvene.cli.terminal import say, say_error, say_json, warn
from reconvene.domain import events as e
from reconvene.domain.errors import Error, SupersededError, WaitTimeoutError
from reconvene.domain.views import Applied, StackStatus, TaskStatus
from reconvene.reconciler.tasks import plain_errors

LOOK_SECONDS = 1.0
FIRST_LOOK_SECONDS = 60.0
"""How long past its timeout a wait still hopes for one status. A server that is away is tried without end."""
LOOKS_WITHOUT_CONTROLLER = 3
"""One that is starting gets this long before its absence is worth a word."""


async def follow(
    fleet: AnyFleet,
    stack: str,
    *,
    revision: int | None = None,
    timeout: float | None = None,
    json: bool = False,
    applied: Applied | None = None,
) -> None:
    """Show progress until a final state. Raises an `Error` unless that is `converged` or `deleted`."""
    with nullcontext(lambda status: None) if json else progress() as update:
        async with plain_errors(), anyio.create_task_group() as tasks:
            tasks.start_soon(_mind_the_controller, fleet)
            status, error = await _watch(fleet, stack, revision, timeout, update)
            tasks.cancel_scope.cancel()
    if error is None and status.state not in ("converged", "deleted"):
        verb = "" if status.state == "failed" else "is "
        error = Error(f"stack {stack} {verb}{status.state}" + (f": {status.reason}" if status.reason else ""))
    failed = []
    if isinstance(error, SupersededError) and revision is not None:
        failed = await _failures(
            fleet, stack, revision, applied.position if applied and applied.changed else 0
        )
    if json:
        more = msgspec.structs.asdict(applied) if applied else {}
        replaced = {"revision": revision or status.revision, "latest": status.revision, "failed": failed}
        say_json({**more, **msgspec.structs.asdict(status), **replaced, "error": error and str(error)})
    else:
        say(*trouble_lines(stack, failed, FAILURE_OUTPUT_LINES))
        say(*attention_lines(status, FAILURE_OUTPUT_LINES), headline(status))
    if error:
        raise error


async def follow_changes(fleet: AnyFleet, stack: str, *, json: bool) -> None:
    """Follow the stack again whenever something reopens it, until cancelled."""
    while True:
        try:
            since = (await fleet.status(stack)).position
            async for event in fleet.events(after=since, follow=True, stack=stack):
                if isinstance(event, e.RevisionApplied | e.AttemptIssued):
                    break
            await follow(fleet, stack, json=json)
        except Error as error:
            say_error(error)
            await anyio.sleep(LOOK_SECONDS)


async def _watch(
    fleet: AnyFleet, stack: str, revision: int | None, timeout: float | None, update: Progress
) -> tuple[StackStatus, Error | None]:
    deadline = anyio.current_time() + (inf if timeout is None else timeout)
    changes = fleet.watch(stack, revision=revision)
    with anyio.CancelScope(deadline=deadline + FIRST_LOOK_SECONDS) as first_look:
        update(status := await anext(changes))
    if first_look.cancelled_caught:
        raise WaitTimeoutError(f"timed out after {timeout:g}s, with no word of how stack {stack} stands")
    try:
        with anyio.CancelScope(deadline=deadline):
            async for status in changes:
                update(status)
            return status, None
    except SupersededError as error:
        return status, error
    if status.is_final:
        return status, None
    why = f": {status.reason}" if status.reason else ""
    return status, WaitTimeoutError(
        f"timed out after {timeout:g}s; stack {stack} is still {status.state}{why}"
    )


async def _mind_the_controller(fleet: AnyFleet) -> None:
    absent, silent = 0, None
    while True:
        await anyio.sleep(LOOK_SECONDS)
        try:
            absent = 0 if await fleet.has_controller() else absent + 1
            was_silent, silent = silent, await fleet.controller_silence()
        except Error:
            continue
        if absent == LOOKS_WITHOUT_CONTROLLER:
            warn(NO_CONTROLLER)
        if silent and not was_silent:
            warn(silent_controller(silent))


async def _failures(fleet: AnyFleet, stack: str, revision: int, since: int) -> list[TaskStatus]:
    """The tasks that `revision` left failed. Once it is rolled back, only the log remembers them."""
    failed: dict[tuple[str, str], TaskStatus] = {}
    async for event in fleet.events(after=since, stack=stack):
        if isinstance(event, e.RevisionApplied):
            if event.revision > revision:
                break
            failed.clear()
        elif isinstance(event, e.AttemptClosed):
            failed.pop(key := (event.step, event.node), None)
            if (result := event.result).outcome == "failed":
                failed[key] = TaskStatus(
                    *key, "failed", reason=result.error, exit_code=result.exit_code, output=result.output
                )
        elif isinstance(event, e.ServiceChanged) and event.exits and not event.up:
            why, key = f"service {event.service} {event.why}", (event.step, event.node)
            failed.setdefault(key, TaskStatus(*key, "failed", reason=why, output=event.output))
    return list(failed.values())
