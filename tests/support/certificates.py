"""A throwaway certificate authority."""

import datetime
import ipaddress
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """Writes PEM files into `folder`. `ca` is the path of its own certificate."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"test authority {x509.random_serial_number():x}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.ca = self._sign("ca", self._name, self._key, [x509.BasicConstraints(True, None), usage], []).cert

    def server(self, name="server", hosts=("localhost", "127.0.0.1")):
        """Good as a client's certificate too, since cluster peers are both."""
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(name, [uses, x509.SubjectAlternativeName([_host(host) for host in hosts])])

    def client(self, name="client"):
        """`name` is the certificate's common name."""
        return self._issue(name, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])])

    def _issue(self, name, extensions):
        key = ec.generate_private_key(ec.SECP256R1())
        return self._sign(name, _name(name), key, [x509.BasicConstraints(False, None)], extensions)

    def _sign(self, stem, subject, key, critical, others):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(days=1),
            not_valid_after=now + datetime.timedelta(days=30),
        )
        identifiers = [
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in [*critical, *others, *identifiers]:
            builder = builder.add_extension(extension, critical=extension in critical)
        pair = Pair(self._folder / f"{stem}.crt", self._folder / f"{stem}.key")
        pem = serialization.Encoding.PEM
        pair.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        pair.key.touch(0o600)
        pair.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return pair


def _name(common_name):
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
