"""Request ids: a command that carries one is decided once, and its answer is committed with its events."""

import hmac
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from reconvene.domain import events as e
from reconvene.domain.errors import InputError
from reconvene.domain.limits import REQUEST_ID_BYTES
from reconvene.domain.values import canonical
from reconvene.domain.wire import derive
from reconvene.projections.fold.requests import request_key
from reconvene.projections.state import State
from reconvene.reconciler.formats import with_format
from reconvene.reconciler.ledger import Decider, supposing


class RepeatedError(Exception):
    """The event at `position` has the answer to this request."""

    def __init__(self, position: int) -> None:
        self.position = position


def check_request_id(id: str) -> None:
    if not (isinstance(id, str) and 0 < len(id) <= REQUEST_ID_BYTES and id.isprintable()) or (
        len(id.encode()) > REQUEST_ID_BYTES
    ):
        raise InputError(f"a request id is printable text of 1 to {REQUEST_ID_BYTES} bytes")


class Request(NamedTuple):
    actor: str
    id: str
    command: str
    digest: str

    @classmethod
    def of(cls, key: bytes, actor: str, id: str, command: str, arguments: Mapping[str, object]) -> "Request":
        """The digest is keyed, so the log alone does not let anyone test a guess at a secret argument."""
        check_request_id(id)
        try:
            plain = msgspec.json.decode(msgspec.json.encode([actor, id, command, arguments]))
        except UnicodeEncodeError:
            raise InputError(f"an argument of {command} is not valid UTF-8") from None
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise InputError(f"an argument of {command} is not plain data: {error}") from None
        digest = hmac.digest(derive(key, "requests"), canonical(plain), "sha256")
        return cls(actor, id, command, digest.hex()[:32])

    def require_new(self, state: State) -> None:
        """Raises `RepeatedError` for a repeat, and `InputError` if the id was used for something else."""
        if first := state.requests.get(request_key(self.actor, self.id)):
            if first.digest == self.digest:
                raise RepeatedError(first.position)
            other = "with other arguments" if first.command == self.command else f"for {first.command}"
            raise InputError(
                f"the request id {self.id!r} was used {other}, at position {first.position}; nothing was stored"
            )

    def answered(self, answer: object) -> e.RequestAnswered:
        return e.RequestAnswered(self.id, self.command, self.digest, msgspec.json.encode(answer).decode())

    def once(
        self,
        decide: Decider,
        answer: Callable[[State, Sequence[e.Event]], object],
        completed: Callable[[State, Sequence[e.Event]], Sequence[e.Event]] = with_format,
    ) -> Decider:
        """`answer` is given the events, and the state as it will be after the `completed` commit."""

        def decide_once(state: State) -> Sequence[e.Event]:
            self.require_new(state)
            events = decide(state)
            after = supposing(state, completed(state, [*events, self.answered(None)]))
            return [*events, self.answered(answer(after, events))]

        return decide_once
