"""An invitation, and what a new machine and the controller say to each other under it."""

import base64
import re
from contextlib import suppress
from hashlib import sha256

import msgspec

from reconvene.domain import wire
from reconvene.domain.errors import InputError
from reconvene.domain.limits import JOIN_NAME_BYTES
from reconvene.domain.messages import Message
from reconvene.domain.names import check_name
from reconvene.domain.spec import Value

USER_PREFIX = "join~"
"""With an invitation's id, its user at the broker and the last level of its topics. No node has such a name."""

_TEXT = re.compile(r"reconvene-invitation1:([0-9a-z]{16}):([A-Za-z0-9_=-]+):([0-9a-f]{8})")


class Invitation(Value, frozen=True):
    """All that a machine needs in order to ask for a place in a fleet. Give it the `text`."""

    id: str
    fleet: str
    broker: str
    secret: bytes
    controller: bytes
    """The public key that signs replies."""
    authority: str
    credentials: str
    """A certificate and its key, which open only this invitation's two topics."""

    @classmethod
    def parse(cls, text: str) -> "Invitation":
        match = _TEXT.fullmatch(text.lstrip("\ufeff").strip())
        if match and match[3] == _checksum(match[2]):
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                invitation = msgspec.json.decode(base64.urlsafe_b64decode(match[2]), type=cls)
                if invitation.id == match[1]:
                    return invitation
        raise InputError("this is not a whole invitation; `reconvene node invite` prints one")

    @property
    def text(self) -> str:
        body = base64.urlsafe_b64encode(msgspec.json.encode(self)).decode()
        return f"reconvene-invitation1:{self.id}:{body}:{_checksum(body)}"

    def to_dict(self) -> dict[str, str]:
        """As `node invite --json` prints it."""
        return {"id": self.id, "invitation": self.text}

    def topic(self, direction: wire.Direction) -> str:
        return wire.topic(self.fleet, direction, USER_PREFIX + self.id)

    def __repr__(self) -> str:
        return f"Invitation({self.id!r})"


class JoinRequest(Message, frozen=True, tag="join"):
    node: str
    key: bytes
    """The joiner's public keys: 32 bytes for its certificate, and 32 to seal the reply to."""
    nonce: str


class JoinAnswer(Value, frozen=True):
    """Either a refusal, or the other two."""

    refusal: str = ""
    token: str = ""
    certificate: str = ""


def secret_of(fleet_key: bytes, invitation: str) -> bytes:
    return wire.derive(fleet_key, f"invitation/{invitation}")


def check_joiner(name: str) -> None:
    check_name("node", name)
    if len(name.encode()) > JOIN_NAME_BYTES:
        raise InputError(f"a name in a certificate may have at most {JOIN_NAME_BYTES} bytes")


def _checksum(body: str) -> str:
    return sha256(body.encode()).hexdigest()[:8]
