"""Keys, tokens, topics and signatures.

A payload is 64 hex digits, a newline and JSON. The digits are the HMAC-SHA256, under the node's key, of
the topic, a newline and that JSON; so a message means nothing on another topic or in the other direction.
A piece of content has another newline and raw bytes after its JSON, which are signed with it.
"""

import hmac
import re
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from reconvene.domain.errors import InputError
from reconvene.domain.limits import MESSAGE_BYTES
from reconvene.domain.messages import Down, Message, Piece, Up
from reconvene.domain.spec import Value

M = TypeVar("M")
Direction = Literal["up", "down"]

UP: msgspec.json.Decoder[Up] = msgspec.json.Decoder(Up)
DOWN: msgspec.json.Decoder[Down] = msgspec.json.Decoder(Down)

_PIECE = b'{"type":"piece",'
_TOKEN = re.compile(r"reconvene1:([0-9a-f]{16}):([0-9a-f]{64}):(\S+)")


def derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


def sealing_key(key: bytes) -> bytes:
    """Seals secrets: the fleet's for the log, and a node's for their way to it."""
    return derive(key, "secrets")


def fleet_id(fleet_key: bytes) -> str:
    """Names the fleet in topics and in its log, and reveals nothing of the key."""
    return derive(fleet_key, "fleet").hex()[:16]


def topic(fleet: str, direction: Direction, node: str) -> str:
    return f"reconvene/v1/{fleet}/{direction}/{node}"


class Token(Value, frozen=True):
    """All that one node's agent needs in order to be believed."""

    fleet: str
    key: bytes
    node: str

    @classmethod
    def issue(cls, fleet_key: bytes, node: str, generation: int) -> "Token":
        return cls(fleet_id(fleet_key), derive(fleet_key, f"node/{generation}/{node}"), node)

    @classmethod
    def parse(cls, text: str) -> "Token":
        if not (match := _TOKEN.fullmatch(text.lstrip("\ufeff").strip())):
            raise InputError("this is not a node token; `reconvene node token NAME` prints one")
        return cls(match[1], bytes.fromhex(match[2]), match[3])

    @property
    def sealing_key(self) -> bytes:
        return sealing_key(self.key)

    @property
    def text(self) -> str:
        return f"reconvene1:{self.fleet}:{self.key.hex()}:{self.node}"

    def __repr__(self) -> str:
        return f"Token({self.node!r})"


def _signature(key: bytes, on_topic: str, body: bytes) -> bytes:
    return hmac.digest(key, on_topic.encode() + b"\n" + body, "sha256").hex().encode()


def sign(key: bytes, on_topic: str, message: Message) -> bytes:
    if isinstance(message, Piece):
        body = msgspec.json.encode(replace(message, data=b"")) + b"\n" + message.data
    else:
        body = msgspec.json.encode(message)
    return sign_body(key, on_topic, body)


def sign_body(key: bytes, on_topic: str, body: bytes) -> bytes:
    return _signature(key, on_topic, body) + b"\n" + body


def is_piece(payload: bytes) -> bool:
    return payload.startswith(_PIECE, 65)


def decode(body: bytes, decoder: "msgspec.json.Decoder[M]") -> M:
    if not body.startswith(_PIECE):
        return decoder.decode(body)
    json, _, data = body.partition(b"\n")
    message = decoder.decode(json)
    return replace(message, data=data) if isinstance(message, Piece) else message


class Malformed(Value, frozen=True):
    """Why a message cannot be read, with the field if one is at fault. It is safe to print."""

    why: str

    @property
    def is_of_unknown_type(self) -> bool:
        return self.why.startswith("Invalid value") and self.why.endswith("`$.type`")


def read(
    key: bytes, on_topic: str, payload: bytes, decoder: "msgspec.json.Decoder[M]"
) -> M | Malformed | None:
    """The message, or what is wrong with it, or `None` if it is wrongly signed."""
    if len(payload) > MESSAGE_BYTES:
        return Malformed(f"it is larger than {MESSAGE_BYTES} bytes")
    body = payload[65:]
    if not hmac.compare_digest(payload[:64], _signature(key, on_topic, body)):
        return None
    try:
        return decode(body, decoder)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        what, at, field = str(error).rpartition(" - at ")
        return Malformed(f"{what[:200]}{at}{field[:200]}".encode("unicode_escape").decode())


def verify(key: bytes, on_topic: str, payload: bytes, decoder: "msgspec.json.Decoder[M]") -> M | None:
    """The message, or `None` if it is too large, wrongly signed or malformed."""
    message = read(key, on_topic, payload, decoder)
    return None if isinstance(message, Malformed) else message
