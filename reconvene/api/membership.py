"""The methods of `Fleet` that say which nodes belong to it, and how machines join."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from reconvene.adapters.sources import SystemSources
from reconvene.api.writer import Writer, writes
from reconvene.domain import events as e
from reconvene.domain import wire
from reconvene.domain.invitations import Invitation
from reconvene.domain.spec import Node
from reconvene.projections.selectors import select
from reconvene.projections.state import State
from reconvene.reconciler.commands import invitations, nodes
from reconvene.reconciler.commands.lookup import node_named


class Membership(Writer):
    # Nodes

    @writes
    async def add_node(
        self,
        name: str,
        *,
        groups: Iterable[str] = (),
        vars: Mapping[str, Any] | None = None,
        locked: bool = False,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> None:
        node = Node(
            groups=(groups,) if isinstance(groups, str) else tuple(groups),
            vars=dict(vars or {}),
            locked=locked,
        )
        await self._command(lambda state: nodes.add(state, name, node, self._cache), rehearsed=True)

    @writes
    async def lock_node(
        self, name: str, *, request_id: str | None = None, actor: str | None = None
    ) -> list[str]:
        """Give the nodes of a selector no new work, and let them hold up nobody. Returns their names."""
        return await self._on_nodes(name, nodes.staying, nodes.lock)

    @writes
    async def unlock_node(
        self, name: str, *, request_id: str | None = None, actor: str | None = None
    ) -> list[str]:
        """Let the nodes of a selector catch up. Returns their names."""
        return await self._on_nodes(name, nodes.staying, nodes.unlock)

    @writes
    async def remove_node(
        self, name: str, *, force: bool = False, request_id: str | None = None, actor: str | None = None
    ) -> None:
        """Undo its steps, then remove it and revoke its token. `force` skips the undo."""
        await self._command(lambda state: nodes.remove(state, name, force=force))

    @writes
    async def accept_node(
        self, name: str, *, request_id: str | None = None, actor: str | None = None
    ) -> list[str]:
        """After a restore, adopt the results of a node that is ahead, or stop waiting for one that is silent.

        `name` is a selector. Returns the names of its nodes.
        """
        return await self._on_nodes(name, select, nodes.accept)

    async def token(
        self, name: str, *, rotate: bool = False, request_id: str | None = None, actor: str | None = None
    ) -> str:
        """What the node's agent needs. `rotate` revokes the one that it has."""
        return (await self.tokens([name], rotate=rotate, request_id=request_id, actor=actor))[name]

    @writes
    async def tokens(
        self,
        names: Iterable[str] | None = None,
        *,
        rotate: bool = False,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> dict[str, str]:
        """The tokens of these nodes, or of all."""
        key = self._key()

        def generations(state: State, events: Sequence[e.Event] = ()) -> dict[str, int]:
            chosen = (
                sorted(state.nodes) if names is None else [node_named(state, name).name for name in names]
            )
            return {name: state.generations.get(name, 0) for name in chosen}

        def decide(state: State) -> list[e.Event]:
            return nodes.rotate(state, list(generations(state))) if rotate else []

        if rotate or request_id is not None:
            found = await self._answered(decide, generations, dict[str, int])
        else:
            found = generations(await self._ledger.refresh())
        return {name: wire.Token.issue(key, name, generation).text for name, generation in found.items()}

    # Joining

    @writes
    async def init_broker(
        self,
        dir: str | os.PathLike[str],
        *,
        host: str,
        port: int = 8883,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> Path:
        """Write Mosquitto's files to `dir`, and make that broker the fleet's. Returns its configuration file."""
        from reconvene.adapters.joining.authority import FleetAuthority
        from reconvene.adapters.joining.mosquitto import broker_url, write_broker

        url = broker_url(host, port)

        async def write() -> str:
            return str(write_broker(Path(dir).resolve(), FleetAuthority(self._key()), host, port))

        return Path(
            await self._beside_the_log(write, str, lambda state: invitations.choose_broker(state, url))
        )

    @writes
    async def invite(
        self,
        groups: Iterable[str],
        *,
        uses: int | None = None,
        expires: float | None = None,
        approve: bool = False,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> Invitation:
        """Let `uses` machines join these groups within `expires` seconds. With `approve`, each starts locked."""
        from reconvene.adapters.joining.authority import FleetAuthority

        authority, sources = FleetAuthority(self._key()), SystemSources()
        id, names = sources.new_id(), (groups,) if isinstance(groups, str) else tuple(groups)
        issued = await self._answered(
            lambda state: invitations.invite(state, id, names, uses, expires, approve, sources.now()),
            lambda state, events: (id, state.broker),
            tuple[str, str],
        )
        return authority.invitation(*issued)

    @writes
    async def revoke_invitation(
        self, id: str, *, request_id: str | None = None, actor: str | None = None
    ) -> None:
        """The machines that have joined with it stay."""
        await self._command(lambda state: invitations.revoke(state, id))

    async def _on_nodes(
        self,
        selector: str,
        choose: Callable[[State, str], list[str]],
        decide: Callable[[State, str], list[e.Event]],
    ) -> list[str]:
        names: list[str] = []

        def noting(state: State) -> list[e.Event]:
            names[:] = choose(state, selector)
            return decide(state, selector)

        return await self._answered(noting, lambda state, events: names, list[str])
