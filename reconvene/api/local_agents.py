"""Agents as child processes of this one, each in a folder named after its node."""

import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from reconvene.adapters.host import stop_everything
from reconvene.adapters.host.layout import Layout
from reconvene.adapters.local.children import Children
from reconvene.adapters.tokens import write_token
from reconvene.api.fleet import Fleet
from reconvene.domain import events as e
from reconvene.domain.errors import HistoryChangedError, StoreError
from reconvene.reconciler.agent.context import Handler
from reconvene.reconciler.agent.services import WARM_UP_SECONDS
from reconvene.reconciler.pacing import back_off
from reconvene.reconciler.tasks import plain_errors

LOCAL_NODES = 200
"""Each takes a process of about 35 MiB."""
STEADY_SECONDS = 30.0
"""An agent that ran this long is forgiven its earlier exits."""
STORE_RETRY_SECONDS = 1.0
WARM_POLL_SECONDS = 0.05

log = logging.getLogger("reconvene")


@asynccontextmanager
async def local_agents(
    fleet: Fleet,
    children: Children,
    folder: Path,
    broker: str,
    *,
    allow_host: bool,
    handlers: Mapping[str, Handler] | None = None,
) -> AsyncIterator[None]:
    """Keep an agent running for each node of the fleet. Their scripts and services end with the block.

    With `handlers`, which no other process could call, the agents are tasks of this one.
    """
    async with plain_errors(), anyio.create_task_group() as tasks:
        tasks.start_soon(_Keeper(fleet, children, folder, broker, allow_host, handlers).run, tasks)
        yield
        tasks.cancel_scope.cancel()


@asynccontextmanager
async def warm_agents(fleet: Fleet, folder: Path, broker: str, *, allow_host: bool) -> AsyncIterator[None]:
    """`local_agents`, once the services of an earlier run are ready again: a step on any node may need them."""
    stacks = (await fleet._ledger.refresh()).stacks.values()
    hosts = {task.host for stack in stacks for tasks in stack.tasks.values() for task in tasks.values()}
    markers = [Layout(folder / node).warm for node in await fleet.nodes() if node in hosts]
    for marker in markers:
        marker.unlink(missing_ok=True)
    async with local_agents(fleet, Children(), folder, broker, allow_host=allow_host):
        with anyio.move_on_after(WARM_UP_SECONDS):
            while not all(marker.exists() for marker in markers):
                await anyio.sleep(WARM_POLL_SECONDS)
        yield


class _Keeper:
    def __init__(
        self,
        fleet: Fleet,
        children: Children,
        folder: Path,
        broker: str,
        allow_host: bool,
        handlers: Mapping[str, Handler] | None,
    ) -> None:
        self._broker, self._allow_host, self._handlers = broker, allow_host, handlers
        self._fleet, self._children, self._folder = fleet, children, folder
        self._options = [f"--broker={broker}", *([] if allow_host else ["--confine"])]
        self._tokens: dict[str, str] = {}
        self._scopes: dict[str, anyio.CancelScope] = {}
        """For each node that has a task here, what ends its present agent."""

    async def run(self, tasks: TaskGroup) -> None:
        while True:
            with suppress(StoreError, HistoryChangedError):
                position = (await self._fleet._ledger.refresh()).position
                self._match(await self._fleet.tokens(), tasks)
                async for event in self._fleet.events(after=position, follow=True):
                    if isinstance(event, e.NodeAdded | e.NodeRemoved | e.TokenRotated):
                        self._match(await self._fleet.tokens(), tasks)
            await anyio.sleep(STORE_RETRY_SECONDS)

    def _match(self, tokens: dict[str, str], tasks: TaskGroup) -> None:
        before, self._tokens = self._tokens, tokens
        for node, scope in self._scopes.items():
            if tokens.get(node) != before.get(node):
                scope.cancel()
        new = [node for node in tokens if node not in self._scopes]
        room = max(LOCAL_NODES - len(self._scopes), 0)
        if len(new) > room and tokens != before:
            log.warning("%d nodes get no agent: this machine runs %d at most", len(new) - room, LOCAL_NODES)
        for node in new[:room]:
            self._scopes[node] = anyio.CancelScope()
            tasks.start_soon(self._keep, node)

    async def _keep(self, node: str) -> None:
        while node in self._tokens:
            try:
                while token := self._tokens.get(node):
                    with anyio.CancelScope() as self._scopes[node]:
                        await (self._revive if self._handlers is None else self._embed)(node, token)
            finally:
                with anyio.CancelScope(shield=True):
                    await stop_everything(self._folder / node, kill=self._children.killed)
        del self._scopes[node]

    async def _embed(self, node: str, token: str) -> None:
        from reconvene.api.agent import Agent

        Layout(dir := self._folder / node).create()
        await Agent(
            node,
            broker=self._broker,
            dir=dir,
            token=token,
            handlers=self._handlers,
            allow_host=self._allow_host,
        ).run()

    async def _revive(self, node: str, token: str) -> None:
        dir, exits = self._folder / node, 0
        arguments = ["agent", node, f"--dir={dir}", f"--token-file={dir / 'token'}", *self._options]
        while not self._children.killed:
            began = anyio.current_time()
            try:
                Layout(dir).create()
                write_token(dir / "token", token)
                async with self._children.spawn(arguments, dir / "agent.log") as process:
                    what = f"ended with code {await process.wait()} (see {dir / 'agent.log'})"
            except OSError as error:
                what = f"did not start ({error})"
            exits = 1 if anyio.current_time() > began + STEADY_SECONDS else exits + 1
            if not self._children.killed:
                log.warning("the agent of %s %s; starting it again", node, what)
            await anyio.sleep(back_off(exits, 0.1, STEADY_SECONDS / 3, 0))
        await anyio.sleep_forever()
