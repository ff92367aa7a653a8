from concurrent.futures import ThreadPoolExecutor

import pytest

from reconvene.adapters.home import Home
from reconvene.domain.errors import FormatError, InputError


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "new" / "home")


def test_a_home_is_for_its_owner_alone(home):
    assert not home.exists()
    home.create()
    assert home.exists()
    assert len(home.key()) == 32
    assert home.path.stat().st_mode & 0o777 == 0o700
    assert {file.name: file.stat().st_mode & 0o777 for file in home.path.iterdir()} == {"fleet.key": 0o600}


def test_racing_creators_agree_on_one_key(home):
    def create(_):
        home.create()
        return home.key()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(create, range(16)))) == 1


def test_a_key_is_never_replaced(home):
    home.create(b"a" * 32)
    home.create(b"a" * 32)
    with pytest.raises(InputError, match="another fleet"):
        home.create(b"b" * 32)
    assert home.key() == b"a" * 32


def test_a_missing_home_says_how_to_make_one(home):
    with pytest.raises(InputError, match="reconvene init"):
        home.key()


def test_a_lost_key_is_not_papered_over_but_can_be_put_back(home):
    home.path.mkdir(parents=True)
    home.log.touch()
    with pytest.raises(InputError, match="is missing"):
        home.create()
    home.create(b"a" * 32)
    assert home.key() == b"a" * 32


def test_a_damaged_key_is_refused(home):
    home.create()
    (home.path / "fleet.key").write_bytes(b"short")
    with pytest.raises(FormatError, match="damaged"):
        home.key()


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="in the way"):
        Home(tmp_path / "file").create()
