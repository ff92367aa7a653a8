"""Runs in other processes, which cannot import their work from a `__main__`."""

import signal
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from itertools import count

from tests.cuts.story import try_run
from tests.edits.seeds import spare_the_collector

RUNS_AHEAD = 4
"""For each job, so that one long run leaves no other job idle."""
STOPS = (signal.SIGINT, signal.SIGTERM)


def _prepare_job():
    """It finishes its run, so that a stop loses no count."""
    for each in STOPS:
        signal.signal(each, signal.SIG_IGN)
    spare_the_collector()


def _timed(seed):
    began = time.process_time()
    return *try_run(seed), time.process_time() - began


def runs_from(first, jobs):
    """In the order of their seeds, so that the result does not depend on `jobs`."""
    pool, coming = ProcessPoolExecutor(jobs, initializer=_prepare_job), deque()
    try:
        for seed in count(first):
            coming.append(pool.submit(_timed, seed))
            if len(coming) > RUNS_AHEAD * (jobs - 1):
                yield coming.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
