"""Commands that look after a home and its log."""

import getpass
import re
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reconvene
from reconvene.cli.display.words import bold, counted
from reconvene.cli.options import Json, RequestId
from reconvene.cli.places import AnyFleet, Place
from reconvene.cli.terminal import ask, can_ask, harmless, say, say_json
from reconvene.domain.errors import Error, InputError
from reconvene.domain.limits import SECRET_BYTES

BackupFile = Annotated[Path, Argument(metavar="FILE", readable=False, help="The backup.")]


async def init(place: Place) -> None:
    """Create the home, unless it exists."""
    async with place.open(create=True) as fleet:
        await fleet.tokens([])  # fails unless the home holds this log's key
        say(f"the home is ready at {place.home.absolute()}")


async def verify(fleet: AnyFleet, json: Json = False) -> None:
    """Check the whole log, its content, and the state that comes from it."""
    found = await fleet.verify()
    if json:
        say_json({"ok": not found.problems, "events": found.events, "problems": found.problems})
    else:
        say(*found.problems or [f"ok: {counted(found.events, 'event')}, and the state matches them"])
    if found.problems:
        raise Error(f"the log has {counted(len(found.problems), 'problem')}")


async def backup(place: Place, file: BackupFile, request_id: RequestId = None) -> None:
    """Copy the log, its content and the fleet's key to a new file, while it runs."""
    async with place.open() as fleet:
        position = await fleet.backup(file, request_id=request_id)
    say(f"backed up to {file}, up to position {position}; it holds the fleet's key, so keep it private")


async def restore(
    place: Place,
    file: BackupFile,
    force: Annotated[bool, Option("--force", help="Replace another fleet's home or database.")] = False,
    request_id: RequestId = None,
) -> None:
    """Make a home from a backup."""
    await reconvene.restore(file, place.home, store=place.store, force=force, request_id=request_id)
    where = "the PostgreSQL store" if place.store else place.home.absolute()
    say(f"restored {file} to {where}; `reconvene status` names the nodes that are ahead of it")


async def gc(
    fleet: AnyFleet,
    keep: Annotated[
        int, Option(metavar="N", min=0, help="Keep the content of each stack's last N revisions.")
    ] = 10,
    damaged: Annotated[
        bool, Option("--damaged", help="Also drop damaged content, so that an apply stores it again.")
    ] = False,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Drop stored content that is no longer needed."""
    done = await fleet.gc(keep=keep, damaged=damaged, request_id=request_id)
    if json:
        say_json(done)
    else:
        say(
            f"dropped {counted(done.dropped, 'file')}, {done.dropped_bytes:,} bytes; "
            f"kept {counted(done.kept, 'file')}, {done.kept_bytes:,} bytes"
        )


async def set_(
    fleet: AnyFleet,
    name: Annotated[str, Argument(metavar="NAME", help="Steps read it as secrets.NAME.")],
    request_id: RequestId = None,
) -> None:
    """Set a secret, read from standard input. Steps that read it run again."""
    value = ask(lambda: getpass.getpass(harmless(f"Value of {name}: ")) if can_ask() else _piped())
    if not value:
        raise InputError("the secret is empty; give its value on standard input")
    await fleet.set_secret(name, value, request_id=request_id)
    say(["secret ", bold(name), " is set"])


def _piped() -> str:
    """A single line loses its line end, which `echo` added. Several lines are kept whole."""
    data = sys.stdin.buffer.read(SECRET_BYTES + 3) if sys.stdin else b""
    if len(data := re.sub(rb"\A([^\n]*?)\r?\n\Z", rb"\1", data)) > SECRET_BYTES:
        raise InputError(f"a secret may have at most {SECRET_BYTES:,} bytes")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InputError("a secret must be UTF-8 text; encode anything else, as with base64") from None
