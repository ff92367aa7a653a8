"""Lets a request in only with a good token, and ends it when that token stops being good."""

import time
from contextlib import suppress
from datetime import UTC, datetime

import anyio
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reconvene.api.http.logins import FailedLogins
from reconvene.api.http.routes import error_response
from reconvene.domain.errors import AccessError, Error, InputError, StoreError
from reconvene.domain.events import UserAdded
from reconvene.domain.limits import STALL_SECONDS
from reconvene.domain.users import token_digest
from reconvene.projections.state import State
from reconvene.projections.views.users import user_view
from reconvene.reconciler.ledger import Ledger
from reconvene.reconciler.ports import Store
from reconvene.reconciler.setbacks import Setbacks

_LOOK_SECONDS = 1.0
"""The longest between two looks at the open requests, if the log is still."""
_REST_SECONDS = 0.02


class _Refusal:
    def __init__(self, status: int, error: Error, wait: int = 0) -> None:
        self.response = error_response(error, status)
        if status == 401:
            self.response.headers["WWW-Authenticate"] = "Bearer"
        if wait:
            self.response.headers["Retry-After"] = str(wait)


class _Visit:
    """One request that has been let in."""

    def __init__(self, added: UserAdded) -> None:
        self.added = added
        self.scope = anyio.CancelScope()
        self.refusal: _Refusal | None = None

    def end(self, refusal: _Refusal) -> None:
        self.refusal = self.refusal or refusal
        self.scope.cancel()


class Gate:
    """ASGI middleware that puts the `User` in `scope["user"]`. `watch` must run beside it."""

    def __init__(self, app: ASGIApp, store: Store, ledger: Ledger) -> None:
        self._app, self._store, self._ledger = app, store, ledger
        self._visits: set[_Visit] = set()
        self._visited = anyio.Event()
        self._failures = FailedLogins()
        self._reading = Setbacks("checking tokens")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found = await self._identify(scope)
        if isinstance(found, _Refusal):
            return await found.response(scope, receive, send)
        scope["user"] = user_view(found, time.time())
        self._visits.add(visit := _Visit(found))
        self._visited.set()
        try:
            await self._attend(visit, scope, receive, send)
        finally:
            self._visits.remove(visit)

    async def watch(self) -> None:
        """End the requests that are quiet when their user is removed or expires."""
        while True:
            if not self._visits:
                self._visited = anyio.Event()
                await self._visited.wait()
            await anyio.sleep(_REST_SECONDS)
            left = [each.added.expires_at - time.time() for each in self._visits if not each.refusal]
            with anyio.move_on_after(min([_LOOK_SECONDS, *left])), suppress(Error):
                await self._store.moved(self._ledger.state.position, self._ledger.state.time)
            if not await self._review(*self._visits):
                await anyio.sleep(_LOOK_SECONDS)

    async def _identify(self, scope: Scope) -> UserAdded | _Refusal:
        scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            return _Refusal(
                401, AccessError("this needs a token, in the header `Authorization: Bearer TOKEN`")
            )
        if isinstance(state := await self._newest(), Error):
            return _unchecked()
        digest = token_digest(token.strip())
        if digest not in state.users and digest not in state.removed_users:
            address = scope["client"][0] if scope.get("client") else ""
            if wait := self._failures.count(address, time.monotonic()):
                said = f"this token is not known, and too many logins have failed; try again in {wait} s"
                return _Refusal(429, AccessError(said), wait)
        return _objection(state, digest) or state.users[digest]

    async def _newest(self) -> State | Error:
        """Why the log cannot be read is for the operator alone: it can name hosts and paths."""
        try:
            state = await self._ledger.refresh()
        except Error as error:
            self._reading.note(error)
            return error
        self._reading.clear()
        return state

    async def _review(self, *visits: _Visit) -> bool:
        """Returns whether the log could be read. A store that is away is waited for, as a local command would."""
        found = await self._newest()
        for visit in visits:
            if isinstance(found, State):
                refusal = _objection(found, visit.added.digest)
            else:
                refusal = _expiry(visit.added) if isinstance(found, StoreError) else _unchecked()
            if refusal:
                visit.end(refusal)
        return isinstance(found, State)

    async def _attend(self, visit: _Visit, scope: Scope, receive: Receive, send: Send) -> None:
        uploading, started, streaming = True, False, False

        async def receive_in_time() -> Message:
            nonlocal uploading
            with anyio.move_on_after(STALL_SECONDS if uploading and not started else None):
                message = await receive()
                uploading = message.get("more_body", False)
                return message
            visit.end(_Refusal(408, InputError(f"none of the request's body came for {STALL_SECONDS} s")))
            await anyio.lowlevel.checkpoint()
            return {"type": "http.disconnect"}

        async def send_while_welcome(message: Message) -> None:
            nonlocal started, streaming
            if message.get("more_body"):
                # A stream may see the log grow before `watch` does, and must tell nothing that follows a removal.
                state = self._ledger.state
                if state.position != self._store.last_seen or _objection(state, visit.added.digest):
                    await self._review(visit)
                await anyio.lowlevel.checkpoint_if_cancelled()
            await send(message)
            if message["type"] == "http.response.start":
                started, streaming = True, "content-length" not in Headers(raw=message.get("headers", []))
            elif not message.get("more_body"):
                streaming = False

        with visit.scope:
            await self._app(scope, receive_in_time, send_while_welcome)
        if visit.refusal and not started:
            await visit.refusal.response(scope, receive, send)
        elif visit.refusal and streaming:
            await send({"type": "http.response.body", "body": bytes(visit.refusal.response.body) + b"\n"})


def _unchecked() -> _Refusal:
    return _Refusal(503, StoreError("the server cannot read the log at present, and so cannot check tokens"))


def _objection(state: State, digest: str) -> _Refusal | None:
    if name := state.removed_users.get(digest):
        return _Refusal(401, AccessError(f"this token of user {name} has been revoked"))
    if digest not in state.users:
        return _Refusal(401, AccessError("this token is not known; `reconvene user add` makes one"))
    return _expiry(state.users[digest])


def _expiry(added: UserAdded) -> _Refusal | None:
    if time.time() < added.expires_at:
        return None
    when = datetime.fromtimestamp(added.expires_at, UTC).isoformat(timespec="seconds")
    return _Refusal(401, AccessError(f"the token of user {added.user} expired at {when}"))
