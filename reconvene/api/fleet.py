"""A fleet's log, and the commands that are appended to it. All of them work while no controller runs."""

import os
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.home import Home
from reconvene.adapters.sources import SystemSources
from reconvene.adapters.stack_content import with_content_attached
from reconvene.adapters.store import open_store
from reconvene.api.actor import whoami
from reconvene.api.backup import back_up
from reconvene.api.execution import Following
from reconvene.api.reader import Reader
from reconvene.domain import events as e
from reconvene.domain import views, wire
from reconvene.domain.content import Blob
from reconvene.domain.errors import InputError, RejectedError
from reconvene.domain.invitations import Invitation
from reconvene.domain.spec import Node, Stack
from reconvene.domain.work import make_signal
from reconvene.projections.selectors import select
from reconvene.projections.slips import shared_nodes, slips_in
from reconvene.projections.state import State
from reconvene.reconciler import content, execs, revisions
from reconvene.reconciler.commands import apply, invitations, nodes, secrets, steer
from reconvene.reconciler.commands.lookup import node_named
from reconvene.reconciler.ledger import Decider, Ledger
from reconvene.reconciler.ports import Store
from reconvene.reconciler.reports import judge_signal, sealed_signal
from reconvene.reconciler.sealing import Sealer


class Fleet(Reader):
    """Made by `reconvene.open`. A command has been stored durably by the time it returns."""

    def __init__(self, home: Home, store: Store, ledger: Ledger, identity: str) -> None:
        super().__init__(store, ledger)
        self._home, self._identity = home, identity

    # Stacks

    async def apply(
        self,
        stack: Stack,
        *,
        prune: bool = False,
        if_revision: int | None = None,
        allow_undo: bool = True,
        allow_outage: bool = False,
        limit: str | None = None,
        now: bool = False,
        message: str = "",
        if_changed: bool = False,
    ) -> views.Applied:
        """Make `stack` what is wanted. Unchanged, it only retries what failed and resumes what was cancelled.

        Without `allow_undo`, an apply that would undo something raises `ConfirmationError`. Without
        `allow_outage`, one that cannot be made within the rollout limits raises `OutageError`. With `limit`,
        a selector, the other nodes keep what they have until an apply without it. With `now`, this rollout
        ignores the stack's windows. With `if_changed`, nothing at all is done if this is what was last applied.
        """
        stack = with_content_attached(stack)
        return await self._revise(
            stack,
            lambda state: apply.apply(
                state,
                stack,
                prune=prune,
                if_revision=if_revision,
                allow_undo=allow_undo,
                allow_outage=allow_outage,
                limit=limit,
                now=now,
                message=message,
                if_changed=if_changed,
                cache=self._cache,
            ),
        )

    async def plan(self, stack: Stack, *, prune: bool = False, limit: str | None = None) -> views.Plan:
        """What would run after `apply`. Nothing is stored."""
        stack = with_content_attached(stack)
        preview = partial(apply.preview, stack=stack, prune=prune, limit=limit, time=SystemSources().now())
        shown: set[Blob] = set()
        plan = preview(await self._state(), read=shown.add)
        if not shown:
            return plan
        texts = await content.small_ones(self._store.content, stack, shown)
        return preview(await self._state(), read=texts.get)

    async def rollback(self, stack: str, *, to: int | None = None, message: str = "") -> views.Applied:
        """A new revision with the steps and variables of revision `to`, or of the last different one that converged."""
        earlier = (
            None
            if to is None
            else await revisions.earlier(self._store, await self._ledger.refresh(), stack, to)
        )
        async with content.retained(self._store.content, earlier.revision) if earlier else nullcontext():
            return await self._revise(
                stack, lambda state: apply.rollback(state, stack, self._cache, to=earlier, message=message)
            )

    async def delete(
        self, stack: str, *, allow_undo: bool = True, now: bool = False, message: str = ""
    ) -> views.Applied:
        """Undo every step, in reverse order. The nodes stay in the fleet."""
        return await self._revise(
            stack,
            lambda state: apply.delete(
                state, stack, allow_undo=allow_undo, now=now, message=message, cache=self._cache
            ),
        )

    async def cancel(self, stack: str, *, force: bool = False) -> tuple[views.OpenAttempt, ...]:
        """Stop the update and roll nothing back. Returns the attempts whose end is not confirmed yet."""
        await self._command(lambda state: steer.cancel(state, stack, force=force))
        return tuple(
            views.OpenAttempt(each.issued.step, each.issued.node, each.issued.attempt, each.halt == "stop")
            for each in self._ledger.state.open_attempts()
            if each.issued.stack == stack
        )

    async def pause(self, stack: str) -> None:
        """Start nothing more, and let running attempts finish."""
        await self._command(lambda state: steer.pause(state, stack))

    async def resume(self, stack: str) -> None:
        """Go on after `pause` or `cancel`."""
        await self._command(lambda state: steer.resume(state, stack))

    async def retry(self, stack: str) -> None:
        """Try again whatever has failed."""
        await self._command(lambda state: steer.retry(state, stack))

    async def approve(self, stack: str, step: str) -> None:
        await self._command(lambda state: steer.approve(state, stack, step))

    async def rerun(self, stack: str, step: str, node: str | None = None) -> None:
        """Run a step again though nothing has changed, under its rollout limits."""
        await self._command(lambda state: steer.rerun(state, stack, step, node))

    async def resolve(
        self, stack: str, step: str, node: str, *, done: bool, outputs: Mapping[str, str] | None = None
    ) -> None:
        """Say that a held or failed task, or one on a silent node, is `done`, or else is to run again."""
        await self._decide_and_commit(
            lambda state: steer.resolve(
                state, stack, step, node, done=done, outputs=outputs, cache=self._cache, seal=self._seal
            )
        )

    async def signal(
        self, attempt: str, *, fail: bool = False, outputs: Mapping[str, str] | None = None
    ) -> None:
        """End an attempt's `wait`. A rejection is recorded, and raised as `RejectedError`."""
        signal = make_signal(SystemSources().new_id(), attempt, fail, outputs)
        for event in await self._decide_and_commit(
            lambda state: [judge_signal(state, sealed_signal(state, signal, self._seal), cache=self._cache)]
        ):
            if isinstance(event, e.SignalRejected):
                raise RejectedError(f"the signal was rejected: {event.reason}")

    def _seal(self, outputs: Mapping[str, str], secret: Collection[str]) -> dict[str, str]:
        return Sealer(AeadCipher(), wire.sealing_key(self._key()), tags=True).seal(outputs, secret)

    # Nodes

    async def add_node(
        self,
        name: str,
        *,
        groups: Iterable[str] = (),
        vars: Mapping[str, Any] | None = None,
        locked: bool = False,
    ) -> None:
        node = Node(
            groups=(groups,) if isinstance(groups, str) else tuple(groups),
            vars=dict(vars or {}),
            locked=locked,
        )
        await self._decide_and_commit(lambda state: nodes.add(state, name, node, self._cache))

    async def lock_node(self, name: str) -> list[str]:
        """Give the nodes of a selector no new work, and let them hold up nobody. Returns their names."""
        return await self._on_nodes(name, nodes.staying, nodes.lock)

    async def unlock_node(self, name: str) -> list[str]:
        """Let the nodes of a selector catch up. Returns their names."""
        return await self._on_nodes(name, nodes.staying, nodes.unlock)

    async def remove_node(self, name: str, *, force: bool = False) -> None:
        """Undo its steps, then remove it and revoke its token. `force` skips the undo."""
        await self._command(lambda state: nodes.remove(state, name, force=force))

    async def accept_node(self, name: str) -> list[str]:
        """After a restore, adopt the results of a node that is ahead, or stop waiting for one that is silent.

        `name` is a selector. Returns the names of its nodes.
        """
        return await self._on_nodes(name, select, nodes.accept)

    async def token(self, name: str, *, rotate: bool = False) -> str:
        """What the node's agent needs. `rotate` revokes the one that it has."""
        return (await self.tokens([name], rotate=rotate))[name]

    async def tokens(self, names: Iterable[str] | None = None, *, rotate: bool = False) -> dict[str, str]:
        """The tokens of these nodes, or of all."""
        key, state = self._key(), await self._ledger.refresh()
        chosen = sorted(state.nodes) if names is None else [node_named(state, name).name for name in names]
        if rotate:
            await self._command(lambda state: nodes.rotate(state, chosen))
        return {name: wire.Token.issue(key, name, state.generations.get(name, 0)).text for name in chosen}

    # Joining

    async def init_broker(self, dir: str | os.PathLike[str], *, host: str, port: int = 8883) -> Path:
        """Write Mosquitto's files to `dir`, and make that broker the fleet's. Returns its configuration file."""
        from reconvene.adapters.joining.authority import FleetAuthority
        from reconvene.adapters.joining.mosquitto import broker_url, write_broker

        url = broker_url(host, port)
        configuration = write_broker(Path(dir).resolve(), FleetAuthority(self._key()), host, port)
        await self._command(lambda state: invitations.choose_broker(state, url))
        return configuration

    async def invite(
        self,
        groups: Iterable[str],
        *,
        uses: int | None = None,
        expires: float | None = None,
        approve: bool = False,
    ) -> Invitation:
        """Let `uses` machines join these groups within `expires` seconds. With `approve`, each starts locked."""
        from reconvene.adapters.joining.authority import FleetAuthority

        authority, sources = FleetAuthority(self._key()), SystemSources()
        id, names = sources.new_id(), (groups,) if isinstance(groups, str) else tuple(groups)
        await self._command(
            lambda state: invitations.invite(state, id, names, uses, expires, approve, sources.now())
        )
        return authority.invitation(id, self._ledger.state.broker)

    async def revoke_invitation(self, id: str) -> None:
        """The machines that have joined with it stay."""
        await self._command(lambda state: invitations.revoke(state, id))

    # Operations

    async def exec(
        self,
        selector: str,
        command: Sequence[str],
        *,
        batch: int | None = None,
        timeout: float | None = None,
        on_output: Callable[[str, str], None] | None = None,
        on_result: Callable[[str, views.Execution], None] | None = None,
    ) -> views.Executed:
        """Run a program with its arguments once, now, on the chosen nodes that are online. A failure is not raised.

        The callbacks get a node's name, and its new output or its answer. Cancelling the call stops the command.
        """
        id, position = SystemSources().new_id(), (await self._ledger.refresh()).position
        following = Following(self._store, self._ledger, id, position, on_output, on_result)
        try:
            await self._command(lambda state: execs.request(state, id, selector, command, batch, timeout))
            return await following.to_the_end()
        except BaseException:
            await following.cancel()
            raise

    async def set_secret(self, name: str, value: str) -> None:
        """Steps that read it run again, under their rollout limits, unless it has this value already."""
        key = wire.sealing_key(self._key())
        await self._command(lambda state: secrets.set_secret(state, name, value, key, AeadCipher()))

    async def backup(self, path: str | os.PathLike[str]) -> int:
        """Write the log, its content and the key to a new file, while the fleet runs. Returns the last position."""
        return await back_up(self._store, self._key(), Path(path))

    async def gc(self, *, keep: int = 10, damaged: bool = False) -> views.Collected:
        """Drop the stored content that neither a node, a rollback nor the last `keep` revisions of a stack need.

        With `damaged`, also drop what is damaged, so that the next apply stores it again.
        """
        return await content.collect(self._store, keep, damaged)

    async def _command(self, decide: Decider) -> Sequence[e.Event]:
        return await self._ledger.command(self._on_this_history(decide))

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

        await self._command(noting)
        return names

    async def _decide_and_commit(self, decide: Decider, stack: Stack | None = None) -> Sequence[e.Event]:
        """Decide once before taking the turn. With the cache warm, a large fleet's controller is not held up.

        The content of `stack` is uploaded in between, and so not for a command that is refused.
        """
        decide = self._on_this_history(decide)
        decide(await self._ledger.refresh())
        async with content.uploaded(self._store.content, stack) if stack else nullcontext():
            return await self._ledger.command(decide)

    def _on_this_history(self, decide: Decider) -> Decider:
        """A command that is the first call to meet a replaced log is refused: its caller had another in mind."""
        loss = self._loss

        def checked(state: State) -> Sequence[e.Event]:
            self._require_history(loss)
            return decide(state)

        return checked

    async def _revise(self, stack: Stack | str, decide: Decider) -> views.Applied:
        warnings: tuple[views.StackWarning, ...] = ()

        def decide_and_warn(state: State) -> Sequence[e.Event]:
            nonlocal warnings
            events = decide(state)
            if not isinstance(stack, str):
                warnings = (*slips_in(stack), *shared_nodes(state, stack, events))
            return events

        events = await self._decide_and_commit(decide_and_warn, None if isinstance(stack, str) else stack)
        state, name = self._ledger.state, stack if isinstance(stack, str) else stack.name
        changed = any(isinstance(event, e.RevisionApplied) for event in events)
        return views.Applied(name, state.stacks[name].current.revision, changed, state.position, warnings)

    def _key(self) -> bytes:
        if not self._home.exists():
            raise InputError(
                f"the store holds a fleet already, and its key is not in {self._home.path}; copy fleet.key there "
                "from that fleet's home, or name an empty database for a new fleet"
            )
        if wire.fleet_id(key := self._home.key()) != self._identity:
            raise InputError(f"the key in {self._home.path} belongs to another fleet than this log")
        return key


@asynccontextmanager
async def open(
    home: str | os.PathLike[str] = ".reconvene",
    *,
    create: bool = False,
    store: str | None = None,
    actor: str | None = None,
) -> AsyncIterator[Fleet]:
    """Open the fleet in the folder `home`, which `create` makes if it is missing.

    `store` is the URL of a PostgreSQL database that holds the log instead; the home is then needed only for
    its key. `actor` is recorded with each command, and is `user@host` by default.
    """
    if actor == e.CONTROLLER:
        raise InputError(f"{actor!r} is the controller's own name in the log")
    place = Home(Path(home))
    if store is None:
        if create:
            place.create()
        elif not place.exists():
            raise InputError(f"there is no home at {place.path}; `reconvene init` creates one")
    async with open_store(store or place.log, create=create) as log:
        ledger = Ledger(log, SystemSources(), actor or whoami())
        if create and not await log.read(0, 1):
            place.create()
            fleet = wire.fleet_id(place.key())
            await ledger.command(lambda state: [] if state.position else [e.FleetCreated(fleet)])
        first = await log.read(0, 1)
        if not (first and isinstance(first[0], e.FleetCreated)):
            raise InputError("the log holds no fleet yet; `reconvene init` creates one")
        yield Fleet(place, log, ledger, first[0].fleet)
