"""`up`: everything on this machine."""

from contextlib import AsyncExitStack
from typing import Annotated

from typer import Option

import reconvene
from reconvene.cli.commands.stacks import announce_revision, confirmed
from reconvene.cli.display.words import dim
from reconvene.cli.options import (
    AllowHost,
    AllowOutage,
    Inventories,
    Json,
    Prune,
    StackFile,
    Timeout,
    Vars,
    VarsFiles,
    Waiting,
    Yes,
    variables,
)
from reconvene.cli.places import Place
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import Styled, say, say_error
from reconvene.domain.errors import Error, WaitTimeoutError


async def up(
    place: Place,
    file: StackFile,
    once: Annotated[bool, Option("--once", help="Stop everything at a final state.")] = False,
    var: Vars = None,
    vars_file: VarsFiles = None,
    inventory: Inventories = None,
    timeout: Timeout = None,
    prune: Prune = False,
    yes: Yes = False,
    allow_outage: AllowOutage = False,
    allow_host: AllowHost = False,
    json: Json = False,
) -> None:
    """Run a stack on this machine, with a local agent for each node."""
    async with until_stopped(finishes=once), AsyncExitStack() as started:
        waiting, stack = (
            Waiting(True, timeout, json),
            reconvene.load(file, variables(var), vars_files=vars_file, inventory=inventory),
        )
        fleet, broker, applied = await confirmed(
            lambda undo: started.enter_async_context(
                reconvene.up(
                    stack,
                    place.home,
                    store=place.store,
                    prune=prune,
                    allow_undo=undo,
                    allow_outage=allow_outage,
                    allow_host=allow_host,
                )
            ),
            yes,
        )
        page = await started.enter_async_context(reconvene.dashboard(fleet, listen="127.0.0.1:0"))
        say(
            [dim("dashboard: "), Styled(page, "cyan underline")],
            [dim("broker:    "), broker],
            [dim("nodes:     "), str(place.home / "nodes")],
            err=json,
        )
        try:
            await announce_revision(fleet, applied, waiting)
        except Error as error:
            if once or isinstance(error, WaitTimeoutError):
                raise
            say_error(error)
        if not once:
            from reconvene.cli.waiting import follow_changes

            say([dim("still running: `reconvene apply` changes it, and Ctrl-C stops everything")], err=json)
            await follow_changes(fleet, stack.name, json=json)
