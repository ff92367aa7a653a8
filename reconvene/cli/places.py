"""Which fleet a command means: one in a home, or one behind a server."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import reconvene
from reconvene.cli.terminal import warn
from reconvene.domain.errors import InputError

if TYPE_CHECKING:
    from reconvene import Fleet, RemoteFleet

DEFAULT_HOME = ".reconvene"

AnyFleet: TypeAlias = "Fleet | RemoteFleet"
"""A command that takes this is type-checked against both."""


class Place(NamedTuple):
    """Where the fleet is kept."""

    home: Path
    store: str | None

    def open(self, *, create: bool = False) -> AbstractAsyncContextManager[Fleet]:
        return reconvene.open(self.home, create=create, store=self.store)

    def exists(self) -> bool:
        from reconvene.adapters.home import Home as Folder

        return self.store is not None or Folder(self.home).exists()


class Server(NamedTuple):
    """A `reconvene serve`. `rival` is the place that other variables name beside it."""

    url: str
    rival: Place | None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[RemoteFleet]:
        if not (token := _variable("token").strip()):
            raise InputError(
                "RECONVENE_URL is set, but RECONVENE_TOKEN is empty; `reconvene user add` prints a token"
            )
        async with reconvene.connect(self.url, token) as fleet:
            if self.rival and self.rival.exists():
                async with self.rival.open() as other:
                    if await _creation(other) != await _creation(fleet):
                        name = "RECONVENE_STORE" if self.rival.store else "RECONVENE_HOME"
                        raise InputError(f"RECONVENE_URL and {name} name different fleets; unset one of them")
            yield fleet

    def exists(self) -> bool:
        return True


Target: TypeAlias = Place | Server


def target_of(context: Any) -> Target:
    """An option wins over every variable. Nothing is opened yet, since a command may turn out to need no fleet."""
    given = {name: _option(context, name) for name in ("home", "store")}
    home, store = (value or _variable(name) for name, value in given.items())
    place = Place(Path(home or DEFAULT_HOME), store or None)
    if any(given.values()):
        return place
    if url := _variable("url").strip():
        return Server(url, place if home or store else None)
    if _variable("token") and not (home or store):
        warn("RECONVENE_TOKEN is set, but RECONVENE_URL is empty, so no server is asked")
    return place


def place_of(target: Target, command: str) -> Place:
    """For a command that no server offers."""
    if isinstance(target, Server):
        raise InputError(
            f"`reconvene {command}` needs the fleet's home, but RECONVENE_URL names a server; "
            "run it where the home is, with --home DIR or without RECONVENE_URL"
        )
    return target


def _option(context: Any, name: str) -> str | None:
    """The one given nearest to the end of the command line."""
    while context is not None:
        if (value := context.params.get(name)) is not None:
            if not value:
                raise InputError(f"--{name} is empty")
            return str(value)
        context = context.parent
    return None


def _variable(name: str) -> str:
    return os.environ.get(f"RECONVENE_{name.upper()}", "")


async def _creation(fleet: AnyFleet) -> list[reconvene.Event]:
    """The log's first event, which holds the fleet's id."""
    return [event async for event in fleet.events(until=1)]
