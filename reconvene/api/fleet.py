"""A fleet's log, and the commands that are appended to it. All of them work while no controller runs."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from reconvene.adapters.cipher import AeadCipher
from reconvene.adapters.home import Home
from reconvene.adapters.sources import SystemSources
from reconvene.adapters.stack_content import with_content_attached
from reconvene.adapters.store import open_store
from reconvene.api.actor import checked_actor, whoami
from reconvene.api.backup import back_up
from reconvene.api.execution import Following
from reconvene.api.membership import Membership
from reconvene.api.steering import Steering
from reconvene.api.users import Users
from reconvene.api.writer import writes
from reconvene.domain import events as e
from reconvene.domain import views, wire
from reconvene.domain.content import Blob
from reconvene.domain.errors import InputError
from reconvene.domain.spec import Stack
from reconvene.projections.slips import shared_nodes, slips_in
from reconvene.projections.state import State
from reconvene.reconciler import content, execs, revisions
from reconvene.reconciler.commands import apply, secrets
from reconvene.reconciler.ledger import Decider, Ledger


class Fleet(Steering, Membership, Users):
    """Made by `reconvene.open`. A command has been stored durably by the time it returns.

    Each command takes an `actor`, and a `request_id`, with which a repeat returns the first result.
    """

    # Stacks

    @writes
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
        request_id: str | None = None,
        actor: str | None = None,
    ) -> views.Applied:
        """Make `stack` what is wanted. Unchanged, it only retries what failed and resumes what was cancelled.

        Without `allow_undo`, an apply that would undo something raises `ConfirmationError`. Without
        `allow_outage`, one that cannot be made within the rollout limits raises `OutageError`. With `limit`,
        a selector, the other nodes keep what they have until an apply without it. With `now`, this rollout
        ignores the stack's windows. With `if_changed`, nothing at all is done if this is what was last applied.
        """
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
        state, now = (await self._state()).copy(), SystemSources().now()

        async def preview(read: Callable[[Blob], bytes | None]) -> views.Plan:
            """In a thread, since templates can take long and a server has others to answer."""
            work = partial(apply.preview, state, stack, prune=prune, limit=limit, time=now, read=read)
            return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)

        shown: set[Blob] = set()
        plan = await preview(shown.add)
        if not shown:
            return plan
        texts = await content.small_ones(self._store.content, stack, shown)
        return await preview(texts.get)

    @writes
    async def rollback(
        self,
        stack: str,
        *,
        to: int | None = None,
        message: str = "",
        request_id: str | None = None,
        actor: str | None = None,
    ) -> views.Applied:
        """A new revision with the steps and variables of revision `to`, or of the last different one that converged."""
        if first := await self._first_answer(views.Applied):
            return first  # even if `gc` has since dropped the content of revision `to`
        earlier = (
            None
            if to is None
            else await revisions.earlier(self._store, await self._ledger.refresh(), stack, to)
        )
        async with content.retained(self._store.content, earlier.revision) if earlier else nullcontext():
            return await self._revise(
                stack, lambda state: apply.rollback(state, stack, self._cache, to=earlier, message=message)
            )

    @writes
    async def delete(
        self,
        stack: str,
        *,
        allow_undo: bool = True,
        now: bool = False,
        message: str = "",
        request_id: str | None = None,
        actor: str | None = None,
    ) -> views.Applied:
        """Undo every step, in reverse order. The nodes stay in the fleet."""
        return await self._revise(
            stack,
            lambda state: apply.delete(
                state, stack, allow_undo=allow_undo, now=now, message=message, cache=self._cache
            ),
        )

    # Operations

    @writes
    async def exec(
        self,
        selector: str,
        command: Sequence[str],
        *,
        batch: int | None = None,
        timeout: float | None = None,
        on_output: Callable[[str, str], None] | None = None,
        on_result: Callable[[str, views.Execution], None] | None = None,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> views.Executed:
        """Run a program with its arguments once, now, on the chosen nodes that are online. A failure is not raised.

        The callbacks get a node's name, and its new output or its answer. Cancelling the call stops the command.
        """
        id, position = SystemSources().new_id(), (await self._ledger.refresh()).position
        follow = partial(
            Following, self._store, self._ledger, actor, on_output=on_output, on_result=on_result
        )
        following = own = follow(id, position)
        try:
            first = await self._request_exec(id, position, selector, command, batch, timeout)
            if first[0] != id:
                following = follow(*first)
            return await following.to_the_end()
        except BaseException:
            if following is own:
                await own.cancel()
            raise

    @writes
    async def set_secret(
        self, name: str, value: str, *, request_id: str | None = None, actor: str | None = None
    ) -> None:
        """Steps that read it run again, under their rollout limits, unless it has this value already."""
        key = wire.sealing_key(self._key())
        await self._command(lambda state: secrets.set_secret(state, name, value, key, AeadCipher()))

    @writes
    async def backup(
        self, path: str | os.PathLike[str], *, request_id: str | None = None, actor: str | None = None
    ) -> int:
        """Write the log, its content and the key to a new file, while the fleet runs. Returns the last position."""
        return await self._beside_the_log(partial(back_up, self._store, self._key(), Path(path)), int)

    @writes
    async def gc(
        self,
        *,
        keep: int = 10,
        damaged: bool = False,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> views.Collected:
        """Drop the stored content that neither a node, a rollback nor the last `keep` revisions of a stack need.

        With `damaged`, also drop what is damaged, so that the next apply stores it again.
        """
        return await self._beside_the_log(
            partial(content.collect, self._store, keep, damaged), views.Collected
        )

    async def _request_exec(self, id: str, position: int, *asked: Any) -> tuple[str, int]:
        """The id of the command, and a position before it: for a repeat, those of the first."""
        return await self._answered(
            lambda state: execs.request(state, id, *asked),
            lambda state, events: (id, position),
            tuple[str, int],
        )

    async def _revise(self, stack: Stack | str, decide: Decider) -> views.Applied:
        warnings: tuple[views.StackWarning, ...] = ()
        events: Sequence[e.Event] = ()
        decided_at: tuple[int, float] | None = None

        def decide_and_warn(state: State) -> Sequence[e.Event]:
            """The rehearsal stands, unless the log has moved since."""
            nonlocal warnings, events, decided_at
            if decided_at != (state.position, state.time):
                events, decided_at = tuple(decide(state)), (state.position, state.time)
                if not isinstance(stack, str):
                    warnings = (*slips_in(stack), *shared_nodes(state, stack, events))
            return events

        def applied(state: State, events: Sequence[e.Event]) -> views.Applied:
            name = stack if isinstance(stack, str) else stack.name
            changed = any(isinstance(event, e.RevisionApplied) for event in events)
            return views.Applied(name, state.stacks[name].current.revision, changed, state.position, warnings)

        uploaded = None if isinstance(stack, str) else stack
        return await self._answered(decide_and_warn, applied, views.Applied, rehearsed=True, stack=uploaded)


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
    actor = checked_actor(actor)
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
