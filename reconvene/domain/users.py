"""Who may use the HTTP API, and for what."""

from hashlib import sha256
from typing import Literal, get_args

from reconvene.domain.views import View
from reconvene.domain.wire import derive

Role = Literal["read", "steer", "apply"]
ROLES: tuple[Role, ...] = get_args(Role)
"""Each may do all that those before it may."""


class User(View, frozen=True):
    """`expires` and `added` are Unix times."""

    name: str
    role: Role
    expires: float
    expired: bool = False
    added: float = 0.0
    added_by: str = ""


def allows(role: Role, needed: Role) -> bool:
    return ROLES.index(role) >= ROLES.index(needed)


def user_token(fleet_key: bytes, seed: str) -> str:
    """A repeated request finds `seed` in the log, which is of no use without the key."""
    return "rcu_" + derive(fleet_key, f"user/{seed}").hex()


def token_digest(token: str) -> str:
    """A token has 256 random bits, so a slow hash would add nothing."""
    return sha256(token.encode()).hexdigest()
