import pytest

from reconvene.adapters.cipher import AeadCipher
from reconvene.domain.errors import FormatError

KEY = bytes(range(32))
cipher = AeadCipher()


@pytest.mark.parametrize("text", ["", "hunter2", "é\0\n\N{ROCKET}" * 1_000], ids=["empty", "short", "long"])
def test_sealed_text_differs_each_time_and_comes_back(text):
    first, second = cipher.seal(KEY, text), cipher.seal(KEY, text)
    assert first != second
    assert cipher.unseal(KEY, first) == cipher.unseal(KEY, second) == text


def test_another_key_is_refused():
    with pytest.raises(FormatError):
        cipher.unseal(bytes(32), cipher.seal(KEY, "hunter2"))


@pytest.mark.parametrize("sealed", ["", "é", "not base64!", "AAAA", "A" * 64])
def test_what_was_never_sealed_is_refused(sealed):
    with pytest.raises(FormatError):
        cipher.unseal(KEY, sealed)
