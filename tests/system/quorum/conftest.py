import pytest

from tests.support.etcd_stack import EtcdStack


@pytest.fixture
def cluster(mosquitto_fleet):
    with EtcdStack(mosquitto_fleet) as stack:
        yield stack
