"""An error as JSON with a status, and back as the same class with the same text and fields."""

from collections.abc import Iterator

from msgspec import Struct

from reconvene.domain import errors
from reconvene.domain.errors import Error, InputError, Where
from reconvene.domain.limits import MIB


class TooLargeError(InputError):
    """The request's body passes its limit."""

    @classmethod
    def past(cls, limit: int) -> "TooLargeError":
        return cls(f"the body of this request may have at most {limit // MIB:,} MiB")


class MissingContentError(InputError):
    """The stack names content that has yet to be uploaded."""


class Problem(Struct, frozen=True, omit_defaults=True):
    """`type` names the class of the error. The fields after `message` are those of an `InputError`."""

    type: str
    message: str
    cause: str | None = None
    where: Where = ()
    file: str | None = None
    line: int | None = None
    undone: tuple[str, ...] = ()


class Failure(Struct, frozen=True):
    error: Problem


STATUSES: dict[type[Error], int] = {
    InputError: 400,
    errors.AccessError: 403,
    errors.ConfirmationError: 409,
    errors.RejectedError: 409,
    errors.SupersededError: 409,
    errors.WaitTimeoutError: 409,
    MissingContentError: 409,
    TooLargeError: 413,
    Error: 500,
    errors.StoreError: 503,
    errors.ClosedError: 503,
}
"""An error has the status of its nearest class."""


def status_of(error: Error) -> int:
    return next(STATUSES[each] for each in type(error).__mro__ if each in STATUSES)


def failure_of(error: Error) -> Failure:
    fields = {name: value for name, value in vars(error).items() if name in Problem.__struct_fields__}
    return Failure(Problem(type(error).__name__, str(error), **fields))


def error_of(problem: Problem) -> Error:
    """A class that this release does not know becomes `Error`."""
    kind = next((each for each in _family(Error) if each.__name__ == problem.type), Error)
    if not issubclass(kind, InputError):
        return kind(problem.message)
    error = kind.__new__(kind)
    cause = problem.message if problem.cause is None else problem.cause
    InputError.__init__(error, cause, where=problem.where, file=problem.file, line=problem.line)
    if isinstance(error, errors.ConfirmationError):
        error.undone = problem.undone
    return error


def _family(kind: type[Error]) -> Iterator[type[Error]]:
    yield kind
    for child in kind.__subclasses__():
        if child.__module__ in (errors.__name__, __name__):
            yield from _family(child)
