"""Runs the user's own check of a trial."""

import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from reconvene.adapters.host.accounts import own_environment
from reconvene.adapters.host.processes import exit_in_words
from reconvene.adapters.host.runs import interpreter
from reconvene.domain.limits import OUTPUT_TAIL_BYTES


class Complaint(NamedTuple):
    text: str
    output: str


async def run_then(script: str, home: Path, timeout: float) -> Complaint | None:
    """Whatever it leaves running in its process group is ended with it."""
    (file := home.with_name("then")).write_bytes(script.encode())
    command, env = [*interpreter(script), str(file)], own_environment() | {"RECONVENE_HOME": str(home)}
    with tempfile.TemporaryFile() as output:
        try:
            process = await anyio.open_process(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            return Complaint(f"the `then` script did not start ({error})", "")
        how = f"did not end within {timeout:g}s"
        try:
            with anyio.move_on_after(timeout):
                if not (code := await process.wait()):
                    return None
                how = exit_in_words(code)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with anyio.CancelScope(shield=True):
                await process.aclose()
        output.seek(max(0, output.seek(0, os.SEEK_END) - OUTPUT_TAIL_BYTES))
        return Complaint(f"the `then` script {how}", output.read().decode(errors="replace"))
