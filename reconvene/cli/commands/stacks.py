"""Commands that check, preview, change and await a stack."""

import sys
from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from typer import Argument, Option

import reconvene
from reconvene.cli.display.words import bold, counted
from reconvene.cli.options import (
    AllowOutage,
    Inventories,
    Json,
    Limit,
    Message,
    Now,
    Prune,
    RequestId,
    StackFile,
    StackName,
    Timeout,
    Vars,
    VarsFiles,
    Waiting,
    Yes,
    seconds,
    variables,
)
from reconvene.cli.places import AnyFleet, Target
from reconvene.cli.terminal import can_ask, confirm, say, say_either, say_json, warn
from reconvene.domain.errors import ConfirmationError, InputError, RejectedError, unknown

T = TypeVar("T")


async def validate(
    target: Target,
    file: StackFile,
    var: Vars = None,
    vars_file: VarsFiles = None,
    inventory: Inventories = None,
    json: Json = False,
) -> None:
    """Check a stack file, against the fleet if there is one."""
    try:
        stack = reconvene.load(file, variables(var), vars_files=vars_file, inventory=inventory)
        if target.exists():
            async with target.open() as fleet:
                warnings = (await fleet.plan(stack)).warnings
        else:
            warnings = reconvene.validate(stack)
    except InputError as error:
        if json:
            say_json({"valid": False, "file": error.file, "line": error.line, "error": str(error)})
        raise
    warn(*warnings)
    if json:
        say_json(
            {
                "valid": True,
                "stack": stack.name,
                "steps": len(stack.steps),
                "nodes": len(stack.nodes),
                "warnings": warnings,
            }
        )
    else:
        size = f"{counted(len(stack.steps), 'step')}, {counted(len(stack.nodes), 'node')}"
        say([f"{file} is valid: stack ", bold(stack.name), f", {size}"])


async def plan(
    target: Target,
    file: StackFile,
    var: Vars = None,
    vars_file: VarsFiles = None,
    inventory: Inventories = None,
    prune: Prune = False,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Show what applying a stack file would run, and why."""
    from reconvene.cli.display.reasons import plan_lines

    stack = reconvene.load(file, variables(var), vars_files=vars_file, inventory=inventory)
    async with target.open() as fleet:
        planned = await fleet.plan(stack, prune=prune, limit=limit)
    warn(*planned.warnings)
    say_either(planned, plan_lines(planned), json=json)


async def apply(
    target: Target,
    waiting: Waiting,
    file: StackFile,
    var: Vars = None,
    vars_file: VarsFiles = None,
    inventory: Inventories = None,
    prune: Prune = False,
    limit: Limit = None,
    if_revision: Annotated[
        int | None, Option(metavar="N", min=0, help="Refuse unless the stack is at this revision; 0 if new.")
    ] = None,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    now: Now = False,
    message: Message = "",
    if_changed: Annotated[
        bool, Option("--if-changed", help="Do nothing if this is what was last applied, however that ended.")
    ] = False,
    request_id: RequestId = None,
) -> None:
    """Make a stack file what is wanted."""
    stack = reconvene.load(file, variables(var), vars_files=vars_file, inventory=inventory)
    async with target.open() as fleet:
        applied = await confirmed(
            lambda undo: fleet.apply(
                stack,
                prune=prune,
                limit=limit,
                if_revision=if_revision,
                allow_undo=undo,
                allow_outage=allow_outage,
                now=now,
                message=message,
                if_changed=if_changed,
                request_id=request_id,
            ),
            yes,
        )
        await announce_revision(fleet, applied, waiting)


async def wait(
    target: Target,
    stack: StackName,
    revision: Annotated[
        int | None, Option(metavar="N", help="Wait for this revision, and fail if it is replaced.")
    ] = None,
    timeout: Timeout = None,
    json: Json = False,
) -> None:
    """Wait until a stack reaches a final state."""
    from reconvene.cli.waiting import follow

    limit = seconds(timeout)
    async with target.open() as fleet:
        await follow(fleet, stack, revision=revision, timeout=limit, json=json)


async def rollback(
    fleet: AnyFleet,
    waiting: Waiting,
    stack: StackName,
    to: Annotated[int | None, Option(metavar="N", help="Return to this revision.")] = None,
    message: Message = "",
    yes: Yes = False,
    request_id: RequestId = None,
) -> None:
    """Return to the steps and variables that last converged, or to those of a chosen revision."""
    await announce_revision(
        fleet, await fleet.rollback(stack, to=to, message=message, request_id=request_id), waiting
    )


async def delete(
    fleet: AnyFleet,
    waiting: Waiting,
    stack: StackName,
    yes: Yes = False,
    now: Now = False,
    message: Message = "",
    request_id: RequestId = None,
) -> None:
    """Undo a stack's steps in reverse order. Its nodes stay."""
    applied = await confirmed(
        lambda undo: fleet.delete(stack, allow_undo=undo, now=now, message=message, request_id=request_id),
        yes,
    )
    await announce_revision(fleet, applied, waiting)


async def schema(
    recipe: Annotated[bool, Option("--recipe", help="That of recipe files.")] = False, json: Json = True
) -> None:
    """Print the JSON Schema of stack files, for editors."""
    say_json(reconvene.schema(recipe=recipe))


async def recipe(name: Annotated[str | None, Argument(help="The recipe to print.")] = None) -> None:
    """List the built-in recipes, or print one to read or copy."""
    from reconvene.adapters.stackfile.recipes import BUILT_IN

    texts = {file.stem: file.read_text("utf-8") for file in sorted(BUILT_IN.glob("*.yaml"))}
    if name is None:
        for each, text in texts.items():
            say([bold(f"{each:14}"), text.splitlines()[0].removeprefix("# ")])
    elif name in texts:
        sys.stdout.write(texts[name])
    else:
        raise unknown("built-in recipe", name, texts)


async def confirmed(change: Callable[[bool], Awaitable[T]], yes: bool) -> T:
    """Make `change`, which is told whether it may undo things, asking first if it has to."""
    try:
        return await change(yes)
    except ConfirmationError as error:
        undone = "this takes something away, or runs it again:" + "".join(
            f"\n  {line}" for line in error.undone
        )
    if not can_ask():
        raise InputError(f"{undone}\nnothing was stored; pass --yes to confirm")
    say(undone, err=True)
    if not confirm("Go ahead?"):
        raise RejectedError("not confirmed; nothing was stored")
    return await change(True)


async def announce_revision(fleet: AnyFleet, applied: "reconvene.Applied", waiting: Waiting) -> None:
    warn(*applied.warnings)
    revision = f"revision {applied.revision}"
    what = f"{revision} applied" if applied.changed else f"unchanged at {revision}"
    await announce(fleet, applied.stack, what, waiting, applied)


async def announce(
    fleet: AnyFleet,
    stack: str,
    what: str,
    waiting: Waiting,
    applied: "reconvene.Applied | None" = None,
) -> None:
    """Say what was done to the stack, and follow it if that is wanted."""
    if not waiting.json:
        say([bold(stack), f": {what}"])
    if waiting.wait:
        from reconvene.cli.waiting import follow

        revision = applied.revision if applied else None
        await follow(
            fleet, stack, revision=revision, timeout=waiting.timeout, json=waiting.json, applied=applied
        )
    elif waiting.json:
        say_json(applied or (await fleet.status(stack)).stacks[stack])
