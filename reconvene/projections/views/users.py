"""A user, as people and routes see one."""

from typing import cast

from reconvene.domain.events import UserAdded
from reconvene.domain.users import Role, User


def user_view(added: UserAdded, now: float) -> User:
    expires = added.expires_at
    return User(added.user, cast(Role, added.role), expires, now >= expires, added.time, added.actor)
