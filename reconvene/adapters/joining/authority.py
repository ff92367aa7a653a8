"""The fleet's certificate authority. Its keys derive from the fleet's, so it has nothing of its own to keep."""

import ipaddress
from datetime import UTC, datetime
from hashlib import sha256

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from reconvene.adapters.joining.replies import pem_of, seal_reply
from reconvene.domain.invitations import USER_PREFIX, Invitation, JoinAnswer, JoinRequest, secret_of
from reconvene.domain.wire import derive, fleet_id

# A machine without a clock must still connect, and it is the token that gets revoked.
_VALID_FROM, _VALID_UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_CLIENT = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
_SERVER = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])


class FleetAuthority:
    """The `Authority` port, and the certificates of the broker, the controller and invitations."""

    def __init__(self, fleet_key: bytes) -> None:
        self._fleet_key, self.fleet = fleet_key, fleet_id(fleet_key)
        self._own, self._signer = self._key("authority"), self._key("replies")
        self._name = f"Reconvene fleet {self.fleet}"
        self.certificate = self._issue(self._name, self._own.public_key())

    def for_broker(self, host: str) -> tuple[str, str]:
        """A certificate and its key."""
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = self._key(f"broker/{host}")
        names = x509.SubjectAlternativeName([name])
        return self._issue("reconvene~broker", key.public_key(), _SERVER, names), pem_of(key)

    def for_client(self, user: str) -> str:
        """A certificate followed by its key."""
        key = self._key(f"client/{user}")
        return self._issue(user, key.public_key(), _CLIENT) + pem_of(key)

    def invitation(self, id: str, broker: str) -> Invitation:
        secret, pinned = secret_of(self._fleet_key, id), self._signer.public_key().public_bytes_raw()
        credentials = self.for_client(USER_PREFIX + id)
        return Invitation(id, self.fleet, broker, secret, pinned, self.certificate, credentials)

    def can_answer(self, request: JoinRequest) -> bool:
        try:
            self.reply(request, JoinAnswer())
        except ValueError:
            return False
        return True

    def certify(self, request: JoinRequest) -> str:
        return self._issue(request.node, Ed25519PublicKey.from_public_bytes(request.key[:32]), _CLIENT)

    def reply(self, request: JoinRequest, answer: JoinAnswer) -> bytes:
        return seal_reply(self._signer, request, answer)

    def _key(self, purpose: str) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(derive(self._fleet_key, f"joining/{purpose}"))

    def _issue(self, name: str, key: Ed25519PublicKey, *purposes: x509.ExtensionType) -> str:
        """Without `purposes`, the authority's own. The same arguments always give the same certificate."""
        is_root = not purposes
        serial = int.from_bytes(sha256(key.public_bytes_raw() + name.encode()).digest()[:16])
        usage = x509.KeyUsage(
            digital_signature=not is_root,
            key_cert_sign=is_root,
            crl_sign=is_root,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            encipher_only=False,
            decipher_only=False,
        )
        draft = (
            x509.CertificateBuilder(_named(self._name), _named(name), key, serial, _VALID_FROM, _VALID_UNTIL)
            .add_extension(x509.BasicConstraints(is_root, 0 if is_root else None), critical=True)
            .add_extension(usage, critical=True)
        )
        subject = x509.SubjectKeyIdentifier.from_public_key(key)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._own.public_key())
        for extension in (subject, issuer, *purposes):
            draft = draft.add_extension(extension, critical=False)
        return draft.sign(self._own, None).public_bytes(Encoding.PEM).decode()


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
