"""An earlier release, taken from the repository's own history and run with today's libraries.

def test_an_old_agent(released, fleet):
    fleet.apply(STACK)
    fleet.start_controller()
    released.start_agent(fleet, "a")

For a home that only the release has touched, begin with `make_fleet(create=False)` and `released.cli(fleet, "init")`.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

COMMIT = "5950d86b6d5d8683edc2dc98b132b5d23cc7250d"
_REPOSITORY = Path(__file__).parents[2]


class Release:
    """Unpacks it into `folder`. In a clone without that commit the test is skipped, in CI too."""

    def __init__(self, folder):
        git = ["git", "-C", _REPOSITORY]
        if (
            not shutil.which("git")
            or subprocess.run([*git, "cat-file", "-e", COMMIT], capture_output=True).returncode
        ):
            pytest.skip(f"this clone's history does not hold {COMMIT[:7]}")
        archive = subprocess.check_output([*git, "archive", COMMIT, "reconvene"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        self.env = {"PYTHONPATH": str(folder)}
        """Makes any process of a `Fleet` one of this release."""
        found = self.python("-c", "import reconvene; print(reconvene.__file__)")
        assert Path(found.strip()).is_relative_to(folder), f"today's code hides the release: {found}"

    def python(self, *arguments):
        """What Python prints when `reconvene` is this release."""
        return subprocess.check_output(
            [sys.executable, "-P", *arguments], env=os.environ | self.env, text=True
        )

    def cli(self, fleet, *arguments, input=""):
        """Run a command that must succeed, and return what it printed."""
        ended = fleet.cli(*arguments, input=input, env=self.env)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    def start_controller(self, fleet, *arguments, **options):
        return fleet.start_controller(*arguments, env=self.env, **options)

    def start_agent(self, fleet, node, *arguments, **options):
        """Skips the test on a platform on which that agent never worked."""
        if sqlite3.sqlite_version_info >= (3, 46) or not hasattr(os, "pidfd_open"):
            pytest.skip(f"the agent of {COMMIT[:7]} needs pidfd_open, and an SQLite before 3.46")
        return fleet.start_agent(node, *arguments, env=self.env, **options)
