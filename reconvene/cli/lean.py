"""Starts an agent without Typer's parser, which loads Pydantic: a quarter of the agent's memory, for good.

It knows only well-formed command lines. Help, completion and every complaint are left to Typer.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

import typer

from reconvene.cli.commands.servers import agent
from reconvene.cli.logs import Form, Level
from reconvene.cli.running import runnable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def agent_arguments(args: Sequence[str]) -> dict[str, Any] | None:
    """The arguments of `agent`, if that is what the command line asks for."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("command", choices=["agent"])
    parser.add_argument("node")
    for name in ("--dir", "--token-file"):
        parser.add_argument(name, type=Path, required=True)
    for name in ("--broker", "--home", "--store"):
        parser.add_argument(name, default=None)
    for name in ("--lifeline", "--confine"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--log-format", choices=get_args(Form))
    parser.add_argument("--log-level", type=str.lower, choices=get_args(Level))
    try:
        return {name: value for name, value in vars(parser.parse_args(args)).items() if name != "command"}
    except ValueError:
        return None


def run_agent(arguments: dict[str, Any]) -> NoReturn:
    try:
        runnable(agent)(context=None, **arguments)
    except typer.Exit as end:
        sys.exit(end.exit_code)
    sys.exit(0)
