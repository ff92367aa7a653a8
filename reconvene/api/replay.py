"""Recovery tests in the simulator. They run no script, and write nothing."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import anyio
import msgspec

from reconvene import replay
from reconvene.adapters.stack_content import with_content_attached
from reconvene.adapters.store import open_store
from reconvene.adapters.store.backups import SQLITE_HEADER
from reconvene.api.fleet import Fleet
from reconvene.domain.errors import InputError
from reconvene.domain.events import Event, decode_event
from reconvene.domain.spec import Stack
from reconvene.reconciler.history import events_after
from reconvene.replay.report import Progress, ReplayReport
from reconvene.replay.upgrades import Options, Start


async def read_log(path: str | os.PathLike[str]) -> list[Event]:
    """The events in a `log.db`, a home, a backup, or a file of what `reconvene events --json` printed."""
    file = Path(path, "log.db") if os.path.isdir(path) else Path(path)
    try:
        with file.open("rb") as opened:
            if (head := opened.read(len(SQLITE_HEADER))) != SQLITE_HEADER:
                return _decoded(head + opened.read(), str(file))
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", file=str(file)) from error
    async with open_store(file, read_only=True) as store:
        return [event async for event in events_after(store, 0)]


def _decoded(data: bytes, file: str) -> list[Event]:
    events: list[Event] = []
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").split(b"\n"), 1):
        if not line.strip():
            continue
        try:
            event = decode_event(line)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = f"expected a log.db, a backup or the output of `events --json`, but this is no event ({error})"
            raise InputError(f"{cause}; a stack file goes after --stack", file=file, line=number) from None
        if event.position != len(events) + 1:
            cause = f"expected position {len(events) + 1}, not {event.position}; a replay needs the whole log"
            raise InputError(cause, file=file, line=number)
        events.append(event)
    if not events:
        raise InputError("it holds no events", file=file)
    return events


async def replay_log(
    events: Sequence[Event],
    *,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    file: str | None = None,
) -> ReplayReport:
    """Cut the power after every commit of a history, or `cuts` times. `file` names it in the report."""
    return await _beside(
        partial(replay.replay_log, events, cuts=cuts, seed=seed, jobs=jobs, file=file), progress
    )


async def replay_stack(
    stack: Stack,
    *,
    start: Start | Fleet | None = None,
    cuts: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> ReplayReport:
    """Simulate a rollout with the power cut at every point of it, or at `cuts` of them."""
    stack = with_content_attached(stack)
    sweep = partial(replay.replay_stack, stack, start=await _outset(start), cuts=cuts, seed=seed, jobs=jobs)
    return await _beside(partial(sweep, **options), progress)


async def replay_chaos(
    stack: Stack,
    *,
    start: Start | Fleet | None = None,
    runs: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    progress: Progress | None = None,
    **options: Unpack[Options],
) -> ReplayReport:
    """Simulate a rollout under random faults and commands, once for each seed from `seed` up."""
    chaos = partial(replay.replay_chaos, stack, start=await _outset(start), seed=seed, jobs=jobs, **options)
    return await _beside(chaos if runs is None else partial(chaos, runs=runs), progress)


async def _outset(start: Start | Fleet | None) -> Start | None:
    return [event async for event in start.events()] if isinstance(start, Fleet) else start


async def _beside(simulate: Callable[..., ReplayReport], progress: Progress | None) -> ReplayReport:
    """The simulator has an event loop of its own, so it gets a thread. It can be cancelled between two runs."""

    def between_runs(done: int, total: int) -> None:
        anyio.from_thread.check_cancelled()
        if progress:
            anyio.from_thread.run_sync(progress, done, total)

    return await anyio.to_thread.run_sync(partial(simulate, progress=between_runs))
