import base64
from hashlib import sha256

import msgspec
import pytest

from reconvene.domain.errors import InputError
from reconvene.domain.invitations import Invitation

ID = "0" * 16


def text_of(json):
    body = base64.urlsafe_b64encode(json)
    return f"reconvene-invitation1:{ID}:{body.decode()}:{sha256(body).hexdigest()[:8]}"


def body_with(id):
    return msgspec.json.encode(Invitation(id, "fleet", "broker", b"", b"", "authority", "credentials"))


@pytest.mark.parametrize(
    "body", [body_with("a/#"), b'{"more":' + b"[" * 100_000], ids=["another id", "too deep"]
)
def test_a_right_checksum_does_not_vouch_for_what_it_covers(body):
    assert Invitation.parse(text_of(body_with(ID))).id == ID
    with pytest.raises(InputError, match="not a whole invitation"):
        Invitation.parse(text_of(body))
