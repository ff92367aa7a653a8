"""Starts the commands that can least afford it without Typer's parser, which loads Pydantic.

That would add 10 MiB to an agent, and half as much time again to a cancel or a controller's restart. The parser
here is made from the same signatures, and takes only well-formed command lines: help and complaints are Typer's.
"""

import argparse
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NoReturn, get_args, get_origin

import typer
from typer.models import ArgumentInfo

from reconvene.cli.commands.servers import agent, controller
from reconvene.cli.commands.steering import cancel
from reconvene.cli.running import Command, runnable

COMMANDS: tuple[Command, ...] = (agent, cancel, controller)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def run_if_lean(args: Sequence[str]) -> None:
    """Exits with the command's code, or returns if the command line is Typer's to deal with."""
    for command in COMMANDS:
        if command.__name__ in args and (arguments := arguments_of(command, args)):
            try:
                runnable(command)(context=SimpleNamespace(params=arguments, parent=None), **arguments)
            except typer.Exit as end:
                sys.exit(end.exit_code)
            sys.exit(0)


def arguments_of(command: Command, args: Sequence[str]) -> dict[str, Any] | None:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("context", choices=[command.__name__])
    for name, parameter in list(inspect.signature(runnable(command)).parameters.items())[1:]:
        (kind, info), flag = get_args(parameter.annotation), "--" + name.replace("_", "-")
        if isinstance(info, ArgumentInfo):
            parser.add_argument(name)
        elif kind is bool:
            parser.add_argument(flag, action="store_true")
        else:
            parser.add_argument(
                flag,
                type=Path if kind is Path else str if info.case_sensitive else str.lower,
                choices=get_args(kind) if get_origin(kind) is Literal else None,
                default=parameter.default,
                required=parameter.default is parameter.empty,
            )
    try:
        return {name: value for name, value in vars(parser.parse_args(args)).items() if name != "context"}
    except ValueError:
        return None
