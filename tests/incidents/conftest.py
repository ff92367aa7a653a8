import pytest

import reconvene
from reconvene.replay import sweep
from tests.support.soak import SOAK, SOAK_CUTS

SAMPLED_CUTS = 10


@pytest.fixture
def load(tmp_path):
    """Reads a stack from the text of its file."""

    def read(text):
        (file := tmp_path / "stack.yaml").write_text(text)
        return reconvene.load(file)

    return read


@pytest.fixture
def survives_power_cuts():
    """Sweeps a story in the simulator, at a sample of its cuts."""

    def check(story):
        report = sweep(story, cuts=SOAK_CUTS if SOAK else SAMPLED_CUTS)
        assert report.ok, str(report)
        assert report.cuts >= SAMPLED_CUTS

    return check
