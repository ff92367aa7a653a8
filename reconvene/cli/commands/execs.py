"""The command that runs another on chosen nodes."""

from typing import Annotated

import anyio
from typer import Argument, Exit, Option

import reconvene
from reconvene.cli.options import Json, RequestId, seconds
from reconvene.cli.places import AnyFleet
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import say, say_json

GATHER_SECONDS = 1.0
"""Output waits this long for other nodes to say the same."""


async def exec_(
    fleet: AnyFleet,
    selector: Annotated[str, Argument(metavar="SELECTOR", help="Nodes, globs, groups or VAR=VALUE.")],
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="A program and its arguments.")],
    batch: Annotated[int | None, Option(metavar="N", help="On this many nodes at a time.")] = None,
    timeout: Annotated[
        str | None, Option(metavar="T", help="Stop it on a node after this long (90s, 10m).")
    ] = None,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Run a command once, now, on the chosen nodes that are online."""
    from reconvene.cli.display.execs import Chorus, outcome_lines

    limit, chorus = seconds(timeout), Chorus()
    results: dict[str, reconvene.Execution] = {}

    async def keep_printing() -> None:
        while True:
            await anyio.sleep(GATHER_SECONDS)
            say(*chorus.lines(results))

    try:
        async with until_stopped(finishes=True), anyio.create_task_group() as tasks:
            tasks.start_soon(keep_printing)
            hear = None if json else chorus.hear
            ran = await fleet.exec(
                selector,
                command,
                batch=batch,
                timeout=limit,
                on_output=hear,
                on_result=results.__setitem__,
                request_id=request_id,
            )
            results |= ran.nodes
            tasks.cancel_scope.cancel()
    finally:
        so_far = reconvene.Executed(dict(sorted(results.items())))
        if not json:
            say(*chorus.lines(results), *outcome_lines(so_far.nodes))
        elif results:
            say_json(so_far)
    if not so_far.ok:
        raise Exit(1)
