"""Turns an async function into a command: what it is given, how it stops, and its exit code."""

from __future__ import annotations

import gc
import inspect
import os
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
import typer

from reconvene.cli.logs import show_warnings
from reconvene.cli.options import Home, Store, Waiting
from reconvene.cli.places import place_of, target_of
from reconvene.cli.terminal import say_error
from reconvene.domain.errors import Error, InputError, WaitTimeoutError
from reconvene.domain.names import check_text

Command = Callable[..., Awaitable[None]]

ALLOCATIONS_PER_COLLECTION = 50_000
"""Importing and folding a log make little garbage, so looking for it at Python's usual rate only costs time."""


def runnable(command: Command) -> Callable[..., None]:
    """`command` as Typer wants it: blocking, and with `--home` and `--store` among its options.

    These parameters are filled in by name: `target`, a home or a server; `fleet`, which is the one there, opened;
    `place`, for a command that needs the home; and `waiting`.
    """
    own = dict(inspect.signature(command).parameters)
    wanted = {name for name in ("target", "place", "fleet", "waiting") if own.pop(name, None)}
    waiting = inspect.signature(Waiting).parameters if "waiting" in wanted else {}

    async def call(context: typer.Context, arguments: dict[str, Any]) -> None:
        check_text(*(value for value in arguments.values() if isinstance(value, str)))
        if waiting:
            arguments["waiting"] = Waiting(**{name: arguments.pop(name) for name in waiting})
        if "fleet" in wanted:
            async with target_of(context).open() as fleet:
                await command(fleet, **arguments)
        elif "target" in wanted:
            await command(target_of(context), **arguments)
        elif "place" in wanted:
            words = context.command_path.removeprefix(context.find_root().command_path).strip()
            await command(place_of(target_of(context), words), **arguments)
        else:
            await command(**arguments)

    def run(context: typer.Context, home: str | None, store: str | None, **arguments: Any) -> None:
        show_warnings()
        if wanted:
            gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
        try:
            anyio.run(call, context, arguments)
        except (Exception, BaseExceptionGroup) as error:
            raise typer.Exit(_exit_code(error)) from None

    named = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters = [
        named("context", annotation=typer.Context),
        *(each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *waiting.values())),
        named("home", default=None, annotation=Home),
        named("store", default=None, annotation=Store),
    ]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__doc__ = command.__doc__
    return run


def _exit_code(error: BaseException) -> int:
    """Report `error`. Anything but the expected is a bug, and is raised again with its traceback."""
    match error:
        case BaseExceptionGroup():
            return max(_exit_code(each) for each in error.exceptions)
        case typer.Exit():
            return error.exit_code
        case KeyboardInterrupt():
            return 128 + signal.SIGINT
        case BrokenPipeError():
            _drop_output()
            return 128 + signal.SIGPIPE
        case Error():
            say_error(error)
            return 2 if isinstance(error, InputError) else 3 if isinstance(error, WaitTimeoutError) else 1
        case OSError():
            _drop_output()
            say_error(error)
            return 1
    raise error


def _drop_output() -> None:
    """What could not be written is still buffered, and would fail again as Python exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@asynccontextmanager
async def until_stopped(*, finishes: bool = False, lifeline: bool = False) -> AsyncIterator[None]:
    """Cancel the block on SIGTERM or SIGINT, or with `lifeline` at the end of standard input.

    That is a clean end, unless the block has work that `finishes`. A hang-up counts too, except under `nohup`.
    """
    received: list[int] = []
    awaited = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        awaited.append(signal.SIGHUP)

    async def listen() -> None:
        received.append(await anext(signals))
        tasks.cancel_scope.cancel()

    async def hold_on() -> None:
        await anyio.wait_readable(sys.stdin.fileno())
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(*awaited) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(listen)
            if lifeline:
                tasks.start_soon(hold_on)
            yield
            tasks.cancel_scope.cancel()
    if received and finishes:
        raise typer.Exit(128 + received[0])
