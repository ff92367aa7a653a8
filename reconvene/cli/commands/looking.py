"""Commands that only read."""

import time
from datetime import datetime
from typing import Annotated

from typer import Argument, Option

from reconvene.cli.display.words import readable
from reconvene.cli.options import Follow, Json, NodeName, StackName, StepName
from reconvene.cli.places import AnyFleet
from reconvene.cli.terminal import say, say_either, say_json, write
from reconvene.domain.errors import unknown

_WHEN = "a log position, a time in ISO 8601, or a span such as 2h."


async def status(
    fleet: AnyFleet,
    stack: Annotated[str | None, Argument(metavar="[STACK]", help="Only this stack.")] = None,
    at: Annotated[str | None, Option(metavar="WHEN", help=f"As it was then: {_WHEN}")] = None,
    json: Json = False,
) -> None:
    """Show how far each step is, and what needs attention."""
    from reconvene.api.moments import moment
    from reconvene.cli.display.history import local
    from reconvene.cli.display.status import fleet_lines

    when = None if at is None else moment(at)
    if json:
        return say_json(await fleet.status(stack, at=when))
    heading = [f"as of {local(when)}"] if isinstance(when, datetime) else []
    return say(*heading, *fleet_lines(await fleet.summary(stack, at=when)))


async def history(fleet: AnyFleet, stack: StackName, json: Json = False) -> None:
    """List a stack's revisions: who changed what, when, and how it ended."""
    from reconvene.cli.display.history import history_lines

    found = await fleet.history(stack)
    say_either(found, history_lines(found), json=json)


async def diff(
    fleet: AnyFleet,
    stack: StackName,
    old: Annotated[int, Argument(metavar="A", help="The revision to compare from.")],
    new: Annotated[int, Argument(metavar="B", help="The revision to compare to.")],
    json: Json = False,
) -> None:
    """Show the variables, steps and files that differ between two revisions."""
    from reconvene.cli.display.history import diff_lines

    found = await fleet.diff(stack, old, new)
    say_either(found, diff_lines(found), json=json)


async def why(
    fleet: AnyFleet,
    stack: StackName,
    step: Annotated[str | None, Argument(metavar="[STEP]", help="Only this step.")] = None,
    node: Annotated[str | None, Argument(metavar="[NODE]", help="Only on this node.")] = None,
    json: Json = False,
) -> None:
    """Explain what a task waits for, or what made it run."""
    from reconvene.cli.display.reasons import why_lines

    found = await fleet.why(stack, step, node)
    say_either(found, why_lines(found), json=json)


async def logs(
    fleet: AnyFleet,
    stack: StackName,
    step: StepName,
    node: NodeName,
    service: Annotated[bool, Option("--service", help="Print what its services have printed.")] = False,
    follow: Follow = False,
    json: Json = False,
) -> None:
    """Print the output of a task's running or last attempt."""
    task, last = {"stack": stack, "step": step, "node": node}, "\n"
    pieces = fleet.logs(stack, step, node, follow=follow, service=service)
    if json and not follow:
        return say_json({**task, "output": "".join([text async for text in pieces])})
    async for text in pieces:
        if json:
            say_json({**task, "output": text}, indent=0)
        else:
            write(last := readable(text))
    if not last.endswith("\n"):
        write("\n")
    return None


async def events(
    fleet: AnyFleet,
    after: Annotated[str, Option(metavar="WHEN", help=f"Begin after this: {_WHEN}")] = "0",
    since: Annotated[str | None, Option(metavar="WHEN", help="Only from then on.")] = None,
    until: Annotated[str | None, Option(metavar="WHEN", help="Only up to then.")] = None,
    follow: Follow = False,
    stack: Annotated[str | None, Option("--stack", metavar="STACK", help="Only about this stack.")] = None,
    node: Annotated[str | None, Option("--node", metavar="NODE", help="Only about this node.")] = None,
    kind: Annotated[str | None, Option("--kind", metavar="KIND", help="Only of this kind.")] = None,
    json: Json = False,
) -> None:
    """Print the log, one event to a line."""
    found = False
    async for event in fleet.events(
        after=after, since=since, until=until, follow=follow, stack=stack, node=node, kind=kind
    ):
        found = True
        if json:
            say_json(event.to_dict(), indent=0)
        else:
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(event.time))
            write(f"{event.position:>6}  {when}  {event.actor}  {event.summary()}\n")
    # Silence must not be the answer to a misspelt name. A node that was removed still has its events.
    if stack is not None and not found:
        await fleet.status(stack)
    if node is not None and not found and not [each async for each in fleet.events(node=node)]:
        raise unknown("node", node, await fleet.nodes())
