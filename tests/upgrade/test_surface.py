"""Programs that were written against a release keep working."""

from pathlib import Path

from tests.upgrade.surface import surface

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_name_parameter_flag_key_and_field_of_a_release_is_still_there():
    released = {fact for file in FIXTURES.glob("*/surface.txt") for fact in file.read_text().splitlines()}
    assert {"Fleet.apply is awaited", "$ reconvene apply --wait"} <= released
    assert sorted(released - surface()) == []
