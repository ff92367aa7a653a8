"""What may be a name. Names go into topics, paths and suggested commands, so they hold nothing special."""

import re

from reconvene.domain.errors import InputError, Where
from reconvene.domain.limits import NAME_BYTES

CONTROLLER_USER = "reconvene~controller"
"""At the broker. No node can have this name, and the ACL lets the controller read and write its `up` topic."""

_NAME = re.compile(r"\w[\w.@-]*")
_NODE = re.compile(r"[\w:][\w.@:-]*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def is_node_name(name: str) -> bool:
    return bool(_NODE.fullmatch(name))


def check_name(what: str, name: str, where: Where = ()) -> None:
    pattern, marks = (_NODE, "_ . @ : -") if what == "node" else (_NAME, "_ . @ -")
    if not pattern.fullmatch(name):
        rule = f"use letters, digits and {marks}, and begin with a letter or a digit"
        raise InputError(f"{name!r} cannot name a {what}: {rule}", where=where)
    if len(name.encode()) > NAME_BYTES:
        raise InputError(f"the name of a {what} may have at most {NAME_BYTES} bytes", where=where)


def check_variable(name: str, where: Where) -> None:
    if not _VARIABLE.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name an environment variable: use letters, digits and _", where=where
        )
    if name.startswith("RECONVENE_") and name.removeprefix("RECONVENE_") in (
        "NODE",
        "STACK",
        "STEP",
        "ATTEMPT",
        "OUTPUTS",
    ):
        raise InputError(f"{name} is set by the agent", where=where)


def check_text(*texts: str) -> None:
    """A command line can carry bytes that are not UTF-8, which the log cannot."""
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{text!a} is not valid UTF-8") from None
