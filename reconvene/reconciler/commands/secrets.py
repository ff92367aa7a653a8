"""Setting a secret."""

from reconvene.domain import events as e
from reconvene.domain.errors import InputError
from reconvene.domain.limits import SECRET_BYTES
from reconvene.domain.names import check_name
from reconvene.projections.state import State
from reconvene.reconciler.ports import Cipher


def set_secret(state: State, name: str, value: str, key: bytes, cipher: Cipher) -> list[e.Event]:
    """No error may quote the value."""
    check_name("secret", name)
    data = value.encode(errors="replace") if isinstance(value, str) else b""
    if not data or "\0" in value or data.decode() != value:
        raise InputError(
            "a secret must be UTF-8 text, not empty and without NUL; encode binary data as base64"
        )
    if len(data) > SECRET_BYTES:
        raise InputError(f"a secret may have at most {SECRET_BYTES:,} bytes")
    if name in state.secrets and cipher.unseal(key, state.secrets[name][1]) == value:
        return []
    return [e.SecretSet(name, cipher.seal(key, value))]
