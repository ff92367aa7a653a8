"""The `user` commands, and the server that users come to."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, cast

import anyio
from typer import Argument, Option

import reconvene
from reconvene.cli.display.words import bold, dim, table
from reconvene.cli.logs import LogFormat, LogLevel, start_logging
from reconvene.cli.options import Json, RequestId, seconds
from reconvene.cli.places import Place
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import say, say_either, say_json, write

UserName = Annotated[str, Argument(metavar="NAME", help="The name of a user.")]


async def add(
    place: Place,
    name: UserName,
    role: Annotated[str, Option("--role", metavar="ROLE", help="read, steer or apply.")],
    expires: Annotated[
        str | None, Option(metavar="T", help="How long the token lasts (default: 90d).")
    ] = None,
    json: Json = False,
    request_id: RequestId = None,
) -> None:
    """Add a user, and print the token. It is shown only now."""
    lasts = seconds(expires, "--expires")
    async with place.open() as fleet:
        token = await fleet.add_user(name, role=cast(Any, role), expires=lasts, request_id=request_id)
    return say_json({"name": name, "role": role, "token": token}) if json else write(f"{token}\n")


async def list_(place: Place, json: Json = False) -> None:
    """List the users, with their roles and when their tokens expire."""
    from reconvene.cli.display.history import local

    def expiry(user: "reconvene.User") -> str:
        return (
            f"{'expired' if user.expired else 'expires'} {local(datetime.fromtimestamp(user.expires, UTC))}"
        )

    async with place.open() as fleet:
        users = await fleet.users()
    rows = [
        [bold(name), each.role, expiry(each), dim(f"added by {each.added_by}")]
        for name, each in users.items()
    ]
    say_either(
        users, table(cast(Any, rows)) if rows else ["no users; `reconvene user add` adds one"], json=json
    )


async def remove(place: Place, name: UserName, request_id: RequestId = None) -> None:
    """Remove a user. The token stops working at once."""
    async with place.open() as fleet:
        await fleet.remove_user(name, request_id=request_id)
    say([bold(name), ": removed"])


async def serve(
    place: Place,
    listen: Annotated[str, Option(metavar="HOST:PORT", help="Where to serve.")],
    tls_cert: Annotated[
        Path | None, Option(metavar="FILE", readable=False, help="The certificate and its chain, in PEM.")
    ] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", readable=False, help="Its key, in PEM.")] = None,
    behind_proxy: Annotated[
        bool, Option("--behind-proxy", help="A proxy does the TLS, so allow plain HTTP off loopback.")
    ] = False,
    log_format: LogFormat = "text",
    log_level: LogLevel = "info",
) -> None:
    """Serve the HTTP API and the dashboard to the fleet's users."""
    log = start_logging(log_format, log_level)
    async with (
        until_stopped(),
        place.open() as fleet,
        reconvene.serve(
            fleet, listen=listen, tls_cert=tls_cert, tls_key=tls_key, behind_proxy=behind_proxy
        ) as url,
    ):
        say(f"serving: {url}")
        if not await fleet.users():
            log.warning("there are no users yet; `reconvene user add` adds one")
        await anyio.sleep_forever()
