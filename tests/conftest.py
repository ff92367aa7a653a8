"""Fixtures for real servers and fleets. Each is started only for the tests that ask for it."""

import gc
from contextlib import ExitStack

import pytest

from tests.support.certificates import Authority
from tests.support.fleet import Fleet
from tests.support.mosquitto import Mosquitto
from tests.support.released import Release

_FLEETS = pytest.StashKey[list]()
_ALLOCATIONS_PER_COLLECTION = 50_000


def pytest_collection_finish():
    """Spare the simulator's tests a search for garbage among all that pytest has loaded."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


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


@pytest.fixture
def make_fleet(request, tmp_path_factory):
    """Makes a `Fleet` with the given options. Ask for it after the servers that it uses, so it ends first."""
    fleets = request.node.stash[_FLEETS] = []
    with ExitStack() as stack:

        def make(**options):
            fleets.append(stack.enter_context(Fleet(tmp_path_factory.mktemp("fleet"), **options)))
            return fleets[-1]

        yield make


@pytest.fixture
def fleet(make_fleet):
    """An empty fleet on the embedded broker, with no process started yet."""
    return make_fleet()


@pytest.fixture
def mosquitto_fleet(mosquitto, make_fleet):
    return make_fleet(mosquitto=mosquitto)


@pytest.fixture(params=["fleet", "mosquitto_fleet"], ids=["embedded", "mosquitto"])
def any_fleet(request):
    """Runs the test on both brokers."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The first release, to run beside today's code."""
    return Release(tmp_path_factory.mktemp("released"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        report.sections += [
            (f"fleet in {each.folder}", each.report()) for each in item.stash.get(_FLEETS, ())
        ]
    return report
