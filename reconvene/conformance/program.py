"""The program under test, as a process."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reconvene.conformance.rules import ExitedError
from reconvene.domain.errors import InputError

LAST_WORDS_BYTES = 2_000


class Program:
    """Each setting reaches it as `{name}` in its command, and as `RECONVENE_NAME` in its environment."""

    def __init__(self, command: Sequence[str], settings: Mapping[str, str], output: Path) -> None:
        self._command = [
            re.sub(r"\{(\w+)\}", lambda found: settings.get(found[1], found[0]), word) for word in command
        ]
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
        self._env |= {f"RECONVENE_{name.upper()}": value for name, value in settings.items()}
        self._output = output
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._output.open("ab") as file:
            try:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    env=self._env,
                    start_new_session=True,
                )
            except OSError as error:
                raise InputError(f"cannot run {self._command[0]}: {error.strerror}") from None

    def check_alive(self) -> None:
        """It is left unreaped, so that the id of its process group cannot pass to a stranger before `kill`."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        if self._process and (ended := os.waitid(os.P_PID, self._process.pid, flags)):
            how = "exited with code" if ended.si_code == os.CLD_EXITED else "was ended by signal"
            raise ExitedError(f"the program {how} {ended.si_status}")

    def kill(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def last_words(self) -> str:
        with self._output.open("rb") as file:
            file.seek(max(0, self._output.stat().st_size - LAST_WORDS_BYTES))
            text = file.read(LAST_WORDS_BYTES).decode(errors="replace").strip()
        return f". It last printed:\n{text}" if text else ""
