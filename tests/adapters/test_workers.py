import os
import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from reconvene.adapters.workers import ITEMS_PER_WORKER, spread
from reconvene.domain.errors import Error

MANY = range(3 * ITEMS_PER_WORKER + 1)


def with_pid(item):
    return item, os.getpid()


@pytest.mark.parametrize("jobs", [2, 3])
def test_results_come_in_order_from_other_processes(jobs):
    items, pids = zip(*spread(with_pid, MANY, jobs), strict=True)
    assert list(items) == list(MANY)
    assert len(set(pids) - {os.getpid()}) == jobs


@pytest.mark.parametrize(("items", "jobs"), [(MANY, 1), (range(3), 8)])
def test_one_job_or_little_work_stays_in_this_process(items, jobs):
    assert list(spread(with_pid, items, jobs)) == [(item, os.getpid()) for item in items]


def test_closing_early_ends_the_workers():
    with closing(spread(with_pid, range(1_000_000), 2)) as results:
        pids = [next(results)[1], next(results)[1]]
        assert all(map(psutil.pid_exists, pids))
    assert not any(map(psutil.pid_exists, pids))


def test_a_worker_that_dies_is_an_error_and_not_a_short_result():
    with pytest.raises(Error, match="ended before its work was done"):
        list(spread(os._exit, MANY, 2))


def test_a_script_without_a_main_guard_is_not_run_again(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from reconvene.adapters.workers import spread\n"
        "with open(__file__ + '.runs', 'a') as runs: runs.write('ran')\n"
        f"print(sum(spread(abs, {MANY}, 2)))\n"
    )
    assert int(subprocess.check_output([sys.executable, script], timeout=60)) == sum(MANY)
    assert (tmp_path / "script.py.runs").read_text() == "ran"
