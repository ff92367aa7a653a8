"""`serve` on loopback, in the test's own process or in one of its own."""

import os
import re
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import reconvene
from tests.support.processes import Process, command
from tests.support.waiting import until


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Served(NamedTuple):
    fleet: reconvene.Fleet
    url: str
    tokens: dict
    """By role. Each user has the name of its role."""


@asynccontextmanager
async def served(home, *, store=None, **options):
    """Open or create the fleet in `home`, add a user for each role, and serve it in this process."""
    async with reconvene.open(home, create=True, store=store) as fleet:
        tokens = {role: await fleet.add_user(role, role=role) for role in ("read", "steer", "apply")}
        async with reconvene.serve(fleet, listen="127.0.0.1:0", **options) as url:
            yield Served(fleet, url, tokens)


class Server(Process):
    """`start` returns once it serves at `url`, which is the same in each life."""

    url = None

    def start(self):
        before = len(self._urls())
        super().start()
        until(lambda: len(self._urls()) > before or not self.is_running)
        assert self.is_running, self.output()
        self.url = self._urls()[-1]
        self.argv[self.argv.index("--listen") + 1] = self.url.split("/")[2]
        return self

    def _urls(self):
        return re.findall(r"^serving: (\S+)\n", self.output(), re.MULTILINE)


@contextmanager
def server(home, *flags, store=None, prelude=None):
    """A running `reconvene serve` for the fleet in `home`. Its output goes to a file beside that folder."""
    place = ["--home", home, *(["--store", store] if store else [])]
    argv = command("serve", *place, "--listen", "127.0.0.1:0", *flags, prelude=prelude)
    env = {name: value for name, value in os.environ.items() if not name.startswith("RECONVENE_")}
    process = Server(argv, Path(home).with_name("serve.log"), env)
    try:
        yield process.start()
    finally:
        process.kill()
