"""The methods of `Fleet` that say who may use the HTTP API."""

from secrets import token_hex

from reconvene.adapters.sources import SystemSources
from reconvene.api.writer import Writer, writes
from reconvene.domain.users import Role, User, token_digest, user_token
from reconvene.projections.views.users import user_view
from reconvene.reconciler.commands import users


class Users(Writer):
    @writes
    async def add_user(
        self,
        name: str,
        *,
        role: Role,
        expires: float | None = None,
        request_id: str | None = None,
        actor: str | None = None,
    ) -> str:
        """Returns the user's token, which lasts `expires` seconds, or 90 days. The log keeps only its hash."""
        key, sources = self._key(), SystemSources()
        seed = token_hex()
        digest = token_digest(user_token(key, seed))
        first = await self._answered(
            lambda state: users.add(state, name, role, digest, expires, sources.now()),
            lambda state, events: seed,
            str,
        )
        return user_token(key, first)

    @writes
    async def remove_user(
        self, name: str, *, request_id: str | None = None, actor: str | None = None
    ) -> None:
        """The token stops working at once, and the user's open requests end."""
        await self._command(lambda state: users.remove(state, name))

    async def users(self) -> dict[str, User]:
        """By name, those whose tokens have expired included."""
        added = sorted((await self._state()).users.values(), key=lambda each: each.user)
        return {each.user: user_view(each, SystemSources().now()) for each in added}
