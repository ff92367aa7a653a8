import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconvene.domain.limits import INLINE_CHARS
from reconvene.domain.values import pack, reference, references, unpack

LOOKALIKE = reference("anything")
texts = st.text(max_size=5) | st.sampled_from([LOOKALIKE, f'"{LOOKALIKE}', f'x"{LOOKALIKE}"', "long" * 500])
data = st.recursive(texts | st.integers(0, 9), lambda inner: st.lists(inner) | st.dictionaries(texts, inner))


@settings(deadline=None, database=None)
@given(data)
def test_packing_loses_nothing_and_text_is_never_mistaken_for_a_reference(value):
    values = {}
    packed = pack(value, values)
    assert unpack(packed, values) == value
    assert set(references(packed)) == values.keys()


@pytest.mark.parametrize("piece", ["x", '"', '\\"', "\\", "é\n"])
def test_a_text_is_packed_from_its_first_character_past_the_limit(piece):
    longest, values = (piece * INLINE_CHARS)[:INLINE_CHARS], {}
    assert pack(["\\", longest, longest], values) == ["\\", longest, longest]
    assert pack(["\\", longest + "x"], values) == ["\\", reference(longest + "x")]
    assert list(values.values()) == [longest + "x"]
