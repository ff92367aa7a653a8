"""A reply that only the controller can make, and only the machine that asked can read.

It is a signature, the digest of the request, a public key made for this reply, and the sealed answer.
"""

from hashlib import sha256

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from reconvene.adapters.cipher import AeadCipher
from reconvene.domain.errors import FormatError
from reconvene.domain.invitations import JoinAnswer, JoinRequest
from reconvene.domain.wire import derive


def pem_of(key: Ed25519PrivateKey) -> str:
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return key.private_bytes(*form).decode()


def seal_reply(signer: Ed25519PrivateKey, request: JoinRequest, answer: JoinAnswer) -> bytes:
    """Raises `ValueError` if the request's key is unsound."""
    own = X25519PrivateKey.generate()
    head = _digest(request) + own.public_key().public_bytes_raw()
    sealed = AeadCipher().seal(_shared(own, request.key[32:], head), msgspec.json.encode(answer).decode())
    return signer.sign(body := head + sealed.encode()) + body


class MachineKeys:
    """The `JoinerKeys` port."""

    def new(self) -> str:
        return pem_of(Ed25519PrivateKey.generate())

    def public(self, key: str) -> bytes:
        return b"".join(each.public_key().public_bytes_raw() for each in _pair(key))

    def open(self, key: str, controller: bytes, request: JoinRequest, reply: bytes) -> JoinAnswer | None:
        signature, head, sealed = reply[:64], reply[64:128], reply[128:]
        if head[:32] != _digest(request):
            return None
        try:
            Ed25519PublicKey.from_public_bytes(controller).verify(signature, head + sealed)
        except InvalidSignature:
            return None
        text = AeadCipher().unseal(_shared(_pair(key)[1], head[32:], head), sealed.decode())
        return msgspec.json.decode(text, type=JoinAnswer)


def _pair(pem: str) -> tuple[Ed25519PrivateKey, X25519PrivateKey]:
    try:
        key = serialization.load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise FormatError("the node.key in the agent's folder is damaged, or was not made by a join")
    return key, X25519PrivateKey.from_private_bytes(derive(key.private_bytes_raw(), "replies"))


def _digest(request: JoinRequest) -> bytes:
    return sha256(request.key + f"{request.node}\n{request.nonce}".encode()).digest()


def _shared(own: X25519PrivateKey, other: bytes, head: bytes) -> bytes:
    return derive(own.exchange(X25519PublicKey.from_public_bytes(other)), head.hex())
