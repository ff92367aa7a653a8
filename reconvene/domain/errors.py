"""Every error that Reconvene raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches

Where = tuple[str | int, ...]
"""A path into a stack, in the keys of a stack file: `("steps", "app", "do", 1, "file", "path")`."""


class Error(Exception):
    """The base of all of Reconvene's errors."""


class InputError(Error):
    """A file, argument or name is wrong. Nothing was stored."""

    def __init__(
        self, cause: str, *, where: Where = (), file: str | None = None, line: int | None = None
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.where = where
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ": ".join(part for part in (place, ".".join(map(str, self.where)), self.cause) if part)


class ConfirmationError(InputError):
    """The command would undo something and was not confirmed. Nothing was stored."""

    def __init__(self, undone: Iterable[str]) -> None:
        self.undone = tuple(undone)
        super().__init__("this takes something away and must be confirmed: " + "; ".join(self.undone))


class RejectedError(Error):
    """The request was well formed, but the fleet's state does not allow it."""


class AccessError(RejectedError):
    """The server does not accept the token, or the user's role does not allow the request."""


class HistoryChangedError(RejectedError):
    """The log no longer holds an event that was read from it. Nothing was stored."""

    @classmethod
    def at(cls, position: int) -> "HistoryChangedError":
        return cls(
            f"the log was replaced, as by a restore or the promotion of a lagging replica: it has lost the event "
            f"at position {position}, and perhaps others; apply your latest changes again"
        )


class SupersededError(Error):
    """The awaited revision was replaced by a newer one, or rolled back."""


class WaitTimeoutError(Error, TimeoutError):
    """The time allowed for waiting ran out. The work itself goes on."""


class StoreError(Error):
    """A log or journal cannot be read or written at present. A failed write may or may not have landed."""


class ClosedError(Error):
    """The fleet has been closed. The work itself goes on."""


class FormatError(Error):
    """A log or journal is damaged, or was written by a newer release."""


class ContentError(FormatError):
    """Stored content is missing or damaged."""

    @classmethod
    def missing(cls, sha256: str) -> "ContentError":
        return cls(f"the content {sha256} is missing")

    @classmethod
    def damaged(cls, sha256: str) -> "ContentError":
        return cls(f"the content {sha256} is damaged")


class ConflictError(Error):
    """The log moved after the position on which an append was decided."""


class DeposedError(Error):
    """Another controller has taken over."""


class LinkError(Error):
    """The broker cannot be reached, or the connection to it broke."""


class ActionError(Error):
    """An action could not be carried out on a node. The text is shown to the operator."""


def unknown(what: str, name: str, known: Iterable[str], *, where: Where = ()) -> InputError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = sorted(known)
    if near := get_close_matches(name, names, n=1):
        hint = f"; did you mean {near[0]!r}?"
    elif 0 < len(names) <= 12:
        hint = f"; known: {', '.join(names)}"
    else:
        hint = ""
    return InputError(f"unknown {what} {name!r}{hint}", where=where)


class OutageError(RejectedError):
    """The edit cannot be made within the rollout limits, and the outage was not allowed. Nothing was stored."""
