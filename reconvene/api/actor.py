"""Who a command is recorded as coming from."""

import getpass
import os
import socket

from reconvene.domain.errors import InputError
from reconvene.domain.events import CONTROLLER
from reconvene.domain.names import check_text


def checked_actor(actor: object) -> str | None:
    if actor is None:
        return None
    if not isinstance(actor, str):
        raise InputError(f"an actor is text, not {actor!r}")
    if actor == CONTROLLER:
        raise InputError(f"{actor!r} is the controller's own name in the log")
    check_text(actor)
    return actor


def whoami() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
