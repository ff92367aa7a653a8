"""Fixtures for real servers. Each is started only for the tests that ask for it."""

import pytest

from tests.support.certificates import Authority
from tests.support.mosquitto import Mosquitto


@pytest.fixture
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def mosquitto(tmp_path_factory):
    """A running broker of the test's own."""
    with Mosquitto(tmp_path_factory.mktemp("mosquitto")) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """A running server, shared by the tests of one process. A test that stops it must start it again."""
    from tests.support.postgres import Postgres  # psycopg is slow to import

    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """The URL of an empty database of the test's own."""
    url = postgres.new_database()
    yield url
    postgres.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
