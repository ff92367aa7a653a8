import io
import json
import logging
import os
import pty
import select
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from reconvene.cli import main
from tests.support.waiting import until


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Background:
    """A command as a process, with its output in a file or on a pseudo-terminal."""

    def __init__(self, arguments, file, *, terminal=False, env=None):
        self._file, self._screen, self._seen = file, None, b""
        if terminal:
            self._screen, output = pty.openpty()
        else:
            output = os.open(file, os.O_WRONLY | os.O_CREAT)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "reconvene", *arguments],
            stdin=output if terminal else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, "TERM": "xterm", "NO_COLOR": "", "COLUMNS": "100", **(env or {})},
            start_new_session=True,
        )
        os.close(output)

    @property
    def output(self):
        if self._screen is None:
            return self._file.read_text()
        with suppress(OSError):  # the other side has closed
            while select.select([self._screen], [], [], 0)[0] and (data := os.read(self._screen, 65536)):
                self._seen += data
        return self._seen.decode(errors="replace")

    def expect(self, text):
        until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output

    def type(self, text):
        os.write(self._screen, text.encode())

    def end(self, number=None):
        """Send the signal, if any, and return the exit code."""
        if number:
            self.process.send_signal(number)
        until(lambda: (self.output, self.process.poll())[1] is not None)
        assert "Traceback" not in self.output
        return self.process.returncode

    def close(self):
        try:
            self.end(signal.SIGTERM)
        finally:
            self.process.kill()
            if self._screen is not None:
                os.close(self._screen)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with none of Reconvene's variables set."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("RECONVENE_")]:
        monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command line in this process, and checks its exit code."""

    def run(line, *more, code=0, input=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        monkeypatch.setattr(logging.root, "handlers", [])
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *map(str, more)])
        ran = Ran(ended.value.code or 0, *capsys.readouterr())
        assert ran.code == code, ran
        return ran

    return run


@pytest.fixture
def write():
    """Writes a stack file named `shop` with these steps, on nodes `a` and `b` unless others are given."""

    def write(steps, top="", nodes="{a: {groups: [web]}, b: {groups: [web]}}", file="s.yaml"):
        steps = textwrap.indent(textwrap.dedent(steps).strip(), "  ")
        Path(file).write_text(f"stack: shop\nnodes: {nodes}\nsteps:\n{steps}\n{top}\n")

    return write


@pytest.fixture
def background(folder):
    """Starts a command line as a process, which ends with the test."""
    started = []

    def start(line, *more, **options):
        started.append(Background([*line.split(), *more], folder / f"output-{len(started)}", **options))
        return started[-1]

    yield start
    for each in reversed(started):
        each.close()
