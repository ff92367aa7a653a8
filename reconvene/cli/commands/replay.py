"""`replay`: recovery tests."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import reconvene
from reconvene.cli.display.words import counted
from reconvene.cli.options import AllowHost, Json, Vars, seconds, variables
from reconvene.cli.running import Place, until_stopped
from reconvene.cli.terminal import say_either
from reconvene.domain.errors import Error, InputError


async def replay(
    place: Place,
    log: Annotated[
        Path | None,
        Argument(
            metavar="[LOG]", readable=False, help="A log.db, a backup, or the output of `events --json`."
        ),
    ] = None,
    stack: Annotated[
        Path | None,
        Option("--stack", metavar="FILE", readable=False, help="Test this stack file, not a log."),
    ] = None,
    chaos: Annotated[
        bool, Option("--chaos", help="Add network faults, disk faults and random commands.")
    ] = False,
    real: Annotated[bool, Option("--real", help="Run the scripts for real, on local agents.")] = False,
    cuts: Annotated[int | None, Option(metavar="N", min=1, help="Try this many cuts, or chaos runs.")] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Decides which.")] = 0,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Simulate in this many processes (one for each core).")
    ] = None,
    var: Vars = None,
    allow_host: AllowHost = False,
    timeout: Annotated[
        str | None, Option(metavar="T", help="With --real, the limit for each run (10m).")
    ] = None,
    json: Json = False,
) -> None:
    """Test that a history, or a stack, survives a power cut at every point."""
    if (log and stack) or (chaos and real):
        raise InputError(
            f"give either {'--chaos or --real' if chaos and real else 'LOG or --stack'}, not both"
        )
    if (chaos or real or var) and not stack:
        raise InputError(f"{'--chaos' if chaos else '--real' if real else '--var'} needs --stack FILE")
    if (allow_host or timeout) and not real:
        raise InputError(f"{'--allow-host' if allow_host else '--timeout'} goes with --real")
    if jobs and real:
        raise InputError("--jobs does not go with --real, whose runs would share this machine's ports")
    async with until_stopped(finishes=True):
        from reconvene import rehearsal
        from reconvene.adapters.workers import cores
        from reconvene.api import replay as simulated
        from reconvene.cli.display.replay import report_lines
        from reconvene.cli.progress import counting

        jobs = jobs or cores()
        limit, loaded = seconds(timeout), stack and reconvene.load(stack, variables(var))
        report: rehearsal.RealReport | reconvene.ReplayReport
        with counting("chaos runs" if chaos else "cuts") as progress:
            if loaded and real:
                report = await rehearsal.replay_real(
                    loaded,
                    cuts=cuts,
                    seed=seed,
                    allow_host=allow_host,
                    timeout=rehearsal.RUN_SECONDS if limit is None else limit,
                    progress=progress,
                )
            elif loaded:
                reconvene.validate(loaded)
                report = await (
                    simulated.replay_chaos(loaded, runs=cuts, seed=seed, jobs=jobs, progress=progress)
                    if chaos
                    else simulated.replay_stack(loaded, cuts=cuts, seed=seed, jobs=jobs, progress=progress)
                )
                report = _with_variables(report, var or [])
            else:
                events = await (simulated.read_log(log) if log else _history(place))
                file = str(log) if log else None if place.store else str(place.home / "log.db")
                report = await simulated.replay_log(
                    events, cuts=cuts, seed=seed, jobs=jobs, progress=progress, file=file
                )
    say_either(report, report_lines(report), json=json)
    if report.violations:
        raise Error(f"the replay found {counted(len(report.violations), 'violation')}")


async def _history(place: Place) -> "list[reconvene.Event]":
    async with place.open() as fleet:
        return [event async for event in fleet.events()]


def _with_variables(report: "reconvene.ReplayReport", given: list[str]) -> "reconvene.ReplayReport":
    """The simulator sees only the finished stack, so its commands that reproduce a violation lack them."""
    from msgspec.structs import replace

    flags = "".join(f" --var {shlex.quote(each)}" for each in given)
    return replace(
        report, violations=tuple(replace(each, command=each.command + flags) for each in report.violations)
    )
