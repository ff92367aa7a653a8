"""The commands that set a broker up and invite machines, and how `agent` finds out who it is."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reconvene
from reconvene.cli.options import Json, RequestId, seconds
from reconvene.cli.places import Place, Target, place_of
from reconvene.cli.terminal import say, say_json, write
from reconvene.domain.errors import InputError


async def init(
    place: Place,
    dir: Annotated[Path, Argument(metavar="DIR", readable=False, help="For Mosquitto's files.")],
    host: Annotated[str, Option(metavar="NAME", help="The name or address at which nodes reach it.")],
    port: Annotated[int, Option(metavar="N", help="Its port.")] = 8883,
    request_id: RequestId = None,
) -> None:
    """Write a ready mosquitto.conf, with TLS and the ACL, and make that broker the fleet's."""
    from reconvene.adapters.joining.mosquitto import broker_url

    url = broker_url(host, port)  # bad input must leave no home behind
    async with place.open(create=True) as fleet:
        configuration = await fleet.init_broker(dir, host=host, port=port, request_id=request_id)
    say(f"the fleet's broker is {url}; start it with: mosquitto -c {configuration}")


async def invite(
    target: Target,
    group: Annotated[
        list[str] | None, Option("--group", "-g", metavar="G", help="A group to join. May be repeated.")
    ] = None,
    uses: Annotated[int | None, Option(metavar="N", help="For this many machines at most.")] = None,
    expires: Annotated[str | None, Option(metavar="T", help="For this long (30m, 24h).")] = None,
    approve: Annotated[bool, Option("--approve", help="Give each no work until `node unlock`.")] = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="End this invitation instead.")] = None,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Print an invitation, with which machines join by themselves."""
    if revoke is not None:
        if group or approve or uses is not None or expires is not None:
            raise InputError("--revoke takes only the id of an invitation")
        async with target.open() as fleet:
            await fleet.revoke_invitation(revoke, request_id=request_id)
        return say_json({"id": revoke}) if json else say(f"invitation {revoke}: revoked")
    groups = [name for names in group or () for name in names.split(",")]
    async with place_of(target, "node invite").open() as fleet:
        made = await fleet.invite(
            groups, uses=uses, expires=seconds(expires, "--expires"), approve=approve, request_id=request_id
        )
    if json:
        return say_json({"id": made.id, "invitation": made.text})
    print(f"invitation {made.id}; `reconvene node invite --revoke {made.id}` ends it", file=sys.stderr)
    return write(f"{made.text}\n")


async def identity(
    node: str | None, dir: Path, join: Path | None, token_file: Path | None, broker: str | None
) -> tuple[str, str, str]:
    """An agent's name, broker and token: from a token's file, from an earlier join, or from joining now."""
    from reconvene.adapters.tokens import read_token

    if token_file is not None:
        if join is not None:
            raise InputError("give either --join or --token-file, not both")
        if node is None:
            raise InputError("with --token-file, give the node's name too")
        if not (broker := broker or os.environ.get("RECONVENE_BROKER")):
            raise InputError("an agent needs --broker URL, or RECONVENE_BROKER")
        return node, broker, read_token(token_file)
    if join is not None and broker:
        raise InputError("give either --join or --broker: an invitation names its broker")
    found = reconvene.joined(dir)
    if join is not None and (not found or _holds_invitation(join)):
        await reconvene.join(_invitation_in(join), dir, name=node)
        if not found:
            # Starting afresh sheds the cryptography that joining has loaded, which an idle agent has no room for.
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    if not found:
        raise InputError(f"{dir} has not joined a fleet: give --join FILE, or --token-file FILE")
    return node or found.name, broker or found.broker, found.token


def _holds_invitation(file: Path) -> bool:
    """A careful operator wipes it once the machine has joined."""
    try:
        return os.path.isfile(file) and bool(_invitation_in(file))
    except InputError:
        return False


def _invitation_in(file: Path) -> str:
    from reconvene.adapters.joining.files import read_paper
    from reconvene.domain.invitations import Invitation

    if not os.path.exists(file):
        raise InputError("cannot read the invitation: there is no such file", file=str(file))
    try:
        return Invitation.parse(read_paper(file)).text
    except InputError as error:
        raise InputError(error.cause, file=str(file)) from None
