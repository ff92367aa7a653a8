"""Authenticated encryption of secrets. `cryptography` is loaded at first use: most agents never need it."""

import base64
import os

from reconvene.domain.errors import FormatError

_NONCE_BYTES = 12


class AeadCipher:
    """Sealed text is the Base64 of a random nonce followed by the ChaCha20-Poly1305 of the text's UTF-8."""

    def seal(self, key: bytes, text: str) -> str:
        from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

        nonce = os.urandom(_NONCE_BYTES)
        return base64.b64encode(nonce + ChaCha20Poly1305(key).encrypt(nonce, text.encode(), None)).decode()

    def unseal(self, key: bytes, sealed: str) -> str:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

        try:
            data = base64.b64decode(sealed, validate=True)
            return ChaCha20Poly1305(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None).decode()
        except (InvalidTag, ValueError):
            raise FormatError("a secret is damaged, or was sealed with another key") from None
