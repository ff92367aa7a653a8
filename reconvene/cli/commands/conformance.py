"""The check of a program that speaks the protocol."""

from typing import Annotated

import typer
from typer import Argument, Option

from reconvene.cli.options import Json, seconds
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import say_either
from reconvene.domain.errors import Error, InputError


async def conform(
    command: Annotated[
        list[str],
        Argument(
            metavar="-- COMMAND...",
            help="The program. {broker}, {host}, {port}, {node}, {token_file} and {dir} are filled in.",
        ),
    ],
    rule: Annotated[list[int] | None, Option(metavar="N", help="Try only this rule. Repeatable.")] = None,
    timeout: Annotated[str, Option(metavar="T", help="The longest wait for each answer.")] = "60s",
    json: Json = False,
) -> None:
    """Check that an agent of your own keeps the protocol's rules."""
    from reconvene.conformance import check

    if not (patience := seconds(timeout)):
        raise InputError("--timeout must be more than 0")
    async with until_stopped(finishes=True):
        found = await check.conform(command, rule or (), patience)
    lines = [
        line
        for each in found.rules
        if each.verdict != "undecided" or not found.error
        for line in (
            f"{each.verdict:<9} rule {each.rule}: {each.words}",
            *(f"{'':<10}{text}" for text in each.detail.splitlines()),
        )
    ]
    say_either(found, lines, json=json)
    if found.error:
        raise Error(found.error)
    if not found.ok:
        raise typer.Exit(1 if any(each.verdict == "broken" for each in found.rules) else 3)
