"""Each limit takes what is at its edge, and refuses the next by name."""

import pytest

from reconvene import InputError
from reconvene.projections.render.templates import compile_template


@pytest.mark.parametrize(
    ("form", "most"),
    [("\n  %s: 1", 1024), ("\n  a: 1\n  %s: 1", 1024), (" {a: 1, %s: 1}", 1024), ('\n  "%s": 1', 1022)],
)
def test_the_longest_key(read, form, most):
    text = f"stack: s\nvars:{form}\n"
    assert "k" * most in read(text % ("k" * most)).vars
    with pytest.raises(InputError, match="key is longer than the limit of 1024") as refused:
        read(text % ("k" * (most + 1)))
    assert refused.value.line == text.count("\n")


@pytest.mark.parametrize(
    ("form", "most", "value", "limit"),
    [
        ("2 ** N", 4095, 2**4095, "4096 bits"),
        ("3 ** N", 2584, 3**2584, "4096 bits"),
        ("2 ** 2048 * 2 ** N", 2047, 2**4095, "4096 bits"),
        ("2 ** 4095 + 2 ** N", 4094, 3 * 2**4094, "4096 bits"),
        ("('x' * N) | length", 2**24, 2**24, "16,777,216"),
        ("['x' * N, ''] | join(',') | length", 2**24 - 1, 2**24, "16,777,216"),
        ("('x' * N ~ 'ab') | replace('ab', 'abc') | length", 2**24 - 3, 2**24, "16,777,216"),
        ("'%0Nd' | format(1) | length", 9999, 9999, "9999"),
        ("('a\\n' * 2000) | center(N) | length", 9999, 9999, "9999"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_largest_result(form, most, value, limit):
    def result(number):
        return compile_template(form.replace("N", str(number)), "expression").render({})

    assert result(most) == value
    with pytest.raises(InputError, match=limit):
        result(most + 1)
