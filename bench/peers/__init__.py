"""The tools that Reconvene is compared with. The scripts beside this file run in an environment of their own."""

import asyncio
import os
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from bench.results import expect
from bench.rig import ROOT, kill

HERE = Path(__file__).parent
ENVIRONMENT = ROOT / ".venv-peers"
REQUIREMENTS = HERE / "requirements.txt"


def install():
    installed = ENVIRONMENT / REQUIREMENTS.name
    if not (installed.exists() and installed.read_text() == REQUIREMENTS.read_text()):
        print(f"Installing the peers into {ENVIRONMENT.name}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        pip = [ENVIRONMENT / "bin" / "python", "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", "--requirement", REQUIREMENTS], check=True)
        shutil.copy(REQUIREMENTS, installed)


@asynccontextmanager
async def started(script, folder, *arguments):
    """A peer's script, working in `folder`, which is also its home."""
    install()
    process = await asyncio.create_subprocess_exec(
        ENVIRONMENT / "bin" / "python",
        HERE / script,
        *map(str, arguments),
        cwd=folder,
        env={"PATH": f"{ENVIRONMENT / 'bin'}:{os.defpath}", "HOME": str(folder), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        yield process
    finally:
        await kill(process)


async def seconds(script, folder, *arguments):
    """Run a script to its end. It times its own work, start-up left out, and prints that last."""
    async with started(script, folder, *arguments) as process:
        printed, complaints = await process.communicate()
    expect(process.returncode == 0, f"{script} failed:\n{(printed + complaints).decode()[-2_000:]}")
    return float(printed.split()[-1])
