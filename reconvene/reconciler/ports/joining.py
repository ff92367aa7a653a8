"""The keys and the files that joining needs."""

from typing import Protocol

from reconvene.domain.invitations import JoinAnswer, JoinRequest


class Authority(Protocol):
    """The controller's side."""

    def can_answer(self, request: JoinRequest) -> bool:
        """Whether the request's keys are sound."""

    def certify(self, request: JoinRequest) -> str:
        """A client's certificate for the request's name and key."""

    def reply(self, request: JoinRequest, answer: JoinAnswer) -> bytes:
        """The answer, sealed to the request's key and signed."""


class JoinerKeys(Protocol):
    """The new machine's side. `key` is its private key."""

    def new(self) -> str: ...

    def public(self, key: str) -> bytes: ...

    def open(self, key: str, controller: bytes, request: JoinRequest, reply: bytes) -> JoinAnswer | None:
        """The answer, if `controller` has signed it for this very request."""


class Papers(Protocol):
    """Small private files, each of which is replaced whole and durably."""

    def read(self, name: str) -> str:
        """Empty if it is not there."""

    async def write(self, name: str, text: str) -> None: ...
