"""`replay`: recovery tests."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

import reconvene
from reconvene.cli.display.words import counted
from reconvene.cli.options import (
    AllowHost,
    AllowOutage,
    Inventories,
    Json,
    Prune,
    Vars,
    VarsFiles,
    pairs,
    seconds,
    variables,
)
from reconvene.cli.places import Place, Target
from reconvene.cli.running import until_stopped
from reconvene.cli.terminal import say_either
from reconvene.domain.errors import Error, InputError

Report = TypeVar("Report", bound="reconvene.ReplayReport | reconvene.RealReport")

_GOES_WITH = {
    "--allow-host": "--real",
    "--timeout": "--real",
    "--then": "--real",
    "--from-var": "--from",
    "--from-vars-file": "--from",
    "--from-inventory": "--from",
}
_NOT_FOR_REAL = {
    "--jobs": "whose runs would share this machine's ports",
    "--from-fleet": "which cannot copy your machines; give the file that they run as --from",
}


async def replay(
    target: Target,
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
    old: Annotated[
        Path | None,
        Option("--from", metavar="OLD", readable=False, help="Let this file converge, and cut the upgrade."),
    ] = None,
    from_var: Annotated[
        list[str] | None, Option("--from-var", metavar="K=V", help="Set a variable of OLD. May be repeated.")
    ] = None,
    from_vars_file: Annotated[
        list[Path] | None, Option(metavar="FILE", readable=False, help="A vars file of OLD. May be repeated.")
    ] = None,
    from_inventory: Annotated[
        list[Path] | None,
        Option(metavar="FILE", readable=False, help="An inventory of OLD, if not that of --inventory."),
    ] = None,
    from_fleet: Annotated[bool, Option("--from-fleet", help="Start from your fleet as it stands.")] = False,
    min_up: Annotated[
        list[str] | None, Option("--min-up", metavar="SERVICE=N", help="Fewer nodes serving is a violation.")
    ] = None,
    fail: Annotated[
        str | None, Option(metavar="STEP", help="Make this step fail, and cut the halt or the rollback.")
    ] = None,
    then: Annotated[
        str | None,
        Option(metavar="SCRIPT", help="With --real, run this after each recovery. It must succeed."),
    ] = None,
    prune: Prune = False,
    allow_outage: AllowOutage = False,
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
    vars_file: VarsFiles = None,
    inventory: Inventories = None,
    allow_host: AllowHost = False,
    timeout: Annotated[
        str | None, Option(metavar="T", help="With --real, the limit for each run (10m).")
    ] = None,
    json: Json = False,
) -> None:
    """Test that a history, a stack or an upgrade survives a power cut at every point."""
    inputs: dict[str, Sequence[str | Path] | None] = {
        "--var": var,
        "--vars-file": vars_file,
        "--inventory": inventory,
        "--from-var": from_var,
        "--from-vars-file": from_vars_file,
        "--from-inventory": from_inventory,
    }
    given = {
        **inputs,
        "LOG": log,
        "--stack": stack,
        "--from": old,
        "--from-fleet": from_fleet,
        "--chaos": chaos,
        "--real": real,
        "--min-up": min_up,
        "--fail": fail is not None,
        "--then": then is not None,
        "--prune": prune,
        "--allow-outage": allow_outage,
        "--jobs": jobs,
        "--allow-host": allow_host,
        "--timeout": timeout,
    }
    _check({name for name, value in given.items() if value})
    place = target if isinstance(target, Place) else None
    async with until_stopped(finishes=True):
        from reconvene import rehearsal
        from reconvene.adapters.workers import cores
        from reconvene.api import replay as simulated
        from reconvene.cli.display.replay import report_lines
        from reconvene.cli.progress import counting

        jobs, limit, least = jobs or cores(), seconds(timeout), _counts(min_up)
        new = stack and reconvene.load(stack, variables(var), vars_files=vars_file, inventory=inventory)
        start = old and reconvene.load(
            old, variables(from_var), vars_files=from_vars_file, inventory=from_inventory or inventory
        )
        upgrade: dict[str, Any] = {
            "fail": fail,
            "min_up": least,
            "prune": prune,
            "allow_outage": allow_outage,
        }
        report: rehearsal.RealReport | reconvene.ReplayReport
        with counting("chaos runs" if chaos else "cuts") as progress:
            common: dict[str, Any] = {"seed": seed, "progress": progress}
            if new and real:
                limit = rehearsal.RUN_SECONDS if limit is None else limit
                report = await rehearsal.replay_real(
                    new,
                    start=start,
                    then=then,
                    cuts=cuts,
                    allow_host=allow_host,
                    timeout=limit,
                    **upgrade,
                    **common,
                )
            elif new:
                if not (start or from_fleet):
                    reconvene.validate(new)
                upgrade |= {"start": await _history(target) if from_fleet else start, "jobs": jobs}
                report = await (
                    simulated.replay_chaos(new, runs=cuts, **upgrade, **common)
                    if chaos
                    else simulated.replay_stack(new, cuts=cuts, **upgrade, **common)
                )
            else:
                events = await (simulated.read_log(log) if log else _history(target))
                file = str(log) if log else str(place.home / "log.db") if place and not place.store else None
                report = await simulated.replay_log(events, cuts=cuts, jobs=jobs, file=file, **common)
    home, limits = [place.home] if place and from_fleet else [], [timeout] if timeout else []
    report = _with_flags(report, {**inputs, "--home": home, "--timeout": limits})
    say_either(report, report_lines(report), json=json)
    if report.violations:
        raise Error(f"the replay found {counted(len(report.violations), 'violation')}")


def _check(given: set[str]) -> None:
    for one, other in (("--chaos", "--real"), ("LOG", "--stack"), ("--from", "--from-fleet")):
        if {one, other} <= given:
            raise InputError(f"give either {one} or {other}, not both")
    if "--stack" not in given and (flags := given - {"LOG", "--jobs", "--allow-host", "--timeout"}):
        raise InputError(f"{min(flags)} needs --stack FILE")
    for flag, needed in _GOES_WITH.items():
        if flag in given and needed not in given:
            raise InputError(f"{flag} goes with {needed}")
    for flag, why in _NOT_FOR_REAL.items():
        if {flag, "--real"} <= given:
            raise InputError(f"{flag} does not go with --real, {why}")


def _counts(given: list[str] | None) -> dict[str, int]:
    counts = pairs("--min-up", given)
    for name, count in counts.items():
        if not (count.isascii() and count.isdigit() and len(count) < 10):
            raise InputError(f"--min-up: expected a number of nodes for {name}, not {count!r}")
    return {name: int(count) for name, count in counts.items()}


async def _history(target: Target) -> "list[reconvene.Event]":
    """A file is read without opening the fleet, which would touch the home."""
    if (
        isinstance(target, Place)
        and target.store is None
        and target.exists()
        and (events := await reconvene.read_log(target.home))
    ):
        return events
    async with target.open() as fleet:
        return [event async for event in fleet.events()]


def _with_flags(report: Report, flags: Mapping[str, Sequence[str | Path] | None]) -> Report:
    """A replay sees only finished stacks and logs, so its commands that repeat a violation lack these."""
    from msgspec.structs import replace

    more = "".join(
        f" {flag} {shlex.quote(str(each))}" for flag, values in flags.items() for each in values or ()
    )
    return replace(
        report, violations=tuple(replace(each, command=each.command + more) for each in report.violations)
    )
