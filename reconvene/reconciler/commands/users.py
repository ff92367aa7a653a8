"""Decides who the users of the HTTP API are."""

import re
from collections.abc import Iterator

from reconvene.domain import events as e
from reconvene.domain.errors import InputError, unknown
from reconvene.domain.limits import LONGEST_TOKEN_DAYS, NAME_BYTES, TOKEN_DAYS
from reconvene.domain.users import ROLES
from reconvene.projections.state import State

_DAY_SECONDS = 24 * 3600
_NAME = re.compile(r"\w[\w.-]*")


def add(state: State, name: str, role: str, digest: str, expires: float | None, now: float) -> list[e.Event]:
    """A user whose token has expired is replaced."""
    _check_name(name)
    if role not in ROLES:
        raise unknown("role", str(role), ROLES)
    if expires is None:
        expires = TOKEN_DAYS * _DAY_SECONDS
    if not (isinstance(expires, int | float) and 0 < expires <= LONGEST_TOKEN_DAYS * _DAY_SECONDS):
        raise InputError(f"a token must last for some time, and for at most {LONGEST_TOKEN_DAYS} days")
    added = e.UserAdded(name, digest, role, now + expires)
    if not (earlier := _by_name(state).get(name)):
        return [added]
    if now < earlier.expires_at:
        raise InputError(f"user {name} exists already; for another token or role, remove the user first")
    return [*remove(state, name), added]


def remove(state: State, name: str) -> list[e.Event]:
    users = _by_name(state)
    if name not in users:
        raise unknown("user", str(name), users)
    return [e.UserRemoved(name, users[name].digest)]


def kept_by_restore(backup: State, present: State) -> Iterator[e.Event]:
    """Removals of users that the backup never had are kept too, since a later backup may be restored next."""
    if present.fleet == backup.fleet:
        for digest, name in present.removed_users.items():
            if digest not in backup.removed_users:
                yield e.UserRemoved(name, digest)


def _by_name(state: State) -> dict[str, e.UserAdded]:
    return {each.user: each for each in state.users.values()}


def _check_name(name: str) -> None:
    """The name is the log's actor, so it must not pass for the controller's or for a local `user@host`."""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InputError(
            f"{name!r} cannot name a user: use letters, digits and _ . -, and begin with a letter or a digit"
        )
    if len(name.encode()) > NAME_BYTES:
        raise InputError(f"the name of a user may have at most {NAME_BYTES} bytes")
    if name.lower() == e.CONTROLLER:
        raise InputError(f"{name!r} is the controller's own name in the log")
