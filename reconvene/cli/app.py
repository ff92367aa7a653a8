"""The table of commands."""

from collections.abc import Iterable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from reconvene import __version__
from reconvene.cli.commands import (
    conformance,
    execs,
    joining,
    local,
    looking,
    nodes,
    operations,
    replay,
    servers,
    stacks,
    steering,
    users,
)
from reconvene.cli.options import Home, Store
from reconvene.cli.running import Command, runnable
from reconvene.cli.terminal import is_terminal, say

PANELS: dict[str, tuple[Command, ...]] = {
    "Run": (local.up, operations.init, servers.controller, servers.agent, servers.dashboard, users.serve),
    "Change": (
        stacks.validate,
        stacks.plan,
        stacks.apply,
        stacks.wait,
        stacks.rollback,
        stacks.delete,
        stacks.recipe,
    ),
    "Look": (looking.status, looking.why, looking.logs, looking.events, looking.history, looking.diff),
    "Steer": (
        steering.cancel,
        steering.pause,
        steering.resume,
        steering.retry,
        steering.approve,
        steering.rerun,
        steering.resolve,
        steering.signal,
        execs.exec_,
    ),
    "Look after": (
        replay.replay,
        conformance.conform,
        operations.verify,
        operations.backup,
        operations.restore,
        operations.gc,
        stacks.schema,
    ),
}
GROUPS: dict[str, tuple[str, tuple[Command, ...]]] = {
    "node": (
        "List, add, invite, lock and remove nodes, and give out their tokens.",
        (
            nodes.list_,
            nodes.add,
            joining.invite,
            nodes.lock,
            nodes.unlock,
            nodes.accept,
            nodes.token,
            nodes.remove,
        ),
    ),
    "user": ("Add, list and remove the users of `serve`.", (users.add, users.list_, users.remove)),
    "broker": ("Set up a Mosquitto that machines can join at.", (joining.init,)),
    "secret": ("Keep values that steps read as secrets.NAME.", (operations.set_,)),
}


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Three commands take their own options before their name too, and scripts and units may rely on it."""
        for name in filter(self.commands.__contains__, ("agent", "cancel", "controller")):
            options = [each for each in self.commands[name].params if isinstance(each, TyperOption)]
            is_switch = {flag: each.is_flag for each in options for flag in each.opts}
            at = 0
            while at < len(args) and (flag := args[at].partition("=")[0]) in is_switch:
                at += 1 if is_switch[flag] or "=" in args[at] else 2
            if args[at : at + 1] == [name]:
                args = [name, *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)


def build(first_word: str = "") -> typer.Typer:
    """If the line begins with a command's name, only that one is built, which saves a tenth of its start."""
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        # Rich would box and wrap a usage error, which a program that reads it cannot use.
        rich_markup_mode="rich" if is_terminal() and is_terminal(err=True) else None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    if named := [each for panel in PANELS.values() for each in panel if _name(each) == first_word]:
        _add(app, named)
        return app
    for panel, commands in PANELS.items():
        _add(app, commands, panel)
    for name, (summary, commands) in GROUPS.items():
        group = typer.Typer(no_args_is_help=True)
        group.callback(help=summary)(_group)
        _add(group, commands)
        app.add_typer(group, name=name, rich_help_panel="Look after")
    return app


def _add(app: typer.Typer, commands: Iterable[Command], panel: str | None = None) -> None:
    for command in commands:
        app.command(_name(command), rich_help_panel=panel)(runnable(command))


def _name(command: Command) -> str:
    return command.__name__.rstrip("_")


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"reconvene {__version__}")
        raise typer.Exit


def _root(
    home: Home = None,
    store: Store = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Roll software out to a fleet, and carry on by itself after any crash or power cut.

    Exit codes: 0 done, 1 failed or refused, 2 bad input, 3 timed out.
    """


def _group(home: Home = None, store: Store = None) -> None:
    """Takes the two options, which the subcommand then finds in its context."""
