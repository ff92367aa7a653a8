"""The `node` commands."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from reconvene.cli.display.words import bold, counted, some
from reconvene.cli.options import Json, NodeName, OptionalSelector, RequestId, Selector, Vars, variables
from reconvene.cli.places import AnyFleet, Place, Target
from reconvene.cli.terminal import say, say_either, say_json, write
from reconvene.domain.errors import InputError


async def list_(fleet: AnyFleet, selector: OptionalSelector = None, json: Json = False) -> None:
    """List the nodes, with when each was last seen."""
    from reconvene.cli.display.status import node_lines

    nodes = await fleet.nodes(selector)
    say_either(nodes, node_lines(nodes, time.time()), json=json)


async def add(
    target: Target,
    node: NodeName,
    group: Annotated[
        list[str] | None, Option("--group", "-g", metavar="G", help="A group that it is in. May be repeated.")
    ] = None,
    var: Vars = None,
    locked: Annotated[bool, Option("--locked", help="Give it no work until it is unlocked.")] = False,
    request_id: RequestId = None,
) -> None:
    """Add a node to the fleet."""
    groups, values = [name for names in group or () for name in names.split(",")], variables(var)
    async with target.open() as fleet:
        await fleet.add_node(node, groups=groups, vars=values, locked=locked, request_id=request_id)
    say([bold(node), ": added, locked" if locked else ": added"])


async def lock(fleet: AnyFleet, selector: Selector, request_id: RequestId = None) -> None:
    """Give nodes no new work, and let them hold up nobody."""
    say([bold(some(await fleet.lock_node(selector, request_id=request_id))), ": locked"])


async def unlock(fleet: AnyFleet, selector: Selector, request_id: RequestId = None) -> None:
    """Let locked nodes catch up."""
    say([bold(some(await fleet.unlock_node(selector, request_id=request_id))), ": unlocked"])


async def accept(fleet: AnyFleet, selector: Selector, request_id: RequestId = None) -> None:
    """After a restore, take a node's word for what it has done."""
    say([bold(some(await fleet.accept_node(selector, request_id=request_id))), ": accepted"])


async def remove(
    fleet: AnyFleet,
    node: NodeName,
    force: Annotated[bool, Option("--force", help="Skip the undo, as for a dead node.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", hidden=True)] = False,
    request_id: RequestId = None,
) -> None:
    """Undo a node's steps, remove it and revoke its token."""
    await fleet.remove_node(node, force=force, request_id=request_id)
    leaving = node in await fleet.nodes()
    say([bold(node), ": leaving; it is removed once its steps are undone" if leaving else ": removed"])


async def token(
    place: Place,
    node: Annotated[str | None, Argument(metavar="[NODE]", help="The name of a node.")] = None,
    every: Annotated[bool, Option("--all", help="For every node.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", readable=False, help="Write DIR/NODE.token, for its owner alone.")
    ] = None,
    rotate: Annotated[bool, Option("--rotate", help="Make a new one, and revoke the old.")] = False,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Print the token that a node's agent needs."""
    from reconvene.adapters.tokens import token_folder, write_token

    if every == (node is not None):
        raise InputError("give either the name of a node or --all")
    if every and out is None and not json:
        raise InputError("--all needs --out DIR, or --json")
    async with place.open() as fleet:
        names = None if node is None else [node]
        if out is not None:
            await fleet.tokens(names)  # an unknown name leaves no folder behind
            token_folder(out)  # before any token is revoked
        tokens = await fleet.tokens(names, rotate=rotate, request_id=request_id)
    if out is not None:
        files = {name: str(out / f"{name}.token") for name in tokens}
        for name, text in tokens.items():
            write_token(Path(files[name]), text)
        return say_json(files) if json else say(f"wrote {counted(len(files), 'token')} to {out}")
    return say_json(tokens) if json else write("".join(f"{text}\n" for text in tokens.values()))
