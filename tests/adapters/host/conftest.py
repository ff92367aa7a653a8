import os

import pytest

from reconvene.adapters.host import open_host, stop_everything


@pytest.fixture
async def folder(tmp_path):
    """An agent's folder. Whatever still runs from it is killed afterwards."""
    yield tmp_path / "agent's é $folder"
    await stop_everything(tmp_path / "agent's é $folder", kill=True)


@pytest.fixture
async def host(folder):
    async with open_host(folder) as opened:
        yield opened


@pytest.fixture
def work(folder):
    return folder / "work"


@pytest.fixture
def as_root():
    if os.geteuid() != 0:
        pytest.skip("only root can act for another account")


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script first on PATH under a program's name."""
    programs = tmp_path / "bin"
    programs.mkdir()
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")

    def install(name, text):
        (programs / name).write_text(f"#!/bin/sh\n{text}\n")
        (programs / name).chmod(0o755)
        return programs / name

    return install
