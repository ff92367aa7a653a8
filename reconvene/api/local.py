"""A whole fleet on this machine: a broker, a controller, and an agent process for each node."""

import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

import anyio

from reconvene.adapters.home import Home
from reconvene.adapters.local.confinement import trespass
from reconvene.adapters.mqtt.broker import embedded_broker
from reconvene.adapters.stack_content import with_content_attached
from reconvene.api import fleet as fleets
from reconvene.api.controller import Controller
from reconvene.api.local_agents import LOCAL_NODES, warm_agents
from reconvene.api.recipe_trespass import recipe_trespass
from reconvene.domain.errors import ConfirmationError, InputError, RejectedError
from reconvene.domain.spec import Stack
from reconvene.domain.views import Applied
from reconvene.projections.planner.survey import survey
from reconvene.projections.render.want import Want
from reconvene.projections.state import State
from reconvene.reconciler.commands.apply import apply
from reconvene.reconciler.ledger import supposing
from reconvene.reconciler.tasks import plain_errors


class LocalFleet(NamedTuple):
    """What `up` has started. `broker` is a URL."""

    fleet: fleets.Fleet
    broker: str
    applied: Applied


@asynccontextmanager
async def up(
    stack: Stack,
    home: str | os.PathLike[str] = ".reconvene",
    *,
    store: str | None = None,
    prune: bool = False,
    allow_undo: bool = True,
    allow_outage: bool = False,
    allow_host: bool = False,
) -> AsyncIterator[LocalFleet]:
    """Apply `stack`, and run its fleet here until the block ends, which also stops scripts and services.

    Each node works in `home/nodes/NAME/work`. Without `allow_host`, reboots, systemd units and files outside
    that folder are refused. Raises `RejectedError` if a controller is running on this home already.
    """
    place, stack = Home(Path(home)), with_content_attached(stack)
    if store is None and not place.exists():
        check_local(State(), stack, allow_host=allow_host)
    async with fleets.open(home, create=True, store=store) as fleet:
        fleet._key()
        with _alone_in(place.path):
            if await fleet.has_controller():
                raise _taken(place.path)
            state, nodes = await fleet._ledger.refresh(), place.path / "nodes"
            check_local(state, stack, allow_host=allow_host)
            if not (allow_undo or nodes.exists()) and any(
                each.incarnation for each in state.presence.values()
            ):
                raise ConfirmationError(
                    ["this fleet's nodes have agents elsewhere, and local ones would replace them"]
                )
            applied = await fleet.apply(stack, prune=prune, allow_undo=allow_undo, allow_outage=allow_outage)
            async with (
                plain_errors(),
                embedded_broker() as broker,
                warm_agents(fleet, nodes, broker, allow_host=allow_host),
                anyio.create_task_group() as tasks,
            ):
                # The controller stops first, so that it never records the agents' leaving.
                tasks.start_soon(Controller(fleet, broker=broker).run)
                yield LocalFleet(fleet, broker, applied)
                tasks.cancel_scope.cancel()


def check_local(state: State, stack: Stack, *, allow_host: bool) -> None:
    """Raise `InputError` if the stack cannot run here. A path that comes from an output is left to the agent."""
    future = supposing(state, apply(state, with_content_attached(stack)))
    if len(future.nodes) > LOCAL_NODES:
        cause = f"{len(future.nodes):,} nodes are too many for one machine, which runs {LOCAL_NODES} at most"
        raise InputError(f"{cause}; `reconvene replay --stack` simulates any number")
    if allow_host:
        return
    surveyed = survey(future).stacks[stack.name]
    for name, step in stack.steps.items():
        wants = surveyed.steps[name].wants.slots.values()
        found = [(0, recipe_trespass(step, list(wants)))]
        for actions in (step.do, *(want.work.actions for want in wants if isinstance(want, Want))):
            found += enumerate(map(trespass, actions))
        for index, why in found:
            if why:
                error = InputError(why, where=("steps", name, "do", index))
                if stack.origin:
                    stack.origin.locate(error)
                raise error


@contextmanager
def _alone_in(home: Path) -> Iterator[None]:
    """Of two that start together, neither would see a controller, and the first to end would stop all scripts."""
    with open(home / "up.lock", "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(home) from None
        yield


def _taken(home: Path) -> RejectedError:
    return RejectedError(
        f"another controller is running on {home}; use `reconvene apply`, stop it, or give another --home"
    )
