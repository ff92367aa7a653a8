"""Commands that steer an update which is under way."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reconvene
from reconvene.cli.commands.stacks import announce
from reconvene.cli.display.words import bold, counted
from reconvene.cli.options import (
    Json,
    NodeName,
    Outputs,
    RequestId,
    StackName,
    StepName,
    Timeout,
    Waiting,
    pairs,
    seconds,
)
from reconvene.cli.places import AnyFleet, Target
from reconvene.cli.terminal import say, say_json
from reconvene.domain.errors import InputError

ATTEMPTS_SHOWN = 20


async def cancel(
    fleet: AnyFleet,
    stack: StackName,
    force: Annotated[bool, Option("--force", help="Also stop steps that are not repeatable.")] = False,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Stop an update. Nothing is rolled back."""
    attempts = await fleet.cancel(stack, force=force, request_id=request_id)
    if json:
        return say_json({"stack": stack, "attempts": attempts})
    say([bold(stack), ": cancelled; nothing is rolled back"])
    for each in attempts[:ATTEMPTS_SHOWN]:
        fate = (
            "asked to stop, not yet confirmed"
            if each.stopping
            else "not repeatable, so left to finish (--force stops it)"
        )
        say(f"  {each.step} on {each.node}, attempt {each.attempt}: {fate}")
    if rest := len(attempts[ATTEMPTS_SHOWN:]):
        say(f"  and {counted(rest, 'more attempt')}; --json lists all")
    return None


async def pause(fleet: AnyFleet, stack: StackName, request_id: RequestId = None) -> None:
    """Start nothing more, and let running attempts finish."""
    await fleet.pause(stack, request_id=request_id)
    say([bold(stack), ": paused; running attempts finish"])


async def resume(fleet: AnyFleet, waiting: Waiting, stack: StackName, request_id: RequestId = None) -> None:
    """Go on after a pause or a cancel."""
    await fleet.resume(stack, request_id=request_id)
    await announce(fleet, stack, "resumed", waiting)


async def retry(fleet: AnyFleet, waiting: Waiting, stack: StackName, request_id: RequestId = None) -> None:
    """Try again whatever has failed."""
    await fleet.retry(stack, request_id=request_id)
    await announce(fleet, stack, "what has failed is tried again", waiting)


async def approve(
    fleet: AnyFleet, waiting: Waiting, stack: StackName, step: StepName, request_id: RequestId = None
) -> None:
    """Let a step that waits for approval go on."""
    await fleet.approve(stack, step, request_id=request_id)
    await announce(fleet, stack, f"{step} approved", waiting)


async def rerun(
    fleet: AnyFleet,
    waiting: Waiting,
    stack: StackName,
    step: StepName,
    node: Annotated[str | None, Argument(metavar="[NODE]", help="Only on this node.")] = None,
    request_id: RequestId = None,
) -> None:
    """Run a step again though nothing has changed."""
    await fleet.rerun(stack, step, node, request_id=request_id)
    await announce(fleet, stack, f"{step} runs again" + (f" on {node}" if node else ""), waiting)


async def resolve(
    target: Target,
    waiting: Waiting,
    stack: StackName,
    step: StepName,
    node: NodeName,
    done: Annotated[bool, Option("--done", help="It did its work.")] = False,
    again: Annotated[bool, Option("--again", help="Run it again.")] = False,
    output: Outputs = None,
    request_id: RequestId = None,
) -> None:
    """Decide about a task that is held, failed or on a silent node."""
    if done == again:
        raise InputError("give exactly one of --done and --again")
    if again and output:
        raise InputError("--output goes with --done; a task that runs again gives its own outputs")
    outputs = pairs("--output", output)
    async with target.open() as fleet:
        await fleet.resolve(stack, step, node, done=done, outputs=outputs or None, request_id=request_id)
        await announce(
            fleet, stack, f"{step} on {node} {'counts as done' if done else 'runs again'}", waiting
        )


async def signal(
    target: Target,
    attempt: Annotated[str, Argument(metavar="ATTEMPT", help="The waiting attempt: $RECONVENE_ATTEMPT.")],
    fail: Annotated[bool, Option("--fail", help="Make the attempt fail.")] = False,
    output: Outputs = None,
    agent_dir: Annotated[
        Path | None,
        Option(
            metavar="DIR", readable=False, help="Send it through the agent in this folder; needs no home."
        ),
    ] = None,
    timeout: Timeout = None,
    request_id: RequestId = None,
) -> None:
    """End an attempt's wait for a signal."""
    limit, outputs = seconds(timeout), pairs("--output", output)
    if agent_dir is None:
        async with target.open() as fleet:
            await fleet.signal(attempt, fail=fail, outputs=outputs, request_id=request_id)
    elif request_id is not None:
        raise InputError("--request-id needs the log, and so does not go with --agent-dir")
    else:
        patience = {} if limit is None else {"timeout": limit}
        await reconvene.signal_agent(agent_dir, attempt, fail=fail, outputs=outputs, **patience)
    say(f"signal accepted for attempt {attempt}")
