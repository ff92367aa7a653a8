import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reconvene.adapters.documents.scalars import duration, scalar
from reconvene.domain.errors import InputError


@pytest.mark.parametrize(
    ("text", "value"), [("8101", 8101), ("-3", -3), ("0", 0), ("true", True), ("false", False)]
)
def test_integers_and_booleans_are_recognised(text, value):
    assert repr(scalar(text)) == repr(value)


@pytest.mark.parametrize(
    "text",
    [
        "1.10",
        "007",
        "no",
        "True",
        "0e12",
        "-0",
        "+1",
        "1_000",
        "22:22",
        "",
        "null",
        "1\n",
        "\u0663",
        str(2**63),
    ],
)
def test_all_else_is_text(text):
    assert scalar(text) == text


@settings(deadline=None, suppress_health_check=[HealthCheck.too_slow])
@given(st.text("0123456789-+._e") | st.text())
def test_a_value_always_prints_back_as_typed(text):
    value = scalar(text)
    assert (str(value).lower() if isinstance(value, bool) else str(value)) == text


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("0.5", 0.5),
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5H", 5400),
        ("500ms", 0.5),
        ("1d", 86400),
        ("2 minutes", 120),
    ],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "s", "-1", "1h30", "nan", "inf", "1e9", "5 months", "1,5s", "01:30"])
def test_what_is_not_a_duration_is_refused(text):
    with pytest.raises(InputError, match="expected a duration"):
        duration(text)


def test_reading_a_flags_value_loads_no_yaml():
    code = "import sys, reconvene.adapters.documents.scalars; print('yaml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
