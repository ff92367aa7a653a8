"""One `reconvene` process that a test starts, kills and starts again."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_EXIT_SECONDS = 60
_RUN_MAIN = "import runpy; runpy.run_module('reconvene', run_name='__main__')"


def command(*arguments, prelude=None):
    """The command line of `reconvene ARGUMENTS`. `prelude` is Python that runs first, in that process."""
    entry = ["-c", f"{prelude}\n{_RUN_MAIN}"] if prelude else ["-m", "reconvene"]
    return [sys.executable, *entry, *map(str, arguments)]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """Every life of it writes to the same `log`. `argv` and `env` may be changed between lives."""

    def __init__(self, argv, log, env):
        self.argv, self.log, self.env = argv, Path(log), env
        self._child = None

    @property
    def pid(self):
        return self._child.pid

    @property
    def exit_code(self):
        """`None` while it runs."""
        return self._child.poll()

    @property
    def is_running(self):
        return self._child is not None and self._child.poll() is None

    @property
    def has_crashed(self):
        return self.exit_code == 1 and "Traceback" in self.output()

    def output(self):
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def start(self):
        assert not self.is_running
        with self.log.open("ab", buffering=0) as log:
            log.write(b"[started]\n")
            self._child = subprocess.Popen(
                self.argv, env=self.env, cwd=self.log.parent, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        return self

    def kill(self):
        """`kill -9`, and wait until it is gone."""
        if self._child:
            self._child.kill()
            self.wait()

    def terminate(self):
        """Ask it to stop, and return its exit code."""
        self._child.terminate()
        return self.wait()

    def restart(self):
        self.kill()
        return self.start()

    def freeze(self):
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._child.send_signal(signal.SIGCONT)

    def wait(self):
        return self._child.wait(_EXIT_SECONDS)
