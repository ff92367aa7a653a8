"""Shares pure work among processes.

`multiprocessing` would either fork a process that has threads, or run the caller's `__main__` again,
as `anyio.to_process` does too.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle, islice
from typing import IO, TypeVar, cast

from reconvene.domain.errors import Error

T = TypeVar("T")
R = TypeVar("R")

ITEMS_PER_WORKER = 40
"""With fewer, starting a worker takes longer than the work."""
ALLOCATIONS_PER_COLLECTION = 10_000
"""At Python's usual rate, a tenth of a simulation's time goes to looking for garbage."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spread(function: Callable[[T], R], items: Sequence[T], jobs: int) -> Generator[R, None, None]:
    """`map`, in up to `jobs` processes, which end when the generator is closed. All must be picklable."""
    count = min(jobs, len(items) // ITEMS_PER_WORKER)
    if count <= 1:
        yield from map(function, items)
        return
    with ExitStack() as exits:
        requests, answers = zip(*(_start(exits) for _ in range(count)), strict=True)
        try:
            for number, request in enumerate(requests):
                pickle.dump((function, items[number::count]), request)
                request.close()
            for answer in islice(cycle(answers), len(items)):
                yield pickle.load(answer)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise Error("a worker process ended before its work was done") from None


def _start(exits: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    """A session of its own keeps Ctrl-C for the caller."""
    exits.enter_context(suppress(BrokenPipeError))
    worker = exits.enter_context(
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,
        )
    )
    exits.callback(worker.kill)
    return cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)


def _work() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that it ends quietly if the caller is killed
    function, items = pickle.load(sys.stdin.buffer)
    gc.freeze()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    for item in items:
        pickle.dump(function(item), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _work()
